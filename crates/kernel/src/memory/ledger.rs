//! Which owner pays for each frame, where owners have a quota. The monitor, owner zero, has none.

use abi::layout::PAGE_SIZE;
use ring0::global::Global;

use super::tables::{Frames, Tree};

/// Why a frame could not be had.
#[derive(Clone, Copy)]
pub enum Shortage {
    Memory,
    Quota,
    /// Linux has refused to lend more.
    Loan,
}

struct Ledger {
    quota: u64,
    payer: u64,
    /// By frame. Whoever frees one need not be who took it.
    payers: Tree,
    /// By owner.
    counts: Tree,
}

static LEDGER: Global<Option<Ledger>> = Global::new(None);

/// From now on no owner gets more than `quota` frames. Nobody pays for those of `tables`.
pub fn start(quota: u64, tables: impl Frames) -> Option<()> {
    let (payers, counts) = (Tree::new(tables)?, Tree::new(tables)?);
    *LEDGER.get() = Some(Ledger {
        quota,
        payer: 0,
        payers,
        counts,
    });
    Some(())
}

pub fn set_payer(owner: u64) {
    if let Some(ledger) = &mut *LEDGER.get() {
        ledger.payer = owner;
    }
}

pub(super) fn charge(frame: u64, tables: impl Frames) -> Result<(), Shortage> {
    let ledger = LEDGER.get();
    let Some(ledger) = ledger.as_ref().filter(|ledger| ledger.payer != 0) else {
        return Ok(());
    };
    let make = |tree: Tree, address| tree.make(address, tables).ok_or(Shortage::Memory);
    let count = make(ledger.counts, ledger.payer * PAGE_SIZE)?;
    if count.get() >= ledger.quota {
        return Err(Shortage::Quota);
    }
    make(ledger.payers, frame)?.set(ledger.payer);
    count.set(count.get() + 1);
    Ok(())
}

pub(super) fn refund(frame: u64) {
    if let Some(ledger) = &*LEDGER.get()
        && let Some(payer @ 1..) = ledger.payers.find(frame).map(|payer| payer.take())
        && let Some(count) = ledger.counts.find(payer * PAGE_SIZE)
    {
        count.set(count.get() - 1);
    }
}
