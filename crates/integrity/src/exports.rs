//! The symbols that modules may use. If Linux gave their values, it would choose bytes of code.

use alloc::{boxed::Box, collections::BTreeMap};

use crate::{Refusal, Result, memory::Table};

/// Those of an unloaded module stay until it is loaded again. Linux chose them once already.
#[derive(Default)]
pub struct Exports(BTreeMap<Box<[u8]>, u64>);

impl Exports {
    /// An entry points to the symbol, its name and its namespace.
    pub fn add(
        &mut self,
        table: &Table,
        mut name_at: impl FnMut(u64) -> Result<Box<[u8]>>,
    ) -> Result<()> {
        for entry in table.entries(12) {
            self.0.insert(name_at(entry.pointer(4))?, entry.pointer(0));
        }
        Ok(())
    }

    pub fn find(&self, name: &[u8]) -> Result<u64> {
        self.0.get(name).copied().ok_or(Refusal::Form)
    }
}
