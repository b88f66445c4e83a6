//! Computing the program's addresses in the probes' own registers, with no effect on flags.

use abi::context::{PROBE_REGISTERS, slot};
use iced_x86::Register;

use super::Emitter;
use crate::accesses::{Address, Term};
use crate::x86::{self, R9, R10};

impl Emitter<'_> {
    /// Puts the program's value in a register, if it is one of the probes'.
    pub(super) fn fetch(&mut self, register: u8) {
        if let Some(which) = probe_register(register).filter(|&which| !self.holds[which]) {
            self.out.load(register, PROBE_REGISTERS[which].1);
            self.set_held(register, true);
        }
    }

    /// Says whether one of the probes' registers has the program's value now. Traced code uses
    /// both all the time.
    pub(super) fn set_held(&mut self, register: u8, is_held: bool) {
        if let Some(which) = probe_register(register) {
            self.holds[which] = is_held && !self.options.trace;
        }
    }

    pub(super) fn copy_fs_base(&mut self) {
        // rdfsbase r10
        self.out.put(&[0xf3, 0x49, 0x0f, 0xae, 0xc2]);
        self.out.store(slot::FS_BASE, R10);
        self.set_held(R10, false);
    }

    /// Leaves the address in `r9`.
    pub(super) fn compute(&mut self, address: Address) {
        if let Some((term, _)) = address.term {
            self.term(term);
            self.out.store(slot::SCRATCH[1], R10);
            self.holds = [false; 2];
        }
        let displacement = address.displacement;
        if address.is_original {
            self.load_address(R9, displacement as u64);
        } else if address.base.is_none() && address.index.is_none() {
            // mov r9, displacement
            self.out.put(&[0x49, 0xb9]);
            self.out.put(&displacement.to_le_bytes());
        } else {
            let index = address.index.map(|(index, _)| index);
            address
                .base
                .into_iter()
                .chain(index)
                .for_each(|register| self.fetch(register));
            x86::lea(
                self.out.code(),
                R9,
                address.base,
                address.index,
                displacement as i32,
            );
        }
        self.set_held(R9, false);
        if let Some((_, scale)) = address.term {
            self.add_slot(slot::SCRATCH[1], scale);
        }
        if address.is_32_bit {
            // mov r9d, r9d
            self.out.put(&[0x45, 0x89, 0xc9]);
        }
        match address.segment {
            Some(Register::GS) => self.add_slot(slot::GS_BASE, 1),
            Some(_) => self.add_slot(slot::FS_BASE, 1),
            None => {}
        }
    }

    /// Adds a multiple of a slot to `r9`.
    fn add_slot(&mut self, slot: u32, scale: u8) {
        self.out.load(R10, slot);
        self.set_held(R10, false);
        x86::lea(self.out.code(), R9, Some(R9), Some((R10, scale)), 0);
    }

    /// Leaves the term in `r10`.
    fn term(&mut self, term: Term) {
        match term {
            // movzx r10d, al
            Term::Al => self.out.put(&[0x44, 0x0f, 0xb6, 0xd0]),
            Term::Word(register) => {
                let number = register.full_register().number() as u8;
                self.fetch(number);
                // movsx r10, register
                self.out.put(&[0x4c | number >> 3]);
                self.out.put(match register.size() {
                    2 => &[0x0f, 0xbf],
                    4 => &[0x63],
                    _ => &[0x8b],
                });
                self.out.put(&[0xd0 | number & 7]);
                // mov r9d, shift; sarx r10, r10, r9
                let shift = (8 * register.size()).ilog2() as u8;
                self.out
                    .put(&[0x41, 0xb9, shift, 0, 0, 0, 0xc4, 0x42, 0xb2, 0xf7, 0xd2]);
            }
            Term::Lane { vector, lane, size } => {
                if lane == 0 {
                    self.spill_vector(vector);
                }
                let opcode = if size == 4 { 0x63 } else { 0x8b };
                let from = slot::VECTOR + u32::from(lane * size);
                x86::on_slot(self.out.code(), true, opcode, R10, from);
            }
        }
    }

    /// `vmovdqu gs:[VECTOR], vector`
    fn spill_vector(&mut self, vector: Register) {
        let number = vector.number() as u8;
        let bit_3 = (!number >> 3 & 1) << 7;
        if vector.is_zmm() || number >= 16 {
            self.out
                .put(&[0x65, 0x62, bit_3 | 0x61 | !number & 16, 0x7e, 0x48]);
        } else {
            self.out
                .put(&[0x65, 0xc5, bit_3 | 0x7a | u8::from(vector.is_ymm()) << 2]);
        }
        self.out.put(&[0x7f, (number & 7) << 3 | 4, 0x25]);
        self.out.put(&slot::VECTOR.to_le_bytes());
    }

    /// Leaves in `r9` a mask register, or the signs of a vector's bytes.
    pub(super) fn mask(&mut self, mask: Register, lanes: usize) {
        let number = mask.number() as u8;
        match mask.is_k() {
            // kmovw, or kmovq
            true if lanes <= 16 => self.out.put(&[0xc5, 0x78, 0x93]),
            true => self.out.put(&[0xc4, 0x61, 0xfb, 0x93]),
            // vpmovmskb
            false => {
                let length = u8::from(mask.is_ymm()) << 2;
                self.out
                    .put(&[0xc4, 0x41 | (!number & 8) << 2, 0x79 | length, 0xd7]);
            }
        }
        self.out.put(&[0xc8 | number & 7]);
    }
}

fn probe_register(register: u8) -> Option<usize> {
    PROBE_REGISTERS.iter().position(|(own, _)| *own == register)
}
