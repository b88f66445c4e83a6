//! The folder in which a monitor keeps its enclaves' logs and output.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt},
    path::{self, Path, PathBuf},
    thread,
    time::Duration,
};

use abi::{calls::Errno, manifest::Private};
use trust::archive::Store;

/// How long to wait for the last monitor to die: 200 times 10 ms.
const PATIENCE: (u32, Duration) = (200, Duration::from_millis(10));

pub struct StateFolder {
    path: PathBuf,
    _lock: File,
}

impl StateFolder {
    /// Makes it if need be, and keeps other monitors from it.
    pub fn open(root: &Path) -> io::Result<Self> {
        let path = path::absolute(root)?.join(Private::TENANTS);
        (DirBuilder::new().recursive(true).mode(0o700)).create(&path)?;
        let lock = File::open(&path)?;
        for _ in 0..PATIENCE.0 {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path, _lock: lock }),
                Err(TryLockError::WouldBlock) => thread::sleep(PATIENCE.1),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Err(io::Error::other("another monitor is using it"))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }
}

impl Store for StateFolder {
    fn list(&mut self) -> Result<Vec<String>, Errno> {
        let name =
            |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
        let names = fs::read_dir(&self.path).and_then(|entries| entries.map(name).collect());
        names.map_err(number)
    }

    fn read(&mut self, name: &str, most: usize) -> Result<Vec<u8>, Errno> {
        let (file, mut bytes) = (File::open(self.path.join(name)), Vec::new());
        let read = file.and_then(|file| file.take(most as u64).read_to_end(&mut bytes));
        read.map(|_| bytes).map_err(number)
    }

    fn write(&mut self, name: &str, at: u64, bytes: &[u8]) -> Result<(), Errno> {
        let mut options = File::options();
        options.write(true).create(true).truncate(false).mode(0o600);
        let file = options.open(self.path.join(name));
        (file.and_then(|file| file.write_all_at(bytes, at))).map_err(number)
    }

    fn sync(&mut self, name: &str) -> Result<(), Errno> {
        (File::open(self.path.join(name)).and_then(|file| file.sync_data())).map_err(number)
    }

    fn remove(&mut self, name: &str) -> Result<(), Errno> {
        fs::remove_file(self.path.join(name)).map_err(number)
    }
}

fn number(error: io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EIO, Errno::new)
}
