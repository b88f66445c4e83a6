//! Starting and ending the monitor's enclaves, and their letters.

use alloc::{collections::BTreeMap, format, vec::Vec};
use core::sync::atomic::Ordering::SeqCst;

use abi::{
    calls::{Errno, Sysno},
    launch::Launch,
    link::{Answer, Kind, Lease, Order},
    process::Exit,
    status,
    vm::orders,
};
use linux_raw_sys::{
    general::{O_CLOEXEC, O_RDONLY, O_WRONLY, SIGCHLD, SIGKILL},
    prctl::PR_SET_NO_NEW_PRIVS,
};
use trust::{
    monitor::{Action, Monitor, Owner, Program},
    protocol::{self, End},
};

use crate::{
    memory::{objects, space},
    post::{self, Letter, Place},
    proxy::{self, Proxy},
    ring3,
    task::{self, enclave},
};

struct Enclave {
    place: Place,
    /// The last one, which the enclave copies from here.
    order: Vec<u8>,
    answer: Vec<u8>,
    /// The enclave that it is asked to make, until that has started.
    forking: Option<u64>,
}

pub struct Enclaves {
    cache_dir: Option<Vec<u8>>,
    running: BTreeMap<u64, Enclave>,
    /// The kernel's number for each. Zero is the monitor's own.
    owners: BTreeMap<Owner, u64>,
}

impl Enclaves {
    pub fn new(cache_dir: Option<Vec<u8>>) -> Self {
        Self {
            cache_dir,
            running: BTreeMap::new(),
            owners: BTreeMap::new(),
        }
    }

    /// Hands the monitor all that enclaves have sent, and their ends. Says if there were records.
    pub fn collect(&mut self, monitor: &mut Monitor) -> bool {
        let any = self.take_letters(monitor);
        while let Some((number, ending)) = enclave::take_ended() {
            let end = match ending {
                Exit::Status(status) => End::Exit(status),
                Exit::Signal(signal) => End::Signal(signal),
            };
            self.end(monitor, number, end);
        }
        any
    }

    /// Does what the monitor asks.
    pub fn obey(&mut self, monitor: &mut Monitor) {
        while let Some(action) = monitor.next_action() {
            let made = match action {
                Action::Start {
                    enclave,
                    program,
                    welcome,
                } => Some((enclave, self.start(monitor, enclave, &program, &welcome))),
                Action::Fork {
                    parent,
                    child,
                    lease,
                } => Some((child, self.fork(monitor, parent, child, lease))),
                Action::Enter { enclave, entry } => {
                    self.order(enclave, &Order::Enter(entry)).and(None)
                }
                Action::End { enclave } => {
                    self.end(monitor, enclave, End::Signal(SIGKILL as u8));
                    None
                }
            };
            if let Some((number, Err(errno))) = made {
                self.running.remove(&number);
                monitor.failed(
                    number,
                    format!("the VM has no room for another enclave: {errno}"),
                );
            }
        }
    }

    fn take_letters(&mut self, monitor: &mut Monitor) -> bool {
        let (mut any, mut unborn) = (false, Vec::new());
        post::collect(
            |number, letter| match (letter, self.running.get_mut(&number)) {
                (Letter::Message(kind, bytes), _) => {
                    any |= kind == Kind::Record;
                    if kind == Kind::Started {
                        (self.running.values_mut()).for_each(|parent| {
                            _ = parent.forking.take_if(|child| *child == number)
                        });
                    }
                    // The post has checked the allowance.
                    _ = monitor.message(number, kind, bytes);
                }
                (Letter::Answer(part, false), Some(enclave)) => {
                    enclave.answer.extend_from_slice(part)
                }
                (Letter::Answer(_, true), Some(enclave)) => {
                    let answer = protocol::decode(&core::mem::take(&mut enclave.answer));
                    unborn.extend(enclave.forking.take());
                    monitor.answered(
                        number,
                        answer.unwrap_or(Answer::Refused("its answer is damaged".into())),
                    );
                }
                (Letter::Answer(..), None) => {}
            },
        );
        unborn
            .iter()
            .for_each(|number| _ = self.running.remove(number));
        any
    }

    /// Passes on the room that the monitor has made.
    pub fn allow(&self, monitor: &Monitor) {
        for (&number, enclave) in &self.running {
            if enclave.place.allow(monitor.allowance(number)) {
                enclave::lines(number).for_each(task::Line::wake);
            }
        }
    }

    fn add(&mut self, monitor: &Monitor, number: u64) -> Result<(), Errno> {
        let enclave = Enclave {
            place: Place::open(number).ok_or(Errno::EAGAIN)?,
            order: Vec::new(),
            answer: Vec::new(),
            forking: None,
        };
        enclave.place.allow(monitor.allowance(number));
        self.running.insert(number, enclave);
        Ok(())
    }

    fn start(
        &mut self,
        monitor: &Monitor,
        number: u64,
        program: &Program,
        welcome: &[u8],
    ) -> Result<(), Errno> {
        self.add(monitor, number)?;
        let launch = Launch {
            cache_dir: self.cache_dir.clone(),
            link: Some(number),
            ..Launch::of_manifest(program.manifest.clone())
        };
        let launch = serde_json::to_vec(&launch).map_err(|_| Errno::EINVAL)?;
        let next_owner = self.owners.len() as u64 + 1;
        let owner = *self.owners.entry(program.owner).or_insert(next_owner);
        let (line, _) = proxy::with(|proxy| proxy.fork(owner, SIGCHLD))?;
        let spawned = task::spawn(owner, line, begin, &[&launch[..], b"\0", welcome].concat());
        spawned.inspect_err(|_| line.close(Exit::Signal(SIGKILL as u8)))?;
        enclave::found(number, line);
        Ok(())
    }

    fn fork(
        &mut self,
        monitor: &Monitor,
        parent: u64,
        child: u64,
        lease: Lease,
    ) -> Result<(), Errno> {
        self.add(monitor, child)?;
        self.order(parent, &Order::Fork(child, lease))
            .ok_or(Errno::ESRCH)?
            .forking = Some(child);
        Ok(())
    }

    fn order(&mut self, number: u64, order: &Order) -> Option<&mut Enclave> {
        let enclave = self.running.get_mut(&number)?;
        enclave.order = protocol::encode(order);
        enclave.place.order(space::current(), &enclave.order);
        enclave::lines(number).for_each(task::Line::wake);
        Some(enclave)
    }

    fn end(&mut self, monitor: &mut Monitor, number: u64, end: End) {
        // No other task runs between the last letter and the closing of the desk.
        self.take_letters(monitor);
        let Some(forking) = self.running.remove(&number).map(|enclave| enclave.forking) else {
            return;
        };
        let lines = Vec::from_iter(enclave::lines(number));
        let proxies = Vec::from_iter(lines.iter().map(|line| line.channel().pid.load(SeqCst)));
        lines.into_iter().for_each(enclave::doom);
        objects::stop_keeping_for(number);
        monitor.ended(number, end);
        // A proxy that waits in a call would not notice that its task has ended.
        for pid in proxies.into_iter().filter(|&pid| pid as i32 > 0) {
            _ = proxy::with(|proxy| proxy.plain(Sysno::kill, [pid.into(), SIGKILL.into()]));
        }
        self.take_letters(monitor);
        if let Some(unborn) = forking {
            self.end(monitor, unborn, end);
        }
    }
}

/// An enclave's first task, whose proxy is still a copy of the monitor's.
fn begin(message: &[u8]) -> ! {
    proxy::start();
    if let Err(errno) = proxy::with(clean_proxy) {
        task::stop(
            status::FAILED,
            format_args!("cannot start an enclave's proxy: {errno}"),
        );
    }
    proxy::start();
    let mut parts = message.splitn(2, |&byte| byte == 0);
    let launch = parts
        .next()
        .and_then(|launch| serde_json::from_slice(launch).ok());
    let boot = launch.and_then(|launch| ring3::boot(launch, Vec::new(), Vec::new()));
    ring3::run(boot, parts.next().unwrap_or_default())
}

fn clean_proxy(proxy: &mut Proxy) -> Result<(), Errno> {
    proxy.plain(Sysno::setpgid, [0, 0])?;
    // What gets past the shield to the host's standard output fails, and is not just lost.
    for (fd, path, flags) in [(0, b"/dev/null\0", O_RDONLY), (1, b"/dev/full\0", O_WRONLY)] {
        let opened = proxy.put(Sysno::open, path, |at| [at, (flags | O_CLOEXEC).into()])?;
        proxy.plain(Sysno::dup2, [opened, fd])?;
    }
    // An older Linux leaves it free. Either way this is only the host's good will.
    _ = confine(proxy);
    proxy.ask(orders::Order::Block { mask: 0 });
    proxy.exec()
}

/// Has Linux keep a proxy and its children from signalling or tracing any other process, such as
/// QEMU or the monitor's proxy.
fn confine(proxy: &mut Proxy) -> Result<u64, Errno> {
    const LANDLOCK_SCOPE_SIGNAL: u64 = 2;
    let rules = [0, 0, LANDLOCK_SCOPE_SIGNAL].map(u64::to_le_bytes);
    let words = |at| [at, size_of_val(&rules) as u64];
    let rules = proxy.put(Sysno::landlock_create_ruleset, rules.as_flattened(), words)?;
    proxy.plain(Sysno::prctl, [PR_SET_NO_NEW_PRIVS.into(), 1])?;
    proxy.plain(Sysno::landlock_restrict_self, [rules])
}
