//! What Linux starts with: its memory, its secrets, and its first CPU.

use core::ops::Range;

use abi::{
    layout::PAGE_SIZE,
    vm::machine::{
        DIRECT, IMAGE, MOST_CPUS, ROOT,
        snp::{CPUID, FIRMWARE, LARGE_PAGE, SAVE_AREAS, SECRETS, SHARED},
    },
};
use ring0::{
    guest,
    lower::{self, Page},
    private,
};
use snp::{
    handover::{FIRST_STATE, Handover, LOW_MEMORY},
    message::{KEYS, Key},
    svsm::Announcement,
};
use zerocopy::IntoBytes;

use super::{
    callers::{CALLERS, Caller},
    owners::{OWNERS, Owner, Owners},
    seal, svsm,
};
use crate::layout::image;

/// Of the stack on which a CPU serves Linux.
const STACK_BYTES: u64 = 256 << 10;
const LINUX_LOG_BYTES: u64 = 16 << 20;

const _: () = assert!(LOW_MEMORY[1].start <= FIRMWARE.start && ROOT < LOW_MEMORY[1].start);

/// The monitor's heap, log, stacks and table lie between the kernel's frames and Linux's.
pub fn own_memory(handover: &Handover) -> Range<u64> {
    let table = handover.end / PAGE_SIZE * size_of::<Owner>() as u64;
    let bytes = LINUX_LOG_BYTES + handover.cpus * STACK_BYTES + table + seal::MEMORY_BYTES;
    handover.start - bytes.next_multiple_of(LARGE_PAGE)..handover.start
}

pub fn seals_memory(handover: &Handover) -> Range<u64> {
    let start = own_memory(handover).start;
    start..start + seal::MEMORY_BYTES
}

pub fn linux_log_memory(handover: &Handover) -> Range<u64> {
    let start = seals_memory(handover).end;
    start..start + LINUX_LOG_BYTES
}

pub fn stack_top(handover: &Handover, cpu: usize) -> u64 {
    DIRECT + linux_log_memory(handover).end + (cpu as u64 + 1) * STACK_BYTES
}

fn pages(range: Range<u64>, is_large: bool) -> impl Iterator<Item = Page> {
    let page = move |address| Page { address, is_large };
    range.step_by(page(0).bytes() as usize).map(page)
}

/// # Safety
/// It must come once, before the first CPU is started. The kernel's frames must end at [`own_memory`].
pub unsafe fn prepare(handover: &Handover) {
    assert!(handover.cpus <= MOST_CPUS as u64);
    let (own, mut owners) = (own_memory(handover), OWNERS.get());
    // SAFETY: the launch is measured, and ends where it says. Nothing else accepts these pages.
    unsafe {
        pages(own, true).for_each(|page| private::accept(page.address));
        let table = linux_log_memory(handover).end + handover.cpus * STACK_BYTES;
        *owners = Owners::at(table, (handover.end / PAGE_SIZE) as usize);
        let launched = LOW_MEMORY
            .into_iter()
            .chain(Some(handover.start..handover.launched));
        for page in launched.flat_map(|range| pages(range, false)) {
            lower::grant(page);
            owners.set(page, Owner::Linux);
        }
        for page in pages(handover.launched..handover.end, true) {
            private::accept(page.address);
            lower::grant_new(page);
            owners.set(page, Owner::Linux);
        }
    }
    if guest::insecure_is_open() {
        open(&mut owners, handover);
    }
    let given = [
        (handover.secrets, secrets(handover)),
        (handover.cpuid, copy(CPUID)),
    ];
    for (page, bytes) in given {
        owners
            .write(page, bytes)
            .expect("the launch names pages of Linux's");
    }
    let mut callers = CALLERS.get();
    callers.count = handover.cpus as usize;
    callers.all[0] = Some(Caller {
        save_area: FIRST_STATE,
        calling_area: handover.calling_area,
    });
    // SAFETY: the launch has that page for this alone. It comes last, since the host can run it at once.
    unsafe { lower::create_first(FIRST_STATE) };
}

/// The save areas are open already, and so is each frame once it is accepted.
fn open(owners: &mut Owners, handover: &Handover) {
    let image = SHARED.end..(image::data().end - IMAGE).next_multiple_of(LARGE_PAGE);
    let launched = [0..FIRST_STATE, FIRST_STATE + PAGE_SIZE..SAVE_AREAS, image];
    for page in launched.into_iter().flat_map(|range| pages(range, false)) {
        // SAFETY: it is not safe, as the launch's measurement says.
        unsafe { lower::grant(page) };
    }
    pages(0..handover.start, true).for_each(|page| owners.set(page, Owner::Linux));
}

fn copy(page: u64) -> [u8; PAGE_SIZE as usize] {
    // SAFETY: callers name pages of the launch.
    unsafe { ((DIRECT + page) as *const [u8; _]).read() }
}

/// With VMPL0's key, Linux could ask for reports in the monitor's name.
fn secrets(handover: &Handover) -> [u8; PAGE_SIZE as usize] {
    let mut page = copy(SECRETS);
    if !guest::insecure_is_open() {
        page[KEYS..][..size_of::<Key>()].fill(0);
    }
    let announcement = Announcement {
        base: FIRMWARE.end,
        size: handover.start - FIRMWARE.end,
        calling_area: handover.calling_area,
        version: svsm::VERSION,
        guest_vmpl: lower::VMPL.into(),
    };
    _ = announcement.write_to_prefix(&mut page[Announcement::OFFSET..]);
    page
}
