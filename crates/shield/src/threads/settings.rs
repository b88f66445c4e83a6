//! What Linux's scheduler would know of each thread.
//!
//! Linux knows only the cores, which get all that any thread may have: the CPUs of every thread,
//! the best priority, and a policy that all agree on.

use alloc::{vec, vec::Vec};

use abi::calls::Sysno as S;
use linux_raw_sys::general::PRIO_PROCESS;
use platform::Platform;
use zerocopy::IntoBytes;

use super::Threads;
use crate::{
    error::Result,
    own::{self, Own},
};

/// Linux is built for no more than 8,192 CPUs.
const MOST_MASK_BYTES: usize = 1024;

/// A mask as Linux has it.
#[derive(Clone, PartialEq, Eq)]
pub struct Cpus(pub Vec<u8>);

#[derive(Clone)]
pub struct Settings {
    pub cpus: Cpus,
    pub nice: i32,
    /// With its priority.
    pub policy: [u32; 2],
}

impl Cpus {
    pub fn on_linux(platform: &mut impl Platform) -> Result<Self> {
        let (mut mask, room) = (vec![0; MOST_MASK_BYTES], MOST_MASK_BYTES as u64);
        let args = &mut [Own::Int(0), Own::Int(room), Own::Out(&mut mask)];
        let length = own::call(platform, S::sched_getaffinity, args, room)?;
        mask.truncate(length as usize);
        Ok(Self(mask))
    }

    pub fn give_linux(&self, platform: &mut impl Platform) -> Result<()> {
        let args = &mut [Own::Int(0), Own::Int(self.0.len() as u64), Own::In(&self.0)];
        own::call(platform, S::sched_setaffinity, args, 0).map(drop)
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        (0..8 * self.0.len()).filter(|cpu| self.0[cpu / 8] >> (cpu % 8) & 1 != 0)
    }

    /// Keeps the first `most`.
    pub fn cut(mut self, most: usize) -> Self {
        for cpu in Vec::from_iter(self.iter().skip(most)) {
            self.0[cpu / 8] &= !(1 << (cpu % 8));
        }
        self
    }
}

impl Settings {
    pub fn on_linux(platform: &mut impl Platform) -> Result<Self> {
        let mut priority = 0_u32;
        let args = &mut [Own::Int(0), Own::Out(priority.as_mut_bytes())];
        own::call(platform, S::sched_getparam, args, 0)?;
        let args = &mut [PRIO_PROCESS.into(), 0].map(Own::Int);
        Ok(Self {
            nice: 20 - own::call(platform, S::getpriority, args, 40)? as i32,
            policy: [own::simple(platform, S::sched_getscheduler, [0])?, priority],
            cpus: Cpus::on_linux(platform)?,
        })
    }

    /// Tells Linux where these differ from `before`. Says whether they do.
    pub fn give_linux(&self, platform: &mut impl Platform, before: &Self) -> Result<bool> {
        let differs = [
            self.cpus != before.cpus,
            self.nice != before.nice,
            self.policy != before.policy,
        ];
        if differs[0] {
            self.cpus.give_linux(platform)?;
        }
        if differs[1] {
            own::simple(
                platform,
                S::setpriority,
                [PRIO_PROCESS.into(), 0, self.nice as u64],
            )?;
        }
        if differs[2] {
            let [policy, priority] = self.policy;
            let args = &mut [
                Own::Int(0),
                Own::Int(policy.into()),
                Own::In(priority.as_bytes()),
            ];
            own::call(platform, S::sched_setscheduler, args, 0)?;
        }
        Ok(differs.contains(&true))
    }
}

impl Threads {
    /// What the cores need, if threads have settings of their own.
    pub fn joint_settings(&self) -> Option<Settings> {
        let before = self.on_linux.as_ref()?;
        let mut all = self
            .living()
            .filter_map(|thread| thread.settings.as_deref());
        let first = all.next()?;
        let mut joint = first.clone();
        for other in all {
            (joint.cpus.0.iter_mut().zip(&other.cpus.0)).for_each(|(own, more)| *own |= more);
            joint.nice = joint.nice.min(other.nice);
            if other.policy != first.policy {
                joint.policy = before.policy;
            }
        }
        Some(joint)
    }

    /// In a new process, or before a new program: the current thread's settings become Linux's.
    pub fn bequeath_settings(&self, platform: &mut impl Platform) -> Result<()> {
        let both = (self.list[self.current].settings.as_ref()).zip(self.on_linux.as_ref());
        both.map_or(Ok(false), |(own, before)| own.give_linux(platform, before))
            .map(drop)
    }
}
