//! Calls with data that the kernel makes for itself.

use abi::{
    calls::{Errno, Sysno},
    vm::region::IN_PROXY,
};
use platform::Request;

use super::{Proxy, SCRATCH};
use crate::shared;

/// The most in one such call. The rest of the scratch is for one call that waits.
pub const MOST_OWN_BYTES: usize = SCRATCH as usize / 2;

impl Proxy {
    /// `words` is given the address at which the proxy finds `data`.
    pub fn put<const N: usize>(
        &mut self,
        number: Sysno,
        data: &[u8],
        words: impl FnOnce(u64) -> [u64; N],
    ) -> Result<u64, Errno> {
        assert!(data.len() <= MOST_OWN_BYTES);
        shared::write(self.scratch(), data);
        self.plain(number, words(IN_PROXY + self.scratch()))
    }

    /// `words` is given an address for the proxy to write to. [`Self::got`] reads from there.
    pub fn get<const N: usize>(
        &mut self,
        number: Sysno,
        words: impl FnOnce(u64) -> [u64; N],
    ) -> Result<u64, Errno> {
        self.put(number, &[], words)
    }

    pub fn got(&self, data: &mut [u8]) {
        shared::read(self.scratch(), data);
    }

    /// As [`Self::get`], for a call that [`Self::complete`] hands back.
    pub fn get_later<const N: usize>(
        &mut self,
        number: Sysno,
        words: impl FnOnce(u64) -> [u64; N],
    ) -> Result<(), Errno> {
        let mut call = [number as u64, 0, 0, 0, 0, 0, 0];
        call[1..=N].copy_from_slice(&words(IN_PROXY + self.scratch() + MOST_OWN_BYTES as u64));
        self.submit(0, Request::default(), |words| *words = call)
    }

    pub fn got_later(&self, data: &mut [u8]) {
        let offset = self.scratch() + MOST_OWN_BYTES as u64;
        shared::read(offset, data);
    }
}
