//! What the core needs from the CPU and the kernel.

use std::io;

/// `MADV_DONTNEED_LOCKED` is the newest part of Linux that the core cannot do without.
const OLDEST_LINUX: &str = "5.18";
const HWCAP2_FSGSBASE: u64 = 2;

pub fn check() -> io::Result<()> {
    let features = [
        ("AVX2", is_x86_feature_detected!("avx2")),
        ("BMI2", is_x86_feature_detected!("bmi2")),
        ("AES-NI", is_x86_feature_detected!("aes")),
        ("RDRAND", is_x86_feature_detected!("rdrand")),
        ("XSAVEOPT", is_x86_feature_detected!("xsaveopt")),
    ];
    let missing: Vec<&str> = features
        .iter()
        .filter(|(_, present)| !present)
        .map(|(name, _)| *name)
        .collect();
    if !missing.is_empty() {
        return Err(unsupported(format!(
            "this CPU lacks {}",
            missing.join(", ")
        )));
    }
    // SAFETY: it only reads the auxiliary vector.
    if unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE == 0 {
        return Err(unsupported(
            "this CPU or kernel does not offer FSGSBASE".into(),
        ));
    }
    // SAFETY: advice on no memory at all, which only checks that the advice is known.
    if unsafe { libc::madvise(std::ptr::null_mut(), 0, libc::MADV_DONTNEED_LOCKED) } != 0 {
        return Err(unsupported(format!(
            "this kernel lacks MADV_DONTNEED_LOCKED; Linux {OLDEST_LINUX} or later is needed"
        )));
    }
    Ok(())
}

/// The offset and the size of a component in a standard `xsave` image. Zeros if the CPU lacks it.
pub fn state_component(number: u32) -> (u32, u32) {
    // SAFETY: every x86-64 CPU has `cpuid`. Newer compilers know that.
    #[allow(unused_unsafe)]
    let leaf = unsafe { std::arch::x86_64::__cpuid_count(0xd, number) };
    (leaf.ebx, leaf.eax)
}

fn unsupported(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, why)
}
