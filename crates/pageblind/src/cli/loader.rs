//! The dynamic loader, which can list a file's libraries, as `ldd` has it do. Under the runtime that
//! maps them all, and so rewrites them, and runs none of their code.

use std::{
    error::Error,
    ffi::OsStr,
    fs::File,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use object::{
    LittleEndian as LE, ReadCache,
    elf::{EM_X86_64, FileHeader64, PT_DYNAMIC},
    read::elf::{FileHeader, ProgramHeader},
};

pub const SYSTEM_LOADER: &str = "/lib64/ld-linux-x86-64.so.2";
/// Its name in a container, which may have no loader of its own.
pub const LOADER: &str = "loader";
const MUSL_LOADER: &str = "/lib/ld-musl-x86_64.so.1";

/// Has it map the file that follows. `--verify` maps a static program too, and then fails.
pub fn mapping_option(is_dynamic: bool) -> &'static str {
    if is_dynamic { "--list" } else { "--verify" }
}

/// The loader for the files that name none: libraries and static programs.
pub fn stand_in(is_dynamic: bool) -> PathBuf {
    let lent = Path::new(container::OWN).join(LOADER);
    let musl = is_dynamic.then(|| MUSL_LOADER.into());
    let mut all = [SYSTEM_LOADER.into()].into_iter().chain(musl).chain([lent]);
    all.find(|own: &PathBuf| own.exists())
        .unwrap_or(SYSTEM_LOADER.into())
}

/// The loader that a file names, and whether the file can need libraries.
pub fn inspect(path: &Path) -> Result<(Option<PathBuf>, bool), Box<dyn Error>> {
    let file = &ReadCache::new(File::open(path)?);
    let header = FileHeader64::<LE>::parse(file).ok();
    let header = header.filter(|header| header.e_machine(LE) == EM_X86_64);
    let header = header.ok_or("it is neither a script nor an ELF file for x86-64")?;
    let segments = header.program_headers(LE, file)?;
    let named = (segments.iter()).find_map(|segment| segment.interpreter(LE, file).transpose());
    let loader = named
        .transpose()?
        .map(|name| OsStr::from_bytes(name).into());
    let is_dynamic = segments
        .iter()
        .any(|segment| segment.p_type(LE) == PT_DYNAMIC);
    Ok((loader, is_dynamic))
}
