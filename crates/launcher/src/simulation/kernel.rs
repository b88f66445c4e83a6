//! The distribution's Linux, and those of its modules that the guest needs.

use std::{
    collections::HashMap,
    ffi::CStr,
    fs, io,
    path::{Path, PathBuf},
};

use super::{Top, read_below};

const ADVICE: &str = "install one with: sudo apt-get install linux-image-amd64";
const LARGEST: u64 = 64 << 20;

/// In the order of loading. A kernel has some built in, and has no use for others. `sev-guest`
/// needs the ciphers, and does not say so.
const MODULES: &str = "virtio_ring virtio virtio_mmio virtio_console netfs fscache 9pnet \
    9pnet_virtio 9p configfs tsm tsm_report gf128mul libaesgcm crypto_null ghash-generic ctr gcm sev-guest msr";
/// It comes before them all, if it is installed and there is a monitor.
pub(super) const OWN_MODULE: &str = "pageblind";
/// The folders that hold them.
const FOLDERS: &str = "arch/x86/kernel crypto drivers/char drivers/virt drivers/virtio fs/9p \
    fs/configfs fs/fscache fs/netfs lib/crypto net/9p";

pub struct Kernel {
    /// A bzImage.
    pub(super) image: Vec<u8>,
    path: PathBuf,
}

impl Kernel {
    /// The newest in `/boot` that will do.
    pub fn installed() -> io::Result<Self> {
        let entries = fs::read_dir("/boot").into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let mut names = Vec::from_iter(names.filter(|name| name.starts_with("vmlinuz-")));
        names.sort_by_cached_key(|name| numbers(name));
        let mut first_error = None;
        for name in names.iter().rev() {
            let kernel = Self::open(&Path::new("/boot").join(name));
            match kernel.and_then(|kernel| kernel.modules(Top::Linux).map(|_| kernel)) {
                Ok(kernel) => return Ok(kernel),
                Err(error) => _ = first_error.get_or_insert(error),
            }
        }
        Err(first_error
            .unwrap_or_else(|| io::Error::other(format!("/boot has no Linux kernel; {ADVICE}"))))
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        let (image, path) = (read_below(path, LARGEST)?, path.to_owned());
        match release(&image) {
            Some(_) => Ok(Self { image, path }),
            None => Err(io::Error::other(format!(
                "{path:?}: not a 64-bit Linux kernel (a vmlinuz)"
            ))),
        }
    }

    pub(super) fn check_for_monitor(&self) -> io::Result<()> {
        let release = release(&self.image).unwrap_or_default();
        (numbers(release) >= vec![6, 11])
            .then_some(())
            .ok_or_else(|| {
                io::Error::other(format!(
                    "Linux {release} cannot run below a monitor, which takes 6.11 or later"
                ))
            })
    }

    /// They are beside its `boot` folder, as in an unpacked package, or else installed.
    pub(super) fn modules(&self, top: Top) -> io::Result<Vec<PathBuf>> {
        self.find_modules(top)
            .map_err(|error| io::Error::other(format!("{:?}: {error}", self.path)))
    }

    fn find_modules(&self, top: Top) -> io::Result<Vec<PathBuf>> {
        let release = release(&self.image).unwrap_or_default();
        let path = self.path.canonicalize()?;
        let roots = path.ancestors().nth(2).into_iter().chain([Path::new("/")]);
        let mut folders = roots.flat_map(|root| {
            ["lib", "usr/lib"].map(|lib| root.join(lib).join("modules").join(release))
        });
        let folder = folders.find(|folder| folder.is_dir());
        let folder = folder.ok_or_else(|| {
            io::Error::other(format!("its modules are not in lib/modules/{release}"))
        })?;

        let mut found = HashMap::new();
        (FOLDERS.split(' ')).for_each(|name| gather(&folder.join("kernel").join(name), &mut found));
        let built_in = fs::read_to_string(folder.join("modules.builtin")).unwrap_or_default();
        if !found.contains_key("9p") && !built_in.contains("/9p.ko") {
            let why = format!("it has no 9p, by which it would see this machine's files; {ADVICE}");
            return Err(io::Error::other(why));
        }
        let modules = Vec::from_iter(MODULES.split(' ').filter_map(|name| found.remove(name)));
        gather(&folder.join("updates"), &mut found);
        let own = found.remove(OWN_MODULE).filter(|_| top != Top::Linux);
        if let (
            None,
            Top::Monitor {
                integrity: Some(_), ..
            },
        ) = (&own, top)
        {
            return Err(io::Error::other(format!(
                "code integrity takes pageblind's module in {:?}; build it from module/, or give --insecure-no-code-integrity",
                folder.join("updates")
            )));
        }
        Ok(own.into_iter().chain(modules).collect())
    }
}

fn numbers(name: &str) -> Vec<u64> {
    let numbers = name.split(|letter: char| !letter.is_ascii_digit());
    numbers.filter_map(|number| number.parse().ok()).collect()
}

/// From the header of Linux's boot protocol, if that offers the 64-bit entry.
fn release(image: &[u8]) -> Option<&str> {
    let header = image.get(..0x1000)?;
    let is_usable =
        header[0x202..].starts_with(b"HdrS") && header[0x206] >= 15 && header[0x236] & 1 != 0;
    let version = 0x200 + usize::from(u16::from_le_bytes([header[0x20e], header[0x20f]]));
    let version = CStr::from_bytes_until_nul(image.get(version..)?).ok()?;
    version
        .to_str()
        .ok()?
        .split(' ')
        .next()
        .filter(|_| is_usable)
}

fn gather(folder: &Path, found: &mut HashMap<String, PathBuf>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        match entry.file_name().to_string_lossy().split_once(".ko") {
            Some((name, _)) => _ = found.insert(name.into(), entry.path()),
            None => gather(&entry.path(), found),
        }
    }
}
