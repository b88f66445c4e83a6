//! Seeded random programs that end at a `hlt`.

use iced_x86::code_asm::*;
use iced_x86::{BlockEncoderOptions, IcedError};
use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};

use crate::machine::Sample;

type Done = Result<(), IcedError>;

const WIDE: [AsmRegister64; 12] = [rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r13];
const NARROW: [AsmRegister32; 8] = [eax, ecx, edx, esi, r9d, r10d, r11d, r13d];
const BYTES: [AsmRegister8; 6] = [al, cl, dl, sil, r9b, r11b];
const VECTORS: [AsmRegisterXmm; 3] = [xmm0, xmm1, xmm9];

struct Generator {
    a: CodeAssembler,
    rng: ChaCha8Rng,
    data: CodeLabel,
    /// Finished functions, and whether each pops an argument.
    functions: Vec<(CodeLabel, bool)>,
    tables: Vec<(CodeLabel, Vec<CodeLabel>)>,
}

pub fn sample(seed: u64) -> Sample {
    let mut a = CodeAssembler::new(64).unwrap();
    let (data, rng) = (a.create_label(), ChaCha8Rng::seed_from_u64(seed));
    Generator {
        a,
        rng,
        data,
        functions: vec![],
        tables: vec![],
    }
    .program()
    .unwrap()
}

impl Generator {
    fn below(&mut self, limit: usize) -> usize {
        self.rng.next_u32() as usize % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn bind(&mut self, label: &mut CodeLabel) -> Done {
        self.a.set_label(label)?;
        self.a.zero_bytes()
    }

    fn here(&mut self) -> Result<CodeLabel, IcedError> {
        let mut label = self.a.create_label();
        self.bind(&mut label)?;
        Ok(label)
    }

    fn noise(&mut self, len: usize) -> Done {
        let bytes: Vec<_> = (0..len).map(|_| self.rng.next_u32() as u8).collect();
        self.a.db(&bytes)
    }

    fn program(mut self) -> Result<Sample, IcedError> {
        let mut data = self.data;
        self.bind(&mut data)?;
        self.noise(4096)?;
        for _ in 0..5 {
            let (start, pops) = (self.here()?, self.below(4) == 0);
            self.block(2)?;
            if self.below(4) == 0 && !pops {
                // Falls into the next function.
                let inner = self.here()?;
                self.block(0)?;
                self.functions.push((inner, false));
            }
            match (pops, self.below(2)) {
                (true, _) => self.a.ret_1(8)?,
                (_, 0) => self.a.db(&[0xf3, 0xc3])?,
                _ => self.a.ret()?,
            }
            self.functions.push((start, pops));
            let gap = self.below(12) + 1;
            self.noise(gap)?;
        }
        let entry = self.here()?;
        (0..4).try_for_each(|_| self.block(3))?;
        self.a.hlt()?;
        let mut tables = std::mem::take(&mut self.tables);
        for (table, cases) in &mut tables {
            self.bind(table)?;
            self.a.dd(&vec![0; cases.len()])?;
        }
        let done = self
            .a
            .assemble_options(0, BlockEncoderOptions::RETURN_NEW_INSTRUCTION_OFFSETS)?;
        let mut bytes = done.inner.code_buffer.clone();
        for (table, cases) in &tables {
            let table = done.label_ip(table)?;
            for (at, case) in (table as usize..).step_by(4).zip(cases) {
                let entry = done.label_ip(case)?.wrapping_sub(table) as u32;
                bytes[at..at + 4].copy_from_slice(&entry.to_le_bytes());
            }
        }
        Ok(Sample {
            bytes,
            entry: done.label_ip(&entry)?,
        })
    }

    fn block(&mut self, depth: usize) -> Done {
        for _ in 0..=self.below(6) {
            match self.below(if depth == 0 { 8 } else { 18 }) {
                0..8 => self.simple()?,
                8 | 9 => self.conditional(depth - 1)?,
                10 | 11 => self.counted_loop(depth - 1)?,
                12..15 => self.call()?,
                15 => self.switch(depth - 1)?,
                16 => self.oddity()?,
                _ if self.below(6) == 0 => (0..200).try_for_each(|_| self.simple())?,
                _ => {
                    // Flags stay live all along.
                    let len = self.pick(&[3, 3, 3, 170]);
                    (0..len).try_for_each(|_| self.a.lea(rdx, rdx + 1))?;
                    self.a.adc(rbx, rdx)?;
                }
            }
        }
        Ok(())
    }

    fn simple(&mut self) -> Done {
        let (x, y) = (self.pick(&WIDE), self.pick(&WIDE));
        let (e, f) = (self.pick(&NARROW), self.pick(&NARROW));
        let (v, w) = (self.pick(&VECTORS), self.pick(&VECTORS));
        let (byte, number, data) = (self.pick(&BYTES), self.rng.next_u32() as i32, self.data);
        let count = self.pick(&[0, 1, 5, 32]);
        let choice = self.below(38);
        let a = &mut self.a;
        match choice {
            0 => a.add(x, y),
            1 => a.sub(e, number),
            2 => a.adc(x, y),
            3 => a.sbb(e, f),
            4 => a.xor(x, number),
            5 => a.test(e, f),
            6 => a.cmp(x, y),
            7 => a.inc(x),
            8 => a.imul_2(x, y),
            9 => a.shl(e, count),
            10 => a.rcr(x, count),
            11 => a.mov(ecx, count).and_then(|()| a.sar(x, cl)),
            12 => a.mov(ecx, count).and_then(|()| a.shld(e, f, cl)),
            13 => a.seto(byte),
            14 => a.setp(byte),
            15 => a.cmovl(x, y),
            16 => a.cmovbe(e, f),
            17 => a.lahf(),
            18 => a.bt(x, y),
            19 => a.lea(x, y + number),
            20 => a.add(qword_ptr(data), x),
            21 => a.mov(x, qword_ptr(data)),
            22 => a.xor(dword_ptr(data), number),
            23 => a.imul_3(e, dword_ptr(data), 7),
            24 => a.movq(v, x).and_then(|()| a.paddd(w, v)),
            25 => a.pshufd(v, xmmword_ptr(data), 0x1b),
            26 => a.ucomisd(v, w),
            27 => a.andn(x, y, qword_ptr(data)),
            28 => a.push(qword_ptr(data)).and_then(|()| a.pop(x)),
            29 => a.lock().cmpxchg16b(xmmword_ptr(data)),
            30 => a.nop(),
            31 => a.endbr64(),
            32 => a.bsf(x, y),
            33 => a.rol(e, count),
            36 => a
                .lea(y, ptr(data))
                .and_then(|()| a.xadd(qword_ptr(y + count + 64), x)),
            37 => a.mov(e, count).and_then(|()| a.btc(dword_ptr(data), e)),
            _ => {
                a.lea(rsi, ptr(data))?;
                a.lea(rdi, rsi + 19)?;
                a.mov(ecx, count)?;
                if choice == 34 {
                    a.rep().movsb()
                } else {
                    a.repe().cmpsb()
                }
            }
        }
    }

    fn conditional(&mut self, depth: usize) -> Done {
        let mut skip = self.a.create_label();
        match self.below(6) {
            0 => self.a.jo(skip)?,
            1 => self.a.jb(skip)?,
            2 => self.a.jne(skip)?,
            3 => self.a.jp(skip)?,
            4 => self.a.jg(skip)?,
            _ => self.a.js(skip)?,
        }
        self.block(depth)?;
        self.bind(&mut skip)
    }

    fn counted_loop(&mut self, depth: usize) -> Done {
        let rounds = self.below(3) as i32 + 1;
        self.a.push(rounds)?;
        let head = self.here()?;
        self.block(depth)?;
        self.a.dec(qword_ptr(rsp))?;
        self.a.jnz(head)?;
        self.a.lea(rsp, rsp + 8)
    }

    fn call(&mut self) -> Done {
        if self.functions.is_empty() {
            return Ok(());
        }
        let index = self.below(self.functions.len());
        let ((function, pops), register) = (self.functions[index], self.pick(&WIDE));
        if pops {
            self.a.push(register)?;
        }
        let way = self.below(6);
        if way < 2 {
            return self.a.call(function);
        }
        self.a.lea(register, ptr(function))?;
        match way {
            2 => self.a.call(register),
            3 => {
                self.a.mov(qword_ptr(rsp - 8), register)?;
                self.a.call(qword_ptr(rsp - 8))
            }
            4 => {
                self.a.mov(qword_ptr(self.data), register)?;
                self.a.call(qword_ptr(self.data))
            }
            _ => {
                self.a.mov(qword_ptr(self.data), register)?;
                self.a.lea(r11, ptr(self.data))?;
                self.a.mov(r13d, 2)?;
                self.a.call(qword_ptr(r11 + r13 * 8 - 16))
            }
        }
    }

    /// A jump table, with flags and the red zone live across the jump.
    fn switch(&mut self, depth: usize) -> Done {
        let (table, mut end) = (self.a.create_label(), self.a.create_label());
        self.a.mov(qword_ptr(rsp - 8), rbx)?;
        self.a.setc(dl)?;
        self.a.movzx(edx, dl)?;
        self.a.lea(r11, ptr(table))?;
        self.a.movsxd(rdx, dword_ptr(r11 + rdx * 4))?;
        self.a.lea(r11, r11 + rdx)?;
        self.a.db(&[0x3e, 0x41, 0xff, 0xe3])?; // notrack jmp r11
        let mut cases = Vec::new();
        for _ in 0..2 {
            cases.push(self.here()?);
            self.a.mov(rsi, qword_ptr(rsp - 8))?;
            self.block(depth)?;
            if self.below(2) == 0 {
                self.a.jmp(end)?;
            }
            self.a.mov(qword_ptr(rsp - 8), rax)?;
        }
        self.tables.push((table, cases));
        self.bind(&mut end)
    }

    fn oddity(&mut self) -> Done {
        match self.below(6) {
            // call next; pop rdi
            0 => self.a.db(&[0xe8, 0, 0, 0, 0, 0x5f]),
            // push rax; je over the prefix; lock inc qword [rsp]; pop rax
            1 => self
                .a
                .db(&[0x50, 0x74, 1, 0xf0, 0x48, 0xff, 0x04, 0x24, 0x58]),
            // jc into the immediate of mov eax, which reads as inc edx; not esi
            2 => self.a.db(&[0x72, 1, 0xb8, 0xff, 0xc2, 0xf7, 0xd6]),
            // mov ecx, 3; again: adc eax, ecx; loopne again; jrcxz over; not esi
            3 => self.a.db(&[
                0xb9, 3, 0, 0, 0, 0x11, 0xc8, 0xe0, 0xfc, 0xe3, 2, 0xf7, 0xd6,
            ]),
            // A return site with dead flags, and in its granule a hidden target with live ones:
            // lea rdx, [target - 1]; lea rdx, [rdx + 1]; jmp rdx; call rax; xor eax, eax; target:
            4 => {
                self.a.db(&[
                    0x48, 0x8d, 0x15, 9, 0, 0, 0, 0x48, 0x8d, 0x52, 1, 0xff, 0xe2,
                ])?;
                self.a.db(&[0xff, 0xd0, 0x31, 0xc0])?;
                self.a.lahf()
            }
            // Two return sites side by side: lea rdx, [ret]; call rdx; call rdx; jmp over; ret
            _ => self.a.db(&[
                0x48, 0x8d, 0x15, 6, 0, 0, 0, 0xff, 0xd2, 0xff, 0xd2, 0xeb, 1, 0xc3,
            ]),
        }
    }
}
