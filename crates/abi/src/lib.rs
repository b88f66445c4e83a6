//! All that crosses the trust boundary, and what rewritten code and the runtime agree on.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod access_map;
pub mod calls;
pub mod context;
pub mod highway;
pub mod inherited;
pub mod launch;
pub mod layout;
pub mod link;
pub mod manifest;
pub mod path;
pub mod plan;
pub mod process;
pub mod settings;
pub mod status;
pub mod tlb;
pub mod trace;
pub mod vm;
