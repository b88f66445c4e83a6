//! Making Linux fault in the holes of a request, for the time of its call.

use abi::calls::{Errno, Sysno};
use linux_raw_sys::general::PROT_NONE;
use platform::Request;

use crate::sys;

/// The request must not be read or dropped before [`fill`], unless this fails.
#[inline(always)]
pub fn open(request: &mut Request) -> Result<(), Errno> {
    if request.holes().is_empty() {
        return Ok(());
    }
    protect(request, PROT_NONE).inspect_err(|_| fill(request))
}

#[inline(always)]
pub fn fill(request: &mut Request) {
    if !request.holes().is_empty() && protect(request, sys::READ_WRITE).is_err() {
        sys::abort(format_args!("out of memory"));
    }
}

#[cold]
fn protect(request: &mut Request, protection: u32) -> Result<(), Errno> {
    let base = sys::address_mut(request.data_mut());
    request.holes().iter().try_for_each(|hole| {
        let words = [
            base + hole.start as u64,
            hole.len() as u64,
            protection.into(),
        ];
        // SAFETY: holes are whole pages of the request, which only Linux uses meanwhile.
        unsafe { sys::raw(Sysno::mprotect, words) }.map(drop)
    })
}
