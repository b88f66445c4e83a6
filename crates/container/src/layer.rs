//! One layer, checked against its digests.

use std::io::{self, BufReader, Read};

use abi::manifest::Digest;

use crate::{
    source::Part,
    stream::{BUFFER, Compression, Hashed, MOST_BYTES, check},
};

pub struct Layer {
    pub blob: Part,
    /// Of the blob. `docker save` may give none.
    pub packed: Option<Digest>,
    /// Of the tar stream. The configuration holds it, and so the container's id stands for it.
    pub unpacked: Digest,
}

impl Layer {
    /// Gives `take` the tar stream. What that makes of it counts only if this succeeds.
    pub fn read(
        &self,
        bytes_left: &mut u64,
        take: impl FnOnce(&mut dyn Read) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut reader = BufReader::with_capacity(BUFFER, self.blob.clone());
        let compression = Compression::of(&mut reader)?;
        // Where it can be, a changed layer is refused before any of it is parsed.
        let plain = (compression == Compression::None).then_some(self.unpacked);
        if let Some(wanted) = self.packed.or(plain) {
            let found = Hashed::new(self.blob.clone(), &mut { MOST_BYTES }).digest()?;
            check(found, wanted)?;
        }
        let mut stream = Hashed::new(compression.undo(reader), bytes_left);
        take(&mut BufReader::with_capacity(BUFFER, &mut stream))?;
        check(stream.digest()?, self.unpacked)
    }
}
