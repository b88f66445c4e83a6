//! A transfer that is larger than the platform moves at once goes in parts.

use abi::calls::{Reply, Sysno as S};
use linux_raw_sys::net::{MSG_PEEK, MSG_TRUNC, MSG_WAITALL};
use platform::{Platform, cpu::RAX};

use super::Sender;
use crate::{
    error::{Result, recover},
    forward::Staged,
    own::file,
};

impl<P: Platform> Sender<'_, P> {
    /// What follows a `part` of a thread's call that has moved `count` bytes, and whether it may wait.
    #[cold]
    pub fn next_part(
        &mut self,
        index: usize,
        part: &Staged,
        count: u64,
    ) -> Result<Option<(Staged, bool)>> {
        let status = recover(file::status(&mut self.space.platform, part.args[0] as i32))?;
        let is_stream = status.ok().is_none_or(|status| status.is_stream());
        let is_whole_call = self.threads.list[index].cpu.gpr[RAX] as u32 == part.call.number as u32;
        let has_more =
            part.has_more && count == part.capacity && is_whole_call && takes_all(part, is_stream);
        if !has_more || is_stream && self.scheduler().handler_waits(index) {
            return Ok(None);
        }
        let mut next = Staged::new(part.call, part.args);
        next.moved = part.moved + count;
        Ok(Some((next, is_stream)))
    }

    #[cold]
    pub(super) fn move_offset(&mut self, part: &Staged) {
        let has_offset = matches!(
            part.call.number,
            S::pread64 | S::pwrite64 | S::preadv | S::pwritev | S::preadv2 | S::pwritev2
        );
        if has_offset && part.args[3] != u64::MAX {
            self.request.set(3, part.args[3].saturating_add(part.moved));
        }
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
