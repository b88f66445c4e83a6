//! Buffers with a `socklen_t` that goes both ways: addresses, and the values of socket options.

use abi::calls::{Arg, Errno, Sysno};
use platform::{Access, Platform};
use zerocopy::IntoBytes;

use super::{MOST_ITEM_BYTES, Output, Place, stage::Stager};
use crate::error::Result;

pub const LARGEST_ADDRESS: u32 = 128;
/// For a negative size, which a few protocols take for a large one.
const AMPLE: usize = 4096;

/// What the size means.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// The reply is the full size, even where the address was cut.
    Address,
    /// The reply is the bytes that were written.
    Value,
    /// Linux reads the buffer first, and may go by a count in there and not by the size.
    Question,
    /// A `Question` whose reply leaves the 8 bytes of its header uncounted.
    Listing,
    /// Whole words are written, and the reply is the size of all.
    Words,
    /// It counts a filter's instructions. The reply is that of all.
    Instructions,
    /// The reply is the bytes that were written, and never more than there was room for.
    Exact,
}

impl Form {
    /// The numbers are those of each protocol's header in `include/uapi/linux`.
    fn of_option(level: u32, name: u32) -> core::result::Result<Self, Errno> {
        const IP: u32 = 0;
        const SOCKET: u32 = 1;
        const TCP: u32 = 6;
        const IPV6: u32 = 41;
        const SCTP: u32 = 132;
        const PACKET: u32 = 263;
        const NETLINK: u32 = 270;
        const MPTCP: u32 = 284;
        Ok(match (level, name) {
            // These hold pointers: bridge tables, receiving without a copy, lists of addresses.
            (IP, 129 | 131) | (TCP, 35) | (SCTP, 111) | (MPTCP, 4) => {
                return Err(Errno::ENOPROTOOPT);
            }
            // Multicast filters and flow labels.
            (IP, 41 | 48) | (IPV6, 32 | 48) => Self::Question,
            // Netfilter's tables and sets, and virtual servers.
            (IP, 64..=67 | 83 | 96..=99 | 128 | 130 | 1152..=1167) | (IPV6, 64 | 65 | 68 | 69) => {
                Self::Question
            }
            // Local addresses.
            (SCTP, 109) => Self::Listing,
            // Authentication keys, associations, a header's length, subflows.
            (TCP, 40 | 41) | (SCTP, _) | (PACKET, 11) | (MPTCP, 2 | 3) => Self::Question,
            (NETLINK, 9) => Self::Words,
            (SOCKET, 26) => Self::Instructions,
            _ => Self::Value,
        })
    }

    /// How many bytes Linux has written if it turned `asked` into `size`; `None` if it cannot.
    pub fn written(self, asked: u32, size: u32) -> Option<usize> {
        let (most, written) = match self {
            Self::Address | Self::Value => (asked.max(LARGEST_ADDRESS), size.min(asked)),
            Self::Exact => (asked, size),
            Self::Question => (u32::MAX, size.min(asked)),
            Self::Listing => (u32::MAX, size.saturating_add(8).min(asked)),
            Self::Words => (u32::MAX, size.min(asked) / 4 * 4),
            Self::Instructions => (u32::MAX, size.min(asked).saturating_mul(8)),
        };
        (size <= most).then_some(written as usize)
    }
}

impl<P: Platform> Stager<'_, P> {
    /// The argument at `index`, and its size in the next.
    pub fn sized_argument(&mut self, index: usize, arg: Arg) -> Result<()> {
        let args = self.staged.args;
        let (address, size) = (args[index], args[index + 1]);
        // Where an address is optional, programs leave junk in its size.
        let is_optional = matches!(
            self.staged.call.number,
            Sysno::accept | Sysno::accept4 | Sysno::recvfrom
        );
        if address == 0 && is_optional {
            return Ok(());
        }
        let form = match arg {
            Arg::Value => Form::of_option(args[1] as u32, args[2] as u32)?,
            _ => Form::Address,
        };
        let size = self.copy(size, 4)?;
        self.request.point(index + 1, size.at);
        let at = self.sized(address, size, form)?;
        if address != 0 {
            self.request.point(index, at);
        }
        Ok(())
    }

    /// Room for as much as the `socklen_t` at `size` says.
    pub fn sized(&mut self, address: u64, size: Place, form: Form) -> Result<usize> {
        let mut asked = match size.length {
            4 => self.request.value::<u32>(size.at),
            _ => 0,
        };
        let buffer = if (asked as i32) < 0 {
            let buffer = self.fenced(address, AMPLE, Access::WRITE)?;
            self.request.bytes_mut(buffer.at, buffer.length).fill(0);
            buffer
        } else {
            let (most, unit) = match form {
                Form::Address => (LARGEST_ADDRESS, 1),
                Form::Instructions => (u16::MAX.into(), 8),
                _ => (MOST_ITEM_BYTES as u32, 1),
            };
            asked = asked.min(most);
            (self.request.bytes_mut(size.at, 4)).copy_from_slice(asked.as_bytes());
            if matches!(form, Form::Question | Form::Listing) {
                let buffer = self.fenced(address, asked as usize, Access::READ)?;
                self.fetch(buffer).map(|()| buffer)?
            } else {
                self.room(address, asked as usize * unit)?
            }
        };
        self.staged.outputs.push(Output::Sized {
            buffer,
            size,
            asked,
            form,
        });
        Ok(buffer.at)
    }

    /// Room that Linux may try to overrun.
    pub fn fenced(&mut self, address: u64, length: usize, need: Access) -> Result<Place> {
        let reach = self.space.extent(address, length as u64, need);
        self.lay_as_far_as(address, reach as usize, length + AMPLE)
    }
}
