//! The frame that Linux builds for a signal handler on x86-64.

use abi::calls::Errno;
use linux_raw_sys::general::{SA_ONSTACK, SS_AUTODISARM, SS_DISABLE, SS_ONSTACK};
use platform::{
    Platform, SignalInfo, Trap,
    cpu::{
        CODE_SEGMENT, Cpu, PROGRAM_FLAGS, RAX, RBP, RBX, RCX, RDI, RDX, RED_ZONE, RSI, RSP,
        STACK_SEGMENT, VECTOR_SIZE,
    },
};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::Action;
use crate::{
    error::{Result, ensure},
    memory::Space,
};

/// The order of the registers in a `sigcontext`.
const ORDER: [usize; 16] = [
    8, 9, 10, 11, 12, 13, 14, 15, RDI, RSI, RBP, RBX, RDX, RAX, RCX, RSP,
];
const DIRECTION: u64 = 0x400;
const USER_SEGMENTS: [u16; 4] = [CODE_SEGMENT, 0, 0, STACK_SEGMENT];
/// `UC_FP_XSTATE`, `UC_SIGCONTEXT_SS` and `UC_STRICT_RESTORE_SS`.
const CONTEXT_FLAGS: u64 = 7;
/// Where the vector state describes its own size, and the marks that say it does.
const DESCRIPTION: usize = 464;
const FIRST_MAGIC: u32 = 0x4650_5853;
const LAST_MAGIC: u32 = 0x4650_5845;

/// Linux's `stack_t`. No size means no stack.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct AlternateStack {
    pub base: u64,
    pub flags: u32,
    padding: u32,
    pub size: u64,
}

impl AlternateStack {
    pub fn holds(&self, pointer: u64) -> bool {
        self.flags & SS_AUTODISARM == 0 && pointer > self.base && pointer - self.base <= self.size
    }

    /// As `sigaltstack` reports it.
    pub fn seen_from(&self, pointer: u64) -> Self {
        let state = if self.size == 0 {
            SS_DISABLE
        } else {
            u32::from(self.holds(pointer)) * SS_ONSTACK
        };
        Self {
            flags: self.flags | state,
            ..*self
        }
    }

    pub fn replace(&mut self, new: Self, pointer: u64) -> Result<()> {
        ensure(!self.holds(pointer), Errno::EPERM)?;
        *self = match new.flags & !SS_AUTODISARM {
            SS_DISABLE => Self::default(),
            0 | SS_ONSTACK if new.size < 2048 => return Err(Errno::ENOMEM.into()),
            0 | SS_ONSTACK => Self {
                flags: new.flags & SS_AUTODISARM,
                padding: 0,
                ..new
            },
            _ => return Err(Errno::EINVAL.into()),
        };
        Ok(())
    }
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Context {
    flags: u64,
    link: u64,
    stack: AlternateStack,
    registers: [u64; 16],
    rip: u64,
    rflags: u64,
    segments: [u16; 4],
    error: u64,
    vector_number: u64,
    old_mask: u64,
    fault_address: u64,
    vector_state: u64,
    reserved: [u64; 8],
    mask: u64,
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Frame {
    return_address: u64,
    context: Context,
    info: SignalInfo,
}

/// What a signal interrupts, apart from the registers.
pub struct Interrupted {
    pub rip: u64,
    pub mask: u64,
}

/// Saves the thread's state on its stack, and sets the registers for the handler.
pub fn push<P: Platform>(
    space: &mut Space<P>,
    cpu: &mut Cpu,
    alternate: &mut AlternateStack,
    interrupted: Interrupted,
    action: Action,
    (info, trap): (SignalInfo, Trap),
) -> Result<()> {
    let pointer = cpu.gpr[RSP];
    let switches = action.has(SA_ONSTACK) && alternate.size != 0 && !alternate.holds(pointer);
    let top = if switches {
        alternate.base.wrapping_add(alternate.size)
    } else {
        pointer.wrapping_sub(RED_ZONE)
    };
    let vector_at = top.wrapping_sub(VECTOR_SIZE as u64 + 4) & !63;
    let frame_at = (vector_at.wrapping_sub(size_of::<Frame>() as u64) & !15).wrapping_sub(8);
    let stays_within = !(switches || alternate.holds(pointer)) || frame_at > alternate.base;
    ensure(stays_within, Errno::EFAULT)?;

    let mut vector = cpu.explicit_vector();
    let features = space.platform.vector_features() as u32;
    let description = [
        FIRST_MAGIC,
        VECTOR_SIZE as u32 + 4,
        features,
        0,
        VECTOR_SIZE as u32,
    ];
    vector[DESCRIPTION..][..size_of_val(&description)].copy_from_slice(description.as_bytes());
    space.write(vector_at, &vector)?;
    space.put(vector_at + VECTOR_SIZE as u64, LAST_MAGIC)?;
    let context = Context {
        flags: CONTEXT_FLAGS,
        stack: alternate.seen_from(pointer),
        registers: ORDER.map(|register| cpu.gpr[register]),
        rip: interrupted.rip,
        rflags: cpu.flags,
        segments: USER_SEGMENTS,
        error: trap.error,
        vector_number: trap.vector,
        old_mask: interrupted.mask,
        fault_address: if trap.vector == Trap::PAGE_FAULT {
            trap.address
        } else {
            0
        },
        vector_state: vector_at,
        mask: interrupted.mask,
        ..Context::new_zeroed()
    };
    space.put(
        frame_at,
        Frame {
            return_address: action.restorer,
            context,
            info,
        },
    )?;

    if alternate.flags & SS_AUTODISARM != 0 {
        *alternate = AlternateStack::default();
    }
    cpu.gpr[RSP] = frame_at;
    cpu.gpr[RAX] = 0;
    cpu.gpr[RDI] = info.signal as u64;
    cpu.gpr[RSI] = frame_at + core::mem::offset_of!(Frame, info) as u64;
    cpu.gpr[RDX] = frame_at + core::mem::offset_of!(Frame, context) as u64;
    cpu.flags &= !DIRECTION;
    cpu.reset_vector();
    Ok(())
}

/// Takes the state back from the frame whose return address was just popped.
pub fn pop<P: Platform>(
    space: &mut Space<P>,
    cpu: &mut Cpu,
    alternate: &mut AlternateStack,
) -> Result<Interrupted> {
    let context: Context = space.get(cpu.gpr[RSP])?;
    match space.get_unless_null(context.vector_state)? {
        Some(vector) => cpu.set_vector(&vector, space.platform.vector_features()),
        None => cpu.reset_vector(),
    }
    for (register, value) in ORDER.into_iter().zip(context.registers) {
        cpu.gpr[register] = value;
    }
    cpu.flags = cpu.flags & !PROGRAM_FLAGS | context.rflags & PROGRAM_FLAGS;
    // Linux, too, lets a bad alternate stack pass here.
    _ = alternate.replace(context.stack, cpu.gpr[RSP]);
    Ok(Interrupted {
        rip: context.rip,
        mask: context.mask,
    })
}
