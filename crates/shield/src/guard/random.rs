//! `/dev/urandom`, which a host could fill with bytes of its choice.

use abi::calls::Sysno;
use platform::Platform;
use rand_core::Rng;

use super::{
    Checker,
    transfer::{self, Transfer},
};
use crate::{descriptors::Origin, error::Result, step::Step};

/// A longer read is cut short, so that other threads and signals get their turn.
const MOST_BYTES: u64 = 32 << 20;

pub fn is_device(origin: &Origin) -> bool {
    matches!(origin, Origin::Host(path) if matches!(&path[..], b"/dev/urandom" | b"/dev/random"))
}

impl<P: Platform> Checker<'_, P> {
    pub(super) fn random_call(&mut self, number: Sysno, args: [u64; 6]) -> Result<Option<Step>> {
        let transfer = Transfer::decode(self.space, number, args)?;
        let Some(mut transfer) = transfer.filter(|own| !own.writes) else {
            return transfer::bypass(number).map_or(Ok(None), |errno| Err(errno.into()));
        };
        let mut stream = self.random.stream(&mut self.space.platform);
        let (total, mut block) = (transfer.left().min(MOST_BYTES) as usize, [0; 4096]);
        for done in (0..total).step_by(block.len()) {
            let part = &mut block[..(total - done).min(4096)];
            stream.fill_bytes(part);
            transfer.scatter(self.space, part)?;
        }
        Ok(Some(Step::Return(total as u64)))
    }
}
