//! Calls on a thread's CPUs, priority and policy. With one thread, they are Linux's.

use alloc::{boxed::Box, string::String, vec, vec::Vec};

use abi::calls::{Errno, Sysno as S};
use linux_raw_sys::general::*;
use platform::Platform;

use crate::{
    error::{Result, ensure, recover},
    own::{self, file},
    send::Sender,
    step::Step,
    threads::{Cpus, Settings},
};

/// More than `/proc/cpuinfo` has for 8,192 CPUs.
const MOST_CPU_INFO: usize = 32 << 20;

/// The program may see `most` CPUs.
pub fn get<P: Platform>(
    s: &mut Sender<P>,
    most: Option<usize>,
    number: S,
    args: [u64; 6],
) -> Result<Step> {
    let is_cut = most.is_some() && number == S::sched_getaffinity;
    let Some(index) = subject(s, number, args).filter(|_| s.threads.on_linux.is_some() || is_cut)
    else {
        return Ok(Step::Forward(number, args));
    };
    let own = settings(s, index)?;
    Ok(Step::Return(match number {
        S::getpriority => (20 - own.nice) as u64,
        S::sched_getscheduler => own.policy[0].into(),
        S::sched_getparam => {
            ensure(args[1] != 0, Errno::EINVAL)?;
            s.space.put(args[1], own.policy[1]).map(|()| 0)?
        }
        S::sched_getattr => {
            s.forward_now(number, args)?;
            let [policy, priority] = own.policy;
            let resets = u32::from(policy & SCHED_RESET_ON_FORK != 0) * SCHED_FLAG_RESET_ON_FORK;
            let nice = if priority == 0 { own.nice as u32 } else { 0 };
            // The fields that follow the size.
            let fields = [policy & !SCHED_RESET_ON_FORK, resets, 0, nice, priority];
            s.space.put(args[1] + 4, fields).map(|()| 0)?
        }
        _ => {
            // Linux judges the length.
            let length = s.forward_now(number, args)?;
            let cpus = own.cpus.cut(most.unwrap_or(usize::MAX));
            s.space
                .write(args[2], &cpus.0[..cpus.0.len().min(length as usize)])?;
            length
        }
    }))
}

pub fn set<P: Platform>(s: &mut Sender<P>, number: S, args: [u64; 6]) -> Result<Step> {
    let has_own = s.threads.list.len() > 1 || s.threads.on_linux.is_some();
    let Some(index) = subject(s, number, args).filter(|_| has_own) else {
        return Ok(Step::Forward(number, args));
    };
    let mut own = settings(s, index)?;
    let before = s
        .threads
        .on_linux
        .get_or_insert_with(|| own.clone())
        .clone();
    for thread in &mut s.threads.list {
        thread
            .settings
            .get_or_insert_with(|| Box::new(before.clone()));
    }
    match number {
        S::sched_setaffinity => {
            // Only Linux knows which CPUs there are, and which it allows.
            s.forward_now(number, args)?;
            own.cpus = Cpus::on_linux(&mut s.space.platform)?;
            before.cpus.give_linux(&mut s.space.platform)?;
        }
        S::setpriority => {
            let nice = (args[2] as i32).clamp(-20, 19);
            ensure(
                nice >= own.nice || may(s, RLIMIT_NICE, (20 - nice) as u32)?,
                Errno::EACCES,
            )?;
            own.nice = nice;
        }
        S::sched_setparam => own.policy = policy(s, &own, own.policy[0], args[1])?,
        _ => own.policy = policy(s, &own, args[1] as u32, args[2])?,
    }
    let old = s.threads.list[index].settings.replace(Box::new(own));
    let joint = s.threads.joint_settings().ok_or(Errno::ESRCH)?;
    let changed = joint.give_linux(&mut s.space.platform, &before);
    if changed.inspect_err(|_| s.threads.list[index].settings = old)? {
        s.threads.on_linux = Some(joint);
        s.renew_helpers();
    }
    Ok(Step::Return(0))
}

/// `sched_setattr`, as the two older calls that do its job.
pub fn set_attributes<P: Platform>(s: &mut Sender<P>, args: [u64; 6]) -> Result<Step> {
    const FIRST_SIZE: u32 = 48;
    const PRIORITY_AT: u64 = 20;
    let [task, address, flags, ..] = args;
    let has_own = s.threads.list.len() > 1 || s.threads.on_linux.is_some();
    let given = recover(s.space.get::<[u32; 12]>(address))?.ok();
    let is_sound =
        |[size, ..]: &[u32; 12]| matches!(*size, 0 | FIRST_SIZE..=4096) && flags as u32 == 0;
    let given = given.filter(|given| has_own && is_sound(given));
    let Some([size, policy, low, high, nice, ..]) =
        given.filter(|_| subject(s, S::sched_setattr, args).is_some())
    else {
        return Ok(Step::Forward(S::sched_setattr, args));
    };
    let mut rest = vec![0; size.saturating_sub(FIRST_SIZE) as usize];
    let read = recover(s.space.read(address + u64::from(FIRST_SIZE), &mut rest))?;
    // Linux knows two more fields, and refuses the call if it cannot ignore what follows.
    if read.is_err() || rest.iter().skip(8).any(|&byte| byte != 0) {
        return Ok(Step::Forward(S::sched_setattr, args));
    }
    let is_known = low & !SCHED_FLAG_RESET_ON_FORK == 0 && high == 0;
    ensure(is_known && policy < SCHED_RESET_ON_FORK, Errno::EINVAL)?;
    let marked = policy | (low * SCHED_RESET_ON_FORK);
    set(
        s,
        S::sched_setscheduler,
        [task, marked.into(), address + PRIORITY_AT, 0, 0, 0],
    )?;
    if !matches!(policy, SCHED_NORMAL | SCHED_BATCH) {
        return Ok(Step::Return(0));
    }
    let nice = set(
        s,
        S::setpriority,
        [PRIO_PROCESS.into(), task, nice.into(), 0, 0, 0],
    );
    Ok(recover(nice)?.map_err(|_| Errno::EPERM)?)
}

pub fn getcpu<P: Platform>(s: &mut Sender<P>, most: Option<usize>, args: [u64; 6]) -> Result<Step> {
    if most.is_none() && s.threads.on_linux.is_none() || s.recording.is_on() {
        return Ok(Step::Forward(S::getcpu, args));
    }
    let cpus = settings(s, s.threads.current)?.cpus;
    let cpus = Vec::from_iter(cpus.iter().take(most.unwrap_or(usize::MAX)));
    let cpu = cpus
        .get(s.threads.core % cpus.len().max(1))
        .ok_or(Errno::EINVAL)?;
    s.forward_now(S::getcpu, args)?;
    s.space
        .put_unless_null(args[0], *cpu as u32)
        .map(Step::from)
}

/// `/proc/cpuinfo`, with only the CPUs that the program may see.
pub fn cpu_info<P: Platform>(s: &mut Sender<P>, most: usize) -> Result<Vec<u8>> {
    let cpus = Cpus::on_linux(&mut s.space.platform)?.cut(most);
    let read = |platform: &mut P, fd| file::read(platform, fd, 0, MOST_CPU_INFO);
    let text = file::with(&mut s.space.platform, b"/proc/cpuinfo", O_RDONLY, 0, read)?;
    let text = String::from_utf8_lossy(&text);
    let number = |part: &str| part.lines().next()?.rsplit(' ').next()?.parse().ok();
    let parts = text.split_inclusive("\n\n");
    let seen = parts.filter(|part| cpus.iter().any(|cpu| number(part) == Some(cpu)));
    Ok(seen.flat_map(str::bytes).collect())
}

/// The thread of this process that a call is about.
fn subject<P>(s: &Sender<P>, number: S, [first, second, ..]: [u64; 6]) -> Option<usize> {
    s.threads.index_or_own(match number {
        S::getpriority | S::setpriority => (first as u32 == PRIO_PROCESS).then_some(second)?,
        _ => first,
    } as u32)
}

fn settings<P: Platform>(s: &mut Sender<P>, index: usize) -> Result<Settings> {
    let own = s.threads.list[index].settings.as_deref().cloned();
    own.map_or_else(|| Settings::on_linux(&mut s.space.platform), Ok)
}

fn policy<P: Platform>(
    s: &mut Sender<P>,
    own: &Settings,
    policy: u32,
    at: u64,
) -> Result<[u32; 2]> {
    let priority = s.space.get_unless_null(at)?.ok_or(Errno::EINVAL)?;
    match (policy & !SCHED_RESET_ON_FORK, priority) {
        (SCHED_NORMAL | SCHED_BATCH | SCHED_IDLE, 0) => {}
        (SCHED_FIFO | SCHED_RR, 1..100) => {
            ensure(
                priority <= own.policy[1] || may(s, RLIMIT_RTPRIO, priority)?,
                Errno::EPERM,
            )?;
        }
        _ => return Err(Errno::EINVAL.into()),
    }
    Ok([policy, priority])
}

/// Linux decides in the end, when the cores are to get what the thread has.
fn may<P: Platform>(s: &mut Sender<P>, resource: u32, wanted: u32) -> Result<bool> {
    let platform = &mut s.space.platform;
    Ok(own::limit(platform, resource)? >= wanted.into()
        || own::simple(platform, S::geteuid, [])? == 0)
}
