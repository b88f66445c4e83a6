//! SEV-SNP's architecture, as its guest sees it. It is a test bench, and protects nothing.
//!
//! This library decides, and knows the machine only as the two traits of [`board`]. The `image`
//! implements them, and runs the guest under the SVM that QEMU emulates.
//!
//! Modules import only those listed before them: `layout`, `stop`, `conduct`, `board`, `rmp`,
//! `memory`, `launch`, `cpuid`, `report`, `firmware`, `exception`, `apic`, `cpu`, `rings`,
//! `instructions`, `ghcb`, `hostile`, `host`, `machine`.

#![no_std]
#![forbid(unsafe_code)]

mod apic;
pub mod board;
pub mod conduct;
pub mod cpu;
mod cpuid;
pub mod exception;
mod firmware;
mod ghcb;
mod host;
mod hostile;
mod instructions;
pub mod launch;
pub mod layout;
pub mod machine;
mod memory;
mod report;
pub mod rings;
pub mod rmp;
pub mod stop;
