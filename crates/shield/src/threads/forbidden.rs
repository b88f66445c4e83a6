//! The legal instructions that rewritten code leaves to the shield.

use alloc::{format, string::String};

use linux_raw_sys::general::{SEGV_ACCERR, SEGV_MAPERR, SIGSEGV};
use platform::{
    Access, Platform, Trap,
    cpu::{CODE_SEGMENT, LONGEST_INSTRUCTION, PROGRAM_FLAGS, RSP, STACK_SEGMENT},
};
use rewrite::{Far, Forbidden};

use super::{Position, Scheduler};
use crate::error::{Error, Result, recover};

/// Linux's segment for 32-bit code.
const CODE_32: u16 = 0x23;

/// Or the fault that it ends with.
type Attempt<T> = core::result::Result<T, Trap>;

/// Where a far transfer leads.
struct Destination {
    address: u64,
    segment: u16,
    stack: u64,
    flags: u64,
}

impl<P: Platform> Scheduler<'_, P> {
    /// The current thread has met an `invalid` instruction at `address`, which may stand for a legal one.
    pub fn meet_invalid(&mut self, address: u64, invalid: Trap) -> Result<()> {
        let mut bytes = [0; LONGEST_INSTRUCTION as usize];
        let length = self
            .space
            .extent(address, LONGEST_INSTRUCTION, Access::READ);
        let bytes = &mut bytes[..length as usize];
        _ = recover(self.space.read(address, bytes))?;
        let cpu = &self.threads.current().cpu;
        let (far, width) =
            match rewrite::examine(bytes, address, &cpu.gpr, [cpu.fs_base, cpu.gs_base]) {
                None => return self.force(invalid),
                Some(Forbidden::Privileged) => return self.force(Trap::general()),
                Some(Forbidden::Unsupported(name)) => return Err(self.unsupported(name, address)),
                Some(Forbidden::Far(far, width)) => (far, width),
            };
        match self.follow(far, width)? {
            Ok(to) if to.segment == CODE_SEGMENT => {
                let thread = self.threads.current();
                thread.cpu.gpr[RSP] = to.stack;
                thread.cpu.flags = thread.cpu.flags & !PROGRAM_FLAGS | to.flags & PROGRAM_FLAGS;
                thread.position = Position::Original(to.address);
                Ok(())
            }
            Ok(to) if to.segment == CODE_32 => {
                Err(self.unsupported("a far transfer to 32-bit code", address))
            }
            Ok(_) => self.force(Trap::general()),
            Err(fault) => self.force(fault),
        }
    }

    fn follow(&mut self, far: Far, width: u64) -> Result<Attempt<Destination>> {
        let cpu = &self.threads.current().cpu;
        let (stack, flags) = (cpu.gpr[RSP], cpu.flags);
        let (from, length) = match far {
            Far::Jump(pointer) | Far::Call(pointer, _) => (pointer, width + 2),
            Far::Return(_) => (stack, 2 * width),
            Far::InterruptReturn => (stack, 5 * width),
        };
        let mut bytes = [0; 40];
        if recover(self.space.read(from, &mut bytes[..length as usize]))?.is_err() {
            return Ok(Err(self.page_fault(from, length, Access::READ)));
        }
        let word = |index: usize| {
            let word = bytes
                .iter()
                .skip(index * width as usize)
                .take(width as usize);
            word.rfold(0, |word, &byte| word << 8 | u64::from(byte))
        };
        let mut to = Destination {
            address: word(0),
            segment: word(1) as u16,
            stack,
            flags,
        };
        match far {
            Far::Jump(_) => {}
            Far::Call(_, back) => {
                to.stack = stack.wrapping_sub(2 * width);
                let words = [back, CODE_SEGMENT.into()].map(u64::to_le_bytes);
                let frame = words
                    .each_ref()
                    .map(|word| &word[..width as usize])
                    .concat();
                if recover(self.space.write(to.stack, &frame))?.is_err() {
                    return Ok(Err(self.page_fault(to.stack, 2 * width, Access::WRITE)));
                }
            }
            Far::Return(more) => to.stack = stack.wrapping_add(2 * width + u64::from(more)),
            Far::InterruptReturn if word(4) as u16 != STACK_SEGMENT => {
                return Ok(Err(Trap::general()));
            }
            Far::InterruptReturn => (to.flags, to.stack) = (word(2), word(3)),
        }
        Ok(Ok(to))
    }

    fn page_fault(&mut self, start: u64, length: u64, need: Access) -> Trap {
        let address = start.wrapping_add(self.space.extent(start, length, need));
        let code = self
            .space
            .area(address)
            .map_or(SEGV_MAPERR, |_| SEGV_ACCERR);
        Trap {
            signal: SIGSEGV as u8,
            code: code as i32,
            address,
            vector: Trap::PAGE_FAULT,
            error: u64::from(need.write) * Trap::WRITE,
        }
    }

    fn unsupported(&self, name: &str, address: u64) -> Error {
        let span = self.space.area(address).and_then(|area| area.file.as_ref());
        let place = span.map_or(format!("{address:#x}"), |span| {
            let offset = span.bytes(&(address..address)).start;
            format!(
                "offset {offset:#x} of {}",
                String::from_utf8_lossy(&span.file.name)
            )
        });
        Error::failed(format!(
            "stopped: the program ran {name}, at {place}; pageblind does not support that"
        ))
    }
}
