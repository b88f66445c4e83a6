//! Making Linux's replies the same in every run, and recording them.

use alloc::vec;

use abi::calls::{Arg, Blocks, Sysno};
use linux_raw_sys::general::{S_IFCHR, S_IFMT};
use platform::{Platform, Request};
use rand_core::Rng;
use zerocopy::IntoBytes;

use super::{
    Recorder,
    files::{STAT, STATX},
};
use crate::{
    forward::Staged,
    own::{self, NANOSECONDS, Own},
    random::Random,
};

/// The device numbers of `/dev/random` and `/dev/urandom`.
const RANDOM_DEVICES: [u64; 2] = [0x108, 0x109];

impl Recorder {
    pub fn begin_call(&mut self, thread: u32, number: u32) {
        self.count_call();
        self.calls.insert(thread, vec![number.into()]);
    }

    /// Gives the reply that a thread is to get, and changes what comes with it.
    pub fn reply(
        &mut self,
        platform: &mut impl Platform,
        random: &mut Random,
        (thread, staged): (u32, &Staged),
        request: &mut Request,
        mut reply: i64,
    ) -> i64 {
        if reply >= 0 {
            fix_random(platform, random, staged, request, reply as usize);
            self.count_timeout(platform, staged, request, reply);
            reply = self.fix_reply(staged, request, reply);
        }
        if let Some(words) = self.calls.get_mut(&thread) {
            let number = |index: usize| match staged.call.args.get(index) {
                Some(Arg::Int) => staged.args[index],
                Some(Arg::Fd | Arg::Id | Arg::Clock) => staged.args[index] as i32 as u64,
                _ => 0,
            };
            words.truncate(1);
            words.extend((0..6).map(number).chain([reply as u64]));
        }
        reply
    }

    fn fix_reply(&mut self, staged: &Staged, request: &mut Request, reply: i64) -> i64 {
        use Sysno as S;
        let status = match staged.call.number {
            S::stat | S::lstat | S::fstat => request.pointer(1).zip(Some(STAT)),
            S::newfstatat => request.pointer(2).zip(Some(STAT)),
            S::statx => request.pointer(4).zip(Some(STATX)),
            _ => None,
        };
        if let Some((at, form)) = status {
            self.fix_status(request, at, &form);
        }
        let word = |request: &Request, index: usize, word: usize| {
            request
                .pointer(index)
                .map_or(0, |at| request.value::<u64>(at + 8 * word))
        };
        match staged.call.number {
            S::getpid | S::getppid | S::getpgrp | S::getpgid | S::getsid | S::setsid => {
                return self.shown_id(reply as u32).into();
            }
            S::wait4 => {
                write(request, 3, 0, &[0; 18]);
                return self.shown_id(reply as u32).into();
            }
            S::waitid => {
                let sender = word(request, 2, 2);
                write(
                    request,
                    2,
                    2,
                    &[sender >> 32 << 32 | u64::from(self.shown_id(sender as u32))],
                );
                write(request, 4, 0, &[0; 18]);
            }
            S::getcpu => {
                let places = [0, 1].map(|index| request.pointer(index));
                places
                    .into_iter()
                    .flatten()
                    .for_each(|at| request.bytes_mut(at, 4).fill(0));
            }
            // No load, half of the memory free, no swap, and one process.
            S::sysinfo => {
                let total = word(request, 0, 4);
                write(request, 0, 1, &[0, 0, 0, total, total / 2, 0, 0, 0, 0, 1]);
            }
            _ => {}
        }
        if !self.state.fixed_time {
            return reply;
        }
        self.fix_time(staged.call.number, staged.args[0], reply, request)
    }

    /// A wait on Linux takes all of its time or none.
    fn count_timeout(
        &mut self,
        platform: &mut impl Platform,
        staged: &Staged,
        request: &mut Request,
        reply: i64,
    ) {
        if !self.state.fixed_time {
            return;
        }
        let mut time = [0_u64; 2];
        let longest = match staged.call.blocks {
            Blocks::Millis(index) => (staged.args[index] as i32).max(0) as u64 * 1_000_000,
            Blocks::Until(index)
                if platform
                    .copy_in(staged.args[index], time.as_mut_bytes())
                    .is_ok() =>
            {
                if reply != 0 {
                    write(request, index, 0, &time);
                }
                let unit = if staged.call.number == Sysno::select {
                    1000
                } else {
                    1
                };
                time[0]
                    .saturating_mul(NANOSECONDS)
                    .saturating_add(time[1].saturating_mul(unit))
            }
            _ => return,
        };
        if reply == 0 {
            self.rest(longest);
        }
    }
}

/// Changes what an argument points to, from its word `first` on, unless it is null.
pub(super) fn write(request: &mut Request, index: usize, first: usize, words: &[u64]) {
    if let Some(at) = request.pointer(index) {
        request
            .bytes_mut(at + 8 * first, 8 * words.len())
            .copy_from_slice(words.as_bytes());
    }
}

fn fix_random(
    platform: &mut impl Platform,
    random: &mut Random,
    staged: &Staged,
    request: &mut Request,
    count: usize,
) {
    use Sysno as S;
    if !matches!(
        staged.call.number,
        S::read | S::pread64 | S::readv | S::preadv | S::preadv2
    ) {
        return;
    }
    let mut status = [0_u64; 18];
    let args = &mut [Own::Int(staged.args[0]), Own::Out(status.as_mut_bytes())];
    if own::call(platform, S::fstat, args, 0).is_ok()
            && status[3] as u32 & S_IFMT == S_IFCHR
            && RANDOM_DEVICES.contains(&status[5])
            // The buffer is the first thing in the request.
            && let Some(buffer) = request.data_mut().get_mut(..count)
    {
        random.stream(platform).fill_bytes(buffer);
    }
}
