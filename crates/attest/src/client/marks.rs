//! A tenant's marks of its sealed folders.

use std::collections::BTreeMap;

use abi::{inherited::Position, manifest::Digest};
use serde::{Deserialize, Serialize};
use trust::{
    protocol::{Request, Response},
    sealing::mark,
};

use super::{Client, Error, Result};

/// The latest known state of each sealed folder. A monitor refuses older ones, but remembers only
/// while it runs: a tenant keeps this where the host cannot roll it back.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks(BTreeMap<Digest, Mark>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Mark {
    #[serde(with = "hex")]
    store: [u8; 16],
    #[serde(with = "hex")]
    run: [u8; 16],
    generation: u64,
    end: u64,
    #[serde(with = "hex")]
    link: [u8; 16],
}

impl Marks {
    /// Keeps the later of each.
    pub fn merge(&mut self, other: &Self) {
        other.positions().for_each(|mark| self.note(mark));
    }

    fn positions(&self) -> impl Iterator<Item = ([u8; 32], Position)> {
        self.0.iter().map(|(name, &mark)| (name.0, mark.into()))
    }

    fn note(&mut self, (name, new): ([u8; 32], Position)) {
        let old = self.0.get(&Digest(name)).map(|&old| old.into());
        let Position {
            generation,
            end,
            link,
            run,
            store,
        } = mark::later(old.unwrap_or_default(), new);
        let mark = Mark {
            store,
            run,
            generation,
            end,
            link,
        };
        self.0.insert(Digest(name), mark);
    }
}

impl From<Mark> for Position {
    fn from(mark: Mark) -> Self {
        Self {
            generation: mark.generation,
            end: mark.end,
            link: mark.link,
            run: mark.run,
            store: mark.store,
        }
    }
}

impl Client {
    /// Leaves the monitor and `marks` both with the later of each mark. Call it before creating an
    /// enclave with a sealed folder, and after that has written something that matters.
    pub fn exchange_marks(&mut self, marks: &mut Marks) -> Result<()> {
        let own = Request::Marks(marks.positions().collect());
        let Response::Marks(later) = self.session.ask(&own)? else {
            return Err(Error::Unexpected);
        };
        later.into_iter().for_each(|mark| marks.note(mark));
        Ok(())
    }
}
