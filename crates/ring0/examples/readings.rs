//! Prints what each way to keep a save area's registers from ring 3 would cost on this CPU, in cycles
//! of the time stamp. It runs on Linux, whose segments and calls stand in for the kernel's.

use std::{
    arch::{asm, x86_64::_rdtsc},
    hint::black_box,
};

use snp::save_area::SaveArea;

/// The best of many runs.
fn cycles(mut work: impl FnMut()) -> f64 {
    // SAFETY: every x86-64 CPU has it.
    let now = || unsafe { _rdtsc() };
    let run = |_| {
        let start = now();
        (0..1000).for_each(|_| work());
        now() - start
    };
    (0..200).map(run).min().unwrap_or(0) as f64 / 1000.0
}

fn main() {
    let mut area = [0_u64; size_of::<SaveArea>() / 8];
    // SAFETY: it reads a word of the array.
    let load = cycles(|| _ = unsafe { area.as_ptr().read_volatile() });
    let wipe = cycles(|| black_box(&mut area).fill(0));
    // SAFETY: it only asks for the limit of its own stack segment.
    let limit = cycles(|| unsafe {
        asm!("lahf", "lsl ecx, ecx", "sahf", inout("ecx") 0x2b => _, out("eax") _);
    });
    // SAFETY: Linux has no call of that number.
    let call = cycles(|| unsafe {
        asm!("syscall", inout("rax") -1_i64 => _, out("rcx") _, out("r11") _);
    });
    println!("map the page: {load:.1} a tick, and {wipe:.0} to wipe it at each entry");
    println!("lsl: {limit:.0} a tick");
    println!("ask ring 0: {call:.0} a tick");
}
