//! Launches Linux at its 64-bit entry, with what an SEV-SNP guest's firmware would give it.

use std::{
    arch::{global_asm, x86_64::_rdtsc},
    io, iter, slice, thread,
    time::{Duration, Instant},
};

use simulator::{
    launch::Kind,
    layout::{LARGE_PAGE, MEMORY, PAGE},
};
use snp::{
    handover::{self, Handover, ModuleKey},
    save_area::SaveArea,
};
use zerocopy::IntoBytes;

use super::{
    Kernel, acpi,
    launch::{Builder, Launch},
    own,
};

/// Ports are too slow behind #VC for Linux to time its clock by them, or to look for devices.
pub const COMMAND_LINE: &str =
    "console=ttyS0 quiet panic=-1 reboot=t pci=off swiotlb=8192 tsc=reliable";
/// Starts every command line. The rate is the host's word, and no two runs find it alike, so the
/// measurement has zeros, and the prologue writes its last [`RATE_DIGITS`] in octal.
const RATE: &str = "tsc_early_khz=000000000";
const RATE_DIGITS: usize = 8;

const ACPI: std::ops::Range<u64> = 0xe_0000..0x10_0000;
const LOW_MEMORY: u64 = 0x9_f000;
/// Linux would move itself up to here, whatever lay there.
const LOWEST_KERNEL: u64 = 16 << 20;

/// What the monitor keeps of the memory. Linux lends enclaves theirs.
const MONITORS_MEMORY: u64 = 128 << 20;

/// What has VMPL0.
#[derive(Clone, Copy, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "a launch has one")]
pub enum Top {
    Linux,
    Monitor {
        /// The tenant who gets Linux's audit records.
        log_owner: Option<[u8; 32]>,
        /// It protects nothing from Linux.
        insecure_is_open: bool,
        /// With it the monitor seals Linux's code, and takes modules that this key has signed too.
        integrity: Option<ModuleKey>,
    },
}

// Linux's first instructions. They take the rate from the host's page at R8 to the digits at R9, and
// wipe that page, in which Linux might find a firmware's table. Then they validate the memory from RBX
// to RBP, and jump to RDI.
global_asm!(
    r"
    .pushsection .rodata
    .globl pageblind_prologue, pageblind_prologue_end
    .hidden pageblind_prologue, pageblind_prologue_end
pageblind_prologue:
    mov eax, [r8]
    mov ecx, {digits}
2:  mov edx, eax
    and edx, 7
    or [r9 + rcx - 1], dl
    shr eax, 3
    loop 2b
    mov ecx, {page} / 8
3:  mov qword ptr [r8 + 8 * rcx - 8], 0
    loop 3b

    mov ecx, 1
    mov edx, 1
4:  cmp rbx, rbp
    jb 5f
    jmp rdi
5:  mov rax, rbx
    pvalidate
    lea rbx, [rbx + {large_page}]
    adc eax, 0
    jz 4b
    ud2
pageblind_prologue_end:
    .popsection
",
    digits = const RATE_DIGITS, page = const PAGE, large_page = const LARGE_PAGE,
);

unsafe extern "C" {
    safe static pageblind_prologue: u8;
    safe static pageblind_prologue_end: u8;
}

fn prologue() -> &'static [u8] {
    let (start, end) = (
        &raw const pageblind_prologue,
        &raw const pageblind_prologue_end,
    );
    // SAFETY: the two enclose constant bytes.
    unsafe { slice::from_raw_parts(start, end.addr() - start.addr()) }
}

/// QEMU's time stamp is this machine's.
pub fn tsc_khz() -> u32 {
    // SAFETY: every x86-64 CPU has it.
    let stamp = || unsafe { _rdtsc() };
    let reading = || {
        let tries = [(); 9].map(|()| (stamp(), Instant::now(), stamp()));
        let [first, rest @ ..] =
            tries.map(|(before, now, after)| (after.wrapping_sub(before), now, after));
        rest.into_iter().fold(first, Ord::min)
    };
    let (_, then, first) = reading();
    thread::sleep(Duration::from_millis(10));
    let (_, now, last) = reading();
    (last.wrapping_sub(first) as f64 / (now - then).as_secs_f64() / 1e3) as u32
}

/// All of it is measured, but for the rate and the two pages that the firmware fills.
pub fn launch(
    kernel: &Kernel,
    initramfs: &[u8],
    command_line: &str,
    cpus: usize,
    top: Top,
) -> io::Result<Launch> {
    let image = &kernel.image;
    let parts = image.split_at_checked((usize::from(image[0x1f1]) + 1) * 512);
    let (setup, code) = parts.ok_or_else(|| io::Error::other("the kernel is cut short"))?;
    // Linux would cut it short, and say nothing.
    let room = usize::from(u16::from_le_bytes([image[0x238], image[0x239]]));
    let room = room.min(PAGE as usize - 1).saturating_sub(RATE.len() + 1);
    if command_line.len() > room {
        let why = format!("the command line has more than the {room} bytes that Linux takes");
        return Err(io::Error::other(why));
    }

    let (low, high, [secrets, cpuid]) = match top {
        Top::Linux => (0, ACPI.end, [Kind::Secrets, Kind::Cpuid]),
        _ => (
            handover::LOW_MEMORY[1].start,
            MONITORS_MEMORY,
            [Kind::Normal; 2],
        ),
    };

    // Linux leaves the first 64 KiB of its memory alone.
    let mut launch = Builder::default();
    launch.fill(Kind::Normal, PAGE);
    launch.skip_to(low.max(PAGE));
    let [secrets, cpuid, calling_area] =
        [secrets, cpuid, Kind::Normal].map(|kind| launch.add(kind, &[]));
    let setup_data = launch.add(
        Kind::Normal,
        setup_data(launch.end(), secrets, cpuid).as_bytes(),
    );
    let command_line = launch.add(Kind::Normal, format!("{RATE} {command_line}").as_bytes());
    let (rip, cr3) = (launch.add(Kind::Normal, prologue()), launch.add_tables());

    let mut parameters = [0; PAGE as usize];
    let mut put =
        |offset: usize, bytes: &[u8]| parameters[offset..][..bytes.len()].copy_from_slice(bytes);
    put(0x70, ACPI.start.as_bytes());
    put(0x1f1, &image[0x1f1..0x202 + usize::from(image[0x201])]);
    // An unknown loader.
    put(0x210, &[0xff]);
    put(0x218, [high as u32, initramfs.len() as u32].as_bytes());
    put(0x228, (command_line as u32).as_bytes());
    put(0x250, setup_data.as_bytes());
    // Linux would map a reserved range as shared.
    let ranges = [(low..LOW_MEMORY, 1_u32), (ACPI, 3), (high..MEMORY, 1)];
    put(0x1e8, &[ranges.len() as u8]);
    for (offset, (range, kind)) in (0x2d0..).step_by(20).zip(ranges) {
        put(offset, [range.start, range.end - range.start].as_bytes());
        put(offset + 16, kind.as_bytes());
    }
    let mut first_cpu = SaveArea::long_mode(rip, cr3);
    first_cpu.rsi = launch.add(Kind::Normal, &parameters);
    first_cpu.r8_to_r15[0] = launch.add_rate();
    first_cpu.r8_to_r15[1] = command_line + (RATE.len() - RATE_DIGITS) as u64;

    // Linux scans all of the first MiB.
    launch.fill(Kind::Normal, ACPI.start);
    launch.add(Kind::Normal, &acpi::tables(ACPI.start, cpus));
    launch.fill(Kind::Normal, ACPI.end);
    launch.skip_to(high);
    launch.add(Kind::Normal, initramfs);
    // Nothing runs it, but so the measurement covers the kernel's whole file.
    launch.add(Kind::Normal, setup);
    launch.fill(
        Kind::Normal,
        launch.end().next_multiple_of(LARGE_PAGE).max(LOWEST_KERNEL),
    );
    first_cpu.rdi = launch.add(Kind::Normal, code) + 0x200;
    launch.fill(Kind::Normal, launch.end().next_multiple_of(LARGE_PAGE));
    let Top::Monitor {
        log_owner,
        insecure_is_open,
        integrity,
    } = top
    else {
        (first_cpu.rbx, first_cpu.rbp) = (launch.end(), MEMORY);
        return Ok(launch.finish(iter::repeat_n(first_cpu, cpus)));
    };

    // The monitor validates the rest.
    let handover = Handover {
        cpus: cpus as u64,
        start: high,
        launched: launch.end(),
        end: MEMORY,
        secrets,
        cpuid,
        calling_area,
        log_owner: log_owner.unwrap_or_default(),
        insecure_is_open: insecure_is_open.into(),
        insecure_no_code_integrity: integrity.is_none().into(),
        module_key: integrity.unwrap_or(ModuleKey::NONE),
    };
    Ok(own::above_linux(launch, handover, first_cpu))
}

/// An entry of type 7 at `address`, and the blob that it points to. Linux heeds no other way.
fn setup_data(address: u64, secrets: u64, cpuid: u64) -> [u64; 8] {
    let magic_and_version = u64::from_le_bytes(*b"AMDE\x01\0\0\0");
    let (next, kind_and_length, blob) = (0, 7 | 4 << 32, address + 24);
    [
        next,
        kind_and_length,
        blob,
        magic_and_version,
        secrets,
        PAGE,
        cpuid,
        PAGE,
    ]
}
