//! Registers that are saved in memory: by the `xsave` family, and in a signal's frame.

use std::sync::LazyLock;

use iced_x86::{Mnemonic, RflagsBits};

use super::{
    registers::{Cell, Part, Registers},
    rule::Touch,
    shadow::Shadow,
};

const LEGACY_SIZE: u32 = 512;
/// With the header.
const BASE_SIZE: u32 = 576;

/// The sizes of Linux's `rt_sigframe`, of the `ucontext` that follows its return address, and of
/// the vector state that goes with it.
pub const FRAME_SIZE: u32 = 440;
pub const CONTEXT_SIZE: u32 = 304;
pub const VECTOR_SIZE: u32 = platform::cpu::VECTOR_SIZE as u32;
/// The general registers in a `ucontext`, which `rip` and the flags follow.
const ORDER: [usize; 16] = [8, 9, 10, 11, 12, 13, 14, 15, 7, 6, 5, 3, 2, 0, 1, 4];
const GENERAL_AT: u32 = 40;
pub const RIP_AT: u32 = GENERAL_AT + 8 * 16;

/// Where a part lies in an image.
#[derive(Clone, Copy)]
struct Field {
    at: u32,
    size: usize,
    part: Part,
    /// Whether each byte has its own. If not, any of them stands for all.
    is_bytewise: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Form {
    Legacy,
    #[default]
    Standard,
    Compact,
    /// A `ucontext`.
    General,
}

pub enum Transfer {
    Save(Form),
    /// `None` for the form that was saved last.
    Restore(Option<Form>),
}

impl Transfer {
    #[inline]
    pub fn of(mnemonic: Mnemonic) -> Option<Self> {
        use Mnemonic::*;
        Some(match mnemonic {
            Fxsave | Fxsave64 => Self::Save(Form::Legacy),
            Xsave | Xsave64 | Xsaveopt | Xsaveopt64 => Self::Save(Form::Standard),
            Xsavec | Xsavec64 => Self::Save(Form::Compact),
            Fxrstor | Fxrstor64 => Self::Restore(Some(Form::Legacy)),
            Xrstor | Xrstor64 => Self::Restore(None),
            _ => return None,
        })
    }
}

impl Form {
    pub fn save(self, registers: &Registers, memory: &mut Shadow, image: Touch) {
        for field in self.fields(image.size) {
            let (at, tainted) = (
                image.address + u64::from(field.at),
                registers.tainted(field.part),
            );
            let bits = match field.is_bytewise {
                true => tainted >> field.part.bytes.trailing_zeros(),
                false if tainted != 0 => u64::MAX,
                false => 0,
            };
            // Which components a partial image has is not known, so they keep their taint.
            let kept = if self.is_whole(image.size) {
                0
            } else {
                memory.get(at, field.size)
            };
            memory.set(at, field.size, bits | kept);
        }
    }

    /// Takes no taint away, since the instruction may have left any component as it was.
    pub fn restore(self, registers: &mut Registers, memory: &Shadow, image: Touch) {
        for field in self.fields(image.size) {
            let bits = memory.get(image.address + u64::from(field.at), field.size);
            registers[field.part.cell] |= match field.is_bytewise {
                true => bits << field.part.bytes.trailing_zeros(),
                false if bits != 0 => field.part.bytes,
                false => 0,
            };
        }
    }

    fn is_whole(self, size: u32) -> bool {
        size >= self.layout().1
    }

    fn fields(self, size: u32) -> Vec<Field> {
        let all = self.layout().0.iter().copied();
        if self != Self::Compact || self.is_whole(size) {
            return all.filter(|field| field.at < size).collect();
        }
        // A component that is left out moves the later ones, so any may lie anywhere.
        let anywhere = |field: Field| {
            let places = if field.at < BASE_SIZE {
                field.at..field.at + 1
            } else {
                BASE_SIZE..size
            };
            places.step_by(64).map(move |at| match at < BASE_SIZE {
                true => field,
                false => blurred(at, 64.min(size - at) as usize, field.part),
            })
        };
        all.flat_map(anywhere).collect()
    }

    /// Its fields, and its size with all components of this CPU.
    fn layout(self) -> &'static (Vec<Field>, u32) {
        static LAYOUTS: LazyLock<[(Vec<Field>, u32); 4]> = LazyLock::new(|| {
            [
                (legacy(), LEGACY_SIZE),
                extended(false),
                extended(true),
                general(),
            ]
        });
        &LAYOUTS[self as usize]
    }
}

fn blurred(at: u32, size: usize, part: Part) -> Field {
    Field {
        at,
        size,
        part,
        is_bytewise: false,
    }
}

/// One part after the other, from `at` on.
fn packed(mut at: u32, parts: impl Iterator<Item = Part>) -> impl Iterator<Item = Field> {
    parts.map(move |part| {
        let start = at;
        at += part.size() as u32;
        Field {
            is_bytewise: true,
            ..blurred(start, part.size(), part)
        }
    })
}

fn legacy() -> Vec<Field> {
    let rest =
        [(0, 24), (32, 64), (96, 64)].map(|(at, size)| blurred(at, size, Cell::REST.whole()));
    let vectors = packed(160, (0..16).map(|number| Cell::vector(number).part(0xffff)));
    let status = blurred(24, 1, Cell::STATUS.whole());
    vectors.chain(rest).chain([status]).collect()
}

fn extended(is_compact: bool) -> (Vec<Field>, u32) {
    let vectors = |numbers: std::ops::Range<usize>, bytes: std::ops::Range<usize>| {
        Vec::from_iter(numbers.map(|number| Cell::vector(number).whole().slice(bytes.clone())))
    };
    let components = [
        (2, vectors(0..16, 16..32)),
        (
            5,
            (0..8).map(|number| Cell::mask(number).part(0xff)).collect(),
        ),
        (6, vectors(0..16, 32..64)),
        (7, vectors(16..32, 0..64)),
    ];
    let (mut fields, mut end) = (legacy(), BASE_SIZE);
    for (number, parts) in components {
        let (offset, size) = launcher::state_component(number);
        if size > 0 {
            let at = if is_compact { end } else { offset };
            fields.extend(packed(at, parts.into_iter()));
            end = at + size;
        }
    }
    (fields, end)
}

fn general() -> (Vec<Field>, u32) {
    use RflagsBits as F;
    let parts = ORDER
        .into_iter()
        .map(|number| Cell::general(number).part(0xff));
    let arithmetic = F::OF | F::SF | F::ZF | F::AF | F::CF | F::PF;
    let flags = blurred(RIP_AT + 8, 2, Cell::FLAGS.part(arithmetic.into()));
    (
        packed(GENERAL_AT, parts).chain([flags]).collect(),
        CONTEXT_SIZE,
    )
}
