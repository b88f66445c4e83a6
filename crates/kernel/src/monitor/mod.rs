//! The monitor's task. Its keys, secrets and logs are in its own heap, and its proxy sees only
//! what the channel and the archive have encrypted.

mod enclaves;
mod files;
mod sockets;

use alloc::{boxed::Box, string::String, vec};

use abi::{
    calls::{Errno, Sysno},
    layout::PAGE_SIZE,
    process::{Disposition, Exit},
    status,
    vm::{self, orders::Order},
};
use enclaves::Enclaves;
use files::Folder;
use linux_raw_sys::general::{CLOCK_REALTIME, SA_NOCLDWAIT, SIGCHLD, SIGTERM};
use ring0::{features::entropy, firmware, guest};
use sockets::Sockets;
use trust::{
    evidence::{DevelopmentKey, Evidence},
    log::LinuxLog,
    monitor::{Attester, Monitor, Setup},
};

use crate::{
    heap::out_of_memory,
    memory::{
        frames::{self, Partition},
        ledger,
    },
    post, proxy,
    task::{self, enclave},
    vmpl,
};

/// While records come, they are taken this often, in nanoseconds.
const LOOK_EVERY: u64 = 10_000_000;
/// More than a page of Linux's log takes as text.
const LINUX_LOG_FRAMES: u64 = 512;

/// What the host's first message asks of a monitor, if it asks for one.
pub fn setup(message: &[u8]) -> Option<Setup> {
    let [_, environment] = vm::unpack(message)?;
    serde_json::from_slice(environment.last()?.strip_prefix(Setup::PREFIX)?).ok()
}

/// The proxy has the listening socket as its standard input. The channel's public key goes to its
/// standard output once tenants can connect.
pub fn run(setup: Setup) -> ! {
    let Err(errno) = serve(setup) else {
        task::end(Exit::Status(0));
    };
    task::stop(
        status::FAILED,
        format_args!("the monitor cannot go on: {errno}"),
    )
}

/// Until its proxy gets `SIGTERM`.
fn serve(setup: Setup) -> Result<(), Errno> {
    enclave::set_monitor(task::line());
    let (attester, memory, processes) = (attester(), setup.limits.memory, setup.limits.processes);
    let (seed, store) = (entropy(), Box::new(Folder(setup.store)));
    let mut monitor = Monitor::new(seed, setup.runtime, attester, setup.limits, store)?;
    monitor.set_linux_log(with_linux_log);
    monitor.set_code_integrity(vmpl::has_code_integrity());
    start_quotas(memory, processes)?;
    let (mut sockets, mut enclaves) = (Sockets::new()?, Enclaves::new(setup.cache_dir));
    proxy::with(|proxy| {
        proxy.tell(Order::Dispose {
            signal: SIGCHLD as u8,
            how: Disposition::Default,
            flags: SA_NOCLDWAIT.into(),
        });
        proxy.tell(Order::Dispose {
            signal: SIGTERM as u8,
            how: Disposition::Catch,
            flags: 0,
        });
        proxy.ask(Order::Block { mask: 0 });
        proxy.put(Sysno::write, &monitor.channel_key(), |at| [1, at, 32])
    })?;
    loop {
        monitor.set_time(now()?);
        let arrivals = sockets.receive(&mut monitor)?;
        // Logs are brought up to date before they are fetched.
        let is_busy = enclaves.collect(&mut monitor);
        if proxy::with(|proxy| proxy.take_signal()).is_some() {
            monitor.stop();
            enclaves.obey(&mut monitor);
            return monitor.save();
        }
        sockets.hand_over(&mut monitor, arrivals);
        enclaves.obey(&mut monitor);
        let is_busy = monitor.save().is_err() || is_busy;
        enclaves.allow(&monitor);
        sockets.send(&mut monitor)?;
        if post::may_sleep(is_busy) && !enclave::any_ended() {
            proxy::with(|proxy| proxy.wait(is_busy.then_some(LOOK_EVERY)));
        }
    }
}

fn start_quotas(memory: Option<u64>, processes: Option<usize>) -> Result<(), Errno> {
    processes.into_iter().for_each(task::set_quota);
    let start = |bytes| ledger::start(bytes / PAGE_SIZE, Partition::Kernel);
    memory.map_or(Some(()), start).ok_or(Errno::ENOMEM)
}

/// It first makes sure of the memory, since Linux's log would stay borrowed if this task ended.
fn with_linux_log(work: &mut dyn FnMut(&mut LinuxLog)) {
    if !frames::stock(LINUX_LOG_FRAMES) {
        out_of_memory();
    }
    vmpl::with_linux_log(work);
}

/// Off SEV-SNP there is no better evidence than a development key.
fn attester() -> Attester {
    if !guest::is_snp() {
        let key = DevelopmentKey::from_seed(&entropy());
        return Box::new(move |claims| Ok(key.sign(claims)));
    }
    Box::new(|claims| {
        let mut certificates = vec![0; firmware::CERTIFICATE_BYTES];
        let report = firmware::report(&claims.report_data(), &mut certificates);
        let report = report.map_err(String::from)?.into();
        // A host that has none leaves the table empty.
        if certificates.iter().all(|&byte| byte == 0) {
            certificates.clear();
        }
        Ok(Evidence::Snp {
            report,
            certificates,
        })
    })
}

/// In microseconds from 1970, by the host's word.
fn now() -> Result<u64, Errno> {
    let mut time = [[0; 8]; 2];
    proxy::with(|proxy| {
        proxy.get(Sysno::clock_gettime, |at| [CLOCK_REALTIME.into(), at])?;
        proxy.got(time.as_flattened_mut());
        let [seconds, nanoseconds] = time.map(u64::from_le_bytes);
        Ok(seconds
            .saturating_mul(1_000_000)
            .saturating_add(nanoseconds / 1000))
    })
}
