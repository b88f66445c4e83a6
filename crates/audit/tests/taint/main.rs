//! The rules of taint against the CPU: what is said not to depend on a byte never changes with it.

mod cpu;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Mutex,
};

use cpu::{Cpu, MEMORY, STATUS_AT, State};
use iced_x86::{
    Code, CpuidFeature, Decoder, DecoderOptions, EncodingKind, Instruction, InstructionInfoFactory,
    Mnemonic, OpAccess, OpKind, Register, RflagsBits, UsedMemory,
};
use pageblind_audit::taint::{Cell, Outcome, Part, Registers, Rule, Shadow, Touch};
use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};

/// iced's bit for each flag, and the CPU's.
const FLAGS: [(u32, u64); 6] = [
    (RflagsBits::CF, 1),
    (RflagsBits::PF, 4),
    (RflagsBits::AF, 0x10),
    (RflagsBits::ZF, 0x40),
    (RflagsBits::SF, 0x80),
    (RflagsBits::OF, 0x800),
];
/// Pairs of runs for each instruction.
const TRIALS: usize = 12;

/// Something that has a bit of taint.
#[derive(Clone, Copy, Debug)]
enum Spot {
    General(usize),
    Image(usize),
    Flag(u64),
    Status,
    Memory(usize),
}

impl Spot {
    fn get(self, state: &State) -> u8 {
        match self {
            Self::General(at) => state.general.as_flattened()[at],
            Self::Image(at) => state.image[at],
            Self::Flag(bit) => (state.flags & bit != 0).into(),
            Self::Status => state.image[STATUS_AT] & 0x3f,
            Self::Memory(at) => state.memory[at],
        }
    }

    fn set(self, state: &mut State, value: u8) {
        match self {
            Self::General(at) => state.general.as_flattened_mut()[at] = value,
            Self::Image(at) => state.image[at] = value,
            Self::Flag(bit) => state.flags = state.flags & !bit | (bit * u64::from(value & 1)),
            Self::Status => state.image[STATUS_AT] = 0x80 | value & 0x3f,
            Self::Memory(at) => state.memory[at] = value,
        }
    }
}

/// All of them, each with its part. Those in memory have [`Cell::LOADED`].
fn spots() -> Vec<(Spot, Part)> {
    let mut all = Vec::new();
    for at in 0..16 * 8 {
        all.push((Spot::General(at), Cell::general(at / 8).part(1 << (at % 8))));
    }
    let mut add =
        |start: usize, count: usize, size: usize, first: usize, cell: fn(usize) -> Cell| {
            let part = |at: usize| cell(at / size).part(1 << (first + at % size));
            all.extend((0..count * size).map(|at| (Spot::Image(start + at), part(at))));
        };
    add(160, 16, 16, 0, Cell::vector);
    let start = |number| launcher::state_component(number).0 as usize;
    add(start(2), 16, 16, 16, Cell::vector);
    if is_x86_feature_detected!("avx512f") {
        add(start(5), 8, 8, 0, Cell::mask);
        add(start(6), 16, 32, 32, Cell::vector);
        add(start(7), 16, 64, 0, |number| Cell::vector(16 + number));
    }
    let x87 = (32..160).filter(|at| at % 16 < 10);
    all.extend(x87.map(|at| (Spot::Image(at), Cell::REST.whole())));
    all.extend(FLAGS.map(|(own, bit)| (Spot::Flag(bit), Cell::FLAGS.part(own.into()))));
    all.push((Spot::Status, Cell::STATUS.whole()));
    all.extend((0..MEMORY).map(|at| (Spot::Memory(at), Cell::LOADED.whole())));
    all
}

struct Bench {
    cpu: Cpu,
    rng: ChaCha8Rng,
    factory: InstructionInfoFactory,
    spots: Vec<(Spot, Part)>,
}

impl Bench {
    fn below(&mut self, end: usize) -> usize {
        self.rng.next_u32() as usize % end
    }

    /// Bytes that often are an instruction.
    fn guess(&mut self, is_evex: bool) -> [u8; 15] {
        let mut bytes = [0; 15];
        self.rng.fill_bytes(&mut bytes);
        let [a, b, c, .., map] = bytes.map(|_| self.rng.next_u32() as u8);
        let mut start = Vec::new();
        // Most instructions want a field for a third register left unused.
        let unused = [0, 0x78][self.below(2)];
        if is_evex {
            let third = [c, c & !0x90, c & !0x97 | 8][self.below(3)];
            start.extend([
                0x62,
                a & 0xf0 | [1, 2, 3][self.below(3)],
                b | unused | 4,
                third,
            ]);
        } else if self.below(3) == 0 {
            start.extend([0xc4, a & 0xe0 | (1 + map % 3), b | unused]);
        } else {
            start.extend([0x66, 0xf2, 0xf3].get(self.below(6)));
            start.extend([0x40 | a & 0xf].get(self.below(2)));
            let maps: [&[u8]; 6] = [&[], &[], &[0xf], &[0xf], &[0xf, 0x38], &[0xf, 0x3a]];
            start.extend(maps[self.below(6)]);
        }
        bytes[..start.len()].copy_from_slice(&start);
        // Two registers, and one register twice, are rare otherwise.
        let operands = &mut bytes[start.len() + 1];
        *operands = [*operands, *operands | 0xc0, 0xc0 + c % 8 * 9][self.below(5) / 2];
        for byte in &mut bytes[start.len() + 2..] {
            *byte = [*byte, *byte, *byte % 32, 0, 0xff][self.below(5)];
        }
        bytes
    }

    /// Values that meet, cancel and carry.
    fn value(&mut self, style: usize) -> u8 {
        let any = self.rng.next_u32();
        match style {
            0 => any as u8,
            1 => [0, 0, 0, 0, 0, 1, 0x80, any as u8][any as usize >> 29],
            _ => [0xff, 0xff, 0xff, 0x7f, 0, 0, 0x3f, any as u8][any as usize >> 29],
        }
    }

    /// A state in which the instruction's addresses lie in the memory.
    fn state(&mut self, memory: &[UsedMemory]) -> State {
        let (mut state, style) = (State::ZERO, self.below(3));
        // Every exception is masked, and x87's registers are full or half empty.
        state.image[..5].copy_from_slice(&[0x7f, 3, 0, 0, [0xff, 0x0f][self.below(2)]]);
        state.image[STATUS_AT + 1] = 0x1f;
        for index in 0..self.spots.len() {
            let value = self.value(style);
            self.spots[index].0.set(&mut state, value);
        }
        for (index, used) in (1..).zip(memory) {
            let mut set = |register: Register, value: u64| {
                if register.is_gpr() {
                    state.general[register.full_register().number()] = value.to_le_bytes();
                }
            };
            let wanted = self.cpu.memory_at() + 64 * (1 + index % 2);
            let scaled = u64::from(used.index() != Register::None) * u64::from(used.scale());
            set(used.index(), 1);
            set(
                used.base(),
                wanted.wrapping_sub(used.displacement().wrapping_add(scaled)),
            );
        }
        state
    }

    /// `None` if one of them leaves the memory.
    fn touches(&self, memory: &[UsedMemory], state: &State) -> Option<Vec<Touch>> {
        use OpAccess::*;
        let value = |register: Register, _, _| {
            let general = state.general.get(register.full_register().number());
            let all = general
                .filter(|_| register.is_gpr())
                .map_or(0, |own| u64::from_le_bytes(*own));
            Some(all & u64::MAX >> (64 - 8 * register.size().min(8)))
        };
        let mut touches = Vec::new();
        for used in memory {
            let (address, size) = (used.virtual_address(0, value)?, used.memory_size().size());
            let offset = address.wrapping_sub(self.cpu.memory_at());
            (size > 0 && offset <= MEMORY.checked_sub(size)? as u64).then_some(())?;
            let kinds: &[bool] = match used.access() {
                Read | CondRead => &[false],
                Write | CondWrite => &[true],
                _ => &[false, true],
            };
            let size = size as u32;
            touches.extend(kinds.iter().map(|&write| Touch {
                address,
                size,
                write,
            }));
        }
        Some(touches)
    }

    /// The spots to taint: among those that the decoder says are used, or all others.
    fn choose(&mut self, used: u64, touches: &[Touch]) -> Vec<usize> {
        let base = self.cpu.memory_at();
        let is_used = |&index: &usize| match self.spots[index] {
            (Spot::Memory(at), _) => {
                (touches.iter()).any(|own| own.range().contains(&(base + at as u64)))
            }
            (_, part) => used & part.cell.bit() != 0,
        };
        let (mut chosen, others): (Vec<_>, Vec<_>) = (0..self.spots.len()).partition(is_used);
        let mut cells = Vec::from_iter(chosen.iter().map(|&index| self.spots[index].1.cell));
        cells.dedup();
        let cell = cells[self.below(cells.len())];
        chosen.retain(|&index| self.spots[index].1.cell == cell);
        let cut = self.below(chosen.len());
        match self.below(8) {
            0 => others,
            1 | 2 => chosen,
            3 | 4 => chosen.split_off(cut),
            5 => vec![chosen[0]],
            _ => vec![chosen[cut]],
        }
    }

    /// Whether both runs came to their end.
    fn try_once(&mut self, instruction: &Instruction, rule: &Rule) -> Result<bool, String> {
        let info = self.factory.info(instruction);
        let memory = info.used_memory().to_vec();
        let cells = info
            .used_registers()
            .iter()
            .map(|used| Part::of(used.register()).cell);
        let used = cells.fold(Cell::FLAGS.bit(), |all, cell| all | cell.bit());
        let mut first = self.state(&memory);
        let Some(mut touches) = self.touches(&memory, &first) else {
            return Ok(false);
        };

        let (mut second, base) = (first.clone(), self.cpu.memory_at());
        let (mut registers, mut shadow) = (Registers::default(), Shadow::default());
        let (tainted, style) = (self.choose(used, &touches), self.below(3));
        for &index in &tainted {
            let (spot, part) = self.spots[index];
            let value = self.value(style);
            spot.set(
                &mut second,
                if value == spot.get(&first) {
                    !value
                } else {
                    value
                },
            );
            match spot {
                Spot::Memory(at) => shadow.set(base + at as u64, 1, 1),
                _ => registers[part.cell] |= part.bytes,
            }
        }
        if let [index] = tainted[..]
            && let (Spot::General(at), part) = self.spots[index]
            && at % 8 == 0
            && self.below(2) == 0
        {
            for state in [&mut first, &mut second] {
                state.general[at / 8][1..].fill(0);
            }
            registers[part.cell] |= part.cell.narrow().bytes;
            let Some(narrowed) = self.touches(&memory, &first) else {
                return Ok(false);
            };
            touches = narrowed;
        }
        let uses = rule.examine(&mut registers, &shadow, &touches);
        rule.apply(&mut registers, &mut shadow, &touches, (uses, Outcome::Done));

        let cause = self.spots[tainted[0]];
        let fail = |what: String| {
            Err(format!(
                "{what} changes with {} from {cause:x?}",
                tainted.len()
            ))
        };
        let moved = self.touches(&memory, &second);
        if moved.as_ref() != Some(&touches) && !uses.address {
            return fail("an address".into());
        }
        if moved.is_none() {
            return Ok(false);
        }
        let ends = [self.cpu.run(&first), self.cpu.run(&second)];
        // A jump to nowhere faults there.
        let at = self.cpu.instruction_at();
        if ends.iter().any(|end| end.rip == at) {
            return Ok(false);
        }
        if ends[0].rip != ends[1].rip && !uses.branch && !uses.address {
            return fail("the next instruction".into());
        }
        for number in (0..16).filter(|&own| registers.tainted(Cell::general(own).narrow()) != 0) {
            if ends.iter().any(|end| end.general[number][1..] != [0; 7]) {
                return Err(format!("register {number} is not narrow"));
            }
        }
        for &(spot, part) in &self.spots {
            let is_clear = || match spot {
                // A store to a tainted address is a finding itself.
                Spot::Memory(at) => shadow.get(base + at as u64, 1) == 0 && !uses.address,
                _ => registers.tainted(part) == 0,
            };
            if spot.get(&ends[0]) != spot.get(&ends[1]) && is_clear() {
                return fail(format!("{spot:x?} of {part:x?}"));
            }
        }
        Ok(true)
    }
}

/// Whether it is safe to run, has the same result each time, and touches what the decoder says.
fn can_be_tried(instruction: &Instruction, rule: &Rule) -> bool {
    use {CpuidFeature::*, Mnemonic::*};
    let is_old = |feature| {
        matches!(
            feature,
            &(FPU | FPU287 | FPU387 | MMX | SSE | SSE2 | SSSE3 | CMOV)
        )
    };
    let is_special = |register: Register| register.is_segment_register();
    let name = format!("{:?}", instruction.code());
    let is_in_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
    let changes_the_world = matches!(
        instruction.mnemonic(),
        Syscall
            | Int
            | Int1
            | Int3
            | Iret
            | Iretd
            | Iretq
            | Retf
            | Popf
            | Popfq
            | Enter
            | Ldmxcsr
            | Vldmxcsr
            | Fldcw
            | Fldenv
            | Frstor
            | Lfs
            | Lgs
            | Lss
    );
    let asks_the_machine = matches!(
        instruction.mnemonic(),
        Cpuid
            | Rdtsc
            | Rdtscp
            | Rdpid
            | Rdrand
            | Rdseed
            | Xgetbv
            | Sgdt
            | Sidt
            | Sldt
            | Str
            | Smsw
            | Lar
            | Lsl
            | Verr
            | Verw
            | Fnstenv
            | Fnsave
    );
    let is_bit_string = matches!(instruction.mnemonic(), Bt | Btc | Btr | Bts)
        && is_in_memory
        && instruction.op1_kind() == OpKind::Register;
    let is_repeated = instruction.is_string_instruction()
        && (instruction.has_rep_prefix() || instruction.has_repne_prefix());
    (rule.is_known || instruction.cpuid_features().iter().all(is_old))
        && !(changes_the_world || asks_the_machine || is_bit_string || is_repeated)
        && !(instruction.is_privileged() || instruction.is_save_restore_instruction())
        && !(instruction.is_vsib() || instruction.is_ip_rel_memory_operand())
        && !(instruction.is_call_far_indirect() || instruction.is_jmp_far_indirect())
        && !(0..instruction.op_count()).any(|at| is_special(instruction.op_register(at)))
        && !matches!(instruction.segment_prefix(), Register::FS | Register::GS)
        && !name.starts_with("Reservednop")
}

/// Tries each form of instruction `each` times, and gives those that ran.
fn check(is_evex: bool, guesses: usize, each: usize) -> BTreeSet<Code> {
    static CPU: Mutex<()> = Mutex::new(());
    let _exclusive = CPU.lock();
    let mut bench = Bench {
        cpu: Cpu::take(),
        rng: ChaCha8Rng::seed_from_u64(each as u64),
        factory: InstructionInfoFactory::new(),
        spots: spots(),
    };
    let (mut tried, mut ran, mut wrong) = (HashMap::new(), BTreeSet::new(), BTreeMap::new());
    for _ in 0..guesses {
        let bytes = bench.guess(is_evex);
        let at = bench.cpu.instruction_at();
        let instruction = Decoder::with_ip(64, &bytes, at, DecoderOptions::AMD).decode();
        let (code, bytes) = (instruction.code(), &bytes[..instruction.len()]);
        let is_in_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
        let is_twice = instruction.op0_register() == instruction.op1_register();
        let count = tried.entry((code, is_in_memory, is_twice)).or_insert(0);
        let is_other = (instruction.encoding() == EncodingKind::EVEX) != is_evex;
        if instruction.is_invalid() || is_other || *count == each {
            continue;
        }
        *count += 1;
        let rule = Rule::of(&instruction, &mut bench.factory);
        // It would never end.
        let loops = (at..at + bytes.len() as u64).contains(&instruction.near_branch_target());
        if loops || !can_be_tried(&instruction, &rule) {
            continue;
        }
        bench.cpu.load(bytes);
        for _ in 0..TRIALS {
            match bench.try_once(&instruction, &rule) {
                Ok(has_run) => ran.extend(has_run.then_some(code)),
                Err(why) => _ = wrong.insert(code, format!("{code:?} {bytes:02x?}: {why}\n")),
            }
        }
    }
    assert!(
        wrong.is_empty(),
        "{}",
        String::from_iter(wrong.into_values())
    );
    println!("{} forms of instruction ran", ran.len());
    ran
}

#[test]
fn what_is_clear_never_changes_with_what_is_tainted() {
    let ran = check(false, 1_000_000, 3);
    assert!(ran.len() > 1500, "{}", ran.len());
    for code in [Code::Sbb_r64_rm64, Code::Jne_rel8_64, Code::Fmulp_sti_st0] {
        assert!(ran.contains(&code), "{code:?}");
    }
}

#[test]
#[ignore = "slow"]
fn the_same_holds_for_many_more_operands() {
    assert!(check(false, 10_000_000, 40).len() > 1500);
}

#[test]
#[ignore = "needs AVX-512"]
fn the_same_holds_for_avx_512() {
    assert!(check(true, 10_000_000, 10).len() > 1000);
}
