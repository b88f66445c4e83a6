//! Namespaces and Landlock. Linux keeps them for each of its threads, so the first core takes them
//! on, and the other cores and the workers are made anew.

use abi::calls::{Errno, Sysno as S};
use linux_raw_sys::{general::*, ioctl::NS_GET_NSTYPE};
use platform::{Outcome, Platform, Request};

use crate::{
    error::{Result, ensure, recover},
    own::{self, split_reply},
    send::Sender,
};

/// `unshare` and `setns`.
pub fn enter<P: Platform>(s: &mut Sender<P>, number: S, args: [u64; 6]) -> Result<u64> {
    let mut kinds = args[usize::from(number == S::setns)] as u32;
    if number == S::unshare && kinds == 0 {
        return s.forward_now(number, args);
    }
    // The other threads would come along.
    ensure(s.threads.living().count() == 1, Errno::EINVAL)?;
    if !P::HAS_PID_NAMESPACES {
        if kinds == 0 {
            let question = [args[0], NS_GET_NSTYPE.into()];
            kinds = recover(own::simple(&mut s.space.platform, S::ioctl, question))?.unwrap_or(0);
        }
        ensure(kinds & CLONE_NEWPID == 0, Errno::EINVAL)?;
    }
    let value = s.forward_now(number, args)?;
    s.renew_helpers();
    Ok(value)
}

pub fn restrict<P: Platform>(s: &mut Sender<P>, args: [u64; 6]) -> Result<u64> {
    let value = s.forward_now(S::landlock_restrict_self, args)?;
    s.threads.has_landlock = true;
    s.renew_helpers();
    Ok(value)
}

/// The runtime only reads a program, so Landlock must be asked whether it may be executed. Before
/// Linux 6.14 there is no way to ask.
pub fn check_execution(platform: &mut impl Platform, folder: i32, path: &[u8]) -> Result<()> {
    let mut request = Request::default();
    request.begin(S::execveat);
    let (path, arguments) = (request.push_string(path)?, request.reserve_zeroed(16)?);
    request.point_within(arguments, path);
    request.set(0, folder as u64);
    request.point(1, path);
    request.point(2, arguments);
    request.set(4, (AT_EXECVE_CHECK | AT_EMPTY_PATH).into());
    let Outcome::Replied(reply) = platform.call(&mut request, false) else {
        return Err(Errno::EINTR.into());
    };
    ensure(
        recover(split_reply(S::execveat, reply))? != Err(Errno::EACCES),
        Errno::EACCES,
    )
}
