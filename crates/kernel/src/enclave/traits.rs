//! The traits that the shield and the defence know this platform by.

use alloc::vec::Vec;
use core::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use abi::{
    calls::{Errno, Sysno},
    context::slot,
    layout::PROGRAM,
    vm::orders::Order,
};
use defence::{Reading, Tlb, Touch, Use};
use linux_raw_sys::general::{__WCLONE, WNOHANG};
use platform::*;

use super::{Enclave, spawn};
use crate::{
    cpu::{self, sensor, tlb},
    link, task,
};

impl Tlb for Enclave {
    fn disturbed(&mut self) -> bool {
        tlb::settle();
        self.exited_before_refill |= sensor::take();
        core::mem::replace(&mut self.losses_seen, tlb::losses()) != self.losses_seen
    }

    fn use_of(&self, page: u64) -> Option<Use> {
        self.use_of_page(page)
    }

    fn touch(&mut self, lists: [&[Touch]; 2]) -> Reading {
        self.refill(lists)
    }

    fn access_map(&mut self) -> &mut [u64] {
        self.window.access_map()
    }
}

impl Platform for Enclave {}

impl Processor for Enclave {
    fn run(&mut self, cpu: &mut Cpu, at: u32, budget: u32) -> Ran {
        self.run_program(cpu, at, budget)
    }

    fn slot(&self, offset: u32) -> u64 {
        self.window.get(offset)
    }

    fn set_slot(&mut self, offset: u32, value: u64) {
        if offset < slot::END {
            self.window.set(offset, value);
        }
    }
}

impl Hardware for Enclave {
    fn has_sensed(&self) -> bool {
        self.exited
    }

    fn vector_features(&self) -> u64 {
        cpu::vector_features()
    }

    fn entropy(&mut self) -> [u8; 32] {
        cpu::entropy()
    }
}

impl Memory for Enclave {
    const SHARES_FILES: bool = false;

    fn copy_in(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), u64> {
        self.read(address, bytes)
    }

    fn copy_out(&mut self, address: u64, bytes: &[u8]) -> Result<(), u64> {
        self.write(address, bytes)
    }

    fn create(&mut self, range: Range<u64>, access: Access, backing: Backing) -> Result<(), Errno> {
        self.create_area(range, access, backing)
    }

    fn protect(&mut self, range: Range<u64>, access: Access) -> Result<(), Errno> {
        self.protect_area(range, access)
    }

    fn release(&mut self, range: Range<u64>) -> Result<(), Errno> {
        self.release_area(range)
    }

    fn relocate(&mut self, from: Range<u64>, to: Range<u64>) -> Result<(), Errno> {
        self.move_area(from, to)
    }

    fn advise(&mut self, range: Range<u64>, advice: Advice) -> Result<(), Errno> {
        self.advise_area(range, advice)
    }
}

impl Views for Enclave {
    fn open_view(&mut self, fd: i32, offset: u64, length: u64) -> Result<View, Errno> {
        self.write_back(PROGRAM);
        link::with(|link| link.open_view(fd, offset, length))
    }

    fn grow_view(&mut self, view: View, length: u64) -> Result<View, Errno> {
        link::with(|link| link.grow_view(view, length))
    }

    fn read_view(&mut self, view: View, offset: u64, bytes: &mut [u8]) -> bool {
        link::with(|link| link.read_view(view, offset, bytes))
    }

    fn close_view(&mut self, view: View) {
        link::with(|link| link.close_view(view));
    }
}

impl Calls for Enclave {
    const MOST_BYTES: u64 = link::MOST_BYTES;

    fn call(&mut self, request: &mut Request, interruptible: bool) -> Outcome {
        let Some(futex) = self.stand_in(request) else {
            return link::with(|link| link.call(request, interruptible, |_| ()));
        };
        let outcome =
            link::with(|link| link.call(request, interruptible, |call| futex.apply(call)));
        futex.limit(outcome)
    }

    fn submit(&mut self, ticket: u32, mut request: Request) -> Result<(), Errno> {
        let futex = self.stand_in(&mut request);
        let adjust = |call: &mut _| futex.into_iter().for_each(|futex| futex.apply(call));
        link::with(|link| link.submit(ticket, request, adjust))
    }

    fn complete(&mut self) -> Option<Completion> {
        link::with(|link| link.complete())
    }

    fn reserve_workers(&mut self, count: u32) -> Result<(), Errno> {
        let hired = link::with(|link| link.ask(Order::ReserveWorkers { count })).reply == 0;
        hired.then_some(()).ok_or(Errno::EAGAIN)
    }

    fn cancel(&mut self, ticket: u32) {
        link::with(|link| link.tell(Order::Cancel { ticket }));
    }

    fn wait(&mut self, nanoseconds: Option<u64>) {
        link::with(|link| link.wait(nanoseconds));
    }

    fn identity_changed(&mut self) {
        link::with(|link| link.tell(Order::DismissWorkers));
    }

    fn own_descriptor(&self) -> Option<i32> {
        Some(task::line().channel().doorbell.load(Relaxed) as i32)
    }

    fn move_own_descriptor(&mut self) -> Result<(), Errno> {
        let moved = link::with(|link| link.ask(Order::MoveDoorbell)).reply == 0;
        moved.then_some(()).ok_or(Errno::EMFILE)
    }
}

impl Signals for Enclave {
    fn inherited_signals(&mut self) -> (u64, u64) {
        link::with(|link| link.inheritance()).1.into()
    }

    fn dispose(&mut self, signal: u8, disposition: Disposition, flags: u64) {
        let how = match disposition {
            Disposition::Default => 0,
            Disposition::Ignore => 1,
            Disposition::Catch => 2,
        };
        link::with(|link| link.tell(Order::Dispose { signal, how, flags }));
    }

    fn block_signals(&mut self, mask: u64) {
        link::with(|link| link.ask(Order::Block { mask }));
    }

    fn take_signal(&mut self) -> Option<SignalInfo> {
        link::with(|link| link.take_signal())
    }
}

impl Processes for Enclave {
    fn fork(&mut self, exit_signal: u8) -> Result<u32, Errno> {
        self.fork_process(exit_signal, None)
    }

    fn vfork(exit_signal: u8, child: &mut dyn FnMut() -> Exit) -> Result<u32, Errno> {
        spawn::vfork(exit_signal, child)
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
        link::with(|link| while let Ok(1..) = link.plain(Sysno::wait4, reap) {});
        self.fork_process(0, Some(token))
    }

    fn account(&mut self, _: Option<u64>) -> Option<(&'static AtomicU64, u64)> {
        Some((task::crew::account(task::line()), 0))
    }
}
