//! `getrandom`, which a host could answer with bytes of its choice.

use abi::calls::Errno;
use linux_raw_sys::general::{GRND_INSECURE, GRND_NONBLOCK, GRND_RANDOM};
use platform::{Access, Platform};
use rand_core::Rng;

use crate::{
    error::{Result, ensure},
    send::Sender,
};

/// The most that Linux gives in one call.
const MOST_RANDOM_BYTES: u64 = (32 << 20) - 1;

pub fn getrandom<P: Platform>(
    s: &mut Sender<P>,
    [address, length, flags, ..]: [u64; 6],
) -> Result<u64> {
    ensure(
        matches!(
            flags as u32 & !GRND_NONBLOCK,
            0 | GRND_RANDOM | GRND_INSECURE
        ),
        Errno::EINVAL,
    )?;
    let wanted = length.min(MOST_RANDOM_BYTES);
    let length = s.space.extent(address, wanted, Access::WRITE);
    ensure(length > 0 || wanted == 0, Errno::EFAULT)?;
    let mut stream = s.random.stream(&mut s.space.platform);
    let mut buffer = [0; 1024];
    for done in (0..length).step_by(buffer.len()) {
        let part = &mut buffer[..(length - done).min(1024) as usize];
        stream.fill_bytes(part);
        s.space.write(address.saturating_add(done), part)?;
    }
    Ok(length)
}
