//! A file to load: the host's, or the checked copy of a pinned one.

use alloc::{borrow::Cow, sync::Arc, vec::Vec};

use abi::{calls::Errno, manifest::Use, path};
use platform::Platform;

use super::Failure;
use crate::{
    error::Result,
    own::file,
    rules::{Pinned, Rules},
};

#[derive(Clone)]
pub struct Source {
    pub fd: i32,
    pub pinned: Option<Pinned>,
}

/// The rules for what may be loaded, if there are any.
#[derive(Clone, Copy)]
pub struct Gate<'a> {
    pub rules: Option<&'a Arc<Rules>>,
    /// The working directory, unless it is private.
    pub directory: Option<&'a [u8]>,
}

impl Source {
    pub fn size(&self, platform: &mut impl Platform) -> Result<u64> {
        match &self.pinned {
            Some(pinned) => Ok(pinned.copy.bytes.len() as u64),
            None => Ok(file::status(platform, self.fd)?.size),
        }
    }

    pub fn read(&self, platform: &mut impl Platform, offset: u64, length: u64) -> Result<Vec<u8>> {
        match &self.pinned {
            Some(pinned) => Ok(pinned.copy.part(offset, length).into()),
            None => file::read(platform, self.fd, offset, length as usize),
        }
    }
}

impl<'a> Gate<'a> {
    /// The path to open for `given`, if that may run.
    pub fn admit<'b>(
        &self,
        platform: &mut impl Platform,
        given: &'b [u8],
    ) -> core::result::Result<Cow<'b, [u8]>, Failure> {
        let Some(rules) = self.rules.filter(|_| !given.is_empty()) else {
            return Ok(given.into());
        };
        let base = self.directory.or(given.starts_with(b"/").then_some(b"/"));
        let path = base.map(|base| path::resolve(base, given));
        let Some(path) = path.filter(|path| !rules.is_private(path)) else {
            let why = "private files cannot be executed";
            return Err(Failure::new(Errno::EACCES, why.into()));
        };
        if rules.manifest().is_some() && !rules.pins(&path) {
            let visible = rules.allow(platform, Use::Look(path))?;
            let errno = if visible {
                Errno::EACCES
            } else {
                Errno::ENOENT
            };
            return Err(Failure::refused(
                errno,
                "it is not in the manifest's [files]",
            ));
        }
        Ok(if rules.confine() {
            path.into()
        } else {
            given.into()
        })
    }

    /// `fd` is open on a path that was admitted.
    pub fn source(&self, platform: &mut impl Platform, path: &[u8], fd: i32) -> Result<Source> {
        let rules = self.rules.filter(|rules| rules.confine());
        let pinned = rules.map(|rules| Pinned::load(rules, platform, path, fd));
        let pinned = pinned.transpose()?;
        Ok(Source { fd, pinned })
    }

    pub fn allows_generated_code(&self, platform: &mut impl Platform) -> Result<bool> {
        (self.rules).map_or(Ok(true), |rules| rules.allow(platform, Use::GeneratedCode))
    }
}
