//! A platform with no CPU: its program is a script of system calls, and its host is a closure.

use std::{cell::RefCell, ops::Range, rc::Rc};

use abi::{
    calls::{Errno, Sysno},
    launch::{Launch, Program},
    settings::{Preset, Settings},
};
use defence::{Frame, Machine, Mapping, OutOfMemory, Page, PageMemory, Reading, Tlb, Touch, Use};
use pageblind_shield::{Boot, run};
use platform::{
    cpu::{RAX, RCX, RSP},
    *,
};
use zerocopy::IntoBytes;

/// The program's data, where its file puts it.
pub const DATA: Range<u64> = 0x60_0000..0x60_8000;
/// Where the host sees a request's bytes.
pub const SHARED: u64 = 0x7d00_0000_0000;
/// The one that the platform keeps for itself.
pub const OWN_FD: i32 = 1000;
const ENTRY: u64 = 0x40_0100;
const PROGRAM_FD: i64 = 3;
const ARGUMENTS: [usize; 6] = [7, 6, 2, 10, 8, 9];
const THREAD_FLAGS: u64 = 0x1_0f00;
const SECOND_STACK: u64 = 1;
const SIGNAL: u8 = 10;
const SA_RESTORER: u64 = 1 << 26;
/// Where a signal's frame has `rax`.
const SAVED_RAX: usize = 152;

pub type Host = Box<dyn FnMut([u64; 6], &mut [u8]) -> i64>;

pub struct Script {
    pub call: Sysno,
    /// What the host answers for it: itself, or a call that the shield serves it with.
    pub asked: Sysno,
    pub args: [u64; 6],
    pub times: usize,
    /// With a second thread, a call that may wait goes over the Highway.
    pub threaded: bool,
    /// The host says that a signal cut the call short. Its handler's result is the `rax` it finds.
    pub interrupted: bool,
    pub data: Vec<u8>,
    pub host: Host,
    pub seen: Seen,
}

#[derive(Default)]
pub struct Seen {
    /// What the program got back from each call.
    pub results: Vec<i64>,
    pub submitted: usize,
    pub stderr: String,
}

struct Mock {
    script: Rc<RefCell<Script>>,
    runs: usize,
    in_call: bool,
    /// It has made what the call needs.
    is_prepared: bool,
    completion: Option<Completion>,
    signal: Option<SignalInfo>,
}

pub fn play(script: Script) -> (Exit, Vec<u8>, Seen) {
    let script = Rc::new(RefCell::new(script));
    let mock = Mock {
        script: script.clone(),
        runs: 0,
        in_call: false,
        is_prepared: false,
        completion: None,
        signal: None,
    };
    let mut settings = Settings::default();
    settings.preset = Preset::None;
    let boot = Boot {
        launch: Launch::new(Program::Named(b"/program".into()), settings),
        arguments: vec![b"program".into()],
        environment: Vec::new(),
        auxv: Vec::new(),
    };
    let exit = run(mock, boot);
    let script = Rc::into_inner(script).unwrap().into_inner();
    (exit, script.data, script.seen)
}

pub fn offset(address: u64) -> usize {
    assert!(
        DATA.contains(&address),
        "{address:#x} is not the program's data"
    );
    (address - DATA.start) as usize
}

/// An ELF file with a page of `ret`s, and `DATA`.
fn program_file() -> Vec<u8> {
    let header: [u64; 8] = [
        0x1_0102_464c_457f,
        0,
        0x1_003e_0002,
        ENTRY,
        64,
        0,
        0x38_0040 << 32,
        2,
    ];
    let code: [u64; 7] = [5 << 32 | 1, 0, ENTRY & !0xfff, 0, 0x110, 0x110, 0x1000];
    let data: [u64; 7] = [
        6 << 32 | 1,
        0,
        DATA.start,
        0,
        0,
        DATA.end - DATA.start,
        0x1000,
    ];
    let mut file = [header.as_bytes(), code.as_bytes(), data.as_bytes()].concat();
    file.resize(0x110, 0xc3);
    file
}

impl Mock {
    fn answer(&mut self, request: &mut Request) -> i64 {
        let (number, args) = (Sysno::from(request.number()), request.place(SHARED));
        let (data, mut script) = (request.data_mut(), self.script.borrow_mut());
        let at = |index: usize| (args[index] - SHARED) as usize;
        if self.in_call && number == script.asked && !is_console(number, args) {
            return (script.host)(args, data);
        }
        // What the shield asks for itself.
        let file = program_file();
        match number {
            Sysno::openat => PROGRAM_FD,
            Sysno::getpid => 1234,
            Sysno::epoll_create1 | Sysno::semget => script.args[0] as i64,
            Sysno::fstat | Sysno::newfstatat => {
                let is_program = number == Sysno::fstat && args[0] == PROGRAM_FD as u64;
                let mode = if is_program { 0o100_755 } else { 0o010_600 };
                let status: [u64; 7] = [1, 1, 1, mode, 0, 0, file.len() as u64];
                let place = at(if number == Sysno::fstat { 1 } else { 2 });
                data[place..][..56].copy_from_slice(status.as_bytes());
                0
            }
            Sysno::pread64 => {
                let rest = file.get(args[3] as usize..).unwrap_or_default();
                let count = rest.len().min(args[2] as usize);
                data[at(1)..][..count].copy_from_slice(&rest[..count]);
                count as i64
            }
            Sysno::readlink if self.in_call => {
                let folder = b"/proc/self/fd";
                data[at(1)..][..folder.len()].copy_from_slice(folder);
                folder.len() as i64
            }
            Sysno::write => {
                script.seen.stderr += str::from_utf8(data).unwrap();
                data.len() as i64
            }
            _ => 0,
        }
    }
}

/// The shield looks at stderr before it writes its last words there.
fn is_console(number: Sysno, args: [u64; 6]) -> bool {
    matches!(number, Sysno::write | Sysno::fstat) && args[0] == 2
}

impl Platform for Mock {}

#[rustfmt::skip]
impl Processor for Mock {
    fn run(&mut self, cpu: &mut Cpu, at: u32, _: u32) -> Ran {
        let ran = |stop, instructions| Ran { stop, resume: at, instructions, ticks: 1 };
        if cpu.gpr[RSP] == SECOND_STACK {
            return ran(Stop::Tick, 1 << 20);
        }
        let mut script = self.script.borrow_mut();
        if std::mem::take(&mut self.in_call) {
            let result = match script.interrupted {
                true => i64::from_le_bytes(*script.data[offset(cpu.gpr[RSP]) + SAVED_RAX..].first_chunk().unwrap()),
                false => cpu.gpr[RAX] as i64,
            };
            script.seen.results.push(result);
        }
        self.runs += 1;
        let (call, args) = if script.threaded && self.runs == 1 {
            (Sysno::clone, [THREAD_FLAGS, SECOND_STACK, 0, 0, 0, 0])
        } else if script.interrupted && self.runs == 1 {
            script.data[..32].copy_from_slice([ENTRY, SA_RESTORER, ENTRY, 0].as_bytes());
            cpu.gpr[RSP] = DATA.end - 8;
            (Sysno::rt_sigaction, [SIGNAL.into(), DATA.start, 0, 8, 0, 0])
        } else if matches!(script.call, Sysno::epoll_wait | Sysno::epoll_pwait | Sysno::epoll_pwait2) && !self.is_prepared {
            self.is_prepared = true;
            (Sysno::epoll_create1, [0; 6])
        } else if script.call == Sysno::semctl && !self.is_prepared {
            self.is_prepared = true;
            (Sysno::semget, [0, script.args[1], 0, 0, 0, 0])
        } else if script.call == Sysno::io_submit && !self.is_prepared {
            self.is_prepared = true;
            (Sysno::io_setup, [1, DATA.start, 0, 0, 0, 0])
        } else if script.seen.results.len() < script.times {
            if script.call == Sysno::io_submit {
                script.args[0] = u64::from_le_bytes(*script.data.first_chunk().unwrap());
            }
            self.in_call = true;
            cpu.gpr[RCX] = ENTRY + 2;
            (script.call, script.args)
        } else {
            (Sysno::exit_group, [0; 6])
        };
        cpu.gpr[RAX] = call as u64;
        ARGUMENTS.into_iter().zip(args).for_each(|(register, value)| cpu.gpr[register] = value);
        ran(Stop::Syscall, 1)
    }
    fn slot(&self, _: u32) -> u64 { 0 }
    fn set_slot(&mut self, _: u32, _: u64) {}
}

#[rustfmt::skip]
impl Hardware for Mock {
    fn vector_features(&self) -> u64 { VECTOR_FEATURES }
    fn entropy(&mut self) -> [u8; 32] { [7; 32] }
}

#[rustfmt::skip]
impl Memory for Mock {
    fn copy_in(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), u64> {
        match DATA.contains(&address) {
            true => bytes.copy_from_slice(&self.script.borrow().data[offset(address)..][..bytes.len()]),
            false => bytes.fill(0xc3),
        }
        Ok(())
    }
    fn copy_out(&mut self, address: u64, bytes: &[u8]) -> Result<(), u64> {
        // Before the first run it is the stack and rewritten code, which nothing reads back.
        if self.runs > 0 {
            self.script.borrow_mut().data[offset(address)..][..bytes.len()].copy_from_slice(bytes);
        }
        Ok(())
    }
    fn create(&mut self, _: Range<u64>, _: Access, _: Backing) -> Result<(), Errno> { Ok(()) }
    fn protect(&mut self, _: Range<u64>, _: Access) -> Result<(), Errno> { Ok(()) }
    fn release(&mut self, _: Range<u64>) -> Result<(), Errno> { Ok(()) }
    fn relocate(&mut self, _: Range<u64>, _: Range<u64>) -> Result<(), Errno> { unreachable!() }
    fn advise(&mut self, _: Range<u64>, _: Advice) -> Result<(), Errno> { Ok(()) }
}

#[rustfmt::skip]
impl Views for Mock {
    fn open_view(&mut self, _: i32, _: u64, _: u64) -> Result<View, Errno> { unreachable!() }
    fn read_view(&mut self, _: View, _: u64, _: &mut [u8]) -> bool { unreachable!() }
    fn close_view(&mut self, _: View) { unreachable!() }
}

#[rustfmt::skip]
impl Calls for Mock {
    fn call(&mut self, request: &mut Request, _: bool) -> Outcome {
        let script = self.script.borrow();
        if script.interrupted && self.in_call && request.number() == script.call as u32 {
            self.signal = Some(SignalInfo::new(SIGNAL, 0, 0));
            return Outcome::Interrupted;
        }
        drop(script);
        Outcome::Replied(self.answer(request))
    }
    fn submit(&mut self, ticket: u32, mut request: Request) -> Result<(), Errno> {
        self.script.borrow_mut().seen.submitted += 1;
        let outcome = Outcome::Replied(self.answer(&mut request));
        self.completion = Some(Completion { ticket, request, outcome, raised: None });
        Ok(())
    }
    fn complete(&mut self) -> Option<Completion> { self.completion.take() }
    fn cancel(&mut self, _: u32) { unreachable!() }
    fn wait(&mut self, _: Option<u64>) { unreachable!() }
    fn identity_changed(&mut self) {}
    fn own_descriptor(&self) -> Option<i32> { Some(OWN_FD) }
    fn move_own_descriptor(&mut self) -> Result<(), Errno> { unreachable!() }
}

#[rustfmt::skip]
impl Signals for Mock {
    fn inherited_signals(&mut self) -> (u64, u64) { (0, 0) }
    fn dispose(&mut self, _: u8, _: Disposition, _: u64) {}
    fn block_signals(&mut self, _: u64) {}
    fn take_signal(&mut self) -> Option<SignalInfo> { self.signal.take() }
}

#[rustfmt::skip]
impl Processes for Mock {
    fn fork(&mut self, _: u32) -> Result<u32, Errno> { unreachable!() }
    fn vfork(_: u32, _: &mut dyn FnMut() -> Exit) -> Result<u32, Errno> { unreachable!() }
    fn exec(&mut self, _: &[Vec<u8>], _: &[Vec<u8>]) -> Errno { unreachable!() }
}

#[rustfmt::skip]
impl Machine for Mock {
    fn allocate(&mut self, _: u32) -> Result<Frame, OutOfMemory> { unreachable!() }
    fn map(&mut self, _: &[Mapping], _: bool) -> Result<(), OutOfMemory> { unreachable!() }
    fn unmap(&mut self, _: &[Mapping]) -> Result<(), OutOfMemory> { unreachable!() }
    fn mapping_limit(&self) -> usize { usize::MAX }
    fn sense(&mut self) -> Reading { Reading::Exact { exited: false } }
}

#[rustfmt::skip]
impl PageMemory for Mock {
    fn page(&mut self, _: Frame) -> &mut Page { unreachable!() }
    fn pair(&mut self, _: Frame, _: Frame) -> (&mut Page, &mut Page) { unreachable!() }
}

#[rustfmt::skip]
impl Tlb for Mock {
    fn disturbed(&mut self) -> bool { false }
    fn use_of(&self, _: u64) -> Option<Use> { None }
    fn touch(&mut self, _: [&[Touch]; 2]) -> Reading { unreachable!() }
    fn access_map(&mut self) -> &mut [u64] { unreachable!() }
}
