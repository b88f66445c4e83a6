//! The instructions that read the time, the core's number or randomness.

use platform::{cpu::{RAX, RBX, RCX, RDX}, Platform};
use abi::{context::slot, trace::Question};
use linux_raw_sys::general::CLOCK_MONOTONIC;

use crate::{state::Shield};

const STATUS_FLAGS: u64 = 0x8d5;
const CARRY: u64 = 1;
/// The time stamp counts as if at 3 GHz.
const CYCLES_PER_NANOSECOND: u64 = 3;

impl<P: Platform> Shield<P> {
    pub(super) fn answer(&mut self, question: Question) {
        if let Some(recorder) = &mut self.recorder {
            recorder.work(1);
        }
        let now = self.clock(CLOCK_MONOTONIC).unwrap_or_default();
        let cpu = &mut self.task.threads[self.task.current].cpu;
        match question {
            Question::TimeStamp | Question::TimeStampAndCore => {
                let cycles = now.wrapping_mul(CYCLES_PER_NANOSECOND);
                (cpu.gpr[RAX], cpu.gpr[RDX]) = (cycles & 0xffff_ffff, cycles >> 32);
                if question == Question::TimeStampAndCore {
                    cpu.gpr[RCX] = 0;
                }
            }
            // The fields that name the core which ran it.
            Question::Identity => match self.space.platform.slot(slot::LEAF) as u32 {
                1 => cpu.gpr[RBX] &= 0x00ff_ffff,
                0xb | 0x1f | 0x8000_0026 => cpu.gpr[RDX] = 0,
                0x8000_001e => {
                    cpu.gpr[RAX] = 0;
                    cpu.gpr[RBX] &= !0xff;
                    cpu.gpr[RCX] &= !0xff;
                }
                _ => {}
            },
            Question::Core { register } => cpu.gpr[usize::from(register)] = 0,
            Question::Random { register, bytes } => {
                let [a, b, c, d, e, f, g, h, ..] = self.random.seed(&mut self.space.platform);
                let value = u64::from_le_bytes([a, b, c, d, e, f, g, h]) >> (64 - 8 * bytes);
                let register = &mut cpu.gpr[usize::from(register)];
                *register = value | if bytes == 2 { *register & !0xffff } else { 0 };
                cpu.flags = cpu.flags & !STATUS_FLAGS | CARRY;
            }
        }
    }
}
