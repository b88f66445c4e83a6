//! A transfer that is larger than the platform moves at once goes in parts.

use alloc::boxed::Box;

use platform::{cpu::RAX, Platform};
use abi::calls::{Reply, Sysno as S};
use linux_raw_sys::net::{MSG_PEEK, MSG_TRUNC, MSG_WAITALL};

use crate::{error::{Result, recover}, forward::Staged, host::file, state::Shield, thread::State};

impl<P: Platform> Shield<P> {
    /// Goes on after the part `first` of a thread's call has moved `count` bytes.
    #[cold]
    pub fn transfer_remainder(&mut self, index: usize, first: &Staged, count: u64) -> Result<()> {
        let (mut moved, mut has_more) = (first.moved + count, count == first.capacity);
        let status = recover(file::status(&mut self.space.platform, first.args[0] as i32))?;
        let is_stream = status.ok().is_none_or(|status| status.is_stream());
        let is_whole_call =
            self.task.threads[index].cpu.gpr[RAX] as u32 == first.call.number as u32;
        has_more &= first.has_more && is_whole_call && takes_all(first, is_stream);
        while has_more && !(is_stream && self.handler_waits(index)) {
            let Ok(part) = recover(self.stage_part(first, moved))? else {
                break;
            };
            if is_stream {
                let thread = &mut self.task.threads[index];
                let request = core::mem::take(&mut self.request);
                if self.space.platform.submit(thread.id, request).is_err() {
                    break;
                }
                thread.state = State::Calling {
                    staged: Box::new(part),
                    cancelled: false,
                };
                return Ok(());
            }
            let count = recover(self.make_now(&part))?.unwrap_or(0);
            (moved, has_more) = (moved + count, part.has_more && count == part.capacity);
        }
        self.task.threads[index].finish(Ok(moved));
        Ok(())
    }

    fn stage_part(&mut self, first: &Staged, moved: u64) -> Result<Staged> {
        let mut part = Staged::new(first.call, first.args);
        part.moved = moved;
        self.stage_in_place(&mut part)?;
        let (number, offset) = (first.call.number, first.args[3]);
        let has_offset = matches!(
            number,
            S::pread64 | S::pwrite64 | S::preadv | S::pwritev | S::preadv2 | S::pwritev2
        );
        if has_offset && offset != u64::MAX {
            self.request.set(3, offset.saturating_add(moved));
        }
        Ok(part)
    }
}

/// Whether Linux would not stop at the data that is there now.
fn takes_all(staged: &Staged, is_stream: bool) -> bool {
    match (staged.call.number, staged.call.reply) {
        (_, Reply::Received(flags)) => {
            staged.args[flags] as u32 & (MSG_WAITALL | MSG_PEEK | MSG_TRUNC) == MSG_WAITALL
        }
        (S::read | S::pread64 | S::readv | S::preadv | S::preadv2, _) => !is_stream,
        (S::write | S::pwrite64 | S::writev | S::pwritev | S::pwritev2, _) => true,
        (number, _) => matches!(number, S::sendto | S::sendmsg),
    }
}
