//! Checking Linux's reply against its request, and copying it to the program.

use alloc::{vec, vec::Vec};
use core::ops::Range;

use abi::calls::{Content, Errno, Reply, Sysno};
use linux_raw_sys::{
    general::{POLLERR, POLLHUP, POLLNVAL},
    net::*,
};
use platform::{Access, Platform, Request};
use zerocopy::{FromBytes, IntoBytes};

use super::{
    Header, Output, Place, Staged, ipc,
    message::{self, CONTROL_LENGTH, FLAGS},
};
use crate::{
    descriptors::{Descriptors, Kind},
    error::{Error, Result, ensure, recover},
    memory::Space,
    own::{self, NANOSECONDS, split_reply},
};

const EVENT_SIZE: usize = 12;

struct Collector<'a, P> {
    space: &'a mut Space<P>,
    descriptors: &'a mut Descriptors,
    request: &'a Request,
    staged: &'a Staged,
}

impl Staged {
    /// What the call returns to the program. A malformed reply ends the run.
    #[inline(always)]
    pub fn collect<P: Platform>(
        &self,
        space: &mut Space<P>,
        descriptors: &mut Descriptors,
        request: &Request,
        reply: i64,
        is_alone: bool,
    ) -> Result<u64> {
        let number = self.call.number;
        if self.call.reply == Reply::Signed && i32::try_from(reply).is_ok() {
            return Ok(reply as u64);
        }
        let result = recover(split_reply(number, reply))?;
        let mut collector = Collector {
            space,
            descriptors,
            request,
            staged: self,
        };
        match result {
            Ok(value) => {
                self.check(collector.descriptors, value)?;
                (collector.descriptors).follow(number, &self.args, value as u32, is_alone)?;
                if number == Sysno::memfd_create {
                    collector.note_own_file(value as u32)?;
                }
                for output in self.outputs.iter() {
                    collector.output(output, value)?;
                }
            }
            Err(errno) => {
                (collector.descriptors).follow_failure(number, &self.args, errno)?;
                for output in self.outputs.iter() {
                    collector.output_with_error(output, errno)?;
                }
            }
        }
        Ok(result?)
    }

    #[inline(always)]
    fn check(&self, descriptors: &mut Descriptors, value: u64) -> Result<()> {
        let small = i32::MAX as u64;
        let limit = match self.call.reply {
            Reply::NewFd => return descriptors.opened(self.call.number, value),
            Reply::SameFd(index) if value != u64::from(self.args[index] as u32) => {
                return Err(Error::malformed(
                    self.call.number,
                    "another descriptor than the one asked for",
                ));
            }
            Reply::Zero | Reply::Again => 0,
            Reply::Below(index) => u64::from(self.args[index] as u32).saturating_sub(1),
            Reply::CountOrSize if self.capacity == 0 => small,
            Reply::Received(flags) if self.args[flags] as u32 & MSG_TRUNC != 0 => small,
            // A Unix socket counts its urgent byte even where there is no room for it.
            Reply::Received(flags) if self.args[flags] as u32 & MSG_OOB != 0 => {
                self.capacity.max(1)
            }
            Reply::Count | Reply::CountOrSize | Reply::Received(_) => self.capacity,
            Reply::AtMost(index) => self.args[index],
            Reply::Small | Reply::Signed | Reply::SameFd(_) => small,
            Reply::Unsigned => u32::MAX.into(),
            Reply::Any => u64::MAX,
        };
        if value > limit {
            return Err(Error::malformed(self.call.number, "a value out of range"));
        }
        Ok(())
    }
}

impl<P: Platform> Collector<'_, P> {
    fn note_own_file(&mut self, fd: u32) -> Result<()> {
        if let Some(id) = self.descriptors.file(&mut self.space.platform, fd)? {
            self.descriptors.set(fd, Kind::OwnFile(id));
        }
        Ok(())
    }

    fn output(&mut self, output: &Output, value: u64) -> Result<()> {
        match *output {
            Output::IfFound(_) if value == 0 => Ok(()),
            Output::Whole(_) if value == 0 && self.staged.call.number == Sysno::copy_file_range => {
                Ok(())
            }
            Output::Whole(place) | Output::IfFound(place) => self.copy(place),
            Output::Prefix(place) => {
                let last = self.bytes(place).iter().rposition(|&byte| byte != 0xff);
                self.copy(place.cut(last.map_or(0, |last| last + 1)))
            }
            Output::Filled(..) | Output::Scatter(_) if self.discarded()? => Ok(()),
            Output::Filled(place, _, Content::Entries(name)) => {
                let spans = entry_spans(self.request.bytes(place.at, value as usize), name);
                let spans = spans.ok_or_else(|| self.malformed("a damaged directory entry"))?;
                self.copy_spans(place.cut(value as usize), spans)
            }
            Output::Filled(place, item, content) => {
                self.filled(place.cut((value as usize).saturating_mul(item)), content)
            }
            Output::Time(place) => {
                self.require(
                    self.request.value::<u64>(place.at + 8) < NANOSECONDS,
                    "an impossible time",
                )?;
                self.copy(place)
            }
            Output::Timeout(place) => recover(self.copy(place)).map(drop),
            Output::ChildInfo(place) => {
                self.copy(place.field(0, 12))?;
                self.copy(place.field(16, 12))
            }
            Output::Version(place, asked) => self.copy_if_changed(place, asked),
            Output::OwnSize(..) => Ok(()),
            Output::FdPair(place) => {
                for fd in self.request.value::<[u32; 2]>(place.at) {
                    self.descriptors
                        .opened(self.staged.call.number, fd.into())?;
                    self.descriptors.set(fd, Kind::Stream);
                }
                self.copy(place)
            }
            Output::Sized {
                buffer,
                size,
                asked,
                form,
            } => {
                let written = form.written(asked, self.request.value(size.at));
                let written = written.ok_or_else(|| self.malformed("an impossible size"))?;
                self.copy(buffer.cut(written))?;
                self.copy(size)
            }
            Output::Scatter(ref parts) => {
                let mut left = value as usize;
                parts.iter().try_for_each(|part| {
                    let part = part.cut(left);
                    left -= part.length;
                    self.copy(part)
                })
            }
            Output::Control(place, room, header) => self.control(place, room, header),
            Output::Polls(place) => self.polls(place),
            Output::FdSet(place) => self.fd_set(place),
            Output::Queued(place) => self.queued(place, value as usize),
            Output::Counted(place, header, asked) => self.counted(place, header, asked),
        }
    }

    /// The few outputs that Linux gives along with an error.
    #[cold]
    fn output_with_error(&mut self, output: &Output, errno: Errno) -> Result<()> {
        use Errno as E;
        match (output, errno) {
            (Output::Timeout(_), E::EINTR | E::EBADF | E::EINVAL | E::EFAULT)
            | (Output::Polls(_), E::EINTR)
            | (Output::Version(..), E::EINVAL)
            | (Output::Prefix(_), E::EOVERFLOW)
            | (Output::ChildInfo(_), E::EINTR | E::EBADF | E::EINVAL | E::ECHILD | E::EAGAIN) => {
                self.output(output, 0)
            }
            (&Output::OwnSize(place, given), E::E2BIG) => {
                recover(self.copy_if_changed(place, given)).map(drop)
            }
            // The size that it would take, or the flags that are unknown.
            (&Output::Counted(place, header, _), E::EOVERFLOW | E::EBADR) => {
                self.copy(place.field(header.reply_at, 8))
            }
            (&Output::Sized { size, asked, .. }, E::ERANGE | E::EINVAL | E::ENOSPC) => {
                self.copy_if_changed(size, asked)
            }
            // `socketpair` writes the numbers that it has set aside, and then tries the protocol.
            (
                &Output::FdPair(place),
                E::EAFNOSUPPORT
                | E::EPROTONOSUPPORT
                | E::ESOCKTNOSUPPORT
                | E::EOPNOTSUPP
                | E::EINVAL,
            ) => {
                let pair = self.request.value::<[u32; 2]>(place.at);
                if place.length < 8 || pair == [0; 2] {
                    return Ok(());
                }
                let is_free = pair.iter().all(|&fd| !self.descriptors.is_open(fd));
                self.require(is_free, "a descriptor that is open already")?;
                self.copy(place)
            }
            (&Output::Whole(offset), _) if self.staged.call.number == Sysno::sendfile => ensure(
                self.space.extent(offset.to, 8, Access::WRITE) == 8,
                E::EFAULT,
            ),
            _ => Ok(()),
        }
    }

    /// With `MSG_TRUNC`, TCP drops the data that it counts.
    #[inline(always)]
    fn discarded(&mut self) -> Result<bool> {
        let Reply::Received(flags) = self.staged.call.reply else {
            return Ok(false);
        };
        let (fd, flags) = (self.staged.args[0], self.staged.args[flags] as u32);
        let mut option = |name| own::socket_option(&mut self.space.platform, fd, name);
        let protocols = [IPPROTO_TCP as u32, IPPROTO_MPTCP as u32];
        Ok(flags & (MSG_TRUNC | MSG_ERRQUEUE) == MSG_TRUNC
            && option(SO_TYPE)? == Some(SOCK_STREAM)
            && option(SO_PROTOCOL)?.is_some_and(|protocol| protocols.contains(&protocol)))
    }

    #[inline(always)]
    fn filled(&mut self, place: Place, content: Content) -> Result<()> {
        match content {
            Content::Opaque | Content::Entries(_) => {}
            Content::Terminated => self.require(
                self.bytes(place).last() == Some(&0),
                "a string without an end",
            )?,
            Content::Events => self.check_events(place)?,
        }
        self.copy(place)
    }

    #[cold]
    fn queued(&mut self, place: Place, length: usize) -> Result<()> {
        let is_wanted = ipc::is_wanted(self.staged.args, self.request.value(place.at));
        self.require(is_wanted, "a message of another type")?;
        self.copy(place.cut(ipc::TYPE + length))
    }

    #[cold]
    fn counted(&mut self, place: Place, header: &Header, asked: u32) -> Result<()> {
        let given = self.request.value::<u32>(place.at + header.given_at);
        let fits = given <= asked || asked == 0 && header.can_count;
        self.require(fits, "more than there is room for")?;
        self.copy(place.field(header.size, given.min(asked) as usize * header.item))?;
        self.copy(place.field(header.reply_at, 8))
    }

    fn check_events(&mut self, place: Place) -> Result<()> {
        if self.descriptors.kind(self.staged.args[0] as u32) != Kind::OwnEvents {
            return Ok(());
        }
        let mut data = (self.request.bytes(place.at, place.length))
            .chunks_exact(EVENT_SIZE)
            .filter_map(|event| u64::read_from_bytes(&event[4..]).ok());
        let forged = data.any(|data| {
            self.space.area(data).is_some()
                && !(self.descriptors.event_data).may_hold(&mut self.space.platform, data)
        });
        self.require(!forged, "a pointer that the program never gave it")
    }

    fn control(&mut self, place: Place, room: usize, header: Place) -> Result<()> {
        let length: usize = self.request.value(header.at + CONTROL_LENGTH);
        self.require(length <= room, "more control data than there is room for")?;
        let place = place.cut(length);
        let parsed = message::descriptors(self.bytes(place)).zip(message::spans(self.bytes(place)));
        let (passed, spans) = parsed.ok_or_else(|| self.malformed("a damaged control message"))?;
        for fd in passed {
            self.descriptors
                .opened(self.staged.call.number, fd.into())?;
        }
        self.copy_spans(place, spans)?;
        self.copy(header.field(CONTROL_LENGTH, 8))?;
        self.copy(header.field(FLAGS, 4))
    }

    /// Only `revents` is Linux's to set, and only to what was asked.
    fn polls(&mut self, place: Place) -> Result<()> {
        let mut polls = vec![[0_u16; 4]; place.length / 8];
        self.space.read(place.to, polls.as_mut_bytes())?;
        for (index, [_, _, events, revents]) in polls.iter_mut().enumerate() {
            *revents = self.request.value::<u16>(place.at + index * 8 + 6)
                & (*events | (POLLERR | POLLHUP | POLLNVAL) as u16);
        }
        self.space.write(place.to, polls.as_bytes())
    }

    /// Linux may only clear bits.
    fn fd_set(&mut self, place: Place) -> Result<()> {
        let mut set = vec![0; place.length];
        self.space.read(place.to, &mut set)?;
        for (asked, ready) in set
            .iter_mut()
            .zip(self.request.bytes(place.at, place.length))
        {
            *asked &= ready;
        }
        self.space.write(place.to, &set)
    }

    #[inline(always)]
    fn copy(&mut self, place: Place) -> Result<()> {
        self.space
            .write(place.to, self.request.bytes(place.at, place.length))
    }

    /// For a word.
    fn copy_if_changed(&mut self, place: Place, before: u32) -> Result<()> {
        match self.request.value::<u32>(place.at) == before {
            true => Ok(()),
            false => self.copy(place),
        }
    }

    /// Linux does not write the padding between the spans.
    fn copy_spans(&mut self, place: Place, spans: Vec<Range<usize>>) -> Result<()> {
        let mut merged = vec![0; place.length];
        self.space.read(place.to, &mut merged)?;
        for span in spans {
            let part = place.field(span.start, span.len());
            merged[part.at - place.at..][..part.length].copy_from_slice(self.bytes(part));
        }
        self.space.write(place.to, &merged)
    }

    fn bytes(&self, place: Place) -> &[u8] {
        self.request.bytes(place.at, place.length)
    }

    fn require(&self, holds: bool, otherwise: &str) -> Result<()> {
        holds.then_some(()).ok_or_else(|| self.malformed(otherwise))
    }

    fn malformed(&self, what: &str) -> Error {
        Error::malformed(self.staged.call.number, what)
    }
}

/// What is no padding among directory entries; `None` unless each lies within the reply, and its
/// name ends within it.
fn entry_spans(bytes: &[u8], name: usize) -> Option<Vec<Range<usize>>> {
    /// Where the name begins in the old form, which has its type in the last byte.
    const OLD: usize = 18;
    let (mut spans, mut start) = (Vec::new(), 0);
    while start < bytes.len() {
        let length = u16::read_from_bytes(bytes.get(start + 16..start + 18)?).ok()?;
        let end = start + usize::from(length);
        let letters = bytes.get(start + name..end)?;
        spans.push(start..start + name + letters.iter().position(|&byte| byte == 0)? + 1);
        if name == OLD {
            spans.push(end - 1..end);
        }
        start = end;
    }
    Some(spans)
}
