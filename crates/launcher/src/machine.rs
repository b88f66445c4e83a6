//! What the runtime needs from the CPU and the kernel.

use std::{
    fs, io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    sync::OnceLock,
};

/// `MADV_DONTNEED_LOCKED` is the newest part of Linux that the runtime cannot do without.
const OLDEST_LINUX: &str = "5.18";
const HWCAP2_FSGSBASE: u64 = 2;

/// Fails with what is missing.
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

/// Whether this process may use `UFFDIO_MOVE`, asked for as the runtime asks.
pub fn check_page_moves() -> io::Result<()> {
    const USER_MODE_ONLY: i32 = 1;
    const UFFDIO_API: libc::Ioctl = 0xc018_aa3f;
    const API_VERSION: u64 = 0xaa;
    const SIGBUS_AND_MOVE: u64 = 1 << 7 | 1 << 16;

    // SAFETY: it takes no pointer.
    let fd = unsafe { libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC | USER_MODE_ONLY) };
    if fd < 0 {
        let error = io::Error::last_os_error();
        return Err(unsupported(format!("userfaultfd fails: {error}")));
    }
    // SAFETY: the descriptor is new, and ours.
    let fd = unsafe { OwnedFd::from_raw_fd(fd as i32) };
    let mut request = [API_VERSION, SIGBUS_AND_MOVE, 0];
    // SAFETY: it reads and writes those three words.
    match unsafe { libc::ioctl(fd.as_raw_fd(), UFFDIO_API, &mut request) } {
        0 => Ok(()),
        _ => Err(unsupported("UFFDIO_MOVE needs Linux 6.8".into())),
    }
}

/// The offset and the size of a component in a standard `xsave` image. Zeros if the CPU lacks it.
pub fn state_component(number: u32) -> (u32, u32) {
    // SAFETY: every x86-64 CPU has `cpuid`. Newer compilers know that.
    #[allow(unused_unsafe)]
    let leaf = unsafe { std::arch::x86_64::__cpuid_count(0xd, number) };
    (leaf.ebx, leaf.eax)
}

/// What Linux calls this boot.
pub(crate) fn boot_id() -> Option<&'static str> {
    static ID: OnceLock<Option<String>> = OnceLock::new();
    ID.get_or_init(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").ok())
        .as_deref()
}

fn unsupported(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, why)
}
