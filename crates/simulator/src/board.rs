//! The machine under the simulator.

use crate::layout::{LARGE_PAGE, LEVELS, PAGE, Page};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Small,
    Large,
}

impl Size {
    /// As instructions and requests give it.
    pub(crate) fn from_bit(bits: u64) -> Self {
        [Self::Small, Self::Large][bits as usize & 1]
    }

    pub fn bytes(self) -> u64 {
        [PAGE, LARGE_PAGE][self as usize]
    }
}

/// At which of its two addresses a page is within the guest's reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alias {
    Shared,
    Private,
}

/// A page is within reach at this alias alone.
#[derive(Clone, Copy)]
pub struct Mapping {
    pub alias: Alias,
    pub frame: u64,
    /// Each level's, if it is private.
    pub rights: [u8; LEVELS],
}

/// The guest's memory, and the nested tables over it. At first they map nothing.
pub trait Ram {
    fn read(&self, address: u64, bytes: &mut [u8]);
    fn write(&mut self, address: u64, bytes: &[u8]);
    /// A write of one byte that changes nothing, whatever other CPUs do.
    fn touch(&mut self, address: u64);
    fn map(&mut self, address: u64, size: Size, to: Option<Mapping>);
    /// For a short while, reads of this page's shared alias give `bytes`.
    fn show(&mut self, address: u64, bytes: &Page);
}

/// What the host serves its guest with. Widths are in bytes.
pub trait Devices {
    fn input(&mut self, port: u16, width: u64) -> u32;
    fn output(&mut self, port: u16, width: u64, value: u32);
    fn load(&mut self, address: u64, width: u64) -> u64;
    fn store(&mut self, address: u64, width: u64, value: u64);
    /// Of the CPU that asks, as is `cpuid`.
    fn msr(&self, number: u32) -> u64;
    fn cpuid(&self, leaf: u32, part: u32) -> [u32; 4];
    fn random(&mut self) -> u64;
    /// Sends that CPU an NMI.
    fn wake(&mut self, cpu: usize);
}
