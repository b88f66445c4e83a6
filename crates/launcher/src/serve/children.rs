//! Enclaves as processes. Each has a process group and a segment of its own.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    os::unix::{ffi::OsStringExt, process::CommandExt},
    path::PathBuf,
    process::{Command, Stdio},
    ptr,
    sync::atomic::Ordering::SeqCst,
};

use abi::{
    launch::Launch,
    link::{
        Amount, Answer, Lease, Order,
        shared::{Shared, WELCOME_TICKET},
    },
};
use trust::{
    monitor::{Action, Monitor, Program},
    protocol::{self, End},
};

use super::{
    prepare_child,
    segment::{self, Segment},
};
use crate::Launcher;

struct Child {
    segment: Segment,
    /// Of its first process. A fork has none until its parent has made it.
    pid: Option<i32>,
    /// The enclave that it is asked to make.
    forking: Option<u64>,
    /// Of the order that it has not answered.
    ticket: Option<u64>,
    allowance: Amount,
}

pub struct Children {
    cache_dir: Option<PathBuf>,
    running: BTreeMap<u64, Child>,
    /// Segments are made and dropped while no tenant waits for that.
    spare: Option<Segment>,
    spent: Vec<Segment>,
}

impl Children {
    pub fn new(cache_dir: Option<PathBuf>) -> Self {
        Self {
            cache_dir,
            running: BTreeMap::new(),
            spare: None,
            spent: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// Hands the monitor all that enclaves have sent.
    pub fn collect(&mut self, monitor: &mut Monitor) {
        let mut unborn = Vec::new();
        for (&number, child) in &mut self.running {
            unborn.extend(child.collect(number, monitor));
        }
        unborn
            .iter()
            .for_each(|number| _ = self.running.remove(number));
    }

    /// Tells the monitor of the enclaves whose first process has ended, and ends their others.
    pub fn reap(&mut self, monitor: &mut Monitor) {
        while let Some((pid, end)) = peek_at_ended() {
            self.adopt_forks();
            let mut owners = self
                .running
                .iter()
                .filter(|(_, child)| child.pid == Some(pid));
            if let Some((&number, _)) = owners.next()
                && let Some(mut child) = self.running.remove(&number)
            {
                child.kill();
                child.collect(number, monitor);
                if let Some(unborn) = child.forking {
                    self.running.remove(&unborn);
                    monitor.failed(unborn, format!("the enclave {end} before it forked"));
                }
                monitor.ended(number, end);
                self.spent.push(child.segment);
            }
            // SAFETY: it is given nowhere to write. Until now, no other process could get the id.
            unsafe { libc::waitpid(pid, ptr::null_mut(), 0) };
        }
    }

    /// Does what the monitor asks.
    pub fn obey(&mut self, monitor: &mut Monitor) {
        while let Some(action) = monitor.next_action() {
            self.adopt_forks();
            match action {
                Action::Start {
                    enclave,
                    program,
                    welcome,
                } => {
                    if let Err(error) = self.start(monitor, enclave, &program, &welcome) {
                        self.running.remove(&enclave);
                        monitor.failed(enclave, format!("cannot start the enclave: {error}"));
                    }
                }
                Action::Fork {
                    parent,
                    child,
                    lease,
                } => {
                    if let Err(error) = self.fork(monitor, parent, child, lease) {
                        self.running.remove(&child);
                        monitor.failed(child, format!("cannot fork the enclave: {error}"));
                    }
                }
                Action::Enter { enclave, entry } => {
                    if let Err(error) = self.order(enclave, &Order::Enter(entry)) {
                        monitor.answered(enclave, Answer::Refused(error.to_string()));
                    }
                }
                Action::End { enclave } => {
                    self.running.get(&enclave).into_iter().for_each(Child::kill)
                }
            }
        }
    }

    /// Passes on the room that the monitor has made.
    pub fn allow(&mut self, monitor: &Monitor) {
        for (&number, child) in &mut self.running {
            child.allow(monitor.allowance(number));
        }
    }

    /// Ends all enclaves, and hands the monitor their last messages.
    pub fn stop(&mut self, monitor: &mut Monitor) {
        self.collect(monitor);
        self.reap(monitor);
        self.obey(monitor);
        monitor.stop();
        self.adopt_forks();
        self.running.values().for_each(Child::kill);
        for (number, mut child) in std::mem::take(&mut self.running) {
            child.collect(number, monitor);
            monitor.ended(number, End::Monitor);
        }
    }

    pub fn tidy(&mut self) {
        self.spent.clear();
        self.spare = self.spare.take().or_else(|| Segment::new().ok());
    }

    fn add(&mut self, monitor: &mut Monitor, number: u64) -> io::Result<&mut Child> {
        let mut child = Child {
            segment: self.spare.take().map_or_else(Segment::new, Ok)?,
            pid: None,
            forking: None,
            ticket: None,
            allowance: Amount::default(),
        };
        child.allow(monitor.allowance(number));
        monitor.offer_lane(number, child.segment.lane());
        Ok(self.running.entry(number).or_insert(child))
    }

    fn start(
        &mut self,
        monitor: &mut Monitor,
        number: u64,
        program: &Program,
        welcome: &[u8],
    ) -> io::Result<()> {
        let cache_dir = self
            .cache_dir
            .clone()
            .map(|folder| folder.into_os_string().into_vec());
        let child = self.add(monitor, number)?;
        child.segment.welcome.write(WELCOME_TICKET, welcome);
        let launch = Launch {
            cache_dir,
            link: Some(child.segment.token()),
            ..Launch::of_manifest(program.manifest.clone())
        };
        let launcher = Launcher::new(
            &launch,
            vec![format!("pageblind enclave {number}").into()],
            Vec::new(),
        )?;
        let mut command = Command::new("pageblind");
        // What gets past the shield to the host's standard output fails, and is not just lost.
        let stdout = File::options().write(true).open("/dev/full")?;
        command.stdin(Stdio::null()).stdout(stdout).process_group(0);
        // SAFETY: these are system calls alone, and the command's own program is never reached.
        unsafe {
            command.pre_exec(move || {
                prepare_child();
                Err(launcher.exec())
            })
        };
        child.pid = Some(command.spawn()?.id() as i32);
        Ok(())
    }

    fn fork(
        &mut self,
        monitor: &mut Monitor,
        parent: u64,
        child: u64,
        lease: Lease,
    ) -> io::Result<()> {
        let token = self.add(monitor, child)?.segment.token();
        self.order(parent, &Order::Fork(token, lease))?.forking = Some(child);
        Ok(())
    }

    fn order(&mut self, number: u64, order: &Order) -> io::Result<&mut Child> {
        let child =
            (self.running.get_mut(&number)).ok_or_else(|| io::Error::other("it has ended"))?;
        child.ticket =
            (child.segment).post(Shared::MONITOR, &protocol::encode(order), segment::wake);
        child
            .ticket
            .ok_or_else(|| io::Error::other("it has too many calls waiting"))?;
        Ok(child)
    }

    /// Linux writes a fork's id into its parent's segment before the fork runs.
    fn adopt_forks(&mut self) {
        let born = self.running.values_mut().filter_map(|parent| {
            let pid = parent
                .forking
                .map(|_| parent.segment.forked.swap(0, SeqCst))?;
            Some((parent.forking.take_if(|_| pid != 0)?, pid as i32))
        });
        for (number, pid) in born.collect::<Vec<_>>() {
            self.running
                .entry(number)
                .and_modify(|child| child.pid = Some(pid));
        }
    }
}

impl Drop for Children {
    fn drop(&mut self) {
        self.adopt_forks();
        self.running.values().for_each(Child::kill);
    }
}

impl Child {
    /// Gives the enclave that it refused to fork, if it did.
    fn collect(&mut self, number: u64, monitor: &mut Monitor) -> Option<u64> {
        let shared = &*self.segment;
        if shared.rung.load(SeqCst) != 0 {
            shared.rung.store(0, SeqCst);
        }
        // What was sent before an answer is handed over before it.
        let mailbox = &shared.mailboxes[usize::from(Shared::MONITOR)];
        let answer = self.ticket.and_then(|ticket| mailbox.answer.read(ticket));
        let (mut any, mut allowed) = (false, true);
        let is_sound = shared.outbox.drain(|kind, bytes| {
            any = true;
            allowed &= monitor.message(number, kind, bytes);
        });
        if !is_sound || !allowed {
            // The program has written over its link, and its log can no longer be kept.
            self.kill();
        } else if any {
            self.segment.wake_writers();
        }
        let answer = protocol::decode(&answer?);
        self.ticket = None;
        monitor.answered(
            number,
            answer.unwrap_or(Answer::Refused("its answer is damaged".into())),
        );
        self.forking.take()
    }

    fn allow(&mut self, allowance: Amount) {
        if std::mem::replace(&mut self.allowance, allowance) != allowance {
            self.segment.outbox.allow(allowance);
            self.segment.wake_writers();
        }
    }

    /// A process that has left the group ends at its next logged call.
    fn kill(&self) {
        self.segment.close();
        for pid in self.pid.into_iter().flat_map(|pid| [pid, -pid]) {
            // SAFETY: it takes no pointer. The process is not reaped yet, so the id is its own.
            unsafe { libc::kill(pid, libc::SIGKILL) };
        }
    }
}

/// A child that has ended, which is left to be reaped.
fn peek_at_ended() -> Option<(i32, End)> {
    // SAFETY: zeros are a valid `siginfo_t`. The call fills it for a child, or leaves it.
    let (pid, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(
            libc::P_ALL,
            0,
            &mut info,
            libc::WEXITED | libc::WNOHANG | libc::WNOWAIT,
        );
        (info.si_pid(), info.si_code, info.si_status() as u8)
    };
    let end = if code == libc::CLD_EXITED {
        End::Exit(status)
    } else {
        End::Signal(status)
    };
    (pid != 0).then_some((pid, end))
}
