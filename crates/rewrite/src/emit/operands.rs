//! Operands that name original addresses.

use alloc::vec::Vec;

use abi::context::slot;
use iced_x86::{Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, Register};

use super::Emitter;
use crate::NEAR_LIMIT;
use crate::image::{Relocation, State};
use crate::program::Node;
use crate::x86::{self, R11, RAX};

impl Emitter<'_> {
    pub(super) fn decode(&mut self, node: &Node) -> Instruction {
        self.reader.at(node.offset as usize).unwrap_or_default()
    }

    /// Whether original addresses change when the image is linked.
    pub(super) fn is_segment(&self) -> bool {
        self.out.fixed_at == 0
    }

    /// Whether rewritten code can reach an original address relative to itself.
    fn is_near(&self, address: u64) -> bool {
        address < NEAR_LIMIT
    }

    /// Loads an original address, leaving the flags alone.
    pub(super) fn load_address(&mut self, register: u8, address: u64) {
        let (high, low) = (register >> 3, register & 7);
        if address < NEAR_LIMIT {
            self.out.put(&[0x40 | high, 0xb8 | low]);
            self.out.put_relocated(address as u32, Relocation::Original);
        } else if self.is_segment() {
            // Out of the module's reach, so count from the segment: lea r, [r + distance].
            let base = self.program.text.base;
            let distance = address.wrapping_sub(base) as i64;
            self.load_address(register, base);
            for part in [distance / 2, distance - distance / 2] {
                self.out
                    .put(&[0x48 | high << 2 | high, 0x8d, 0x80 | low << 3 | low]);
                self.out.put(&(part as i32).to_le_bytes());
            }
        } else {
            self.out.put(&[0x48 | high, 0xb8 | low]);
            self.out.put(&address.to_le_bytes());
        }
    }

    /// A displacement to `address` in an instruction that ends `after` bytes later.
    fn put_displacement(&mut self, address: u64, after: usize) {
        let end = self.out.here() + 4 + after as u32;
        self.out
            .put_relocated((address as u32).wrapping_sub(end), Relocation::Relative);
    }

    /// Copies an instruction whose operand is relative to `rip` or to `%gs`.
    pub(super) fn relative(&mut self, node: &Node) {
        let instruction = self.decode(node);
        let bytes = self.program.bytes(node);
        if !node.uses_gs {
            return self.relative_to_rip(node, &instruction, bytes);
        }
        let bytes = in_fs(&instruction, bytes);
        self.swap_bases(node);
        self.out.mark(node.offset, State::Same);
        match instruction.is_ip_rel_memory_operand() {
            true => self.relative_to_rip(node, &instruction, &bytes),
            false => self.out.put(&bytes),
        }
        self.swap_bases(node);
    }

    fn relative_to_rip(&mut self, node: &Node, instruction: &Instruction, bytes: &[u8]) {
        let field = self.reader.displacement_offset(instruction);
        let address = instruction.ip_rel_memory_address();
        if self.is_near(address) {
            let rest = &bytes[field + 4..];
            self.out.put(&bytes[..field]);
            self.put_displacement(address, rest.len());
            return self.out.put(rest);
        }
        let Some((register, rebased)) = rebase(instruction, bytes, field - 1) else {
            return self.out.put(x86::UD2);
        };
        self.out.store(slot::SCRATCH[0], register);
        self.load_address(register, instruction.next_ip());
        self.out.mark(node.offset, State::Borrowed(register));
        self.out.put(&rebased[..bytes.len()]);
        self.out.load(register, slot::SCRATCH[0]);
    }

    /// Loads the operand of an indirect jump or call into `rax`, which has been spilled.
    pub(super) fn load_branch_operand(&mut self, node: &Node) {
        let instruction = self.decode(node);
        let bytes = self.program.bytes(node);
        let opcode = bytes
            .iter()
            .position(|&byte| byte == 0xff)
            .unwrap_or_default();
        let (prefixes, modrm, rest) = (&bytes[..opcode], bytes[opcode + 1], &bytes[opcode + 2..]);
        let relative = instruction
            .is_ip_rel_memory_operand()
            .then(|| instruction.ip_rel_memory_address());
        let is_far = relative.is_some_and(|address| !self.is_near(address));
        if instruction.op0_register() == Register::RAX {
            return;
        }
        if is_far {
            self.load_address(RAX, instruction.next_ip());
        }
        self.swap_bases(node);
        self.out.mark(node.offset, State::Lookup);
        if matches!(instruction.segment_prefix(), Register::FS | Register::GS) {
            self.out.put(&[0x64]);
        }
        if prefixes.contains(&0x67) {
            self.out.put(&[0x67]);
        }
        let rex = prefixes.last().filter(|&byte| byte & 0xf0 == 0x40);
        let index_and_base = rex.map_or(0, |rex| rex & 3);
        self.out.put(&match is_far {
            // mov rax, [rax + displacement]
            true => [0x48, 0x8b, 0x80],
            false => [0x48 | index_and_base, 0x8b, modrm & 0xc7],
        });
        match relative.filter(|_| !is_far) {
            Some(address) => self.put_displacement(address, 0),
            None => self.out.put(rest),
        }
        self.swap_bases(node);
    }

    /// Before an instruction that uses `%gs`, and again after it: `%fs` stands in meanwhile.
    fn swap_bases(&mut self, node: &Node) {
        if node.uses_gs {
            self.out.store(slot::SCRATCH[2], RAX);
            // rdfsbase rax; xchg rax, gs:[GS_BASE]; wrfsbase rax
            self.out.put(&[0xf3, 0x48, 0x0f, 0xae, 0xc0]);
            x86::on_slot(self.out.code(), true, 0x87, RAX, slot::GS_BASE);
            self.out.put(&[0xf3, 0x48, 0x0f, 0xae, 0xd0]);
            if self.options.has_probes() {
                self.out.store(slot::FS_BASE, RAX);
            }
            self.out.load(RAX, slot::SCRATCH[2]);
            self.out.is_swapped ^= true;
        }
    }
}

/// The same instruction on `%fs` in place of `%gs`.
fn in_fs(instruction: &Instruction, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    let is_prefix = |byte: &&mut u8| matches!(**byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let prefixes = bytes.iter_mut().take_while(is_prefix);
    (prefixes.filter(|byte| **byte == 0x65)).for_each(|byte| *byte = 0x64);
    if let (Mnemonic::Rdgsbase | Mnemonic::Wrgsbase, Some(modrm)) =
        (instruction.mnemonic(), bytes.last_mut())
    {
        *modrm &= !8;
    }
    bytes
}

/// The same instruction with a register that it does not use in place of `rip`.
fn rebase(instruction: &Instruction, bytes: &[u8], modrm: usize) -> Option<(u8, [u8; 15])> {
    let mut factory = InstructionInfoFactory::new();
    let used = factory.info(instruction).used_registers();
    [6, 7, 5, 3, 1].into_iter().find_map(|base| {
        let mut rebased = [0; 15];
        rebased[..bytes.len()].copy_from_slice(bytes);
        rebased[modrm] = 0x80 | bytes[modrm] & 0x38 | base;
        // A prefix may extend the register's number, so the decoder says which one it is.
        let decoded = Decoder::new(64, &rebased, DecoderOptions::NONE).decode();
        let register = decoded.memory_base().full_register();
        let is_used = used
            .iter()
            .any(|used| used.register().full_register() == register);
        let is_free = register.is_gpr64() && !is_used && register.number() != R11.into();
        is_free.then(|| (register.number() as u8, rebased))
    })
}
