//! The traits that the shield and the defence know this platform by.

use alloc::vec::Vec;
use core::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use abi::{
    calls::{Errno, Sysno},
    layout::{PAGE_SIZE, PROGRAM},
    vm::orders::Order,
};
use defence::{Reading, Tlb, Touch, Use};
use linux_raw_sys::general::{__WCLONE, CLONE_VFORK, WNOHANG};
use platform::*;
use ring0::features;

use super::{Ring3, futex, pages, segments, spawn};
use crate::{proxy, task};

impl Tlb for Ring3 {
    fn disturbed(&mut self) -> bool {
        self.core.is_disturbed()
    }

    fn use_of(&self, page: u64) -> Option<Use> {
        pages::with(|pages| pages.use_of_page(page))
    }

    fn touch(&mut self, lists: [&[Touch]; 2]) -> Reading {
        self.core.refill(lists)
    }

    fn access_map(&mut self) -> &mut [u64] {
        self.core.window.access_map()
    }
}

impl Platform for Ring3 {}

impl Processor for Ring3 {
    fn run(&mut self, cpu: &mut Cpu, at: u32, budget: u32) -> Ran {
        self.core.run(cpu, at, budget)
    }

    fn slot(&self, offset: u32) -> u64 {
        self.core.slot(offset)
    }

    fn set_slot(&mut self, offset: u32, value: u64) {
        self.core.set_slot(offset, value);
    }
}

impl Hardware for Ring3 {
    fn has_sensed(&self) -> bool {
        self.core.exited
    }

    fn vector_features(&self) -> u64 {
        features::vector_features()
    }

    fn entropy(&mut self) -> [u8; 32] {
        features::entropy()
    }
}

impl Memory for Ring3 {
    const SHARES_FILES: bool = false;

    fn halt_others(&mut self) {
        self.halt();
    }

    fn copy_in(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), u64> {
        pages::with(|pages| pages.read(address, bytes))
    }

    fn copy_out(&mut self, address: u64, bytes: &[u8]) -> Result<(), u64> {
        pages::with(|pages| pages.write(address, bytes))
    }

    fn exchange_word(&mut self, address: u64, old: u32, new: u32) -> Result<bool, u64> {
        pages::with(|pages| pages.exchange(address, old, new))
    }

    fn residence(&mut self, start: u64, found: &mut [u8]) -> Result<(), Errno> {
        for (page, byte) in (start..).step_by(PAGE_SIZE as usize).zip(found) {
            *byte = pages::with(|pages| pages.has_frame(page)).into();
        }
        Ok(())
    }

    fn create(&mut self, range: Range<u64>, access: Access, backing: Backing) -> Result<(), Errno> {
        self.change(|pages| pages.create_area(range, access, backing))
    }

    fn protect(&mut self, range: Range<u64>, access: Access) -> Result<(), Errno> {
        self.change(|pages| pages.protect_area(range, access))
    }

    fn release(&mut self, range: Range<u64>) -> Result<(), Errno> {
        self.change(|pages| pages.release_area(range))
    }

    fn relocate(&mut self, from: Range<u64>, to: Range<u64>) -> Result<(), Errno> {
        self.change(|pages| pages.move_area(from, to))
    }

    fn advise(&mut self, range: Range<u64>, advice: Advice) -> Result<(), Errno> {
        self.change(|pages| pages.advise_area(range, advice))
    }
}

impl Views for Ring3 {
    fn open_view(&mut self, fd: i32, offset: u64, length: u64) -> Result<View, Errno> {
        pages::with(|pages| pages.write_back(PROGRAM));
        proxy::with(|proxy| proxy.open_view(fd, offset, length))
    }

    fn grow_view(&mut self, view: View, length: u64) -> Result<View, Errno> {
        proxy::with(|proxy| proxy.grow_view(view, length))
    }

    fn read_view(&mut self, view: View, offset: u64, bytes: &mut [u8]) -> bool {
        proxy::with(|proxy| proxy.read_view(view, offset, bytes))
    }

    fn close_view(&mut self, view: View) {
        proxy::with(|proxy| proxy.close_view(view));
    }
}

impl Calls for Ring3 {
    const MOST_BYTES: u64 = proxy::MOST_BYTES;

    fn call(&mut self, request: &mut Request, interruptible: bool) -> Outcome {
        match segments::is_concerned(request) {
            true => segments::call(request),
            false => futex::call(request, interruptible),
        }
    }

    fn submit(&mut self, ticket: u32, mut request: Request) -> Result<(), Errno> {
        let futex = futex::stand_in(&mut request);
        let adjust = |call: &mut _| futex.into_iter().for_each(|futex| futex.apply(call));
        proxy::with(|proxy| proxy.submit(ticket, request, adjust))
    }

    /// A core that has the proxy comes here itself, before long.
    fn complete(&mut self) -> Option<Completion> {
        let mut done = proxy::try_with(|proxy| proxy.complete())??;
        done.outcome = futex::review(&done.request, done.outcome);
        Some(done)
    }

    fn reserve_workers(&mut self, count: u32) -> Result<(), Errno> {
        let hired = proxy::with(|proxy| proxy.ask(Order::ReserveWorkers { count })).reply == 0;
        hired.then_some(()).ok_or(Errno::EAGAIN)
    }

    fn cancel(&mut self, ticket: u32) {
        proxy::with(|proxy| proxy.tell(Order::Cancel { ticket }));
    }

    fn wait(&mut self, nanoseconds: Option<u64>) {
        proxy::with(|proxy| proxy.wait(nanoseconds));
    }

    fn identity_changed(&mut self) {
        proxy::with(|proxy| proxy.tell(Order::DismissWorkers));
    }

    fn own_descriptor(&self) -> Option<i32> {
        Some(task::line().channel().doorbell.load(Relaxed) as i32)
    }

    fn move_own_descriptor(&mut self) -> Result<(), Errno> {
        let moved = proxy::with(|proxy| proxy.ask(Order::MoveDoorbell)).reply == 0;
        moved.then_some(()).ok_or(Errno::EMFILE)
    }
}

impl Signals for Ring3 {
    fn inherited_signals(&mut self) -> (u64, u64) {
        proxy::with(|proxy| proxy.inheritance()).1.into()
    }

    fn dispose(&mut self, signal: u8, how: Disposition, flags: u64) {
        proxy::with(|proxy| proxy.tell(Order::Dispose { signal, how, flags }));
    }

    fn block_signals(&mut self, mask: u64) {
        proxy::with(|proxy| proxy.ask(Order::Block { mask }));
    }

    fn take_signal(&mut self) -> Option<SignalInfo> {
        (self.core.raised.take()).or_else(|| proxy::try_with(|proxy| proxy.take_signal())?)
    }
}

impl Processes for Ring3 {
    /// The relay watches each proxy by the id that its parent was given.
    const HAS_PID_NAMESPACES: bool = false;

    fn fork(&mut self, flags: u32) -> Result<u32, Errno> {
        // A proxy that waits for its child would not tell of it.
        if flags & CLONE_VFORK != 0 {
            return Err(Errno::EINVAL);
        }
        self.fork_process(flags, None)
    }

    fn vfork(flags: u32, child: &mut dyn FnMut() -> Exit) -> Result<u32, Errno> {
        spawn::vfork(flags, child)
    }

    fn exec(&mut self, arguments: &[Vec<u8>], environment: &[Vec<u8>]) -> Errno {
        self.exec_process(arguments, environment)
    }

    fn link(&mut self) -> Option<&mut dyn platform::Link> {
        self.sender.as_mut().map(|sender| sender as _)
    }

    fn fork_enclave(&mut self, token: u64) -> Result<u32, Errno> {
        // Such a child's proxy sends no signal, and only this finds it once it has ended.
        let reap = [u64::MAX, 0, (WNOHANG | __WCLONE).into(), 0];
        proxy::with(|proxy| while let Ok(1..) = proxy.plain(Sysno::wait4, reap) {});
        self.fork_process(0, Some(token))
    }

    fn account(&mut self, _: Option<u64>) -> Option<(&'static AtomicU64, u64)> {
        Some((task::enclave::account(task::line()), 0))
    }
}
