//! New pins for a manifest's files as they are now. Nothing here runs the program.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{ErrorKind, Read},
};

use abi::path;

use super::{
    Choice, Invalid, Manifest, Pin, Use,
    pins::{hash, is_stored, pin, pin_rewritten, source_of, text},
};

/// Linux's limit on a `#!` line.
const LONGEST_LINE: u64 = 256;

pub struct Renewal {
    old: BTreeMap<String, Pin>,
    new: Manifest,
    /// Why each of these has lost its pin.
    dropped: BTreeMap<String, String>,
    /// The file that Linux would load for the program.
    binary: String,
}

impl Renewal {
    /// Hashes each pinned file, and moves files between `files` and `read` as `choice` says.
    pub fn start(mut new: Manifest, choice: &Choice) -> Result<Self, Invalid> {
        let old = std::mem::take(&mut new.files);
        let chosen = |path: &&String| path::covers(&choice.pinned, path.as_bytes());
        let mut added = BTreeSet::from_iter(new.host.read.iter().filter(chosen).cloned());
        added.extend(choice.pinned.iter().cloned());
        added.retain(|path| is_stored(path) && !choice.is_input(path));
        let names = BTreeSet::from_iter(old.keys().chain(&added).cloned());
        if let Some(unused) = (choice.pinned.iter()).find(|own| !path::leads_to(&names, own)) {
            return Err(Invalid::new(format_args!(
                "--pin {unused:?} is no file, and holds none that the manifest names"
            )));
        }

        let mut dropped = BTreeMap::new();
        for path in names {
            let runs = path == new.program || has_code(&old, &path);
            let why = match (choice.is_input(&path) && !runs).then_some("it is input") {
                Some(why) => why.into(),
                None => match hash(&path) {
                    Ok(sha256) => {
                        pin(&mut new, path, sha256)?;
                        continue;
                    }
                    Err(why) if why.kind() == ErrorKind::NotFound && path != new.program => {
                        why.to_string()
                    }
                    Err(why) => return Err(Invalid::new(format_args!("{path:?}: {why}"))),
                },
            };
            dropped.insert(path, why);
        }
        new.host.read.extend(choice.inputs.iter().cloned());
        let binary = pin_interpreters(&mut new)?;
        let mut renewal = Self {
            old,
            new,
            dropped,
            binary,
        };
        renewal.drop_stale_bytecode();
        Ok(renewal)
    }

    pub fn manifest(&self) -> &Manifest {
        &self.new
    }

    /// The files whose rewritten code is to be pinned, the program's first.
    pub fn code(&self) -> Vec<String> {
        let others = (self.new.files.keys()).filter(|path| has_code(&self.old, path));
        Vec::from_iter([&self.binary].into_iter().chain(others).cloned())
    }

    pub fn has_changed(&self, path: &str) -> bool {
        let [old, new] = [&self.old, &self.new.files].map(|files| files.get(path));
        old.map(|pin| pin.sha256) != new.map(|pin| pin.sha256)
    }

    /// Whether some of the file's rewritten code has its new pin.
    pub fn is_rewritten(&self, path: &str) -> bool {
        has_code(&self.new.files, path)
    }

    /// Takes what loading a file used. A library that has no pin yet gets one if it is `wanted`.
    pub fn add(
        &mut self,
        uses: &BTreeSet<Use>,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<(), Invalid> {
        for used in uses {
            if let Use::Code(path, sha256) = used {
                let path = text(path)?;
                if self.new.files.contains_key(&path) || wanted(&path) {
                    pin(&mut self.new, path, *sha256)?;
                }
            }
        }
        pin_rewritten(&mut self.new, uses);
        Ok(())
    }

    /// The manifest, and how it differs from the old one.
    pub fn finish(mut self) -> (Manifest, Vec<String>) {
        let Manifest { host, files, .. } = &mut self.new;
        host.read.retain(|path| !files.contains_key(path));
        self.dropped.retain(|path, _| !files.contains_key(path));
        let dropped = |(path, why)| format!("{path:?} is no longer pinned: {why}");
        let mut remarks = Vec::from_iter(self.dropped.into_iter().map(dropped));
        for (path, new) in &self.new.files {
            remarks.push(match self.old.get(path) {
                None => format!("{path:?} is pinned now"),
                Some(pin) if pin.sha256 != new.sha256 => format!("{path:?} has changed"),
                Some(pin) if pin != new => {
                    format!("the rewritten code of {path:?} has other pins now")
                }
                Some(_) => continue,
            });
        }
        (self.new, remarks)
    }

    /// Python goes by the source's time, which the host could set back to run the old module.
    fn drop_stale_bytecode(&mut self) {
        let is_stale = |path: &&String| {
            let is_edited = |own: String| self.old.contains_key(&own) && self.has_changed(&own);
            source_of(path).is_some_and(is_edited) && !self.has_changed(path)
        };
        for path in Vec::from_iter(self.new.files.keys().filter(is_stale).cloned()) {
            self.new.files.remove(&path);
            self.dropped.insert(path, "its source has changed".into());
        }
    }
}

fn has_code(files: &BTreeMap<String, Pin>, path: &str) -> bool {
    files.get(path).is_some_and(|pin| !pin.rewritten.is_empty())
}

/// Follows the program's `#!` lines, and gives the file at their end.
fn pin_interpreters(manifest: &mut Manifest) -> Result<String, Invalid> {
    let (mut file, mut seen) = (manifest.program.clone(), BTreeSet::new());
    while seen.insert(file.clone()) {
        let about = |why| Invalid::new(format_args!("{file:?}: {why}"));
        pin(manifest, file.clone(), hash(&file).map_err(about)?)?;
        let mut start = Vec::new();
        let read = File::open(&file).and_then(|own| own.take(LONGEST_LINE).read_to_end(&mut start));
        read.map_err(about)?;
        let line = start.strip_prefix(b"#!").unwrap_or_default();
        let mut words = line.split(u8::is_ascii_whitespace);
        if let Some(name) = words.find(|word| !word.is_empty()) {
            file = text(&path::resolve(manifest.directory.as_bytes(), name))?;
        }
    }
    Ok(file)
}
