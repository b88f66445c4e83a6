//! The places that Linux may patch in running code, and what each may hold.

use alloc::vec::Vec;

use crate::{
    Description, Frames, Refusal, Result, Span,
    code::Code,
    memory::Table,
    x86::{self, CALL, ESCAPE, JUMP, NOP, NOPS, RETURN, SHORT_JUMP, TRAP},
};

pub const LONGEST: usize = 6;
/// Stands for a call to a function that returns zero.
const CLEAR_RESULT: [u8; 5] = [0x2e, 0x2e, 0x2e, 0x31, 0xc0];
const TRAMPOLINE_BYTES: u64 = 8;

#[derive(Clone, Copy)]
pub enum Site {
    /// Of a static key: nothing, or a jump to its one target.
    Switch {
        target: u64,
        is_short: bool,
    },
    /// The others are of static calls.
    Call,
    Jump,
    Branch {
        condition: u8,
    },
}

/// The tables of the kernel or of a module.
pub struct Lists {
    pub static_keys: Table,
    pub static_calls: Table,
    pub trampolines: Span,
}

impl Lists {
    /// But for those whose code is gone. `start` gives the two bytes at an address.
    pub fn sites(&self, start: impl Fn(u64) -> Option<[u8; 2]>) -> Vec<(u64, Site)> {
        let switches = self.static_keys.entries(16).filter_map(|entry| {
            let (address, target) = (entry.pointer(0), entry.pointer(4));
            let is_short = matches!(start(address)?, [SHORT_JUMP, _] | [0x66, NOP]);
            Some((address, Site::Switch { target, is_short }))
        });
        let calls = self.static_calls.entries(8).filter_map(|entry| {
            let (address, is_tail) = (entry.pointer(0), entry.pointer(4) & 1 != 0);
            let site = match start(address)? {
                _ if !is_tail => Site::Call,
                [ESCAPE, condition] => Site::Branch { condition },
                _ => Site::Jump,
            };
            Some((address, site))
        });
        let trampolines = (0..self.trampolines.length() / TRAMPOLINE_BYTES)
            .map(|index| self.trampolines.start + index * TRAMPOLINE_BYTES)
            .filter_map(|address| start(address).map(|_| (address, Site::Jump)));
        switches.chain(calls).chain(trampolines).collect()
    }
}

impl Site {
    pub fn length(self) -> usize {
        match self {
            Self::Switch { is_short: true, .. } => 2,
            Self::Branch { .. } => LONGEST,
            _ => 5,
        }
    }
}

pub struct Judge<'a, F> {
    pub kernel: &'a Description,
    pub code: &'a Code,
    pub frames: &'a F,
}

impl<F: Frames> Judge<'_, F> {
    pub fn permits(&self, site: Site, address: u64, bytes: &[u8]) -> bool {
        let leads_to = |returns: &[u64]| {
            x86::target(address, bytes).is_some_and(|target| {
                (target != 0 && returns.contains(&target)) || self.is_function(target)
            })
        };
        let (thunk, plain) = (self.kernel.return_thunk, self.kernel.plain_return);
        match site {
            Site::Switch { target, is_short } => {
                let short = target.wrapping_sub(address).wrapping_sub(2) as u8;
                bytes == NOPS[site.length()]
                    || match is_short {
                        true => bytes == [SHORT_JUMP, short],
                        false => bytes == x86::branch(JUMP, address, target),
                    }
            }
            Site::Call if bytes == NOPS[5] || bytes == CLEAR_RESULT => true,
            Site::Call => bytes[0] == CALL && leads_to(&[]),
            Site::Jump => bytes == RETURN || bytes[0] == JUMP && leads_to(&[thunk]),
            Site::Branch { condition } => {
                bytes[..2] == [ESCAPE, condition] && leads_to(&[thunk, plain])
            }
        }
    }

    /// Linux patches in three steps: a trap over the first byte, the other bytes, and the first.
    pub fn permits_step(&self, site: Site, address: u64, old: &[u8], new: &[u8]) -> Result<()> {
        let mut whole = new.to_vec();
        let may_start = |first| {
            whole[0] = first;
            self.permits(site, address, &whole)
        };
        let firsts = [CALL, JUMP, SHORT_JUMP, ESCAPE, 0x66, 0x2e, RETURN[0]];
        let is_permitted = match new[0] {
            TRAP => old[1..] == new[1..] || firsts.into_iter().any(may_start),
            _ => self.permits(site, address, new),
        };
        is_permitted.then_some(()).ok_or(Refusal::Unlisted)
    }

    /// With any target, Linux could spell a short instruction of its own in the distance.
    fn is_function(&self, address: u64) -> bool {
        let mut bytes = [0; 65];
        let padding = (self.kernel.padding as usize).min(bytes.len() - 1);
        let (start, bytes) = (address.wrapping_sub(padding as u64), &mut bytes[..=padding]);
        self.code.read(self.frames, start, bytes).is_ok()
            && bytes[..padding].iter().all(|&byte| byte == NOP)
    }
}
