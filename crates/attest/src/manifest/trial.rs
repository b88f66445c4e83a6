//! From what a trial run used to the least that a manifest must allow.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use abi::path;

use super::{
    Choice, Host, Invalid, Manifest, Use,
    pins::{hash, is_bytecode, is_stored, pin, pin_rewritten, source_of, text},
};

type Paths = BTreeSet<String>;

/// What the runtime noted, one [`Use`] on each line.
pub fn uses(notes: &[u8]) -> Result<BTreeSet<Use>, Invalid> {
    let uses = serde_json::Deserializer::from_slice(notes).into_iter();
    let uses: Result<_, _> = uses.collect();
    uses.map_err(|why| Invalid::new(format_args!("the trial's notes are damaged: {why}")))
}

/// Adds to `manifest` what a trial that `started` then has used, and is still there. Files that it
/// only read are pinned, unless they are input. Gives what the manifest's owner should look at.
pub fn allow(
    manifest: &mut Manifest,
    uses: &BTreeSet<Use>,
    started: SystemTime,
    choice: &Choice,
) -> Result<Vec<String>, Invalid> {
    let [mut looked, mut read, mut written] = [(); 3].map(|()| Paths::new());
    for used in uses {
        match used {
            Use::Program(path) => manifest.program = text(path)?,
            Use::Code(path, sha256) => pin(manifest, text(path)?, *sha256)?,
            Use::Rewritten(..) => {}
            Use::Look(path) => _ = looked.insert(text(path)?),
            Use::Read(path) => _ = read.insert(text(path)?),
            Use::Write(path) => _ = written.insert(text(path)?),
            Use::Listen(port) => _ = manifest.host.listen.insert(*port),
            Use::Connect(port) => _ = manifest.host.connect.insert(*port),
            Use::GeneratedCode => manifest.insecure.generated_code = true,
        }
    }
    freeze_bytecode(manifest, &mut read, &mut written);

    let mut remarks = Vec::new();
    if manifest.insecure.generated_code {
        remarks.push("the program makes code as it runs, which no hash covers".into());
    }
    remarks.extend(allow_writing(&mut manifest.host, &written, &read));
    for path in (written.iter()).filter(|path| manifest.files.contains_key(*path)) {
        remarks.push(format!(
            "{path:?} was both run and changed; a pinned file cannot change"
        ));
    }
    read.retain(|path| exists(path));
    for named in choice.pinned.iter().chain(&choice.inputs) {
        if !path::leads_to(&read, named) && !manifest.leads_to(named) {
            remarks.push(format!("nothing at {named:?} was read"));
        }
    }
    let changed = changed(&read, &written, started);
    allow_reading(manifest, read, &changed, choice)?;
    pin_rewritten(manifest, uses);
    remarks.extend(exposure(manifest, &changed, choice));

    let Manifest { host, files, .. } = &mut *manifest;
    host.read
        .retain(|path| !files.contains_key(path) && !covers(&host.write, path));
    looked.retain(|path| exists(path) && !manifest.leads_to(path));
    let host = &mut manifest.host;
    host.list.extend(looked);
    host.list
        .retain(|path| !covers(&host.write, path) && !covers(&host.read, path));
    Ok(remarks)
}

/// A cache that Python may write is one that the host may fill with code. So the cache is pinned as
/// the trial left it, with the sources that Python turns to where their times differ.
fn freeze_bytecode(manifest: &mut Manifest, read: &mut Paths, written: &mut Paths) {
    let (cached, others): (Paths, _) = written.iter().cloned().partition(|own| is_bytecode(own));
    *written = others;
    if !cached.is_empty() {
        let variable = manifest.environment.entry("PYTHONDONTWRITEBYTECODE".into());
        variable.or_insert("1".into());
    }
    read.extend(cached);
    let compiled = read.iter().filter(|path| exists(path));
    read.extend(Vec::from_iter(compiled.filter_map(|path| source_of(path))));
}

/// For a trial whose writes do not last: pins the bytecode that each start will find, in the file
/// that `original` names.
pub fn pin_original_bytecode(
    manifest: &mut Manifest,
    original: impl Fn(&Path) -> io::Result<PathBuf>,
) {
    manifest.files.retain(|path, pin| {
        let found = || original(path.as_ref()).and_then(hash);
        !is_bytecode(path) || found().map(|sha256| pin.sha256 = sha256).is_ok()
    });
}

/// The files among `read` that the trial changed: by that name, by another, or with their folder.
fn changed(read: &Paths, written: &Paths, started: SystemTime) -> Paths {
    let id = |status: &fs::Metadata| (status.dev(), status.ino());
    let statuses = written.iter().filter_map(|path| fs::metadata(path).ok());
    let ids = BTreeSet::from_iter(statuses.map(|status| id(&status)));
    let has_changed = |path: &&String| {
        fs::metadata(path).is_ok_and(|status| {
            let time = Duration::new(status.ctime().max(0) as u64, status.ctime_nsec() as u32);
            let is_new = SystemTime::UNIX_EPOCH + time > started;
            is_stored(path) && (ids.contains(&id(&status)) || is_new && covers(written, path))
        })
    };
    read.iter().filter(has_changed).cloned().collect()
}

fn allow_reading(
    manifest: &mut Manifest,
    read: Paths,
    changed: &Paths,
    choice: &Choice,
) -> Result<(), Invalid> {
    manifest.host.read.extend(choice.inputs.iter().cloned());
    for path in read {
        let is_dead_link = Path::new(&path).is_symlink() && !Path::new(&path).exists();
        if choice.is_input(&path) {
            continue;
        } else if Path::new(&path).is_dir() || is_dead_link && !is_descriptor(&path) {
            manifest.host.list.insert(path);
        } else if changed.contains(&path) || !is_stored(&path) {
            manifest.host.read.insert(path);
        } else {
            match hash(&path) {
                Ok(sha256) => pin(manifest, path, sha256)?,
                // The program did without it, and so the host is not to supply it.
                Err(why) if why.kind() == ErrorKind::PermissionDenied => {}
                Err(why) => return Err(Invalid::new(format_args!("{path:?}: {why}"))),
            }
        }
    }
    Ok(())
}

/// Where the host could still supply what the program takes for code.
fn exposure(manifest: &Manifest, changed: &Paths, choice: &Choice) -> Vec<String> {
    let mut remarks = Vec::new();
    let mut changed = changed.iter().filter(|path| !choice.is_input(path));
    if let Some(path) = changed.next() {
        let more = match changed.count() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        remarks.push(format!(
            "the trial changed and read {path:?}{more}; the host can make up such a file"
        ));
    }
    let pinned = Paths::from_iter(manifest.files.keys().cloned());
    for folder in manifest.host.write.union(&choice.inputs) {
        if !pinned.contains(folder) && path::leads_to(&pinned, folder) {
            remarks.push(format!(
                "the host can add files, modules too, beside the pinned ones in {folder:?}"
            ));
        }
    }
    remarks
}

/// A file that is gone again may have another name the next time. Then its folder is allowed.
fn allow_writing(host: &mut Host, written: &Paths, read: &Paths) -> Vec<String> {
    let (mut allowed, gone): (Paths, Paths) = written.iter().cloned().partition(|own| exists(own));
    let mut folders = BTreeMap::new();
    for path in &gone {
        let folder = Path::new(path).parent().filter(|folder| folder.is_dir());
        match folder.and_then(Path::to_str) {
            Some(folder) if is_steady(path, written) || folder == "/" => {
                allowed.insert(path.clone());
            }
            Some(folder) if !covers(&allowed, path) => {
                let (_, is_read) = folders.entry(folder).or_insert((path, false));
                *is_read |= path::leads_to(read, path);
            }
            _ => {}
        }
    }
    let mut remarks = Vec::new();
    for (folder, (path, is_read)) in folders {
        remarks.push(format!(
            "all of {folder:?} is writable, for the short-lived {path:?}"
        ));
        match is_read {
            true => allowed.insert(folder.into()),
            false => host.scratch.insert(folder.into()),
        };
    }
    host.scratch.retain(|folder| !covers(&allowed, folder));
    host.write = outermost(allowed);
    remarks
}

/// Whether a name has no made-up part, as `nginx.pid`, or `data2.db-journal` beside `data2.db`.
fn is_steady(path: &str, written: &Paths) -> bool {
    let is_word = |text: &str| {
        let is_letter = |c| matches!(c, b'a'..=b'z' | b'-' | b'.');
        !text.is_empty() && !text.starts_with("tmp") && text.bytes().all(is_letter)
    };
    let splits = (0..path.len()).filter_map(|at| path.split_at_checked(at));
    let suffixes = splits.filter_map(|(other, suffix)| written.contains(other).then_some(suffix));
    suffixes.chain(path.rsplit('/').next()).any(is_word)
}

fn outermost(paths: BTreeSet<String>) -> BTreeSet<String> {
    let is_outermost = |path: &&String| {
        let mut folders = Path::new(path).ancestors().skip(1).filter_map(Path::to_str);
        !folders.any(|folder| paths.contains(folder))
    };
    paths.iter().filter(is_outermost).cloned().collect()
}

fn exists(path: &str) -> bool {
    is_descriptor(path) || fs::symlink_metadata(path).is_ok()
}

/// The program's descriptors are not ours.
fn is_descriptor(path: &str) -> bool {
    path.starts_with("/proc/self/fd/") || path.starts_with("/dev/fd/")
}

fn covers(folders: &Paths, path: &str) -> bool {
    path::covers(folders, path.as_bytes())
}
