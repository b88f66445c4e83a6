//! A platform on which a fuzzer plays both the program and the host.
//!
//! The program is a series of turns: a byte that says why it stops, and for a system call a number,
//! six [words](Input::word), and a chunk to put in its data. Nothing reaches the real kernel.

mod host;

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Range,
    panic::{self, AssertUnwindSafe},
};

use abi::{
    calls::{Errno, Sysno},
    launch::Launch,
    layout::PAGE_SIZE,
    link::{Kind, Unsent},
};
use defence::{Frame, Machine, Mapping, OutOfMemory, Page, PageMemory, Reading, Tlb, Touch, Use};
pub use host::Host;
use host::put;
use platform::*;
use rangemap::RangeSet;
use shield::{Boot, run};

use crate::{
    input::Input,
    programs::{DATA, PATHS, PATHS_AT},
};

const RAX: usize = 0;
const ARGUMENTS: [usize; 6] = [7, 6, 2, 10, 8, 9];
/// A program may wait for ever, and a host may keep it waiting, so turns and pages are rationed.
const FUEL: u32 = 2000;

struct OutOfFuel;

/// What a fuzzer chooses for one run.
pub struct Cast<'a> {
    pub host: Host<'a>,
    pub turns: &'a [u8],
    /// The encoded welcome of a monitor, if there is one. Its orders are chunks among the turns.
    pub welcome: Option<Vec<u8>>,
}

struct Fuzzed<'a> {
    host: Host<'a>,
    input: Input<'a>,
    welcome: Option<Vec<u8>>,
    /// The value of `rax` at each turn.
    results: &'a mut Vec<i64>,
    fuel: u32,
    mapped: RangeSet<u64>,
    pages: BTreeMap<u64, Vec<u8>>,
    completions: VecDeque<Completion>,
    signal: Option<SignalInfo>,
}

/// Gives the value of `rax` each time that the program ran: zero, and then each call's result.
pub fn play(launch: Launch, cast: Cast) -> Vec<i64> {
    let mut results = Vec::new();
    let platform = Fuzzed {
        host: cast.host,
        input: Input(cast.turns),
        welcome: cast.welcome,
        results: &mut results,
        fuel: FUEL,
        mapped: RangeSet::new(),
        pages: BTreeMap::new(),
        completions: VecDeque::new(),
        signal: None,
    };
    let boot = Boot {
        launch,
        arguments: vec![b"program".into()],
        environment: Vec::new(),
        auxv: Vec::new(),
    };
    match panic::catch_unwind(AssertUnwindSafe(|| run(platform, boot))) {
        Err(cause) if !cause.is::<OutOfFuel>() => panic::resume_unwind(cause),
        _ => results,
    }
}

impl<'a> Fuzzed<'a> {
    fn burn(&mut self) {
        // Unlike a panic, this does not call the hook by which a fuzzer learns of a finding.
        self.fuel =
            (self.fuel.checked_sub(1)).unwrap_or_else(|| panic::resume_unwind(Box::new(OutOfFuel)));
    }

    fn begin(&mut self) {
        self.host.start_lying();
        for (at, path) in (PATHS_AT..).step_by(16).zip(PATHS) {
            _ = self.copy_out(at, path.as_bytes());
        }
    }

    fn system_call(&mut self, cpu: &mut Cpu) {
        cpu.gpr[RAX] = self.input.number(2) % 512;
        ARGUMENTS
            .iter()
            .for_each(|&register| cpu.gpr[register] = self.input.word());
        let data = self.input.chunk();
        _ = self.copy_out(DATA.start, data);
    }

    fn part(&self, offset: u64) -> &'a [u8] {
        self.host.file.get(offset as usize..).unwrap_or_default()
    }

    /// Gives `visit` each page's share of `length` bytes, and where that lies among them.
    fn walk(
        &mut self,
        address: u64,
        length: usize,
        mut visit: impl FnMut(&mut [u8], Range<usize>),
    ) -> Result<(), u64> {
        let mut done = 0;
        while done < length {
            self.burn();
            let at = address.wrapping_add(done as u64);
            self.mapped.contains(&at).then_some(()).ok_or(at)?;
            let page = self
                .pages
                .entry(at / PAGE_SIZE)
                .or_insert_with(|| vec![0; PAGE_SIZE as usize]);
            let part = &mut page[(at % PAGE_SIZE) as usize..];
            let count = part.len().min(length - done);
            visit(&mut part[..count], done..done + count);
            done += count;
        }
        Ok(())
    }
}

impl Platform for Fuzzed<'_> {}

#[rustfmt::skip]
impl Processor for Fuzzed<'_> {
    fn run(&mut self, cpu: &mut Cpu, at: u32, _: u32) -> Ran {
        self.burn();
        if self.results.is_empty() {
            self.begin();
        }
        self.results.push(cpu.gpr[RAX] as i64);
        let stop = match self.input.byte() {
            _ if self.input.is_empty() => {
                (cpu.gpr[RAX], cpu.gpr[ARGUMENTS[0]]) = (Sysno::exit_group as u64, 0);
                Stop::Syscall
            }
            0xff => Stop::Miss(self.input.word()),
            0xfe => {
                let (address, error) = (self.input.word(), self.input.word());
                Stop::Trap(Trap { signal: 11, code: 1, address, vector: Trap::PAGE_FAULT, error })
            }
            0xfc => Stop::Tick,
            0xfd => {
                self.signal = Some(SignalInfo::new(1 + self.input.byte() % 64, self.input.word() as i32, self.input.word()));
                Stop::Tick
            }
            _ => {
                self.system_call(cpu);
                Stop::Syscall
            }
        };
        Ran { stop, resume: at, instructions: 1 << 16, ticks: 1 }
    }
    fn slot(&self, _: u32) -> u64 { 0 }
    fn set_slot(&mut self, _: u32, _: u64) {}
}

#[rustfmt::skip]
impl Hardware for Fuzzed<'_> {
    fn vector_features(&self) -> u64 { VECTOR_FEATURES }
    fn entropy(&mut self) -> [u8; 32] { self.burn(); trust::measurement::of_runtime(&self.fuel.to_le_bytes()) }
}

#[rustfmt::skip]
impl Memory for Fuzzed<'_> {
    fn copy_in(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), u64> {
        self.walk(address, bytes.len(), |page, part| bytes[part].copy_from_slice(page))
    }
    fn copy_out(&mut self, address: u64, bytes: &[u8]) -> Result<(), u64> {
        self.walk(address, bytes.len(), |page, part| page.copy_from_slice(&bytes[part]))
    }
    fn create(&mut self, range: Range<u64>, _: Access, backing: Backing) -> Result<(), Errno> {
        self.release(range.clone())?;
        self.mapped.insert(range.clone());
        if let Backing::Plain { file: Some((_, offset)), .. } = backing {
            let contents = Input(self.part(offset)).take((range.end - range.start) as usize);
            _ = self.copy_out(range.start, contents);
        }
        Ok(())
    }
    fn protect(&mut self, _: Range<u64>, _: Access) -> Result<(), Errno> { Ok(()) }
    fn release(&mut self, range: Range<u64>) -> Result<(), Errno> {
        if range.is_empty() {
            return Err(Errno::EINVAL);
        }
        self.pages.retain(|page, _| !range.contains(&(page * PAGE_SIZE)));
        self.mapped.remove(range);
        Ok(())
    }
    fn relocate(&mut self, from: Range<u64>, to: Range<u64>) -> Result<(), Errno> {
        self.release(from)?;
        self.create(to, Access::WRITE, Backing::Hidden)
    }
    fn advise(&mut self, _: Range<u64>, _: Advice) -> Result<(), Errno> { Ok(()) }
}

#[rustfmt::skip]
impl Views for Fuzzed<'_> {
    fn open_view(&mut self, _: i32, _: u64, length: u64) -> Result<View, Errno> { Ok(View { handle: 0, length }) }
    fn read_view(&mut self, _: View, offset: u64, bytes: &mut [u8]) -> bool { put(bytes, self.part(offset)) > 0 }
    fn close_view(&mut self, _: View) {}
}

#[rustfmt::skip]
impl Calls for Fuzzed<'_> {
    const MOST_BYTES: u64 = 1 << 20;
    fn call(&mut self, request: &mut Request, interruptible: bool) -> Outcome {
        self.burn();
        match self.host.answer(request) {
            -255 if interruptible => Outcome::Interrupted,
            reply => Outcome::Replied(reply),
        }
    }
    fn submit(&mut self, ticket: u32, mut request: Request) -> Result<(), Errno> {
        let outcome = self.call(&mut request, true);
        self.completions.push_back(Completion { ticket, request, outcome, raised: None });
        Ok(())
    }
    fn complete(&mut self) -> Option<Completion> { self.completions.pop_front() }
    fn cancel(&mut self, _: u32) {}
    fn wait(&mut self, _: Option<u64>) { self.fuel /= 2; self.burn() }
    fn identity_changed(&mut self) {}
    fn own_descriptor(&self) -> Option<i32> { None }
    fn move_own_descriptor(&mut self) -> Result<(), Errno> { Ok(()) }
}

#[rustfmt::skip]
impl Signals for Fuzzed<'_> {
    fn inherited_signals(&mut self) -> (u64, u64) { (0, 0) }
    fn dispose(&mut self, _: u8, _: Disposition, _: u64) {}
    fn block_signals(&mut self, _: u64) {}
    fn take_signal(&mut self) -> Option<SignalInfo> { self.signal.take() }
}

#[rustfmt::skip]
impl Processes for Fuzzed<'_> {
    fn fork(&mut self, _: u32) -> Result<u32, Errno> { Ok(self.input.word() as u32) }
    fn vfork(_: u32, _: &mut dyn FnMut() -> Exit) -> Result<u32, Errno> { Err(Errno::EAGAIN) }
    fn exec(&mut self, _: &[Vec<u8>], _: &[Vec<u8>]) -> Errno { Errno::ENOMEM }
    fn link(&mut self) -> Option<&mut dyn Link> { self.welcome.is_some().then_some(self) }
    fn fork_enclave(&mut self, _: u64) -> Result<u32, Errno> { self.fork(0) }
}

#[rustfmt::skip]
impl Link for Fuzzed<'_> {
    fn welcome(&mut self) -> Vec<u8> { self.welcome.clone().unwrap_or_default() }
    fn send(&mut self, _: Kind, _: &[u8], _: bool) -> Result<(), Unsent> { Ok(()) }
    fn answer(&mut self, _: &[u8]) {}
    fn receive(&mut self, _: bool) -> Option<Vec<u8>> {
        self.burn();
        Some(self.input.chunk().to_vec()).filter(|order| !order.is_empty())
    }
}

/// It runs only the defence `none`, which has no pager.
#[rustfmt::skip]
impl Machine for Fuzzed<'_> {
    fn allocate(&mut self, _: u32) -> Result<Frame, OutOfMemory> { unreachable!() }
    fn map(&mut self, _: &[Mapping], _: bool) -> Result<(), OutOfMemory> { unreachable!() }
    fn unmap(&mut self, _: &[Mapping]) -> Result<(), OutOfMemory> { unreachable!() }
    fn mapping_limit(&self) -> usize { usize::MAX }
    fn sense(&mut self) -> Reading { Reading::Exact { exited: false } }
}

#[rustfmt::skip]
impl PageMemory for Fuzzed<'_> {
    fn page(&mut self, _: Frame) -> &mut Page { unreachable!() }
    fn pair(&mut self, _: Frame, _: Frame) -> (&mut Page, &mut Page) { unreachable!() }
}

#[rustfmt::skip]
impl Tlb for Fuzzed<'_> {
    fn disturbed(&mut self) -> bool { false }
    fn use_of(&self, _: u64) -> Option<Use> { None }
    fn touch(&mut self, _: [&[Touch]; 2]) -> Reading { unreachable!() }
    fn access_map(&mut self) -> &mut [u64] { unreachable!() }
}
