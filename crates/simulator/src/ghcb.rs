//! A guest's request in its GHCB, as a strict host reads it.

use snp::ghcb::{Field, Ghcb, TRAILER, VERSION};

use crate::{
    board::{Alias, Ram},
    memory::Memory,
    stop::{Result, Stop, ensure},
};

pub struct Request(Ghcb);

impl Request {
    pub fn read(memory: &Memory<impl Ram>, address: u64) -> Result<Self> {
        let [_, version, usage @ ..]: [u16; 4] = memory.read(Alias::Shared, address + TRAILER)?;
        let is_known = (1..=VERSION).contains(&version.into()) && usage == [0; 2];
        ensure(
            is_known,
            Stop::BadRequest("has an unknown version or usage"),
        )?;
        memory.read(Alias::Shared, address).map(Self)
    }

    /// Says that all went well, and no more.
    pub fn reply(&self) -> Ghcb {
        let mut reply = self.0.clone();
        reply.invalidate();
        reply.set(Field::First, 0);
        reply.set(Field::Second, 0);
        reply
    }

    pub fn get(&self, field: Field) -> Result<u64> {
        let invalid = Stop::BadRequest("does not mark an input as valid");
        self.0.get(field).ok_or(invalid)
    }
}
