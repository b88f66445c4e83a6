//! The traits that the shield and the defence know this platform by.

use alloc::vec::Vec;
use core::{ops::Range, sync::atomic::AtomicU64};

use linux::{call, copy, descriptor, highway::{self, Highway}, holes, signals::{self, CAUGHT}, spawn::{self, Exec}, sys};
use abi::{
    calls::{Errno, Sysno},
    context::slot,
    layout::{CODE, PAGE_SIZE, PROGRAM},
    tlb::TlbRoom,
    trace,
};
use defence::{
    Frame, Machine, Mapping, OutOfMemory, Page, PageMemory, Reading, Tlb, Touch, Use, sensor::Pace,
};
use linux_raw_sys::general::*;
use platform::*;

use crate::{account::Account, clocks::Clocks, context, entropy, frames::{self, Frames}, link::Segment, sensor::Sensor, switch::{self, Switch}, touch::{self, Private}};

/// Between the program's memory and the pager's frames.
const SHARED_TRACE: u64 = sys::FRAMES.start - (2 << 30);
const UNREAD_TRACE: u64 = sys::FRAMES.start - (1 << 30);

pub struct Process {
    switch: Switch,
    sensor: Sensor,
    tlb_room: TlbRoom,
    account: Option<&'static Account>,
    frames: Frames,
    private: Private,
    highway: Highway,
    clocks: Clocks,
    exec: Exec,
    link: Option<Segment>,
    inherited_signals: (u64, u64),
}

impl Process {
    pub fn new(clocks: Clocks, link: Option<u64>, tlb_room: TlbRoom) -> Result<Self, Errno> {
        Ok(Self {
            switch: Switch::new()?,
            sensor: Sensor::new(),
            tlb_room,
            account: None,
            inherited_signals: signals::install(recover)?,
            frames: Frames::default(),
            private: Private::default(),
            highway: Highway::default(),
            clocks,
            exec: Exec::default(),
            link: link.map(Segment::attach).transpose()?,
        })
    }

    fn home(&self, frame: Frame) -> *mut Page {
        assert!(
            self.frames.holds(frame),
            "the pager names only frames that it was given"
        );
        frames::home(frame) as *mut Page
    }
}

fn recover(rip: u64, trap: Trap) -> Option<u64> {
    match CODE.contains(&rip) || rip == 0 {
        true => Some(switch::leave_after_trap(rip, trap)),
        false => touch::recovery(rip),
    }
}

/// The start and length of a range that is the program's, so that calls on it cannot harm the runtime.
fn programs(range: &Range<u64>) -> Result<[u64; 2], Errno> {
    let inside =
        PROGRAM.start <= range.start && range.start < range.end && range.end <= PROGRAM.end;
    inside
        .then(|| [range.start, range.end - range.start])
        .ok_or(Errno::EINVAL)
}

impl PageMemory for Process {
    fn page(&mut self, frame: Frame) -> &mut Page {
        // SAFETY: a frame's home is mapped for good, and only `self` lends it.
        unsafe { &mut *self.home(frame) }
    }

    fn pair(&mut self, a: Frame, b: Frame) -> (&mut Page, &mut Page) {
        assert_ne!(a, b, "a pair is two frames");
        // SAFETY: as above, and they differ.
        unsafe { (&mut *self.home(a), &mut *self.home(b)) }
    }
}

impl Machine for Process {
    fn allocate(&mut self, count: u32) -> Result<Frame, OutOfMemory> {
        self.frames.allocate(count).map_err(|_| OutOfMemory)
    }

    fn map(&mut self, mappings: &[Mapping]) -> Result<(), OutOfMemory> {
        self.frames.map(mappings).map_err(|_| OutOfMemory)
    }

    fn unmap(&mut self, mappings: &[Mapping]) -> Result<(), OutOfMemory> {
        self.frames.unmap(mappings).map_err(|_| OutOfMemory)
    }

    fn mapping_limit(&self) -> usize {
        self.frames.mapping_limit()
    }

    fn sense(&mut self) -> Reading {
        Reading::Timed(self.sensor.take_timing())
    }

    fn set_pace(&mut self, pace: Pace) {
        self.sensor.set_pace(pace);
    }
}

impl Tlb for Process {
    #[inline]
    fn disturbed(&mut self) -> bool {
        self.sensor.is_stirred()
    }

    fn use_of(&self, page: u64) -> Option<Use> {
        Some(self.touch_of(page)?.how)
    }

    fn touch_of(&self, page: u64) -> Option<Touch> {
        self.private.touch_of(page)
    }

    fn touch(&mut self, lists: [&[Touch]; 2]) -> Reading {
        self.frames.reprotect();
        let own = core::iter::once_with(|| self.switch.touch_context());
        // SAFETY: the defence asks for the use of each page again whenever its mapping changes.
        let steps = touch::steps(lists, self.sensor.spoilt_passes)
            .map(|(row, step)| unsafe { touch::touch(row, step) });
        Reading::Timed(self.sensor.watch_pass(own.chain(steps)))
    }

    fn sleeps_in_storm(&mut self, milliseconds: u32) -> bool {
        crate::sensor::sleeps_in_storm(milliseconds)
    }

    fn access_map(&mut self) -> &mut [u64] {
        self.switch.access_map()
    }
}

impl Platform for Process {}

impl Processor for Process {
    #[inline(always)]
    fn run(&mut self, cpu: &mut Cpu, at: u32, budget: u32) -> Ran {
        self.frames.reprotect();
        self.switch.run(&mut self.sensor, cpu, at, budget)
    }

    #[inline(always)]
    fn slot(&self, offset: u32) -> u64 {
        context::get(offset)
    }

    #[inline(always)]
    fn set_slot(&mut self, offset: u32, value: u64) {
        if offset < slot::END {
            context::set(offset, value);
        }
    }
}

impl Hardware for Process {
    #[inline(always)]
    fn has_sensed(&self) -> bool {
        self.sensor.has_sensed()
    }

    fn start_sensor(&mut self, probing: bool) -> Result<bool, Errno> {
        self.sensor.start(probing)
    }

    fn tlb_room(&self) -> TlbRoom {
        self.tlb_room
    }

    fn vector_features(&self) -> u64 {
        switch::vector_features()
    }

    fn entropy(&mut self) -> [u8; 32] {
        entropy::seed()
    }
}

impl Memory for Process {
    #[inline]
    fn copy_in(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), u64> {
        self.frames.reprotect();
        copy::read(address, bytes)
    }

    #[inline]
    fn copy_out(&mut self, address: u64, bytes: &[u8]) -> Result<(), u64> {
        programs(&(address..address.saturating_add(bytes.len() as u64))).map_err(|_| address)?;
        self.frames.reprotect();
        // SAFETY: the destination is the program's.
        unsafe { copy::write(address, bytes) }
    }

    fn create(&mut self, range: Range<u64>, access: Access, backing: Backing) -> Result<(), Errno> {
        let [start, length] = programs(&range)?;
        let Backing::Plain { shared, file } = backing else {
            self.private.set(range.clone(), Some(access));
            return self.frames.create(range, access);
        };
        let (source, (fd, offset)) = file.map_or((MAP_ANONYMOUS, (-1, 0)), |file| (0, file));
        let flags =
            source | MAP_FIXED | MAP_NORESERVE | if shared { MAP_SHARED } else { MAP_PRIVATE };
        self.frames.reprotect();
        // SAFETY: the range is the program's.
        unsafe {
            sys::raw(
                Sysno::mmap,
                [
                    start,
                    length,
                    frames::protection(access),
                    flags.into(),
                    fd as u64,
                    offset,
                ],
            )
        }?;
        self.private.set(range.clone(), (!shared).then_some(access));
        self.frames.forget(range);
        Ok(())
    }

    fn protect(&mut self, range: Range<u64>, access: Access) -> Result<(), Errno> {
        programs(&range)?;
        self.frames.protect(range.clone(), access)?;
        self.private.set(
            range.clone(),
            self.private.access(range.start).and(Some(access)),
        );
        Ok(())
    }

    fn release(&mut self, range: Range<u64>) -> Result<(), Errno> {
        programs(&range)?;
        self.private.set(range.clone(), None);
        self.frames.forget(range.clone());
        frames::unmap(&range)
    }

    fn relocate(&mut self, from: Range<u64>, to: Range<u64>) -> Result<(), Errno> {
        let ([old, old_length], [new, new_length]) = (programs(&from)?, programs(&to)?);
        let flags = if old == new {
            0
        } else {
            MREMAP_MAYMOVE | MREMAP_FIXED
        };
        // SAFETY: both ranges are the program's.
        unsafe {
            sys::raw(
                Sysno::mremap,
                [old, old_length, new_length, flags.into(), new],
            )
        }?;
        let access = self.private.access(old);
        self.private.set(from, None);
        self.private.set(to, access);
        Ok(())
    }

    fn advise(&mut self, range: Range<u64>, advice: Advice) -> Result<(), Errno> {
        let [start, length] = programs(&range)?;
        let (number, argument) = match advice {
            Advice::Reread => return Ok(()),
            Advice::Populate { write: true } => (Sysno::madvise, MADV_POPULATE_WRITE),
            Advice::Populate { write: false } => (Sysno::madvise, MADV_POPULATE_READ),
            Advice::Reset => (Sysno::madvise, MADV_DONTNEED_LOCKED),
            Advice::Remove => (Sysno::madvise, MADV_REMOVE),
            Advice::Sync(flags) => (Sysno::msync, flags),
            Advice::Hint(hint) => (Sysno::madvise, hint),
            Advice::Lock => (Sysno::mlock, 0),
            Advice::Unlock => (Sysno::munlock, 0),
            Advice::LockAll => {
                return sys::plain(
                    Sysno::mlockall,
                    [(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT).into()],
                )
                .map(drop);
            }
            Advice::UnlockAll => return sys::plain(Sysno::munlockall, []).map(drop),
        };
        // SAFETY: the range is the program's.
        unsafe { sys::raw(number, [start, length, argument.into()]) }.map(drop)
    }
}

impl Views for Process {
    fn open_view(&mut self, fd: i32, offset: u64, length: u64) -> Result<View, Errno> {
        sys::map_own(length, PROT_READ, MAP_PRIVATE, fd, offset)
            .map(|handle| View { handle, length })
    }

    fn grow_view(&mut self, view: View, length: u64) -> Result<View, Errno> {
        let handle = sys::map_own(length, PROT_NONE, sys::PRIVATE_ZEROS, -1, 0)?;
        let (grown, flags) = (View { handle, length }, MREMAP_MAYMOVE | MREMAP_FIXED);
        let words = [view.handle, view.length, length, flags.into(), handle];
        // SAFETY: both ranges are views, and nothing borrows from them.
        let moved = unsafe { sys::raw(Sysno::mremap, words) };
        moved.map(|_| grown).inspect_err(|_| self.close_view(grown))
    }

    fn read_view(&mut self, view: View, offset: u64, bytes: &mut [u8]) -> bool {
        let within =
            offset.saturating_add(bytes.len() as u64) <= view.length.next_multiple_of(PAGE_SIZE);
        within && copy::read(view.handle + offset, bytes).is_ok()
    }

    fn close_view(&mut self, view: View) {
        // SAFETY: `open_view` mapped it, and nothing borrows from it.
        _ = unsafe { sys::raw(Sysno::munmap, [view.handle, view.length]) };
    }

    fn map_trace(&mut self, fd: Option<i32>) -> Result<&'static [AtomicU64], Errno> {
        let (at, flags) = match fd {
            Some(_) => (SHARED_TRACE, MAP_SHARED),
            None => (UNREAD_TRACE, sys::PRIVATE_ZEROS),
        };
        let (length, fd) = (8 * trace::WORDS as u64, fd.unwrap_or(-1) as u64);
        let (protection, flags) = (sys::READ_WRITE.into(), (flags | MAP_FIXED).into());
        // SAFETY: only this maps there, always as many atomic words, and nothing unmaps them.
        unsafe {
            sys::raw(Sysno::mmap, [at, length, protection, flags, fd, 0])?;
            Ok(core::slice::from_raw_parts(
                at as *const AtomicU64,
                trace::WORDS,
            ))
        }
    }
}

impl Calls for Process {
    #[inline(always)]
    fn call(&mut self, request: &mut Request, interruptible: bool) -> Outcome {
        static NEVER: AtomicU64 = AtomicU64::new(0);
        let words = call::words(request);
        if request.holes().is_empty() {
            // SAFETY: as below.
            if let Some(reply) = unsafe { self.clocks.answer(&words) } {
                return Outcome::Replied(reply);
            }
        } else if let Err(errno) = holes::open(request) {
            return Outcome::Replied(-i64::from(errno.into_raw()));
        }
        self.sensor.note_call();
        loop {
            // SAFETY: the call table lets a call point only into its request, with room enough.
            let outcome =
                unsafe { call::unless(if interruptible { &CAUGHT } else { &NEVER }, &words) }
                    .into();
            if interruptible || matches!(outcome, Outcome::Replied(_)) {
                holes::fill(request);
                return outcome;
            }
        }
    }

    fn submit(&mut self, ticket: u32, request: Request) -> Result<(), Errno> {
        self.sensor.note_call();
        self.highway.submit(ticket, request)
    }

    fn complete(&mut self) -> Option<Completion> {
        if spawn::borrows_memory() {
            None
        } else {
            self.highway.complete()
        }
    }

    fn reserve_workers(&mut self, count: u32) -> Result<(), Errno> {
        self.highway.reserve_workers(count as usize)
    }

    fn cancel(&mut self, ticket: u32) {
        self.highway.cancel(ticket);
    }

    fn wait(&mut self, nanoseconds: Option<u64>) {
        if spawn::borrows_memory() {
            highway::sleep(nanoseconds)
        } else {
            self.highway.wait(nanoseconds)
        }
    }

    fn identity_changed(&mut self) {
        if !spawn::borrows_memory() {
            self.highway.retire_workers();
        }
    }

    fn own_descriptor(&self) -> Option<i32> {
        descriptor::get()
    }

    fn move_own_descriptor(&mut self) -> Result<(), Errno> {
        descriptor::adopt(descriptor::word())
    }
}

impl Signals for Process {
    fn inherited_signals(&mut self) -> (u64, u64) {
        self.inherited_signals
    }

    fn dispose(&mut self, signal: u8, disposition: Disposition, flags: u64) {
        signals::dispose(signal.into(), disposition, flags);
    }

    fn block_signals(&mut self, mask: u64) {
        signals::block(mask);
    }

    #[inline(always)]
    fn take_signal(&mut self) -> Option<SignalInfo> {
        signals::take()
    }
}

impl Processes for Process {
    fn fork(&mut self, exit_signal: u8) -> Result<u32, Errno> {
        let pid = self.frames.fork(|| spawn::fork(exit_signal))?;
        if pid == 0 {
            self.highway.forget_workers();
            self.link.iter_mut().for_each(Segment::forked);
        }
        Ok(pid)
    }

    fn vfork(exit_signal: u8, child: &mut dyn FnMut() -> Exit) -> Result<u32, Errno> {
        spawn::vfork(exit_signal, child)
    }

    fn exec(&mut self, arguments: &[Vec<u8>], environment: &[Vec<u8>]) -> Errno {
        self.exec.run(arguments, environment)
    }

    #[inline]
    fn link(&mut self) -> Option<&mut dyn platform::Link> {
        self.link.as_mut().map(|link| link as _)
    }

    fn fork_enclave(&mut self, token: u64) -> Result<u32, Errno> {
        let link = self.link.as_mut().ok_or(Errno::ENOSYS)?;
        let pid = self.frames.fork(|| link.fork_enclave(token))?;
        if pid == 0 {
            self.highway.forget_workers();
        }
        Ok(pid)
    }

    fn account(&mut self, name: Option<u64>) -> Option<(&'static AtomicU64, u64)> {
        self.account = self.account.or_else(|| Account::open(name));
        self.account.map(|account| (&account.debt, account.name()))
    }
}
