//! Permuting frames that the kernel itself is using.
//!
//! The swaps are worked out first, and then played by a loop that needs no stack and never moves.
//! Oblivious: no branch or page touched depends on the permutation, or on which page was where.

use alloc::vec::Vec;
use core::{arch::global_asm, ops::Range};

use abi::{layout::PAGE_SIZE, vm::machine::DIRECT};
use defence::{Choice, Frame, Mask, PageOps};
use oblivious::Tag;
use rand_core::CryptoRng;
use ring0::tlb;

use super::tables::{ACCESSED, Entry, FRAME, Slot, Tree};

/// Blocks this large are not among the heap's pages that move.
pub const FIXED_BLOCK: usize = 256 << 10;

global_asm!(
    r#"
    .section .fixed, "ax"
    .globl pageblind_play
pageblind_play:
    cmp rdi, rsi
    jae 4f
    mov r8, [rdi]
    mov r9, [rdi + 8]
    add rdi, 40
    test r9, r9
    jnz 2f
    mov rax, [rdi - 24]
    mov [r8], rax
    jmp pageblind_play
2:  mov edx, 4096 - 64
3:  .irp at, 0, 8, 16, 24, 32, 40, 48, 56
    mov rax, [r8 + rdx + \at]
    mov rcx, [r9 + rdx + \at]
    mov r10, rax
    xor r10, rcx
    and r10, [rdi - 24]
    xor r10, [rdi - 16 + (\at & 8)]
    xor rax, r10
    xor rcx, r10
    mov [r8 + rdx + \at], rax
    mov [r9 + rdx + \at], rcx
    .endr
    sub edx, 64
    jae 3b
    jmp pageblind_play
4:  mov rax, cr3
    mov cr3, rax
    ret
    .text
"#
);

/// Two pages, whether to exchange them, and a mask for both. Or an address, zero, and a word for it.
type Step = [u64; 5];

unsafe extern "C" {
    fn pageblind_play(first: *const Step, end: *const Step);
}

#[derive(Default)]
pub struct Mover {
    steps: Vec<Step>,
}

impl Mover {
    /// Plans a random permutation of `frames`. `names` follow their pages.
    pub fn permute(&mut self, rng: &mut impl CryptoRng, frames: &[u64], names: &mut [u64]) {
        self.steps.reserve(FIXED_BLOCK.div_ceil(size_of::<Step>()));
        let number = |frame: &u64| Frame((frame / PAGE_SIZE) as u32);
        let frames = Vec::from_iter(frames.iter().map(number));
        let mut tags = Vec::from_iter(names.iter().copied().map(Tag::new));
        oblivious::permute(self, rng, &frames, &mut tags);
        for ((frame, tag), name) in frames.into_iter().zip(tags).zip(names) {
            // A page that is exchanged with itself is only masked, which takes its mask off.
            self.swap_if(frame, frame, Choice::NO, tag.mask);
            *name = tag.name;
        }
    }

    /// Plans to permute the pages of `range` that were used since they last moved, and to have
    /// their entries follow.
    pub fn permute_used(&mut self, rng: &mut impl CryptoRng, space: Tree, range: Range<u64>) {
        let mut used: Vec<(Slot, u64)> = Vec::new();
        space.for_each(range, |_, slot| {
            if slot.get() & ACCESSED != 0 {
                used.push((slot, slot.get() & FRAME));
            }
        });
        // The network shows its frames in order, so that must not be the order of addresses.
        let mut frames = alloc::vec![0; used.len()];
        for &(_, frame) in &used {
            let below = |&(_, other): &(Slot, u64)| Choice::less(other, frame).select(1, 0);
            let rank: u64 = used.iter().map(below).sum();
            for (place, own) in (0..).zip(&mut frames) {
                *own = Choice::equal(place, rank).select(frame, *own);
            }
        }
        let mut origins = frames.clone();
        self.permute(rng, &frames, &mut origins);
        for (slot, old) in used {
            let pick = |new, (&frame, &origin)| Choice::equal(origin, old).select(frame, new);
            let new = frames.iter().zip(&origins).fold(0, pick);
            let entry = Entry::encode(slot.get() & !(FRAME | ACCESSED) | new);
            self.steps.push([slot.as_ptr() as u64, 0, entry, 0, 0]);
        }
    }

    pub fn forget_plans(&mut self) {
        self.steps.clear();
    }

    /// Does all that was planned, and flushes the TLB.
    ///
    /// # Safety
    /// Whatever points to the permuted frames, and has no planned change, must be set right
    /// before it is used.
    pub unsafe fn play(&mut self) {
        let Range { start, end } = self.steps.as_ptr_range();
        tlb::withdraw();
        tlb::withdraw_from_ring0();
        tlb::announce(tlb::root());
        // SAFETY: the caller's promise. The steps lie in a fixed block, and the loop in a fixed page.
        unsafe { pageblind_play(start, end) };
        self.steps.clear();
    }
}

impl PageOps for Mover {
    fn zero(&mut self, _: Frame) {
        unreachable!("a permutation only swaps")
    }

    fn copy(&mut self, _: Frame, _: Frame, _: Mask) {
        unreachable!("a permutation only swaps")
    }

    fn swap_if(&mut self, a: Frame, b: Frame, swap: Choice, Mask([low, high]): Mask) {
        let [a, b] = [a, b].map(|frame| DIRECT + u64::from(frame.0) * PAGE_SIZE);
        self.steps.push([a, b, swap.select(!0, 0), low, high]);
    }
}
