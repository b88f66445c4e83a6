//! Copying a call's arguments out of the program.

use abi::calls::{Arg, Call, Content, Errno, Len, Sysno};
use linux_raw_sys::general::{
    _LINUX_CAPABILITY_VERSION_1, _LINUX_CAPABILITY_VERSION_2, _LINUX_CAPABILITY_VERSION_3,
    EPOLL_CTL_DEL, F_SETOWN_EX, PATH_MAX,
};
use platform::{Access, Platform, Request};
use zerocopy::IntoBytes;

use super::{Header, MOST_ITEM_BYTES, Output, Outputs, Place, Staged, UNREACHABLE, is_reachable};
use crate::{
    descriptors::Descriptors,
    error::{Result, ensure, recover},
    identity::Identity,
    memory::Space,
};

/// Above every limit on descriptors.
const NEVER_OPEN: u64 = i32::MAX as u64;

pub struct Stager<'a, P> {
    pub space: &'a mut Space<P>,
    pub identity: &'a Identity,
    pub descriptors: &'a mut Descriptors,
    pub request: &'a mut Request,
    pub staged: &'a mut Staged,
}

impl Staged {
    /// A call that [`Self::copy_arguments`] has yet to stage.
    #[inline]
    pub fn new(call: &'static Call, args: [u64; 6]) -> Self {
        Self {
            call,
            args,
            mask: None,
            capacity: 0,
            moved: 0,
            has_more: false,
            outputs: Outputs::default(),
        }
    }

    #[inline(always)]
    pub fn copy_arguments<P: Platform>(
        &mut self,
        space: &mut Space<P>,
        identity: &Identity,
        descriptors: &mut Descriptors,
        request: &mut Request,
    ) -> Result<()> {
        let call = self.call;
        request.begin(call.number);
        // Numbers come first, since other arguments may replace them.
        for (index, (&arg, &value)) in call.args.iter().zip(&self.args).enumerate() {
            match arg {
                Arg::Fd if space.platform.own_descriptor() == Some(value as i32) => {
                    request.set(index, NEVER_OPEN)
                }
                Arg::Int | Arg::Fd => request.set(index, value),
                _ => {}
            }
        }
        let mut stager = Stager {
            space,
            identity,
            descriptors,
            request,
            staged: self,
        };
        for (index, &arg) in call.args.iter().enumerate() {
            if !matches!(arg, Arg::Int | Arg::Fd | Arg::Size) {
                stager.argument(index, arg)?;
            }
        }
        Ok(())
    }
}

impl<P: Platform> Stager<'_, P> {
    #[inline(never)]
    fn argument(&mut self, index: usize, arg: Arg) -> Result<()> {
        let value = self.staged.args[index];
        match arg {
            Arg::Id => {
                let id = self.identity.id_on_linux(value as u32);
                self.request.set(index, id.into());
            }
            Arg::Clock => {
                let clock = self.identity.clock_on_linux(value as i32);
                self.request.set(index, clock as u64);
            }
            Arg::Mask => self.mask(value, self.staged.args[index + 1])?,
            Arg::Address | Arg::Value => self.sized_argument(index, arg)?,
            // A device may take data without reading it.
            Arg::In(Len::Bytes(count)) if value == 0 => {
                self.staged.capacity = self.staged.args[count]
            }
            _ if value == 0 || self.is_ignored(index) => {}
            Arg::MaskPair => {
                let [mask, size] = self.space.get(value)?;
                self.mask(mask, size)?;
            }
            _ => match self.pointer(value, arg)? {
                Some(at) => self.request.point(index, at),
                None => self.request.set(index, UNREACHABLE),
            },
        }
        Ok(())
    }

    /// Programs leave junk in the one pointer that `epoll_ctl` does not read.
    fn is_ignored(&self, index: usize) -> bool {
        let Staged { call, args, .. } = &*self.staged;
        call.number == Sysno::epoll_ctl && index == 3 && args[1] as u32 == EPOLL_CTL_DEL
    }

    /// `None` if Linux is to refuse it.
    #[inline(always)]
    fn pointer(&mut self, address: u64, arg: Arg) -> Result<Option<usize>> {
        let (place, output): (Place, fn(Place) -> Output) = match arg {
            Arg::Path | Arg::Text => return self.string(address, arg == Arg::Path).map(Some),
            Arg::In(Len::Bytes(count)) => return self.data(address, count, None),
            Arg::Filled(Len::Bytes(count), content) => {
                return self.data(address, count, Some(content));
            }
            Arg::Gather(count) | Arg::Scatter(count) => {
                let send = matches!(arg, Arg::Gather(_));
                let joined = self.vector(address, self.staged.args[count] as u32, send)?;
                joined.inspect(|_| self.request.set(count, 1));
                return Ok(joined);
            }
            Arg::SendMessage | Arg::ReceiveMessage => {
                return self.message(address, arg == Arg::SendMessage);
            }
            Arg::FdSet => return self.fd_set(address),
            Arg::Polls(count) => return self.polls(address, count),
            Arg::CapabilityHeader => return self.capability_header(address).map(Some),
            Arg::SendQueued | Arg::ReceiveQueued => {
                return self.queued(address, arg == Arg::SendQueued).map(Some);
            }
            Arg::SendSemaphores | Arg::ReceiveSemaphores => {
                return self.semaphores(address, arg == Arg::SendSemaphores);
            }
            Arg::PathRule => return self.path_rule(address).map(Some),
            Arg::Extensible => return self.extensible(address),
            Arg::Handle => return self.handle(address),
            Arg::NewHandle => return self.counted(address, &Header::HANDLE),
            Arg::Extents => return self.counted(address, &Header::EXTENTS),
            Arg::Interfaces => return self.interfaces(address),
            Arg::Ethtool => return self.ethtool(address),
            Arg::Filter => return self.filter(address),
            Arg::Notice => return self.notice(address),
            Arg::SendAttribute | Arg::ReceiveAttribute => {
                return self.attribute(address, arg == Arg::SendAttribute);
            }
            Arg::In(len) | Arg::InOut(len) => {
                let Some(length) = self.length(len, Access::READ) else {
                    return Ok(None);
                };
                let place = self.copy(address, length)?;
                // Before the call, since another process may get the event before we get the reply.
                if self.staged.call.number == Sysno::epoll_ctl && place.length == length {
                    let data = self.request.value(place.at + 4);
                    self.descriptors
                        .event_data
                        .add(&mut self.space.platform, data);
                }
                let command = (self.staged.call.number, self.staged.args[1] as u32);
                if command == (Sysno::fcntl, F_SETOWN_EX) && place.length == length {
                    let id = self.identity.id_on_linux(self.request.value(place.at + 4));
                    (self.request.bytes_mut(place.at + 4, 4)).copy_from_slice(id.as_bytes());
                }
                if matches!(arg, Arg::In(_)) {
                    return Ok(Some(place.at));
                }
                (place, Output::Whole)
            }
            Arg::Out(len) | Arg::Found(len) | Arg::Prefix(len) | Arg::Filled(len, _) => {
                let Some(length) = self.length(len, Access::WRITE) else {
                    return Ok(None);
                };
                // Linux refuses this before it takes an event off its list, or looks for mounts.
                let is_checked_first = matches!(arg, Arg::Filled(_, Content::Events))
                    || matches!(self.staged.call.number, Sysno::listmount | Sysno::statmount);
                if is_checked_first && !is_reachable(address, length as u64) {
                    return Ok(None);
                }
                return self.output(address, length, arg).map(Some);
            }
            Arg::Timeout => (self.copy(address, 16)?, Output::Timeout),
            Arg::Time => (self.room(address, 16)?, Output::Time),
            Arg::ChildInfo => (self.room(address, 128)?, Output::ChildInfo),
            Arg::FdPair => (self.room(address, 8)?, Output::FdPair),
            _ => return Err(Errno::EINVAL.into()),
        };
        self.staged.outputs.push(output(place));
        Ok(Some(place.at))
    }

    #[inline(always)]
    fn output(&mut self, address: u64, length: usize, arg: Arg) -> Result<usize> {
        if let Arg::Filled(Len::Items(_, item), content) = arg {
            let place = self.lay(address, length, Access::WRITE)?;
            // The padding of the last directory entry is counted, and never written.
            let padding = if let Content::Entries(_) = content {
                7
            } else {
                0
            };
            self.staged.capacity = (length.min(place.length + padding) / item) as u64;
            let output = Output::Filled(place, item, content);
            self.staged.outputs.push(output);
            return Ok(place.at);
        }
        let place = self.room(address, length)?;
        self.staged.outputs.push(match arg {
            Arg::Found(_) => Output::IfFound(place),
            Arg::Prefix(_) => {
                self.request.bytes_mut(place.at, place.length).fill(0xff);
                Output::Prefix(place)
            }
            _ => Output::Whole(place),
        });
        Ok(place.at)
    }

    /// `None` for a count that is negative, or of more input than any call takes.
    #[inline(always)]
    pub fn length(&mut self, len: Len, need: Access) -> Option<usize> {
        match len {
            Len::Fixed(length) => Some(length),
            Len::Bytes(index) => self.count(index, 1, need),
            Len::Items(index, item) => self.count(index, item, need),
            Len::Capabilities => Some(match self.request.value(self.request.pointer(0)?) {
                _LINUX_CAPABILITY_VERSION_1 => 12,
                _LINUX_CAPABILITY_VERSION_2 | _LINUX_CAPABILITY_VERSION_3 => 24,
                _ => return None,
            }),
        }
    }

    fn count(&mut self, index: usize, item: usize, need: Access) -> Option<usize> {
        let count = u64::try_from(self.staged.args[index] as i32).ok()?;
        let fits = MOST_ITEM_BYTES / item as u64;
        (need.write || count <= fits).then(|| {
            self.request.set(index, count.min(fits));
            count.min(fits) as usize * item
        })
    }

    fn string(&mut self, address: u64, is_path: bool) -> Result<usize> {
        Ok(match recover(self.space.path(address))? {
            Ok(path) if is_path => self.request.push_string(&self.identity.real_path(&path))?,
            Ok(text) => self.request.push_string(&text)?,
            // It has no end, and only its length decides the error.
            Err(errno) => {
                let reach = self.space.extent(address, PATH_MAX.into(), Access::READ) as usize;
                ensure(reach < PATH_MAX as usize || errno != Errno::EFAULT, errno)?;
                let place = self.lay_as_far_as(address, reach, PATH_MAX as usize)?;
                self.request.bytes_mut(place.at, reach).fill(b'x');
                place.at
            }
        })
    }

    fn capability_header(&mut self, address: u64) -> Result<usize> {
        let header = self.copy(address, 8)?;
        let [version, task] = self.request.value::<[u32; 2]>(header.at);
        let ours = [version, self.identity.id_on_linux(task)];
        (self.request.bytes_mut(header.at, 8)).copy_from_slice(ours.as_bytes());
        let output = Output::Version(header.cut(4), version);
        self.staged.outputs.push(output);
        Ok(header.at)
    }

    #[cold]
    fn path_rule(&mut self, address: u64) -> Result<usize> {
        let rule = self.copy(address, 12)?;
        if self.space.platform.own_descriptor() == Some(self.request.value(rule.at + 8)) {
            self.set_word(rule.field(8, 4), NEVER_OPEN as u32);
        }
        Ok(rule.at)
    }

    fn mask(&mut self, address: u64, size: u64) -> Result<()> {
        ensure(address == 0 || size == 8, Errno::EINVAL)?;
        self.staged.mask = self.space.get_unless_null(address)?;
        Ok(())
    }
}
