//! Makes an instruction's rule from what the decoder says that it reads and writes.

use iced_x86::{
    CpuidFeature, FlowControl, Instruction, InstructionInfo, InstructionInfoFactory, MemorySize,
    Mnemonic, OpAccess, OpKind, Register, RflagsBits,
};

use super::{
    registers::{Cell, Part, first},
    rule::{Flow, Rule, Spread},
};

/// A rule in the making.
pub(super) struct Draft<'a> {
    pub instruction: &'a Instruction,
    pub info: &'a InstructionInfo,
    /// The mnemonic in lower case, without the `v` of AVX.
    pub name: &'a str,
    pub rule: Rule,
}

impl Rule {
    pub fn of(instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Self {
        let info = factory.info(instruction);
        let name = format!("{:?}", instruction.mnemonic()).to_lowercase();
        let sizes = info.used_memory().iter().map(|used| used.memory_size());
        let size = match instruction.is_string_instruction() {
            true => instruction.memory_size().size(),
            false => sizes.map(MemorySize::size).max().unwrap_or(0),
        };
        let may_skip = |access| matches!(access, OpAccess::CondWrite | OpAccess::ReadCondWrite);
        let rule = Self {
            mnemonic: instruction.mnemonic(),
            is_known: is_known(instruction, info),
            size: size as u32,
            may_skip_bytes: name.contains("maskmov")
                || !instruction.is_string_instruction()
                    && (info.used_memory().iter()).any(|used| may_skip(used.access())),
            ..Self::default()
        };
        let mut draft = Draft {
            instruction,
            info,
            name: name.strip_prefix('v').unwrap_or(&name),
            rule,
        };
        draft.overwrite();
        draft.find_uses();
        let is_plain = !instruction.has_op_mask() && !instruction.is_broadcast();
        if !(draft.rule.is_known && is_plain && draft.follow_bytes()) {
            draft.mix();
        }
        draft.note_exceptions();
        draft.follow_general_registers();
        draft.finish()
    }
}

impl Draft<'_> {
    pub fn flow(&mut self, from: Part, to: Part, spread: Spread) {
        if from.bytes != 0 && to.bytes != 0 {
            self.rule.flows.push(Flow { from, to, spread });
        }
    }

    /// An operand, as it is read.
    pub fn source(&self, operand: u32) -> Part {
        self.operand(operand, Cell::LOADED)
    }

    pub fn target(&self, operand: u32) -> Part {
        self.operand(operand, Cell::STORED)
    }

    pub fn flags_read(&self) -> Part {
        Cell::FLAGS.part((self.instruction.rflags_read() | self.if_rotating(RflagsBits::CF)).into())
    }

    pub fn flags_written(&self) -> Part {
        let bits = self.instruction.rflags_written() | self.instruction.rflags_undefined();
        Cell::FLAGS.part((bits | self.if_rotating(RflagsBits::OF)).into())
    }

    /// A whole turn through the carry sets the overflow flag, where the decoder sees no effect.
    fn if_rotating(&self, flag: u32) -> u32 {
        flag * u32::from(matches!(self.name, "rcl" | "rcr"))
    }

    /// All that it reads.
    pub fn sources(&self) -> Vec<Part> {
        let registers = self.info.used_registers().iter();
        let read = registers.filter(|used| reads(used.access()));
        let mut sources = Vec::from_iter(read.map(|used| Part::of(used.register())));
        sources.extend([self.flags_read(), Cell::LOADED.whole()]);
        if !self.rule.is_known {
            sources.push(Cell::REST.whole());
        }
        // The decoder takes this operand to be only written.
        if self.name == "insertq" {
            sources.push(self.source(0));
        }
        sources
    }

    fn operand(&self, operand: u32, memory: Cell) -> Part {
        use OpKind::*;
        match self.instruction.op_kind(operand) {
            Register => Part::of(self.instruction.op_register(operand)),
            Memory | MemorySegRSI | MemorySegESI | MemoryESRDI | MemoryESEDI => {
                memory.part(first(self.rule.size as usize))
            }
            _ => Part::NONE,
        }
    }

    /// The registers that it writes, but for pointers that it only moves along.
    fn written(&self) -> impl Iterator<Item = (Register, OpAccess)> + use<'_> {
        let instruction = self.instruction;
        let sets_stack = matches!(self.name, "leave" | "enter")
            || self.name == "pop" && instruction.op0_register().full_register() == Register::RSP;
        let is_pointer = move |register: Register| match register.full_register() {
            Register::RSP => instruction.is_stack_instruction() && !sets_stack,
            Register::RSI | Register::RDI | Register::RCX => instruction.is_string_instruction(),
            _ => false,
        };
        let all = self.info.used_registers().iter();
        all.map(|used| (used.register(), used.access()))
            .filter(move |&(register, access)| writes(access) && !is_pointer(register))
    }

    fn overwrite(&mut self) {
        let instruction = self.instruction;
        // A count of zero leaves the flags, and a scan of zero leaves its result.
        let is_counted = instruction.op_count() > 1
            && matches!(
                self.name,
                "shl" | "sal" | "shr" | "sar" | "shld" | "shrd" | "rol" | "ror" | "rcl" | "rcr"
            )
            && instruction.op_kind(instruction.op_count() - 1) == OpKind::Register;
        let is_sure =
            |access| matches!(access, OpAccess::Write | OpAccess::ReadWrite) && !self.is_scan();
        let sure = self.written().filter(|&(_, access)| is_sure(access));
        let mut parts = Vec::from_iter(sure.map(|(register, _)| Part::of(register)));
        parts.retain(|part| ![Cell::REST, Cell::SEGMENTS].contains(&part.cell));
        if !is_counted && !self.is_repeated() && self.rule.is_known {
            let flags = instruction.rflags_modified() & !instruction.rflags_undefined();
            parts.push(Cell::FLAGS.part(flags.into()));
        }
        self.rule.overwritten = parts;
    }

    fn is_scan(&self) -> bool {
        matches!(self.name, "bsf" | "bsr")
    }

    /// A pointer that moves along can carry, and no register that is written stays narrow.
    fn follow_general_registers(&mut self) {
        let results = Vec::from_iter(self.written().map(|(register, _)| register));
        for used in self.info.used_registers() {
            let (register, part) = (used.register(), Part::of(used.register().full_register()));
            if register.is_gpr() && writes(used.access()) {
                self.rule.overwritten.push(part.cell.narrow());
                if !results.contains(&register) {
                    self.flow(part, part, Spread::Upward);
                }
            }
        }
    }

    fn is_repeated(&self) -> bool {
        let instruction = self.instruction;
        instruction.is_string_instruction()
            && (instruction.has_rep_prefix() || instruction.has_repne_prefix())
    }

    /// All that it reads taints all that it writes.
    fn mix(&mut self) {
        let instruction = self.instruction;
        // The decoder names the whole register where the upper part only becomes zero.
        let named = |register: Register| {
            let operands =
                (0..instruction.op_count()).filter(|&at| writes(self.info.op_access(at)));
            let own = operands.map(|at| instruction.op_register(at));
            let mut own = own.filter(|own| own.full_register() == register);
            match (own.next(), own.next()) {
                (Some(own), None) if own.size() >= 4 && !self.writes_unnamed() => own,
                _ => register,
            }
        };
        let registers = self
            .written()
            .map(|(register, _)| Part::of(named(register)));
        let mut results = Vec::from_iter(registers);
        results.extend([self.flags_written(), Cell::STORED.whole()]);
        if !self.rule.is_known {
            results.push(Cell::REST.whole());
        }
        if matches!(self.name, "wrfsbase" | "wrgsbase") {
            results.push(Cell::SEGMENTS.whole());
        }
        for from in self.sources() {
            results
                .iter()
                .for_each(|&to| self.flow(from, to, Spread::All));
        }
    }

    /// Whether it may do more than write its operand and zero the rest of that register.
    fn writes_unnamed(&self) -> bool {
        self.written().count() > 1 || self.is_scan()
    }

    fn note_exceptions(&mut self) {
        use MemorySize::*;
        const EXACT: [&str; 12] = [
            "mov",
            "and",
            "or",
            "xor",
            "shuf",
            "unpck",
            "blend",
            "perm",
            "broadcast",
            "insert",
            "extract",
            "maskmov",
        ];
        let element = self.instruction.memory_size().element_type();
        let is_float = matches!(element, Float16 | Float32 | Float64 | BFloat16)
            || self.name.contains("cvt")
            || self.name.ends_with("ph")
            || self.name.ends_with("sh") && self.name != "push" && self.name != "clflush";
        if is_float && !EXACT.iter().any(|start| self.name.starts_with(start)) {
            for from in self.sources() {
                self.flow(from, Cell::STATUS.whole(), Spread::All);
            }
        }
    }

    fn find_uses(&mut self) {
        let (instruction, name) = (self.instruction, self.name);
        let mut address = Vec::new();
        for used in self.info.used_memory() {
            address.extend([used.base(), used.index()].map(Part::of));
        }
        // A prefetch or a flush has no access, and shows its address all the same.
        if instruction.op_kinds().any(|kind| kind == OpKind::Memory)
            && !name.contains("nop")
            && name != "lea"
        {
            address.extend([instruction.memory_base(), instruction.memory_index()].map(Part::of));
        }
        if !address.is_empty() {
            address.push(Part::of(instruction.op_mask()));
            if matches!(instruction.segment_prefix(), Register::FS | Register::GS) {
                address.push(Cell::SEGMENTS.whole());
            }
            address.push(match name {
                "bt" | "btc" | "btr" | "bts" => self.source(1),
                "maskmovps" | "maskmovpd" | "pmaskmovd" | "pmaskmovq" => self.source(1),
                "maskmovdqu" | "maskmovq" => self.source(2),
                _ if instruction.is_vsib() && !instruction.has_op_mask() => self.source(2),
                _ if instruction.is_string_instruction() => Cell::FLAGS.part(RflagsBits::DF.into()),
                _ => Part::NONE,
            });
        }
        if name == "clzero" {
            address.push(Part::of(Register::RAX));
        }
        self.rule.address = address;

        let count = Part::of(Register::RCX);
        self.rule.branch = match instruction.flow_control() {
            FlowControl::ConditionalBranch => self.sources(),
            FlowControl::IndirectBranch | FlowControl::IndirectCall => vec![self.source(0)],
            FlowControl::Return => vec![Cell::LOADED.whole()],
            _ if !self.is_repeated() => Vec::new(),
            _ if instruction.rflags_written() == 0 => vec![count],
            _ => vec![count, self.source(0), self.source(1)],
        };
        if takes_variable_time(instruction.mnemonic(), name) {
            self.rule.time = self.sources();
        }
    }

    fn finish(self) -> Rule {
        let mut rule = self.rule;
        let sources = rule.flows.iter().map(|flow| &flow.from);
        let all = sources.chain(&rule.branch).chain(&rule.address);
        let mut inputs: Vec<Part> = Vec::new();
        for part in all.chain(&rule.time).filter(|part| part.bytes != 0) {
            match inputs.iter_mut().find(|known| known.cell == part.cell) {
                Some(known) => known.bytes |= part.bytes,
                None => inputs.push(*part),
            }
        }
        rule.inputs = inputs;
        rule.overwritten.retain(|part| part.bytes != 0);
        rule
    }
}

fn takes_variable_time(mnemonic: Mnemonic, name: &str) -> bool {
    use Mnemonic::*;
    const STEMS: [&str; 8] = [
        "div", "idiv", "sqrt", "fdiv", "fidiv", "fsqrt", "fprem", "fyl2x",
    ];
    STEMS.iter().any(|stem| name.starts_with(stem))
        || matches!(mnemonic, Fsin | Fcos | Fsincos | Fptan | Fpatan | F2xm1 | Fscale)
        // It waits if the mode changes. No rule follows the mode into later results.
        || name == "ldmxcsr"
}

/// Whether all that it uses is in cells of its own.
fn is_known(instruction: &Instruction, info: &InstructionInfo) -> bool {
    use CpuidFeature::*;
    let is_plain = |feature: &CpuidFeature| {
        format!("{feature:?}").starts_with("AVX")
            || matches!(
                feature,
                INTEL8086
                    | INTEL186
                    | INTEL286
                    | INTEL386
                    | INTEL486
                    | X64
                    | CMOV
                    | CX8
                    | CMPXCHG16B
                    | CPUID
                    | TSC
                    | RDTSCP
                    | RDPID
                    | RDRAND
                    | RDSEED
                    | SYSCALL
                    | MULTIBYTENOP
                    | CET_IBT
                    | PAUSE
                    | PREFETCHW
                    | CLFSH
                    | CLFLUSHOPT
                    | CLWB
                    | POPCNT
                    | LZCNT
                    | MOVBE
                    | ADX
                    | BMI1
                    | BMI2
                    | SSE
                    | SSE2
                    | SSE3
                    | SSSE3
                    | SSE4_1
                    | SSE4_2
                    | SSE4A
                    | FMA
                    | F16C
                    | AES
                    | VAES
                    | PCLMULQDQ
                    | VPCLMULQDQ
                    | SHA
                    | GFNI
                    | FXSR
                    | XSAVE
                    | XSAVEC
                    | XSAVEOPT
            )
    };
    let has_cell = |register| Part::of(register) != Cell::REST.whole();
    instruction.cpuid_features().iter().all(is_plain)
        && (info.used_registers().iter()).all(|used| has_cell(used.register()))
}

pub(super) fn reads(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Read | CondRead | ReadWrite | ReadCondWrite)
}

fn writes(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}
