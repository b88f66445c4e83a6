//! Starting the first CPU, and later the others.

use core::{
    arch::global_asm,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use abi::{
    layout::PAGE_SIZE,
    vm::machine::{DIRECT, EXIT_CODE, IMAGE, snp::SAVE_AREAS},
};
use snp::{
    ghcb::creation,
    reason::Reason,
    save_area::{Clock, SaveArea, feature::SECURE_TSC},
};

use crate::{
    apic, context,
    cpus::{self, STARTED, stack},
    descriptors,
    entry::{self, OnFault},
    features, firmware,
    global::Global,
    guest, host, inbox, interrupts, lock, private, sensor,
    tables::{self, HUGE, PRESENT, Tree, WRITABLE},
    tlb,
};

/// Low frames that nothing needs once the firmware is done: a new CPU's code, and its first tables.
const FIRST_CODE: u64 = 0x8000;
const FIRST_ROOT: u64 = FIRST_CODE + PAGE_SIZE;
const FIRST_TABLE: u64 = FIRST_ROOT + PAGE_SIZE;
const INIT: u64 = 5 << 8;
const STARTUP: u64 = 6 << 8;
/// Looks for the lock before a CPU halts: about what waking it would take.
const PATIENCE: u64 = 50_000;

/// What a later CPU does once it has the lock, given whether it has all features.
pub type Life = fn(Result<(), &'static str>) -> !;

/// The record of the CPU that is starting. Whichever comes first takes it, and any other stops.
static NEWCOMER: AtomicU64 = AtomicU64::new(0);
static LIFE: Global<Option<Life>> = Global::new(None);
/// Under Secure TSC, what gives each new save area the launch's time stamp.
static CLOCK: Global<Option<Clock>> = Global::new(None);

// From 16 bits to 64 in one step, and from there to the image's fixed code.
global_asm!(
    r#"
    .section .rodata.first_code, "a"
    .globl pageblind_first_code, pageblind_first_code_end, pageblind_join
    .code16
pageblind_first_code:
    cli
    cld
    xor %ax, %ax
    mov %ax, %ds
    lgdtl {first_code} + .Lfirst_descriptor - pageblind_first_code
    mov $0x620, %eax
    mov %eax, %cr4
    mov ${first_root}, %eax
    mov %eax, %cr3
    mov $0xc0000080, %ecx
    mov $0x900, %eax
    xor %edx, %edx
    wrmsr
    mov $0x80050033, %eax
    mov %eax, %cr0
    ljmpl $8, ${first_code} + .Lfirst_long - pageblind_first_code
    .code64
.Lfirst_long:
    movabs $pageblind_join, %rax
    jmp *%rax
    .balign 8
.Lfirst_segments:
    .quad 0, 0x00af9b000000ffff
.Lfirst_descriptor:
    .word 15
    .long {first_code} + .Lfirst_segments - pageblind_first_code
pageblind_first_code_end:

    .section .fixed, "ax"
pageblind_join:
    xor %ebx, %ebx
    xchg %rbx, {newcomer}(%rip)
    test %rbx, %rbx
    jz .Lstray
    lea {spare_stack}(%rbx), %rsp
    call pageblind_lock
    call {join}
.Lstray:
    hlt
    jmp .Lstray
    .text
"#,
    first_code = const FIRST_CODE, first_root = const FIRST_ROOT, spare_stack = const stack::SPARE,
    newcomer = sym NEWCOMER, join = sym join,
    options(att_syntax),
);

unsafe extern "C" {
    safe static pageblind_first_code: u8;
    safe static pageblind_first_code_end: u8;
    safe static pageblind_join: u8;
}

/// On SEV-SNP this comes before any use of a device. The first CPU moves to a save area of the
/// kernel's own, since it cannot see the exit code in the launch's.
///
/// The host can still run the old one. That has no gates, and stops before it touches a stack.
pub fn meet_host() {
    cpus::own().exit_code.store(EXIT_CODE, Relaxed);
    host::greet();
    if guest::has(SECURE_TSC) {
        // The cipher's `cpuid` needs a gate.
        descriptors::load();
        descriptors::fill_gates();
        let clock = firmware::clock().unwrap_or_else(|| guest::stop(Reason::FalseReply));
        *CLOCK.get() = Some(clock);
        descriptors::unload_gates();
    }
    context::capture(&mut |mark| {
        let root = tlb::root() | guest::c_bit();
        let mut state = SaveArea::long_mode(context::pageblind_resume as *const () as u64, root);
        (state.rdi, state.rsi) = (root, mark);
        host::replace_own_save_area(give_save_area(0, state))
    });
}

/// Gives its frame.
fn give_save_area(cpu: usize, mut state: SaveArea) -> u64 {
    let frame = SAVE_AREAS + cpu as u64 * PAGE_SIZE;
    (cpus::record(cpu).exit_code).store(frame + EXIT_CODE % PAGE_SIZE, Relaxed);
    (state.exit_code, state.features) = (sensor::DESCRIPTOR, guest::features());
    state.clock = CLOCK.get().unwrap_or_default();
    // SAFETY: the frame is set aside for this CPU, which is started once.
    unsafe { private::make_save_area(frame, state) };
    frame
}

/// An error names a feature that the CPU lacks. `on_fault` is for a fault of ring 0's own.
///
/// With a sensor no CPU halts for the lock, since that exit could not be told from the host's.
pub fn start_first(on_fault: OnFault, has_sensor: bool) -> Result<(), &'static str> {
    let own = cpus::own();
    if !guest::is_snp() {
        own.exit_code.store(EXIT_CODE, Relaxed);
        (own.patience).store(u64::from(!has_sensor) * PATIENCE, Relaxed);
    }
    features::enable()?;
    entry::on_fault(on_fault);
    descriptors::load();
    descriptors::fill_gates();
    inbox::open();
    apic::enable();
    if !guest::has_linux() {
        interrupts::connect_doorbell();
    }
    sensor::rearm();
    Ok(())
}

/// Starts the CPU with the next number. The one before must have begun its `life`.
///
/// # Safety
/// `tables` must map the image and the direct map for good, and the frame `sensor` is given up.
pub unsafe fn start_next(tables: Tree, sensor: u64, life: Life) {
    let index = STARTED.fetch_add(1, Relaxed);
    let record = cpus::record(index);
    record.index.store(index, Relaxed);
    record.root.store(tables.0, Relaxed);
    (record.exit_code).store(sensor + EXIT_CODE % PAGE_SIZE, Relaxed);
    *LIFE.get() = Some(life);
    NEWCOMER.store(record.top(0), Relaxed);
    if guest::is_snp() {
        let (rip, root) = (&raw const pageblind_join as u64, tables.0 | guest::c_bit());
        let frame = give_save_area(index, SaveArea::long_mode(rip, root));
        return sensor::excuse(|| host::create_cpu(index, 0, creation::NOW, frame));
    }

    let (code, end) = (
        &raw const pageblind_first_code,
        &raw const pageblind_first_code_end,
    );
    // SAFETY: the three frames are set aside for this, and no other CPU is starting.
    unsafe {
        let first = (DIRECT + FIRST_CODE) as *mut u8;
        first.write_bytes(0, 3 * PAGE_SIZE as usize);
        first.copy_from(code, end.addr() - code.addr());
    }
    let (root, lasting) = (tables::table(FIRST_ROOT), tables::table(tables.0));
    root[0].set(FIRST_TABLE | PRESENT | WRITABLE);
    tables::table(FIRST_TABLE)[0].set(PRESENT | HUGE);
    for index in [DIRECT, IMAGE].map(|address| tables::index(address, 4)) {
        root[index].set(lasting[index].get());
    }
    let page = FIRST_CODE / PAGE_SIZE;
    sensor::excuse(|| [INIT, STARTUP | page, STARTUP | page].map(|step| apic::send(index, step)));
}

extern "C" fn join() -> ! {
    let own = cpus::own();
    lock::arrive();
    let enabled = features::enable();
    descriptors::load();
    // SAFETY: `start_next` was promised that they map all that is in use.
    unsafe { tlb::switch(own.root.load(Relaxed)) };
    if guest::is_snp() {
        host::greet();
    }
    inbox::open();
    apic::enable();
    sensor::rearm();
    // Only now could an interrupt end a halt.
    (own.patience).store(cpus::record(0).patience.load(Relaxed), Relaxed);
    let life = LIFE.get().expect("`start_next` has set it");
    life(enabled)
}
