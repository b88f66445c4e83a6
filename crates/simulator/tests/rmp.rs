//! What no well-behaved guest shows: the RMP's refusals, on a board that is plain memory.

use pageblind_simulator::{
    board::{Devices, Mapping, Ram, Size},
    conduct::Conduct,
    cpu::Exit,
    launch::{Kind, SAVE_AREA, Update},
    layout::{LARGE_PAGE, PAGE, PRIVATE, Page},
    machine::Machine,
    rmp::Entry,
    stop::{Result, Stop},
};
use snp::{
    ghcb::{self, TO_PRIVATE, TO_SHARED, code, short},
    save_area::SaveArea,
};
use zerocopy::IntoBytes;

/// The launch's pages: instructions, two tables that map a gigabyte as private, and a secret.
const PVALIDATE: u64 = 0;
const VMGEXIT: u64 = 4;
const ROOT: u64 = PAGE;
const SECRET: u64 = 3 * PAGE;
const MEMORY: u64 = 3 * LARGE_PAGE;

struct Plain {
    bytes: Vec<u8>,
    shown: Option<Page>,
}

impl Ram for Plain {
    fn touch(&mut self, _: u64) {}

    fn read(&self, address: u64, bytes: &mut [u8]) {
        bytes.copy_from_slice(&self.bytes[address as usize..][..bytes.len()]);
    }

    fn write(&mut self, address: u64, bytes: &[u8]) {
        self.bytes[address as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    fn map(&mut self, _: u64, _: Size, _: Option<Mapping>) {}

    fn show(&mut self, _: u64, bytes: &Page) {
        self.shown = Some(*bytes);
    }
}

struct Absent;

impl Devices for Absent {
    fn input(&mut self, _: u16, _: u64) -> u32 {
        unreachable!()
    }

    fn output(&mut self, _: u16, _: u64, _: u32) {
        unreachable!()
    }

    fn load(&mut self, _: u64, _: u64) -> u64 {
        unreachable!()
    }

    fn store(&mut self, _: u64, _: u64, _: u64) {
        unreachable!()
    }

    fn msr(&self, _: u32) -> u64 {
        unreachable!()
    }

    fn cpuid(&self, _: u32, _: u32) -> [u32; 4] {
        unreachable!()
    }

    fn random(&mut self) -> u64 {
        7
    }

    fn wake(&mut self, _: usize) {
        unreachable!()
    }
}

struct Guest(Machine<'static, Plain, Absent>, SaveArea);

impl Guest {
    fn new() -> Self {
        let mut pages = [[0_u64; 512]; 4];
        pages[0][0] = u64::from_le_bytes([0xf2, 0x0f, 0x01, 0xff, 0xf3, 0x0f, 0x01, 0xd9]);
        (pages[1][0], pages[2][0]) = (PRIVATE | (2 * PAGE) | 3, PRIVATE | 0x83);
        pages[3].fill(42);
        let state = SaveArea::long_mode(0, PRIVATE | ROOT);
        let mut launch = Conduct::Honest.as_bytes().to_vec();
        for (kind, address, bytes) in [
            (Kind::Normal, 0, pages.as_bytes()),
            (Kind::SaveArea, SAVE_AREA, state.as_bytes()),
        ] {
            let length = bytes.len() as u64;
            let pages = length.div_ceil(PAGE);
            launch.extend(
                [
                    Update {
                        kind,
                        address,
                        pages,
                        length,
                    }
                    .as_bytes(),
                    bytes,
                ]
                .concat(),
            );
        }
        let (bytes, shown) = (vec![0; MEMORY as usize], None);
        let rmp = vec![Entry::FIRST; (MEMORY / PAGE) as usize].leak();
        let (machine, state) =
            Machine::launch(Plain { bytes, shown }, Absent, rmp, 1, &launch).unwrap();
        Self(machine, state)
    }

    fn exit(&mut self, code: u64, information: [u64; 2]) -> Result {
        let exit = Exit {
            code,
            information,
            ..Exit::default()
        };
        self.0.exit(0, &mut self.1, exit).map(drop)
    }

    fn touch(&mut self, address: u64, is_write: bool) -> Result {
        self.exit(code::NESTED_FAULT, [u64::from(is_write) << 1, address])
    }

    /// Gives the status, and whether nothing has changed.
    fn validate(&mut self, address: u64, size: Size) -> Result<(u64, bool)> {
        (self.1.rip, self.1.rax, self.1.rcx, self.1.rdx) = (PVALIDATE, address, size as u64, 1);
        self.exit(code::INVALID_OPCODE, [0; 2])?;
        Ok((self.1.rax, self.1.rflags & 1 != 0))
    }

    fn change_state(&mut self, page: u64, to: u64) {
        (self.1.rcx, self.1.rax, self.1.rdx) =
            (ghcb::MSR.into(), short::STATE_CHANGE | page, to << 20);
        self.exit(code::MSR, [1, 0]).unwrap();
        self.1.rip = VMGEXIT;
        self.exit(code::VMMCALL, [0; 2]).unwrap();
    }
}

fn has_secret(page: &[u8]) -> bool {
    page.chunks(8).any(|word| word == 42_u64.as_bytes())
}

#[test]
fn a_private_page_is_scrambled_to_shared_reads_and_closed_to_shared_writes() {
    let mut guest = Guest::new();
    guest.touch(SECRET, false).unwrap();
    assert!(!has_secret(&guest.0.ram().shown.unwrap()));
    assert_eq!(guest.touch(SECRET, true), Err(Stop::NotShared(SECRET)));
    assert_eq!(guest.touch(PRIVATE | SECRET, true), Ok(()));
}

#[test]
fn a_page_that_changes_state_loses_its_bytes_and_its_validation() {
    let mut guest = Guest::new();
    let page = SECRET as usize..(SECRET + PAGE) as usize;
    assert!(has_secret(&guest.0.ram().bytes[page.clone()]));
    guest.change_state(SECRET, TO_SHARED);
    assert!(!has_secret(&guest.0.ram().bytes[page]));
    assert_eq!(
        guest.touch(PRIVATE | SECRET, false),
        Err(Stop::NotPrivate(SECRET))
    );
    assert_eq!(
        guest.validate(SECRET, Size::Small),
        Err(Stop::NotPrivate(SECRET))
    );

    guest.change_state(SECRET, TO_PRIVATE);
    let no_handler = Stop::NoHandler(code::NOT_VALIDATED);
    assert_eq!(guest.touch(PRIVATE | SECRET, false), Err(no_handler));
    assert_eq!(guest.validate(SECRET, Size::Small), Ok((0, false)));
    assert_eq!(guest.touch(PRIVATE | SECRET, false), Ok(()));
}

#[test]
fn validation_tells_of_a_second_time_and_of_a_wrong_size() {
    let mut guest = Guest::new();
    for (address, size, outcome) in [
        (LARGE_PAGE, Size::Large, (0, false)),
        (LARGE_PAGE, Size::Large, (0, true)),
        (LARGE_PAGE + PAGE, Size::Small, (0, true)),
        (2 * LARGE_PAGE + PAGE, Size::Large, (1, false)),
        (2 * LARGE_PAGE + PAGE, Size::Small, (0, false)),
        (2 * LARGE_PAGE, Size::Large, (6, false)),
    ] {
        assert_eq!(
            guest.validate(address, size),
            Ok(outcome),
            "{address:#x} {size:?}"
        );
    }
    assert_eq!(
        guest.validate(MEMORY, Size::Small),
        Err(Stop::NoMemory(MEMORY))
    );
}
