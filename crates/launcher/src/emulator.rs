//! QEMU, and the CPU that it emulates.

use std::{
    env, io,
    os::unix::fs::PermissionsExt,
    path::{self, PathBuf},
};

const QEMU: &str = "qemu-system-x86_64";

/// QEMU 7.2 gets the upper half of a 256-bit `vaesenc` wrong.
pub const CPU: &str = "max,vaes=off";

/// The first in this process's `PATH`, or in `/usr/bin` if it has none.
pub fn find_qemu() -> io::Result<PathBuf> {
    let folders = env::var_os("PATH").unwrap_or_else(|| "/usr/bin".into());
    let is_program = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let mut paths = env::split_paths(&folders).map(|folder| folder.join(QEMU));
    let missing = || {
        let advice = "install it with: sudo apt-get install qemu-system-x86";
        io::Error::new(
            io::ErrorKind::NotFound,
            format!("the kernel platform needs {QEMU}; {advice}"),
        )
    };
    path::absolute(paths.find(is_program).ok_or_else(missing)?)
}
