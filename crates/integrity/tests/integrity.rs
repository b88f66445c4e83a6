//! The rules against a small model of Linux's memory. `run/integrity.rs` tries them on Debian's kernel.
//!
//! The files in `data` are a line of text that Linux's `sign-file` has signed, and the public keys.

use std::collections::BTreeSet;

use pageblind_integrity::{Description, Frames, Keys, Placement, Refusal, Sealed, Span, Tables};
use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};
use zerocopy::FromZeros;

const SIGNED: [(&[u8], &[u8]); 2] = [
    (
        include_bytes!("data/p384.public"),
        include_bytes!("data/p384.signed"),
    ),
    (
        include_bytes!("data/rsa.public"),
        include_bytes!("data/rsa.signed"),
    ),
];
const TEXT: &[u8] = b"The text of a module.\n";

fn keys(key: &[u8]) -> Keys {
    let mut keys = Keys::default();
    assert!(keys.add(key));
    keys
}

#[test]
fn only_what_a_key_has_signed_comes_out_of_a_file() {
    for (index, (key, file)) in SIGNED.into_iter().enumerate() {
        let own = keys(key);
        assert_eq!(own.signed_part(file), Some(TEXT));
        assert_eq!(keys(SIGNED[1 - index].0).signed_part(file), None);
        for place in 0..file.len() {
            let mut changed = file.to_vec();
            changed[place] ^= 1 << (place % 8);
            // The signer's name is not signed.
            let is_name = (TEXT.len()..file.len() - 140).contains(&place);
            let part = own.signed_part(&changed);
            assert!(part.is_none() || is_name && part == Some(TEXT), "{place}");
            assert_eq!(own.signed_part(&file[place + 1..]), None);
        }
    }
    assert!(!Keys::default().add(b"no key"));
}

/// Four tables, two pages of code and one of data. Each frame lies at its own offset from here.
const BASE: u64 = 0xffff_ffff_ffe0_0000;
const CODE: u64 = BASE + 0x4000;
const DATA: u64 = BASE + 0x6000;
const TABLES: Tables = Tables {
    root: 0,
    levels: 4,
    c_bit: 0,
};
/// The first reaches over the end of a page.
const SWITCH: u64 = CODE + 0xffe;
const CALL: u64 = CODE + 0x10;
const FUNCTION: u64 = CODE + 0x110;
const NOP5: [u8; 5] = [0x0f, 0x1f, 0x44, 0, 0];

struct Memory {
    bytes: Vec<u8>,
    code: BTreeSet<u64>,
}

impl Frames for Memory {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        bytes.copy_from_slice(self.bytes.get(address as usize..)?.get(..bytes.len())?);
        Some(())
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        assert!(self.code.contains(&(address & !0xfff)));
        self.put(BASE + address, bytes);
    }

    fn seal(&mut self, code: &[u64]) -> Option<()> {
        self.code.extend(code);
        Some(())
    }

    fn freeze(&mut self, _: &[u64]) -> Option<()> {
        panic!("no module here is signed")
    }

    fn approve(&mut self, _: &[u64]) {
        panic!("no module here is signed")
    }

    fn thaw(&mut self, frames: &[u64]) {
        assert!(frames.iter().all(|frame| self.code.remove(frame)));
    }
}

impl Memory {
    fn new(rights_to_code: u64) -> Self {
        let mut memory = Self {
            bytes: vec![0; 0x7000],
            code: BTreeSet::new(),
        };
        let entries = [
            (0xff8, 0x1003),
            (0x1ff8, 0x2003),
            (0x2ff8, 0x3003),
            (0x3020, 0x4000 | rights_to_code),
            (0x3028, 0x5001),
            (0x3030, 0x6003 | 1 << 63),
        ];
        for (place, entry) in entries {
            memory.put(BASE + place, &entry.to_le_bytes());
        }
        memory.put(SWITCH, &NOP5);
        memory.put(CALL, &NOP5);
        memory.put(FUNCTION - 16, &[0x90; 16]);
        for (place, target) in [(0, SWITCH), (4, FUNCTION + 7), (16, CALL), (20, DATA)] {
            memory.put(
                DATA + place,
                &target.wrapping_sub(DATA + place).to_le_bytes()[..4],
            );
        }
        memory
    }

    fn put(&mut self, address: u64, bytes: &[u8]) {
        self.bytes[(address - BASE) as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    fn at(&self, address: u64) -> [u8; 5] {
        *self.bytes[(address - BASE) as usize..]
            .first_chunk()
            .unwrap()
    }

    fn sealed(&mut self) -> Result<Sealed, Refusal> {
        let mut kernel = Description::new_zeroed();
        kernel.static_keys[0] = Span::new(DATA, 16);
        kernel.static_calls[0] = Span::new(DATA + 16, 8);
        kernel.padding = 16;
        Sealed::new(self, TABLES, kernel, keys(SIGNED[0].0))
    }
}

fn branch(opcode: u8, from: u64, to: u64) -> [u8; 5] {
    let [a, b, c, d, ..] = to.wrapping_sub(from + 5).to_le_bytes();
    [opcode, a, b, c, d]
}

#[test]
fn the_seal_takes_what_is_executable_unless_it_is_writable() {
    let mut memory = Memory::new(1);
    assert!(memory.sealed().is_ok());
    assert_eq!(Vec::from_iter(memory.code), [0x4000, 0x5000]);
    assert_eq!(Memory::new(3).sealed().err(), Some(Refusal::Writable));
}

#[test]
fn a_site_takes_only_its_own_instructions() {
    let mut memory = Memory::new(1);
    let sealed = memory.sealed().unwrap();
    let mut in_steps = |site: u64, new: [u8; 5]| {
        let steps = [
            (site, &[0xcc][..]),
            (site + 1, &new[1..]),
            (site, &new[..1]),
        ];
        (steps.iter())
            .try_for_each(|(address, bytes)| sealed.patch(&mut memory, *address, bytes))?;
        assert_eq!(memory.at(site), new);
        Ok(())
    };
    for (site, new, outcome) in [
        (SWITCH, branch(0xe9, SWITCH, FUNCTION + 7), Ok(())),
        (SWITCH, NOP5, Ok(())),
        (CALL, branch(0xe8, CALL, FUNCTION), Ok(())),
        (
            SWITCH,
            branch(0xe9, SWITCH, FUNCTION),
            Err(Refusal::Unlisted),
        ),
        (CALL, branch(0xe9, CALL, FUNCTION), Err(Refusal::Unlisted)),
        (
            CALL,
            branch(0xe8, CALL, FUNCTION + 1),
            Err(Refusal::Unlisted),
        ),
        (
            CALL,
            branch(0xe8, CALL, DATA + 0x100),
            Err(Refusal::Unlisted),
        ),
        (CALL + 5, NOP5, Err(Refusal::Unlisted)),
        (DATA, NOP5, Err(Refusal::NotCode)),
    ] {
        assert_eq!(in_steps(site, new), outcome, "{site:#x} {new:x?}");
    }
}

#[test]
fn no_sequence_of_patches_spells_anything_else() {
    let (mut memory, mut random) = (Memory::new(1), ChaCha8Rng::seed_from_u64(1));
    let (sealed, before) = (memory.sealed().unwrap(), memory.bytes.clone());
    let forms = [
        NOP5,
        branch(0xe9, SWITCH, FUNCTION + 7),
        branch(0xe8, CALL, FUNCTION),
        [0x2e, 0x2e, 0x2e, 0x31, 0xc0],
        [0xcc; 5],
    ];
    let mut seen = BTreeSet::new();
    for _ in 0..100_000 {
        let [site, offset, form, start, length, ..] =
            random.next_u64().to_le_bytes().map(usize::from);
        let bytes = &forms[form % 5].repeat(3)[start % 5..][..length % 8];
        let address = [SWITCH, CALL][site % 2] + offset as u64 % 8 - 1;
        _ = sealed.patch(&mut memory, address, bytes);
        seen.extend([SWITCH, CALL].map(|site| (site, memory.at(site))));
    }
    let mut expected = BTreeSet::new();
    for (site, form) in [(SWITCH, 0), (SWITCH, 1), (CALL, 0), (CALL, 2), (CALL, 3)] {
        let [_, a, b, c, d] = forms[form];
        expected.extend([(site, forms[form]), (site, [0xcc, a, b, c, d])]);
        memory.put(site, &NOP5);
    }
    assert_eq!(seen, expected);
    assert!(memory.bytes == before);
}

#[test]
fn a_site_goes_with_any_of_its_pages() {
    let mut memory = Memory::new(1);
    let mut sealed = memory.sealed().unwrap();
    (sealed.release(&mut memory, Span::new(CODE + 0x1000, 0x2000))).unwrap();
    assert_eq!(Vec::from_iter(memory.code.clone()), [0x4000]);
    assert_eq!(
        sealed.patch(&mut memory, SWITCH, &[0xcc]),
        Err(Refusal::Unlisted)
    );
    assert_eq!(sealed.patch(&mut memory, CALL, &[0xcc]), Ok(()));
}

#[test]
fn a_module_is_refused_by_its_first_fault() {
    let mut memory = Memory::new(1);
    let (mut sealed, file) = (memory.sealed().unwrap(), SIGNED[0].1);
    memory.put(DATA + 0x100, file);
    for (start, length, refusal) in [
        (DATA + 0x100, u64::MAX, Refusal::Address),
        (0, 1 << 40, Refusal::Room),
        (DATA, 0x1001, Refusal::Address),
        (DATA, 0x1000, Refusal::Signature),
    ] {
        let outcome = sealed.check(&memory, TABLES, 1, Span::new(start, length));
        assert_eq!(outcome, Err(refusal));
    }
    for ticket in [1, 2] {
        let span = Span::new(DATA + 0x100, file.len() as u64);
        assert_eq!(sealed.check(&memory, TABLES, ticket, span), Ok(()));
    }
    sealed.forget(2);
    // A ticket serves once, and the file is no ELF.
    for (ticket, refusal) in [
        (0, Refusal::Signature),
        (2, Refusal::Signature),
        (1, Refusal::Form),
        (1, Refusal::Signature),
    ] {
        let mut placement = Placement::new_zeroed();
        placement.ticket = ticket;
        assert_eq!(sealed.admit(&mut memory, TABLES, &placement), Err(refusal));
    }
}
