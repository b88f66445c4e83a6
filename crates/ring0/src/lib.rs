//! The CPUs and page tables of a virtual machine, as its ring 0 has them.
//!
//! Ring 0 runs with interrupts off, and on one CPU at a time: the one that has the [`lock`]. The
//! others are in ring 3, or wait in the image's `.fixed` section, which must never move.
//!
//! Modules import only those listed before them: `global`, `guest`, `tables`, `features`, `cpus`,
//! `sensor`, `host`, `devices`, `private`, `firmware`, `apic`, `inbox`, `tlb`, `lock`, `interrupts`,
//! `context`, `lower`, `entry`, `descriptors`, `startup`.

#![no_std]

mod apic;
pub mod context;
pub mod cpus;
mod descriptors;
pub mod devices;
pub mod entry;
pub mod features;
pub mod firmware;
pub mod global;
pub mod guest;
mod host;
mod inbox;
pub mod interrupts;
pub mod lock;
pub mod lower;
pub mod private;
pub mod sensor;
pub mod startup;
pub mod tables;
pub mod tlb;
