//! From the first page tables to the first enclave.

use core::{arch::asm, cell::UnsafeCell, ops::Range, sync::atomic::Ordering::Relaxed};

use abi::{
    layout::PAGE_SIZE,
    vm::{
        machine::{DIRECT, EXIT_CODE, IMAGE, MEMORY, SHARED_ALIAS, snp::LARGE_PAGE},
        region,
    },
};
use ring0::{entry::Frame, guest, startup, tlb};

use crate::{
    layout::{REGION, STATICS, image},
    memory::{
        frames::{self, Partition},
        space,
        tables::{self, DATA, HUGE, NO_EXECUTE, PRESENT, Slot, Tree, WRITABLE, span},
    },
    monitor, proxy, ring3, shared,
    task::{self, Line},
    vmpl::{self, Work},
};

/// Low memory that nothing needs once the firmware is done.
const LIST_OF_FRAMES: u64 = DIRECT + 0x1_0000;
const REGION_TABLE: u64 = 0x7_f000;
/// Well above Linux's limit on arguments and environment.
const LONGEST_START: u64 = 16 << 20;
const HUGE_DATA: u64 = PRESENT | WRITABLE | NO_EXECUTE | HUGE;

#[repr(C, align(16))]
pub struct Stack(UnsafeCell<[u8; 64 << 10]>);

// SAFETY: only the first CPU uses it, as a stack.
unsafe impl Sync for Stack {}

pub static BOOT_STACK: Stack = Stack(UnsafeCell::new([0; _]));

/// # Safety
/// Only the boot code may call it, once, with its own page tables. `c_bit` is the one that those
/// have on SEV-SNP, and else zero.
pub unsafe extern "C" fn start(c_bit: u64) -> ! {
    // SAFETY: the caller's promise.
    unsafe { guest::set_c_bit(c_bit) };
    let region = shared::address();
    map_shared(space::current(), Some(region), REGION_TABLE);
    if guest::is_snp() {
        let statics = image::first_statics();
        // SAFETY: the boot tables have the launch's first page there, which nothing else uses.
        unsafe { (STATICS.start as *mut u8).copy_from(statics.as_ptr(), statics.len()) };
        startup::meet_host();
    }
    if guest::has_linux() {
        // SAFETY: only the boot tables were ever in use.
        unsafe { start_above_linux() }
    }
    // With no region there is nobody to tell. Without gates, this resets the machine.
    if !shared::attach(region) {
        // SAFETY: it only faults.
        unsafe { asm!("ud2", options(noreturn)) }
    }
    let header = shared::header();
    task::demand(startup::start_first(own_fault, shared::has_sensor()));

    let memory = header.memory.load(Relaxed).clamp(MEMORY.start, MEMORY.end);
    let memory = memory - u64::from(guest::is_snp()) * (memory % LARGE_PAGE);
    let is_coloured = header.insecure_no_colours.load(Relaxed) == 0;
    frames::start(image::data().end - IMAGE, memory, is_coloured);
    // SAFETY: only the boot tables were ever in use. Ring 3 may read all of the sensor's page.
    unsafe {
        frames::pointer(EXIT_CODE / PAGE_SIZE * PAGE_SIZE).write_bytes(0, 1);
        move_in(Some(region)).expect("the least memory holds the kernel");
    }
    task::start(header.cpus.load(Relaxed) as usize);

    spawn_first();
    task::run_next()
}

/// # Safety
/// As for [`move_in`].
unsafe fn start_above_linux() -> ! {
    let handover = guest::handover();
    // SAFETY: it comes once and first, and the frames end as they must.
    unsafe { vmpl::prepare(&handover) };
    task::demand(startup::start_first(own_fault, true));
    frames::start(
        image::data().end - IMAGE,
        vmpl::own_memory(&handover).start,
        false,
    );
    // SAFETY: the caller's promise.
    unsafe { move_in(None) }.expect("the launch leaves room for the kernel");
    fn begin() {
        task::start(guest::handover().cpus as usize);
        spawn_first();
    }
    extern "C" fn run() -> ! {
        task::run_next()
    }
    // SAFETY: `move_in` has made tables that nothing frees.
    unsafe { vmpl::start(Work { begin, run }) }
}

fn spawn_first() {
    let first = Line::open(0).and_then(|line| task::spawn(0, line, first_task, &[]));
    first.expect("the least memory holds one task");
}

/// Runs what the host asks for: a monitor, or one program.
fn first_task(_: &[u8]) -> ! {
    if guest::has_linux() {
        frames::set_size(shared::header().memory.load(Relaxed));
    }
    proxy::start();
    proxy::with(|proxy| proxy.await_start(0));
    let length = shared::header().start_length.load(Relaxed);
    let mut message = alloc::vec![0; length.min(LONGEST_START) as usize];
    shared::read(region::data(0), &mut message);
    match monitor::setup(&message) {
        Some(setup) => monitor::run(setup),
        None => ring3::first(&message),
    }
}

/// Has the frame `table` hold the gigabyte pages from `address` on, and gives its entries.
fn add_table(space: Tree, address: u64, table: u64) -> impl Iterator<Item = (Slot, u64)> {
    tables::table(space.0)[tables::index(address, 4)].set(table | PRESENT | WRITABLE);
    (tables::table(table).iter()).zip((0..).step_by(span(3) as usize))
}

/// No other entry of any table is shared.
fn map_shared(space: Tree, region: Option<u64>, table: u64) {
    for (slot, offset) in add_table(space, REGION, table) {
        slot.set_shared(match offset {
            ..region::SIZE => region.map_or(0, |region| (region + offset) | HUGE_DATA),
            _ if guest::is_snp() && REGION + offset == SHARED_ALIAS => HUGE_DATA,
            _ => 0,
        });
    }
}

/// Copies the image to frames of the kernel's colours, under tables in which no page is both
/// writable and executable.
///
/// # Safety
/// The image must still be where it was loaded.
unsafe fn move_in(region: Option<u64>) -> Option<()> {
    let take = || frames::take(Partition::Kernel);
    let space = Tree(take()?);
    add_table(space, DIRECT, take()?).for_each(|(slot, frame)| slot.set(frame | HUGE_DATA));
    map_shared(space, region, take()?);
    let parts: [(Range<u64>, u64); 3] = [
        (image::fixed().start..image::text().end, PRESENT),
        (image::constants(), PRESENT | NO_EXECUTE),
        (image::data(), DATA),
    ];
    let mut next = LIST_OF_FRAMES as *mut u64;
    for (part, rights) in parts {
        for page in part.step_by(PAGE_SIZE as usize) {
            let slot = space.make(page, Partition::Kernel)?;
            let frame = frames::take_dirty(Partition::Kernel)?;
            slot.set(frame | rights);
            // SAFETY: the list has room for 200 MiB of image.
            unsafe {
                next.write(DIRECT + frame);
                next = next.add(1);
            }
        }
    }
    tlb::announce(space.0);
    // SAFETY: nothing changes between the copy and the switch, not even this stack.
    unsafe {
        asm!(
            "2:", "mov rdi, [{list}]", "mov ecx, 512 / 8",
            "3:",
            ".irp at, 0, 8, 16, 24, 32, 40, 48, 56",
            "mov rax, [rsi + \\at]", "mov [rdi + \\at], rax",
            ".endr",
            "add rsi, 64", "add rdi, 64", "dec ecx", "jnz 3b",
            "add {list}, 8", "cmp {list}, {end}", "jb 2b",
            "mov cr3, {root}",
            list = inout(reg) LIST_OF_FRAMES => _, end = in(reg) next, root = in(reg) space.0 | guest::c_bit(),
            inout("rsi") image::fixed().start => _, out("rdi") _, out("rcx") _, out("rax") _,
            options(nostack),
        );
    }
    Some(())
}

/// The host reads this, so it has no address of data.
fn own_fault(frame: &Frame) -> ! {
    task::fail(format_args!(
        "internal error: exception {} at {:#x}",
        frame.vector, frame.rip
    ))
}
