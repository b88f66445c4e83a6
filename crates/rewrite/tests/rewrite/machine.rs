//! A minimal runtime: loads images, and serves ticks and misses.

use abi::context::{PROBE_REGISTERS, TICK_BITS, slot};
use abi::layout::{CODE, PAGE_SIZE, REFILL_RET_OFFSET, TABLE, is_miss, table_entry};
use abi::{access_map, trace};
use pageblind_rewrite::{
    Entrance, Error, Image, Options, Surroundings, rewrite_fragment, rewrite_segment,
};

use crate::cpu::{Cpu, Mapping, R11, RSP, Registers, STATUS_FLAGS, TRAP_FLAG};
use crate::elf;

const GS: u64 = 0x3000_0000;
const TRACE: u64 = 0x3200_0000;
pub const STACK: u64 = 0x3100_0000;
pub const STACK_TOP: u64 = STACK + 0x8000;

// Exits lead to unmapped addresses, as an empty table entry does.
const TICK_EXIT: u64 = 1;
const SYSCALL_EXIT: u64 = 2;
const MISS_EXIT: u64 = 3;

/// What `Stop::signal` holds for a system call.
pub const SYSCALL: i32 = -1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Segment,
    NearFragments,
    FarFragments,
}

pub const FORMS: [Form; 3] = [Form::Segment, Form::NearFragments, Form::FarFragments];

impl Form {
    pub fn base(self) -> u64 {
        match self {
            Self::Segment | Self::NearFragments => 0x2000_0000,
            Self::FarFragments => 0x1234_9abc_0000,
        }
    }
}

/// Position-independent code and data.
pub struct Sample {
    pub bytes: Vec<u8>,
    pub entry: u64,
}

#[derive(Debug, PartialEq)]
pub struct Stop {
    pub signal: i32,
    pub registers: Registers,
}

pub struct Machine {
    pub memory: Mapping,
    pub stack: Mapping,
    pub gs: Mapping,
    pub code: Mapping,
    pub table: Mapping,
    pub images: Vec<(u32, u64, Vec<u8>)>,
    /// The original state at each tick.
    pub ticks: Vec<Registers>,
    pub charged: u64,
    pub registers: Registers,
    source: std::ops::Range<u64>,
    free: u32,
    has_segment: bool,
    options: Options,
    _trace: Mapping,
    // Last, so that the mappings go before the next test starts.
    cpu: Cpu,
}

impl Machine {
    fn new(sample: &Sample, form: Form, native: bool) -> Self {
        let cpu = Cpu::take(GS);
        let base = form.base();
        let mut general =
            std::array::from_fn(|n| 0x9e37_79b9_7f4a_7c15u64.wrapping_mul(n as u64 + 1));
        general[RSP] = STACK_TOP;
        let xmm = std::array::from_fn(|n| [n as u32 * 77; 4]);
        let mut machine = Self {
            memory: Mapping::new(base, sample.bytes.len(), native),
            stack: Mapping::new(STACK, 0x9000, false),
            gs: Mapping::new(GS, access_map::EXTENT.end as usize, false),
            code: Mapping::new(CODE.start, 64 << 20, true),
            table: Mapping::new(TABLE.start, (TABLE.end - TABLE.start) as usize + 8, false),
            images: Vec::new(),
            ticks: Vec::new(),
            charged: 0,
            registers: Registers {
                general,
                rip: base + sample.entry,
                flags: 0xa93,
                xmm,
            },
            source: base..base + sample.bytes.len() as u64,
            free: CODE.start as u32,
            has_segment: form == Form::Segment,
            options: Options::default(),
            _trace: Mapping::new(TRACE, 8 * trace::CHUNK as usize, false),
            cpu,
        };
        machine.memory.write(base, &sample.bytes);
        machine
    }

    pub fn native(sample: &Sample, form: Form) -> Self {
        Self::new(sample, form, true)
    }

    pub fn rewritten(sample: &Sample, form: Form) -> Self {
        Self::probed(sample, form, Options::default())
    }

    pub fn probed(sample: &Sample, form: Form, options: Options) -> Self {
        let mut machine = Self::new(sample, form, false);
        machine.options = options;
        machine.set_slot(slot::INDEX_MASK, access_map::INDEX_MASK);
        machine.set_slot(slot::ON_TICK, TICK_EXIT);
        machine.set_slot(slot::ON_SYSCALL, SYSCALL_EXIT);
        machine.set_slot(slot::ON_MISS, MISS_EXIT);
        if form == Form::Segment {
            let file = elf::wrap(&sample.bytes, sample.entry);
            let image = rewrite_segment(&file, elf::TEXT_OFFSET, options, &mut |_, _| {}).unwrap();
            machine.load(image, form.base() - elf::TEXT_OFFSET);
        }
        machine
    }

    pub fn set_slot(&mut self, slot: u32, value: u64) {
        self.gs.write(GS + u64::from(slot), &value.to_le_bytes());
    }

    fn slot(&mut self, slot: u32) -> u64 {
        self.gs.read(GS + u64::from(slot))
    }

    fn load(&mut self, bytes: Vec<u8>, bias: u64) {
        let (image, at) = (Image::parse(&bytes).unwrap(), self.free);
        image.link(bias, at, self.code.at(at.into())).unwrap();
        for (original, pad) in image.entries() {
            self.table
                .write(table_entry(original + bias), &(at + pad).to_le_bytes());
        }
        let end = at + image.code_len();
        for address in (at.into()..end.into()).filter(|at| at % PAGE_SIZE == REFILL_RET_OFFSET) {
            assert_eq!(self.code.at(address)[0], 0xc3);
        }
        self.free = end.next_multiple_of(16);
        self.images.push((at, bias, bytes));
    }

    /// Single-steps native code. Returns the state before each instruction, and the stop.
    pub fn trace(&mut self) -> (Vec<Registers>, Stop) {
        let mut trace: Vec<Registers> = Vec::new();
        loop {
            // Each round of a `rep` is a step of its own.
            if trace
                .last()
                .is_none_or(|last| last.rip != self.registers.rip)
            {
                trace.push(self.registers);
            }
            let is_int3 = self.memory.at(self.registers.rip)[0] == 0xcc;
            self.registers.flags |= TRAP_FLAG;
            let signal = self.cpu.run(&mut self.registers);
            if signal != libc::SIGTRAP || is_int3 {
                return (trace, self.stop(signal));
            }
        }
    }

    fn stop(&mut self, signal: i32) -> Stop {
        self.registers.flags &= STATUS_FLAGS;
        Stop {
            signal,
            registers: self.registers,
        }
    }

    /// Runs rewritten code from the original `rip`. The counter restarts at `-budget`.
    pub fn run(&mut self, budget: u64) -> Stop {
        self.set_slot(slot::TARGET, self.registers.rip);
        self.set_slot(slot::LOOKUP_SPILL, self.registers.general[0]);
        self.set_slot(slot::LENT, 0);
        self.registers.rip = self.table_entry(self.registers.rip).into();
        let start = (budget << TICK_BITS).wrapping_neg();
        self.set_slot(slot::COUNTER, start);
        loop {
            let signal = self.enter();
            self.charged += self.slot(slot::COUNTER).wrapping_sub(start) >> TICK_BITS;
            self.set_slot(slot::COUNTER, start);
            match self.registers.rip {
                rip if is_miss(rip) || rip == MISS_EXIT => {
                    let target = self.slot(slot::TARGET);
                    let image = match rewrite_fragment(target, self.free, self.options, self) {
                        Err(Error::NoCode(address)) => {
                            self.registers.rip = address;
                            return self.stop(libc::SIGSEGV);
                        }
                        image => image.unwrap(),
                    };
                    self.load(image, 0);
                    self.registers.rip = self.table_entry(target).into();
                }
                exit @ (TICK_EXIT | SYSCALL_EXIT) => {
                    self.registers.rip = self.slot(slot::RESUME);
                    let original = self.original_state();
                    if exit == SYSCALL_EXIT {
                        self.registers = original;
                        return self.stop(SYSCALL);
                    }
                    self.ticks.push(original);
                }
                _ => {
                    self.registers = self.original_state();
                    return self.stop(signal);
                }
            }
        }
    }

    fn enter(&mut self) -> i32 {
        // A block that is entered in the middle has its words before the cursor.
        self.set_slot(slot::CURSOR, TRACE + 8 * trace::BLOCK_WORDS as u64);
        for (register, home) in PROBE_REGISTERS {
            self.set_slot(home, self.registers.general[usize::from(register)]);
        }
        self.exchange_r11(slot::DISPLACED, slot::COUNTER);
        let signal = self.cpu.run(&mut self.registers);
        self.exchange_r11(slot::COUNTER, slot::DISPLACED);
        if self.options.has_probes() {
            for (register, home) in PROBE_REGISTERS {
                self.registers.general[usize::from(register)] = self.slot(home);
            }
        }
        signal
    }

    /// Between runs the program always has its own.
    fn exchange_r11(&mut self, to: u32, from: u32) {
        if self.slot(slot::LENT) == 0 {
            self.set_slot(to, self.registers.general[R11]);
            self.registers.general[R11] = self.slot(from);
        }
    }

    /// The page numbers in the access map, in order.
    pub fn noted_pages(&mut self) -> Vec<u64> {
        let entries = access_map::EXTENT
            .step_by(8)
            .map(|offset| self.slot(offset));
        let mut pages: Vec<_> = entries.map(|address| address / PAGE_SIZE).collect();
        pages.sort();
        pages.dedup();
        pages
    }

    fn original_state(&mut self) -> Registers {
        let mut state = self.registers;
        let (at, bias, bytes) = self
            .images
            .iter()
            .rfind(|(at, ..)| u64::from(*at) <= state.rip)
            .unwrap();
        let origin = Image::parse(bytes).unwrap().origin(state.rip as u32 - at);
        let origin = origin.unwrap_or_else(|| panic!("no origin for {:#x}", state.rip));
        state.rip = origin.address + bias;
        state.general[RSP] = state.general[RSP].wrapping_add_signed(origin.rsp_adjust);
        for (register, slot) in origin.restore {
            state.general[usize::from(register)] = self.slot(slot);
        }
        state
    }

    /// All memory but the stack below `rsp`.
    pub fn live_memory(&mut self) -> Vec<u8> {
        let rsp = self.registers.general[RSP].clamp(STACK, STACK_TOP);
        [&*self.memory.at(self.source.start), self.stack.at(rsp)].concat()
    }
}

impl Surroundings for Machine {
    fn code(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        if !self.source.contains(&address) {
            return 0;
        }
        let bytes = self.memory.at(address);
        let len = bytes.len().min(buffer.len());
        buffer[..len].copy_from_slice(&bytes[..len]);
        len
    }

    fn table_entry(&mut self, address: u64) -> u32 {
        self.table.read(table_entry(address)) as u32
    }

    fn translated(&mut self, address: u64) -> Option<Entrance> {
        let (at, bias, bytes) = self.images.first().filter(|_| self.has_segment)?;
        let entrance = Image::parse(bytes)
            .unwrap()
            .translated(address.wrapping_sub(*bias))?;
        Some(Entrance {
            at: at + entrance.at,
            ..entrance
        })
    }
}
