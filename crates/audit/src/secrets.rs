//! The secrets of an audit, and handing one to the program.

use std::{
    collections::HashSet,
    ffi::OsString,
    fs::{self, File, Permissions},
    io::{Read, Write},
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::{MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
    time::SystemTime,
};

use rand_chacha::ChaCha12Rng;
use rand_core::{Rng, SeedableRng};
use tempfile::TempDir;

use crate::{Error, Result, Target, record, sites::Exposure, witness::Cue};

/// All secrets are held in memory.
const MOST_BYTES: u64 = 256 << 20;

#[derive(Clone)]
pub struct Secret {
    /// Stands for the secret in reports.
    pub name: String,
    pub bytes: Vec<u8>,
    /// Seeds the program's randomness, where that is the secret.
    pub randomness: Option<u64>,
}

impl Secret {
    /// A folder gives the files in it that are not hidden, in the order of their names.
    pub fn read_all(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let mut secrets = Vec::new();
        let mut room = MOST_BYTES;
        for path in paths {
            for file in files(path)? {
                let mut bytes = Vec::new();
                File::open(&file)
                    .and_then(|opened| opened.take(room + 1).read_to_end(&mut bytes))
                    .map_err(|error| Error::file("read the secret", &file, error))?;
                room = room.checked_sub(bytes.len() as u64).ok_or_else(too_large)?;
                secrets.push(Self {
                    name: file.display().to_string(),
                    bytes,
                    randomness: None,
                });
            }
        }
        Ok(secrets)
    }

    pub fn random(count: u32, size: u64, seed: u64) -> Result<Vec<Self>> {
        if size.saturating_mul(count.into()) > MOST_BYTES {
            return Err(too_large());
        }
        let mut rng = ChaCha12Rng::seed_from_u64(seed);
        let make = |number| {
            let mut bytes = vec![0; size as usize];
            rng.fill_bytes(&mut bytes);
            Self {
                name: format!("random secret {number}"),
                bytes,
                randomness: None,
            }
        };
        Ok((1..=count).map(make).collect())
    }

    /// One input, under `count` seeds for the program's randomness.
    pub fn nonces(input: &[u8], count: u32, seed: u64) -> Result<Vec<Self>> {
        if input.len() as u64 * u64::from(count) > MOST_BYTES {
            return Err(too_large());
        }
        let make = |number: u32| Self {
            name: format!("randomness {number}"),
            bytes: input.to_vec(),
            randomness: Some(seed.wrapping_add(number.into())),
        };
        Ok((1..=count).map(make).collect())
    }
}

/// Leaves out repeats, and fails unless enough are left: two, if they are to be `compared`.
pub(crate) fn distinct(secrets: &[Secret], compared: bool) -> Result<Vec<&Secret>> {
    let mut known = HashSet::new();
    let fresh = |secret: &&Secret| known.insert((secret.bytes.clone(), secret.randomness));
    let distinct: Vec<_> = secrets.iter().filter(fresh).collect();
    match (secrets.len(), distinct.len()) {
        (0, _) if !compared => Err(Error::new(
            "--taint needs a secret; give one with --secret FILE or --random-secrets 1 --size BYTES",
        )),
        _ if !compared => Ok(distinct),
        (count @ 0..2, _) => Err(Error::new(format!(
            "an audit compares at least two secrets, and got {count}; \
             give more with --secret FILE or --random-secrets N --size BYTES, or follow one with --taint"
        ))),
        (count, 1) => Err(Error::new(format!(
            "all {count} secrets are identical, so there is nothing to tell apart"
        ))),
        _ => Ok(distinct),
    }
}

fn too_large() -> Error {
    Error::new("the secrets take more than 256 MiB in all")
}

fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let unreadable = |error| Error::file("read the folder", path, error);
    let mut files = Vec::new();
    for entry in fs::read_dir(path).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let special = fs::metadata(entry.path()).is_ok_and(|found| !found.is_file());
        if !special && !entry.file_name().as_bytes().starts_with(b".") {
            files.push(entry.path());
        }
    }
    if files.is_empty() {
        return Err(Error::new(format!("{} holds no files", path.display())));
    }
    files.sort();
    Ok(files)
}

/// Gives each secret in turn the same private path, so that its name cannot change the run.
pub(crate) struct Stage {
    _folder: TempDir,
    path: PathBuf,
    target: Target,
}

impl Stage {
    pub fn new(target: &Target, secrets: &[&Secret]) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("pageblind-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .map_err(|error| Error::new(format!("cannot make a temporary folder: {error}")))?;
        // Some programs choose a format by the extension.
        let extension = Path::new(&secrets[0].name).extension().unwrap_or_default();
        let path = folder.path().join("secret").with_extension(extension);

        let mut target = target.clone();
        let mut named = substitute(&mut target.subject.command, &path);
        if let Some(client) = &mut target.client {
            named |= substitute(&mut client.command, &path);
        }
        match &mut target.client {
            _ if named => {}
            Some(client) => client.stdin = Some(path.clone()),
            None => target.subject.stdin = Some(path.clone()),
        }
        Ok(Self {
            _folder: folder,
            path,
            target,
        })
    }

    /// The program's first sight of its secret.
    pub fn cue(&self) -> Cue {
        match (&self.target.client, &self.target.subject.stdin) {
            (Some(_), _) => Cue::Start,
            (None, Some(input)) if *input == self.path => Cue::Input,
            (None, _) => Cue::Path(self.path.as_os_str().as_bytes().into()),
        }
    }

    /// Where a recording first meets the secret that was set last.
    pub fn exposure(&self) -> Result<Exposure> {
        let folder = self.path.parent().and_then(Path::file_name);
        Ok(Exposure {
            files: self.sources()?,
            folder: folder.unwrap_or_default().into(),
            is_input: self.target.subject.stdin.as_ref() == Some(&self.path),
        })
    }

    /// Where the secret that was set last comes from: its file, and all sockets if a client has it.
    pub fn sources(&self) -> Result<Vec<record::File>> {
        let file =
            fs::metadata(&self.path).map_err(|error| Error::file("find", &self.path, error))?;
        let (device, number) = (file.dev(), file.ino());
        let sockets = self.target.client.iter().map(|_| record::File::Socket);
        Ok(sockets
            .chain([record::File::Inode { device, number }])
            .collect())
    }

    /// The target that runs on `secret`, until the next call. `draw` varies its randomness.
    pub fn set(&self, secret: &Secret, draw: u64) -> Result<Target> {
        let write = || {
            let mut options = File::options();
            let options = options.write(true).create(true).truncate(true).mode(0o600);
            let mut file = options.open(&self.path)?;
            file.write_all(&secret.bytes)?;
            file.set_modified(SystemTime::UNIX_EPOCH)
        };
        write().map_err(|error| Error::file("write", &self.path, error))?;
        let mut target = self.target.clone();
        let seed = secret.randomness.unwrap_or(target.subject.random_seed);
        target.subject.random_seed = seed ^ draw << 32;
        Ok(target)
    }
}

/// Puts `path` for each `{}`. False if there is none.
fn substitute(words: &mut [OsString], path: &Path) -> bool {
    let mut found = false;
    for word in words {
        let (mut rest, mut new) = (word.as_bytes(), Vec::new());
        while let Some(at) = rest.windows(2).position(|pair| pair == b"{}") {
            new.extend([&rest[..at], path.as_os_str().as_bytes()].concat());
            rest = &rest[at + 2..];
            found = true;
        }
        new.extend(rest);
        *word = OsString::from_vec(new);
    }
    found
}
