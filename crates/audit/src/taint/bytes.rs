//! Finer rules for the instructions that move secrets and public values side by side.

use iced_x86::{EncodingKind, OpKind, Register, RflagsBits};

use super::{
    derive::{Draft, reads},
    registers::{Cell, Part},
    rule::Spread::{self, All, Bytes, Upward},
};

/// The bytes of an `xmm` register, within which most vector instructions stay.
const LANE: usize = 16;

impl Draft<'_> {
    /// False if the instruction has no finer rule.
    pub fn follow_bytes(&mut self) -> bool {
        let registers = self.info.used_registers().iter();
        if registers
            .clone()
            .any(|used| used.register().is_vector_register())
        {
            self.vector()
        } else {
            !registers.clone().any(|used| used.register().is_k()) && self.general()
        }
    }

    fn general(&mut self) -> bool {
        let (instruction, count) = (self.instruction, self.instruction.op_count());
        let (to, a, b) = (self.target(0), self.source(0), self.source(1));
        let size = self.rule.size as usize;
        let stack = |cell: Cell| cell.whole().slice(0..size);
        let constant = (count == 2)
            .then(|| instruction.try_immediate(1).ok())
            .flatten();
        let is_wide = |operand| {
            let register = instruction.op_register(operand);
            register.is_gpr32() || register.is_gpr64()
        };
        match self.name {
            "call" | "ret" | "jmp" => {}
            // The call's own events do the rest.
            "syscall" => {
                self.rule.overwritten = vec![Part::of(Register::RCX), Part::of(Register::R11)];
                self.flow(Cell::FLAGS.whole(), Part::of(Register::R11W), All);
            }
            "push" if a.cell != Cell::SEGMENTS => self.flow(a, stack(Cell::STORED), Bytes),
            "pop" if to.cell != Cell::SEGMENTS => self.flow(stack(Cell::LOADED), to, Bytes),
            "leave" if self.rule.size == 8 => {
                self.flow(Part::of(Register::RBP), Part::of(Register::RSP), Upward);
                self.flow(stack(Cell::LOADED), Part::of(Register::RBP), Bytes);
            }
            "mov" if to.cell == Cell::SEGMENTS || b.cell == Cell::SEGMENTS => return false,
            "mov" | "movzx" | "movnti" => {
                self.flow(b, to, Bytes);
                if is_wide(0) && b.size() == 1 {
                    self.flow(b, to.cell.narrow(), All);
                } else if is_wide(0) && is_wide(1) {
                    self.flow(b.cell.narrow(), to.cell.narrow(), All);
                }
            }
            "cmp" if is_wide(0) && constant == Some(u64::MAX) => {
                self.rule.against_eof = Some(a.cell);
                return false;
            }
            "test" if constant.is_none() => {
                let (sign, flags) = (u64::from(RflagsBits::SF), self.flags_written());
                for from in [a, b] {
                    self.flow(from, Cell::FLAGS.part(flags.bytes & !sign), All);
                    self.flow(from.slice(from.size() - 1..8), Cell::FLAGS.part(sign), All);
                }
            }
            "movsb" | "movsw" | "movsd" | "movsq" | "stosb" | "stosw" | "stosd" | "stosq" => {
                self.flow(b, to, Bytes);
            }
            "movsx" | "movsxd" => {
                self.flow(b, to, Bytes);
                self.flow(b.slice(b.size() - 1..8), to.slice(b.size()..8), All);
            }
            "xchg" => {
                self.flow(b, to, Bytes);
                self.flow(a, self.target(1), Bytes);
            }
            "lea" => {
                for part in [instruction.memory_base(), instruction.memory_index()] {
                    self.flow(Part::of(part), to, Upward);
                }
            }
            "and" | "or" | "test" if constant.is_some() => {
                let (constant, fixed) = (
                    constant.unwrap_or(0),
                    if self.name == "or" { 0xff } else { 0 },
                );
                for at in (0..a.size()).filter(|at| constant >> (8 * at) & 0xff != fixed) {
                    let byte = a.slice(at..at + 1);
                    self.flow(byte, self.flags_written(), All);
                    if self.name != "test" {
                        self.flow(byte, to.slice(at..at + 1), Bytes);
                    }
                }
            }
            "sbb" if instruction.op0_kind() == OpKind::Register && a == b => {
                self.flow(self.flags_read(), to, All);
                self.flow(self.flags_read(), self.flags_written(), All);
            }
            "and" | "or" | "xor" | "not" => self.combine(Bytes),
            "add" | "sub" | "adc" | "sbb" | "inc" | "dec" | "neg" => self.combine(Upward),
            "shl" | "sal" | "shr" if constant.is_some() => {
                let by = constant.unwrap_or(0) as usize % (8 * a.size()).max(32);
                let sources = a.slice(0..a.size());
                for at in 0..a.size() {
                    let (low, high) = match self.name {
                        "shr" => (8 * at + by, 8 * at + by + 8),
                        _ => ((8 * at).saturating_sub(by), (8 * at + 8).saturating_sub(by)),
                    };
                    let from = sources.slice(low / 8..high.div_ceil(8));
                    self.flow(from, to.slice(at..at + 1), All);
                }
                self.flow(a, self.flags_written(), All);
            }
            "stmxcsr" => self.flow(Cell::STATUS.whole(), to.slice(0..1), All),
            "ldmxcsr" => {
                self.rule.overwritten.push(Cell::STATUS.whole());
                self.flow(a.slice(0..1), Cell::STATUS.whole(), All);
            }
            _ => return false,
        }
        true
    }

    /// The first operand gets all operands that are read, and so do the flags.
    fn combine(&mut self, spread: Spread) {
        let to = self.target(0);
        for operand in 0..self.instruction.op_count() {
            if reads(self.info.op_access(operand)) {
                self.flow(self.source(operand), to, spread);
                self.flow(self.source(operand), self.flags_written(), All);
            }
        }
        self.flow(self.flags_read(), to, All);
        self.flow(self.flags_read(), self.flags_written(), All);
    }

    fn vector(&mut self) -> bool {
        let (instruction, name, to) = (self.instruction, self.name, self.target(0));
        let is_constant = |operand| instruction.try_immediate(operand).is_ok();
        let count = (0..instruction.op_count())
            .filter(|&at| !is_constant(at))
            .count() as u32;
        let constant = usize::from(instruction.immediate8());
        // Of two operands, the first is a source too.
        let (a, b) = (
            self.source(count.saturating_sub(2)),
            self.source(count.saturating_sub(1)),
        );
        let is_store = to.cell == Cell::STORED;
        let element = |letter| match letter {
            Some('b') => 1,
            Some('w') => 2,
            Some('d') => 4,
            _ => 8,
        };
        let last = element(name.chars().last());
        let lanes = (0..to.size()).step_by(LANE);
        match name {
            "zeroupper" => {
                let upper = |number| Cell::vector(number).whole().slice(LANE..64);
                self.rule.overwritten = (0..16).map(upper).collect();
            }
            "movdqa" | "movdqu" | "movaps" | "movups" | "movapd" | "movupd" | "movntdq"
            | "movntps" | "movntpd" | "movntdqa" | "lddqu" | "movdqa32" | "movdqa64"
            | "movdqu8" | "movdqu16" | "movdqu32" | "movdqu64" => self.flow(b, to, Bytes),
            "movd" | "movq" => self.flow(b.slice(0..last), to, Bytes),
            "movss" | "movsd" => {
                let size = if name == "movss" { 4 } else { 8 };
                match is_store || b.cell == Cell::LOADED {
                    true => self.flow(b.slice(0..size), to, Bytes),
                    false => self.insert(a, b, 0, size),
                }
            }
            "movlps" | "movlpd" if is_store => self.flow(b, to, Bytes),
            "movhps" | "movhpd" if is_store => self.flow(b.slice(8..16), to, Bytes),
            "movlps" | "movlpd" => self.insert(a, b, 0, 8),
            "movhps" | "movhpd" | "movlhps" => self.insert(a, b, 8, 8),
            "movhlps" => self.insert(a, b.slice(8..16), 0, 8),
            "pinsrb" | "pinsrw" | "pinsrd" | "pinsrq" => {
                self.insert(a, b, constant * last % LANE, last);
            }
            "inserti128" | "insertf128" => self.insert(a, b, constant % 2 * LANE, LANE),
            "pextrb" | "pextrw" | "pextrd" | "pextrq" => {
                let at = constant * last % LANE;
                self.flow(b.slice(at..at + last), to, Bytes);
            }
            "extracti128" | "extractf128" => self.flow(b.slice(constant % 2 * LANE..64), to, Bytes),
            "punpcklqdq" | "punpckhqdq" => {
                let half = if name == "punpckhqdq" { 8 } else { 0 };
                for at in lanes {
                    let from = at + half..at + half + 8;
                    self.flow(a.slice(from.clone()), to.slice(at..at + 8), Bytes);
                    self.flow(b.slice(from), to.slice(at + 8..at + LANE), Bytes);
                }
            }
            "pshufd" => {
                for at in (0..to.size()).step_by(4) {
                    let from = at / LANE * LANE + (constant >> (at % LANE / 2) & 3) * 4;
                    self.flow(b.slice(from..from + 4), to.slice(at..at + 4), Bytes);
                }
            }
            "pbroadcastb" | "pbroadcastw" | "pbroadcastd" | "pbroadcastq" => {
                self.flow(b.slice(0..last), to, All);
            }
            "pand" | "pandn" | "por" | "pxor" | "pandd" | "pandq" | "pord" | "porq" | "pxord"
            | "pxorq" | "andps" | "andpd" | "andnps" | "andnpd" | "orps" | "orpd" | "xorps"
            | "xorpd" => self.combine(Bytes),
            // These make all ones.
            "pcmpeqb" | "pcmpeqw" | "pcmpeqd" | "pcmpeqq" if a == b => {}
            "pternlogd" | "pternlogq" if constant == 0xff => {}
            "paddd" | "paddq" | "psubd" | "psubq" => {
                for at in (0..to.size()).step_by(last) {
                    for from in [a, b] {
                        self.flow(from.slice(at..at + last), to.slice(at..at + last), Upward);
                    }
                }
            }
            _ => return self.scalar(a, b),
        }
        true
    }

    /// The result is `base`, with `size` bytes of `part` at `at`.
    fn insert(&mut self, base: Part, part: Part, at: usize, size: usize) {
        let to = self.target(0);
        self.flow(part.slice(0..size), to.slice(at..at + size), Bytes);
        for kept in [0..at, at + size..64] {
            self.flow(base.slice(kept.clone()), to.slice(kept), Bytes);
        }
    }

    /// One floating-point number, in a register whose rest is left over from earlier work.
    fn scalar(&mut self, a: Part, b: Part) -> bool {
        let size = |kind| match kind {
            "ss" => Some(4),
            "sd" | "si" => Some(8),
            _ => None,
        };
        let (stem, kind) = self.name.split_at(self.name.len().saturating_sub(2));
        let (Some(size), to) = (size(kind), self.target(0)) else {
            return false;
        };
        let (sources, result) = match stem {
            _ if self.instruction.encoding() == EncodingKind::EVEX => return false,
            "add" | "sub" | "mul" | "div" | "min" | "max" => {
                ([a, b].map(|own| own.slice(0..size)), to)
            }
            "comi" | "ucomi" => ([a, b].map(|own| own.slice(0..size)), self.flags_written()),
            "sqrt" => ([Part::NONE, b.slice(0..size)], to),
            "cvtsi2" | "cvtsd2" | "cvttsd2" => ([Part::NONE, b.slice(0..8)], to),
            "cvtss2" | "cvttss2" => ([Part::NONE, b.slice(0..4)], to),
            _ => return false,
        };
        let keeps_rest = result == to && kind != "si";
        let result = if keeps_rest {
            to.slice(0..size)
        } else {
            result
        };
        sources
            .into_iter()
            .for_each(|from| self.flow(from, result, All));
        if keeps_rest {
            self.flow(a.slice(size..LANE), to.slice(size..LANE), Bytes);
        }
        if !self.rule.time.is_empty() {
            self.rule.time = sources.into();
        }
        true
    }
}
