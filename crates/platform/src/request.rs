//! One call for Linux, with a private copy of everything it points to.

use alloc::vec::Vec;
use core::ops::Range;

use abi::calls::{Errno, Sysno};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// Larger buffers are given back after their call.
const KEPT_BYTES: usize = 16 << 20;

/// Aligned as `O_DIRECT` wants its buffers.
#[derive(Clone, FromBytes, IntoBytes, Immutable)]
#[repr(C, align(4096))]
struct Block([u8; 4096]);

/// Pointers are offsets into the data until [`Request::place`] says where Linux sees it.
#[derive(Default)]
pub struct Request {
    number: u32,
    args: [u64; 6],
    pointer_args: [bool; 6],
    /// Where the data holds a pointer, and the offset that it points to.
    inner_pointers: Vec<(usize, usize)>,
    holes: Vec<Range<usize>>,
    blocks: Vec<Block>,
    used: usize,
}

impl Request {
    pub fn number(&self) -> u32 {
        self.number
    }

    #[inline]
    pub fn data(&self) -> &[u8] {
        &self.blocks.as_bytes()[..self.used]
    }

    #[inline]
    pub fn data_mut(&mut self) -> &mut [u8] {
        &mut self.blocks.as_mut_bytes()[..self.used]
    }

    /// Whole pages of the data that stand for memory which the program lacks. Linux must fault
    /// there, and then answers as it would have answered the program.
    #[inline]
    pub fn holes(&self) -> &[Range<usize>] {
        &self.holes
    }

    /// The arguments, for a Linux that sees the data at `base`.
    #[inline(always)]
    pub fn place(&mut self, base: u64) -> [u64; 6] {
        let data = self.blocks.as_mut_bytes();
        for &(at, target) in &self.inner_pointers {
            data[at..at + 8].copy_from_slice(&(base + target as u64).to_le_bytes());
        }
        core::array::from_fn(|i| self.args[i] + if self.pointer_args[i] { base } else { 0 })
    }

    /// Starts over. Arguments that are not set stay zero, so stray registers never cross.
    #[inline]
    pub fn begin(&mut self, number: Sysno) {
        if self.blocks.as_bytes().len() > KEPT_BYTES {
            self.blocks = Vec::new();
        }
        self.number = number.id() as u32;
        self.args = [0; 6];
        self.pointer_args = [false; 6];
        self.inner_pointers.clear();
        self.holes.clear();
        self.used = 0;
    }

    pub fn get(&self, index: usize) -> u64 {
        self.args[index]
    }

    pub fn set(&mut self, index: usize, value: u64) {
        self.args[index] = value;
        self.pointer_args[index] = false;
    }

    pub fn point(&mut self, index: usize, at: usize) {
        self.args[index] = at as u64;
        self.pointer_args[index] = true;
    }

    /// The offset that an argument points to, unless it is null or a number.
    pub fn pointer(&self, index: usize) -> Option<usize> {
        self.pointer_args[index].then_some(self.args[index] as usize)
    }

    pub fn point_within(&mut self, at: usize, target: usize) {
        self.inner_pointers.push((at, target));
    }

    /// The offset that the pointer at `at` points to, unless it is null.
    pub fn inner_pointer(&self, at: usize) -> Option<usize> {
        let found = self.inner_pointers.iter().find(|(own, _)| *own == at);
        found.map(|&(_, target)| target)
    }

    /// Room for `length` bytes, which may hold what earlier calls sent or received.
    #[inline]
    pub fn reserve(&mut self, length: usize) -> Result<usize, Errno> {
        let at = self.used.next_multiple_of(8);
        let blocks = (at + length).div_ceil(size_of::<Block>()).max(1);
        if blocks > self.blocks.len() {
            self.grow(blocks)?;
        }
        self.used = at + length;
        Ok(at)
    }

    /// Room for `length` bytes, of which all from `reach` on lie in a hole.
    #[cold]
    pub fn reserve_with_hole(&mut self, reach: usize, length: usize) -> Result<usize, Errno> {
        let used = self.used.next_multiple_of(8);
        let start = (used + reach).next_multiple_of(size_of::<Block>());
        let end = (start + length - reach).next_multiple_of(size_of::<Block>());
        self.reserve(end - used)?;
        self.holes.push(start..end);
        Ok(start - reach)
    }

    #[cold]
    fn grow(&mut self, blocks: usize) -> Result<(), Errno> {
        // Fresh zeros cost nothing until they are touched, and a large read may fill few.
        let mut larger = Block::new_vec_zeroed(blocks).map_err(|_| Errno::ENOMEM)?;
        larger.as_mut_bytes()[..self.used].copy_from_slice(self.data());
        self.blocks = larger;
        Ok(())
    }

    pub fn reserve_zeroed(&mut self, length: usize) -> Result<usize, Errno> {
        let at = self.reserve(length)?;
        self.bytes_mut(at, length).fill(0);
        Ok(at)
    }

    pub fn push(&mut self, bytes: &[u8]) -> Result<usize, Errno> {
        let at = self.reserve(bytes.len())?;
        self.bytes_mut(at, bytes.len()).copy_from_slice(bytes);
        Ok(at)
    }

    pub fn push_string(&mut self, string: &[u8]) -> Result<usize, Errno> {
        let at = self.reserve_zeroed(string.len() + 1)?;
        self.bytes_mut(at, string.len()).copy_from_slice(string);
        Ok(at)
    }

    pub fn bytes(&self, at: usize, length: usize) -> &[u8] {
        &self.data()[at..at + length]
    }

    /// A string that was pushed, without its NUL.
    pub fn string(&self, at: usize) -> &[u8] {
        let mut parts = self.data()[at..].split(|&byte| byte == 0);
        parts.next().unwrap_or_default()
    }

    pub fn bytes_mut(&mut self, at: usize, length: usize) -> &mut [u8] {
        &mut self.data_mut()[at..at + length]
    }

    pub fn value<T: FromBytes + IntoBytes>(&self, at: usize) -> T {
        let mut value = T::new_zeroed();
        value
            .as_mut_bytes()
            .copy_from_slice(self.bytes(at, size_of::<T>()));
        value
    }
}
