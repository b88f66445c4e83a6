//! The end of a page: a jump to the next, an island with the rarely run stubs of its code, and the
//! refill's `ret`.

use abi::context::slot;
use abi::layout::PAGE_SIZE;

use super::{Assembler, Destination, Field, Saved};
use crate::x86;

/// Room on every page for the jump off it, and for all shared ends of stubs.
const PAGE_OVERHEAD: usize = 5 + 62;

/// Lending `r11`, or taking it back.
const HANDOVER_SIZE: usize = 24;

#[derive(Clone, Copy)]
pub enum Stub {
    /// Leaves for the runtime because the counter has run out.
    Tick { saved: Saved, resume: Destination },
    /// Passes a lookup on to the next pad, or to the runtime.
    Miss { next: Option<Destination> },
    /// Drops the return address that primed the predictor, and enters the pad in `rax`.
    Dispatch,
    /// Goes on with a branch to where `r11` is in other hands.
    Handover { lent: bool, to: Destination },
}

impl Stub {
    /// Its size without the end that it shares.
    fn size(self) -> usize {
        match self {
            Self::Tick { .. } => 17,
            Self::Miss { next: Some(_) } => 8,
            Self::Miss { next: None } => 0,
            Self::Dispatch => 7,
            Self::Handover { .. } => HANDOVER_SIZE + 5,
        }
    }
}

impl Assembler {
    pub fn branch_to_stub(&mut self, opcode: &[u8], stub: Stub) {
        self.put(opcode);
        self.put(&[0; 4]);
        self.island.push((self.here(), stub));
        self.island_size += stub.size();
    }

    pub fn stubs(&self) -> usize {
        self.island.len()
    }

    /// Has the ticks since there were so many `stubs` go on here.
    pub fn resume_here(&mut self, stubs: usize) {
        let here = Destination::Offset(self.here());
        for (_, stub) in &mut self.island[stubs..] {
            if let Stub::Tick { resume, .. } = stub {
                *resume = here;
            }
        }
    }

    /// Whether the page has room for its stubs, and for the jump off it.
    pub fn fits(&self) -> bool {
        self.part.code.len() + self.island_size + PAGE_OVERHEAD <= self.page_end
    }

    pub fn turn_page(&mut self) {
        self.branch(x86::JUMP, Destination::Offset(self.page_end as u32 + 1));
        self.end_page();
    }

    /// A segment's parts are whole pages.
    pub fn end(&mut self) {
        match self.fixed_at {
            0 if self.part.code.is_empty() => {}
            0 => self.end_page(),
            _ => self.write_island(),
        }
    }

    fn end_page(&mut self) {
        self.write_island();
        self.has_overrun |= self.part.code.len() > self.page_end;
        self.part.code.resize(self.page_end, x86::INT3);
        self.put(&[x86::RET]);
        self.page_end += PAGE_SIZE as usize;
    }

    fn write_island(&mut self) {
        let (mut tick_exits, mut miss_exit) = ([None; 3], None);
        for (branch_end, stub) in core::mem::take(&mut self.island) {
            let mut start = self.here();
            match stub {
                Stub::Tick { saved, resume } => {
                    self.set_resume(resume);
                    if let Some(exit) = tick_exits[saved as usize] {
                        self.branch(x86::JUMP, Destination::Offset(exit));
                    } else {
                        tick_exits[saved as usize] = Some(self.here());
                        self.restore_flags(saved);
                        x86::exit(self.code(), slot::ON_TICK);
                    }
                }
                Stub::Miss { next: Some(next) } => {
                    self.put(x86::FLAGS_FROM_AX);
                    self.branch(x86::JUMP, next);
                }
                Stub::Miss { next: None } => {
                    start = *miss_exit.get_or_insert_with(|| {
                        self.put(x86::FLAGS_FROM_AX);
                        x86::exit(self.code(), slot::ON_MISS);
                        start
                    });
                }
                Stub::Dispatch => {
                    self.put(x86::DROP_WORD);
                    self.put(x86::JUMP_TO_RAX);
                }
                Stub::Handover { lent, to } => {
                    self.hand_over(lent);
                    self.branch(x86::JUMP, to);
                }
            }
            self.fixups
                .push((branch_end - 4, Field::Near, Destination::Offset(start)));
        }
        self.island_size = 0;
    }
}
