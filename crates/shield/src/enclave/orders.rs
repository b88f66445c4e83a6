//! Entering and forking an enclave. Its first process takes such orders while it is in `pause`.

use alloc::{boxed::Box, format, string::String, vec};

use abi::{
    calls::Errno,
    layout::PAGE_SIZE,
    link::{Answer, Entry, Kind, MOST_BUFFER, Order},
    status,
};
use platform::{
    Access, Platform,
    cpu::{Cpu, RAX, RDI, RDX, RED_ZONE, RSI, RSP},
};
use space::{NewMapping, Zone};

use super::{Agent, RETURN_GATE, fork::ForkOrder, lost};
use crate::{
    error::{Error, Result, describe, ensure, recover},
    threads::{Position, State, Wait},
};

/// How often a thread looks for orders while others need the CPU, in nanoseconds.
const LOOK_EVERY: u64 = 1_000_000;

/// A thread that runs a function for the owner, and where it was before.
pub struct Entered {
    pub thread: u32,
    cpu: Box<Cpu>,
    address: u64,
    /// It was at the program's entry point, and not in `pause`.
    in_template: bool,
    pub purpose: Purpose,
}

pub enum Purpose {
    Entry {
        capacity: u64,
    },
    /// With the order, until the system call comes.
    Fork(Option<ForkOrder>),
}

impl<P: Platform> Agent<'_, P> {
    pub(super) fn takes_orders(&self) -> bool {
        self.spawner.process.is_first && self.enclave.entered.is_none()
    }

    /// At the program's entry point. A template stays here, and its forks return.
    pub(super) fn announce_start(&mut self) -> Result<()> {
        if !self.enclave.is_template {
            return self.tell(Kind::Started, &[]);
        }
        if self.spawner.process.threads.list.len() > 1 {
            let why = "the program cannot be prepared: a library has started a thread";
            return Err(Error::stop(status::CANNOT_RUN, why.into()));
        }
        self.tell(Kind::Started, &[])?;
        self.serve_as_template()
    }

    fn serve_as_template(&mut self) -> Result<()> {
        loop {
            match self.next_order(true)? {
                Some(Order::Fork(token, lease)) => {
                    if self.begin_fork(ForkOrder { token, lease })? {
                        return Ok(());
                    }
                }
                Some(Order::Enter(_)) => return Err(lost()),
                None => self.spawner.scheduler().receive_signals()?,
            }
        }
    }

    /// Serves `pause`: it ends only for a signal's handler.
    #[inline(never)]
    pub(super) fn await_order(&mut self) -> Result<()> {
        if !core::mem::replace(&mut self.enclave.listens, true) {
            self.tell(Kind::Listening, &[])?;
        }
        let alone = self.is_alone();
        while let Some(order) = self.next_order(alone)? {
            match order {
                Order::Fork(token, lease) => {
                    if self.begin_fork(ForkOrder { token, lease })? {
                        return Ok(());
                    }
                }
                Order::Enter(entry) => match self.enter_for_owner(&entry)? {
                    Ok(()) => return Ok(()),
                    Err(why) => self.send_answer(&Answer::Refused(why))?,
                },
            }
        }
        let deadline = self.spawner.scheduler().now()? + if alone { 0 } else { LOOK_EVERY };
        self.spawner.process.threads.current().state = State::Waiting(Wait::Order, Some(deadline));
        Ok(())
    }

    fn next_order(&mut self, patient: bool) -> Result<Option<Order>> {
        let order = self.link()?.receive(patient);
        order
            .map(|bytes| postcard::from_bytes(&bytes).map_err(|_| lost()))
            .transpose()
    }

    pub(super) fn send_answer(&mut self, answer: &Answer) -> Result<()> {
        let bytes = postcard::to_allocvec(answer).map_err(|_| lost())?;
        self.link()?.answer(&bytes);
        Ok(())
    }

    /// Has the current thread call `long f(void *buffer, size_t length, size_t capacity)`.
    fn enter_for_owner(&mut self, entry: &Entry) -> Result<core::result::Result<(), String>> {
        let listed = (self.spawner.launch.manifest.as_ref())
            .is_some_and(|m| m.entry_points.contains(&entry.name));
        if !listed {
            return Ok(Err("the manifest lists no such entry point".into()));
        }
        let Some(target) = self.entry_point(&entry.name)? else {
            return Ok(Err(format!(
                "no loaded file exports a function {}",
                entry.name
            )));
        };
        let capacity = entry.input.len().max(entry.capacity as usize) as u64;
        let placed = self.buffer(capacity).and_then(|buffer| {
            self.spawner.space.write(buffer, &entry.input)?;
            self.push_return_gate().map(|stack| (buffer, stack))
        });
        let (buffer, stack) = match recover(placed)? {
            Ok(places) => places,
            Err(errno) => return Ok(Err(format!("no room for the buffer: {}", describe(errno)))),
        };
        self.log_entry(&entry.name, entry.input.len())?;
        let arguments = [buffer, entry.input.len() as u64, capacity];
        (self.call_function(target, stack, arguments, Purpose::Entry { capacity })).map(Ok)
    }

    /// Gives the stack pointer for a function that is to return to the shield.
    pub(super) fn push_return_gate(&mut self) -> Result<u64> {
        let stack = (self.spawner.process.threads.current().cpu.gpr[RSP].wrapping_sub(RED_ZONE)
            & !15)
            .wrapping_sub(8);
        self.spawner.space.put(stack, RETURN_GATE).map(|()| stack)
    }

    pub(super) fn call_function(
        &mut self,
        target: u64,
        stack: u64,
        arguments: [u64; 3],
        purpose: Purpose,
    ) -> Result<()> {
        let current = self.spawner.process.threads.current;
        let address = self.spawner.scheduler().original_address(current)?;
        let in_template = self.enclave.is_template;
        let thread = self.spawner.process.threads.current();
        let entered = Entered {
            thread: thread.id,
            cpu: thread.cpu.clone(),
            address,
            in_template,
            purpose,
        };
        let gpr = &mut thread.cpu.gpr;
        ([gpr[RDI], gpr[RSI], gpr[RDX]], gpr[RSP]) = (arguments, stack);
        thread.position = Position::Original(target);
        self.enclave.entered = Some(entered);
        Ok(())
    }

    pub(super) fn leave_function(&mut self, entered: Entered) -> Result<()> {
        let thread = self.spawner.process.threads.current();
        let result = core::mem::replace(&mut thread.cpu, entered.cpu).gpr[RAX];
        thread.position = Position::Original(entered.address);
        match entered.purpose {
            Purpose::Entry { capacity } => self.answer_entry(result, capacity)?,
            Purpose::Fork(Some(_)) => self.refuse_fork("its `fork` made no process")?,
            Purpose::Fork(None) => {}
        }
        match (entered.in_template, self.enclave.is_template) {
            (true, true) => self.serve_as_template(),
            (true, false) => Ok(()),
            (false, _) => self.await_order(),
        }
    }

    fn answer_entry(&mut self, result: u64, capacity: u64) -> Result<()> {
        let buffer = self.enclave.buffer.start;
        let answer = if (result as i64) < 0 {
            Answer::Failed(result as i64)
        } else if result > capacity {
            Answer::Refused(format!(
                "the entry point gave a length of {result}, which is more than its buffer's"
            ))
        } else {
            let mut output = vec![0; result as usize];
            match recover(self.spawner.space.read(buffer, &mut output))? {
                Ok(()) => Answer::Returned(output),
                Err(_) => Answer::Refused("the entry point unmapped its buffer".into()),
            }
        };
        self.send_answer(&answer)
    }

    /// Names are looked up again only when their code is gone.
    pub(super) fn entry_point(&mut self, name: &str) -> Result<Option<u64>> {
        let known = self.enclave.entry_points.get(name).copied();
        if known.is_some_and(|address| {
            self.spawner
                .space
                .area(address)
                .is_some_and(|area| area.access.execute)
        }) {
            return Ok(known);
        }
        let found = recover(self.find_function(name))?.ok().flatten();
        (self.enclave.entry_points).extend(found.map(|address| (name.into(), address)));
        Ok(found)
    }

    fn buffer(&mut self, capacity: u64) -> Result<u64> {
        ensure(capacity <= MOST_BUFFER as u64, Errno::E2BIG)?;
        let (old, length) = (
            self.enclave.buffer.clone(),
            capacity.next_power_of_two().max(PAGE_SIZE),
        );
        if old.end - old.start >= length {
            return Ok(old.start);
        }
        let start = self
            .spawner
            .space
            .find(Zone::Far, length, PAGE_SIZE)
            .ok_or(Errno::ENOMEM)?;
        let new = NewMapping::zeros(Access::WRITE);
        self.spawner.space.map(start..start + length, new)?;
        self.enclave.buffer = start..start + length;
        if !old.is_empty() {
            self.spawner.space.unmap(old)?;
        }
        Ok(start)
    }
}
