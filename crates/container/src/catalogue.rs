//! From a source's list of images to the configuration and the layers of one.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, ErrorKind, Read},
};

use abi::manifest::Digest;
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    config::{Config, Platform, Start},
    error::{About, invalid},
    layer::Layer,
    source::{Part, Source},
    stream::{self, MOST_BYTES, TOO_LARGE},
};

const LONGEST_JSON: u64 = 4 << 20;
const MOST_LAYERS: usize = 256;
const MOST_INDEXES: usize = 4;
const NAMES: [&str; 2] = [
    "org.opencontainers.image.ref.name",
    "io.containerd.image.name",
];

pub struct Contents {
    /// The digest of the configuration, which no change of format or compression changes.
    pub id: Digest,
    pub start: Start,
    pub layers: Vec<Layer>,
}

/// An OCI index, or an OCI manifest.
#[derive(Deserialize)]
struct Listing {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
    size: u64,
    platform: Option<Platform>,
    annotations: Option<BTreeMap<String, String>>,
}

/// An item of the `manifest.json` of `docker save`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Option<Vec<String>>,
}

/// A file of the source, and its digest if that is known.
struct Blob {
    name: String,
    digest: Option<Digest>,
}

pub fn read(source: &mut Source, name: Option<&str>) -> io::Result<Contents> {
    // Docker writes both lists now, and only its own has every name.
    let (config, layers) = if let Some(saved) = list(source, "manifest.json")? {
        of_docker(saved, name)?
    } else if let Some(index) = list(source, "index.json")? {
        of_oci(source, index, name)?
    } else {
        return invalid(
            "it has no index.json or manifest.json; expected an OCI layout, or what `docker save` \
             (not `docker export`) writes",
        );
    };
    let (id, config): (_, Config) = config.parse(source)?;
    config.check()?;
    let digests = config.rootfs.diff_ids.unwrap_or_default();
    if layers.len() > MOST_LAYERS {
        return invalid("an image can have at most 256 layers");
    } else if layers.len() != digests.len() {
        return invalid("its configuration has another number of layers");
    }
    let layer = |(blob, digest): (Blob, String)| {
        Ok(Layer {
            blob: source.part(&blob.name).about(&blob.name)?,
            packed: blob.digest,
            unpacked: sha256(&digest)?,
        })
    };
    let layers: Vec<_> = (layers.into_iter().zip(digests).map(layer)).collect::<io::Result<_>>()?;
    check_size(layers.iter().map(|layer| layer.blob.length))?;
    let start = config.start.unwrap_or_default();
    Ok(Contents { id, start, layers })
}

fn of_docker(saved: Vec<Saved>, name: Option<&str>) -> io::Result<(Blob, Vec<Blob>)> {
    let names = |own: &Saved| own.repo_tags.clone().unwrap_or_default();
    let own = choose(saved, name, names, |own| &own.config)?;
    let layers = own.layers.unwrap_or_default().into_iter().map(|name| Blob {
        digest: name.strip_prefix("blobs/sha256/").and_then(digits),
        name,
    });
    let last = own.config.rsplit(['/', ':']).next().unwrap_or_default();
    let config = Blob {
        digest: digits(last.trim_end_matches(".json")),
        name: own.config,
    };
    Ok((config, layers.collect()))
}

fn of_oci(
    source: &mut Source,
    mut listing: Listing,
    mut name: Option<&str>,
) -> io::Result<(Blob, Vec<Blob>)> {
    for _ in 0..=MOST_INDEXES {
        if let Some(config) = &listing.config {
            let layers = listing.layers.unwrap_or_default();
            check_size(layers.iter().map(|layer| layer.size))?;
            let layers = layers.iter().map(Descriptor::blob);
            return Ok((config.blob()?, layers.collect::<io::Result<_>>()?));
        }
        let mut all = listing.manifests.unwrap_or_default();
        all.retain(|own| own.platform.as_ref().is_none_or(Platform::is_ours));
        // Of the variants for one platform, the specification takes the first.
        let mut seen = BTreeSet::new();
        all.retain(|own| own.platform.is_none() || seen.insert(own.names()));
        let own = choose(all, name.take(), Descriptor::names, |own| &own.digest)?;
        (_, listing) = own.blob()?.parse(source)?;
    }
    invalid("its indexes lie too deep")
}

/// The one that `wanted` names, or the only one. One image may be listed under several names.
fn choose<T>(
    mut all: Vec<T>,
    wanted: Option<&str>,
    names: impl Fn(&T) -> Vec<String>,
    identity: impl Fn(&T) -> &String,
) -> io::Result<T> {
    let known = BTreeSet::from_iter(all.iter().flat_map(&names));
    if all.is_empty() {
        return invalid("it holds no image for linux/amd64");
    }
    if let Some(wanted) = wanted {
        let is_exact = known.contains(wanted);
        let fits = |name: &String| name == wanted || !is_exact && is_short_for(wanted, name);
        all.retain(|own| names(own).iter().any(fits));
    }
    match all.pop() {
        Some(last) if all.iter().all(|own| identity(own) == identity(&last)) => Ok(last),
        Some(_) => invalid(format_args!(
            "it holds several images; add a colon and one of {known:?}"
        )),
        None => invalid(format_args!("it has no such name, only {known:?}")),
    }
}

/// As `redis`, `redis:latest` and `latest` are for `docker.io/library/redis:latest`.
fn is_short_for(short: &str, name: &str) -> bool {
    let ends = |name: &str, marks: &[char]| {
        (name.strip_suffix(short)).is_some_and(|rest| rest.is_empty() || rest.ends_with(marks))
    };
    ends(name, &['/', ':']) || (name.strip_suffix(":latest")).is_some_and(|own| ends(own, &['/']))
}

impl Descriptor {
    fn names(&self) -> Vec<String> {
        let name = |key| self.annotations.as_ref()?.get(key).cloned();
        NAMES.into_iter().filter_map(name).collect()
    }

    fn blob(&self) -> io::Result<Blob> {
        sha256(&self.digest).map(|digest| Blob {
            name: format!("blobs/sha256/{digest}"),
            digest: Some(digest),
        })
    }
}

impl Blob {
    fn parse<T: DeserializeOwned>(&self, source: &mut Source) -> io::Result<(Digest, T)> {
        let mut parse = || {
            let bytes = small(source.part(&self.name)?)?;
            let found = stream::digest(&bytes);
            stream::check(found, self.digest.unwrap_or(found))?;
            io::Result::Ok((found, serde_json::from_slice(&bytes)?))
        };
        parse().about(&self.name)
    }
}

/// A list has no digest, so people edit it, and their editors may add a byte order mark.
fn list<T: DeserializeOwned>(source: &mut Source, name: &str) -> io::Result<Option<T>> {
    let bytes = match source.part(name) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        part => part.and_then(small).about(name)?,
    };
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    serde_json::from_slice(text).map(Some).about(name)
}

fn small(mut part: Part) -> io::Result<Vec<u8>> {
    if part.length > LONGEST_JSON {
        return invalid("it can have at most 4 MiB");
    }
    let mut bytes = Vec::new();
    part.read_to_end(&mut bytes).map(|_| bytes)
}

fn check_size(sizes: impl Iterator<Item = u64>) -> io::Result<()> {
    match sizes.fold(0, u64::saturating_add) {
        0..=MOST_BYTES => Ok(()),
        _ => invalid(TOO_LARGE),
    }
}

fn sha256(text: &str) -> io::Result<Digest> {
    match text.strip_prefix("sha256:").and_then(digits) {
        Some(digest) => Ok(digest),
        None => invalid(format_args!("{text:?} is no SHA-256 digest")),
    }
}

fn digits(text: &str) -> Option<Digest> {
    let mut digest = Digest::default();
    hex::decode_to_slice(text, &mut digest.0).ok()?;
    Some(digest)
}
