//! An enclave's standard output and error, which go to its owner and not to the host.
//!
//! Linux has descriptors in their places, so that it gives those numbers to no other file.

use alloc::vec;

use abi::{
    calls::{Errno, Sysno},
    link::{Kind, MOST_MESSAGE},
};
use platform::Platform;

use super::Agent;
use crate::{
    descriptors::{Descriptors, Output},
    error::{Result, ensure, recover},
    memory::read_vectors,
};

/// Each comes with whether it is the one for errors.
pub fn adopt(descriptors: &mut Descriptors, outputs: &[(i32, bool)]) {
    for &(fd, is_errors) in outputs {
        descriptors.entry(fd as u32).output = Some(if is_errors {
            Output::Errors
        } else {
            Output::Standard
        });
    }
}

impl<P: Platform> Agent<'_, P> {
    /// Serves a call if it writes to one of them.
    #[inline]
    pub(super) fn output_call(&mut self, call: Sysno, args: &[u64; 6]) -> Result<Option<u64>> {
        use Sysno as S;
        let (fd, refusal) = match call {
            S::write | S::writev => (args[0], None),
            S::pwrite64 | S::pwritev | S::pwritev2 => (args[0], Some(Errno::ESPIPE)),
            S::sendto | S::sendmsg | S::sendmmsg => (args[0], Some(Errno::ENOTSOCK)),
            // Programs then copy the bytes themselves.
            S::sendfile | S::vmsplice => (args[0], Some(Errno::EINVAL)),
            S::tee => (args[1], Some(Errno::EINVAL)),
            S::splice | S::copy_file_range => (args[2], Some(Errno::EINVAL)),
            _ => return Ok(None),
        };
        let Some(output) = self.spawner.process.descriptors.output(fd as u32) else {
            return Ok(None);
        };
        refusal.map_or(Ok(()), Err)?;
        let parts = match call {
            S::write => vec![[args[1], args[2]]],
            _ => read_vectors(self.spawner.space, args[1], args[2])?,
        };
        self.write_output(output, &parts).map(Some)
    }

    fn write_output(&mut self, output: Output, parts: &[[u64; 2]]) -> Result<u64> {
        let kind = match output {
            Output::Standard => Kind::Stdout,
            Output::Errors => Kind::Stderr,
        };
        let mut written = 0;
        for &[address, length] in parts {
            for offset in (0..length).step_by(MOST_MESSAGE) {
                let mut bytes = vec![0; MOST_MESSAGE.min((length - offset) as usize)];
                if let Err(errno) = recover(self.spawner.space.read(address + offset, &mut bytes))?
                {
                    return ensure(written > 0, errno).map(|()| written);
                }
                self.tell(kind, &bytes)?;
                written += bytes.len() as u64;
            }
        }
        Ok(written)
    }
}
