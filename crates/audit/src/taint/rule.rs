//! What one instruction does to taint.

use iced_x86::{Mnemonic, RflagsBits as F};

use super::{
    registers::{Cell, Part, Registers},
    shadow::Shadow,
};

/// How the tainted bytes of a source taint a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spread {
    /// Any taints all.
    All,
    /// Each taints the byte in its own place.
    Bytes,
    /// Each taints that one and those above it, as a carry does.
    Upward,
}

#[derive(Clone, Copy, Debug)]
pub struct Flow {
    pub from: Part,
    pub to: Part,
    pub spread: Spread,
}

impl Flow {
    #[inline]
    fn result(&self, before: &Registers) -> u64 {
        let tainted = before.tainted(self.from);
        if tainted == 0 {
            return 0;
        }
        let placed = tainted >> self.from.bytes.trailing_zeros() << self.to.bytes.trailing_zeros();
        let spread = match self.spread {
            Spread::All => u64::MAX,
            Spread::Bytes => placed,
            Spread::Upward => placed | placed.wrapping_neg(),
        };
        spread & self.to.bytes
    }
}

/// Memory that an instruction read or wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Touch {
    pub address: u64,
    pub size: u32,
    pub write: bool,
}

/// How far an instruction's results replace what was there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// It may have written any of them, or none.
    Faulted,
    /// It is done, and its results are declared public.
    Public,
}

/// What depended on the secret when an instruction ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Uses {
    pub input: bool,
    pub branch: bool,
    pub address: bool,
    pub time: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Rule {
    pub mnemonic: Mnemonic,
    /// If not, all that it reads taints all that it writes, and the rest of the CPU's state.
    pub is_known: bool,
    /// All that the fields below read.
    pub(super) inputs: Vec<Part>,
    /// These lose their taint, before the flows add theirs.
    pub(super) overwritten: Vec<Part>,
    pub(super) flows: Vec<Flow>,
    /// What decides where it goes, what it touches, and how long it takes.
    pub(super) branch: Vec<Part>,
    pub(super) address: Vec<Part>,
    pub(super) time: Vec<Part>,
    /// Of its operand in memory. An access of another size is to some element of that.
    pub(super) size: u32,
    /// A write of that size may leave bytes as they were.
    pub(super) may_skip_bytes: bool,
    /// It compares this register with -1. C's `EOF` is that, and a byte never is.
    pub(super) against_eof: Option<Cell>,
}

impl Rule {
    /// Takes in what the instruction read from memory, and says what the secret decides.
    #[inline]
    pub fn examine(&self, registers: &mut Registers, memory: &Shadow, touches: &[Touch]) -> Uses {
        let mut loaded = 0;
        for touch in touches.iter().filter(|touch| !touch.write) {
            loaded |= match self.is_whole(touch) {
                true => memory.get(touch.address, touch.size as usize),
                false if memory.any(touch.range()) => u64::MAX,
                false => 0,
            };
        }
        (registers[Cell::LOADED], registers[Cell::STORED]) = (loaded, 0);
        if !registers.any(&self.inputs) {
            return Uses::default();
        }
        let uses = Uses {
            input: true,
            branch: registers.any(&self.branch),
            address: registers.any(&self.address),
            time: registers.any(&self.time),
        };
        if uses.address {
            registers[Cell::LOADED] = u64::MAX;
        }
        uses
    }

    /// Follows [`Self::examine`], which gave `uses`.
    #[inline]
    pub fn apply(
        &self,
        registers: &mut Registers,
        memory: &mut Shadow,
        touches: &[Touch],
        (uses, outcome): (Uses, Outcome),
    ) {
        let overwrite = |registers: &mut Registers| {
            for part in self
                .overwritten
                .iter()
                .filter(|_| outcome != Outcome::Faulted)
            {
                registers[part.cell] &= !part.bytes;
            }
        };
        match outcome {
            _ if !uses.input => overwrite(registers),
            Outcome::Public => {
                overwrite(registers);
                let results = self.flows.iter().map(|flow| flow.to);
                // State that outlasts the instruction holds more than its results.
                for to in results.filter(|to| ![Cell::REST, Cell::STATUS].contains(&to.cell)) {
                    registers[to.cell] &= !to.bytes;
                }
            }
            _ => {
                let before = registers.clone();
                overwrite(registers);
                for flow in &self.flows {
                    registers[flow.to.cell] |= flow.result(&before);
                }
                if (self.against_eof).is_some_and(|cell| before.tainted(cell.narrow()) != 0) {
                    registers[Cell::FLAGS] &= !u64::from(F::ZF | F::CF | F::SF | F::OF);
                }
            }
        }
        if outcome == Outcome::Faulted {
            registers.widen();
        }
        let stored = registers[Cell::STORED];
        for touch in touches.iter().filter(|touch| touch.write) {
            let (address, size) = (touch.address, touch.size as usize);
            let keeps =
                outcome == Outcome::Faulted || self.may_skip_bytes && touch.size == self.size;
            match self.is_whole(touch) {
                true if keeps => memory.set(address, size, stored | memory.get(address, size)),
                true => memory.set(address, size, stored),
                false if keeps && stored == 0 => {}
                false => memory.fill(touch.range(), stored != 0),
            }
        }
    }

    /// The cells that it may write.
    pub fn written(&self) -> u64 {
        let parts = self.flows.iter().map(|flow| &flow.to);
        (parts.chain(&self.overwritten)).fold(0, |all, part| all | part.cell.bit())
    }

    #[inline]
    fn is_whole(&self, touch: &Touch) -> bool {
        touch.size == self.size && touch.size <= 64
    }
}

impl Touch {
    pub fn range(&self) -> std::ops::Range<u64> {
        self.address..self.address.saturating_add(self.size.into())
    }
}
