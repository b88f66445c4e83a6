//! The instructions that read the time, the core's number or randomness.

use abi::{context::slot, trace::Question};
use linux_raw_sys::general::CLOCK_MONOTONIC;
use platform::{
    Cpu, Platform, Ran, Stop,
    cpu::{RAX, RBX, RCX, RDX},
};

use super::Recorder;
use crate::{own, random::Random};

const STATUS_FLAGS: u64 = 0x8d5;
const CARRY: u64 = 1;
/// The time stamp counts as if at 3 GHz.
const CYCLES_PER_NANOSECOND: u64 = 3;

impl Recorder {
    /// After a run. Answers the instruction that has ended it, if one has.
    pub fn follow_run(
        &mut self,
        platform: &mut impl Platform,
        random: &mut Random,
        cpu: &mut Cpu,
        ran: &mut Ran,
    ) {
        self.work(ran.instructions);
        let Some(question) = Question::decode(platform.slot(slot::QUESTION) as u32) else {
            return;
        };
        platform.set_slot(slot::QUESTION, 0);
        ran.stop = Stop::Tick;
        self.work(1);
        let now = match self.state.fixed_time {
            true => self.time(CLOCK_MONOTONIC),
            false => own::now(platform).unwrap_or_default(),
        };
        match question {
            Question::TimeStamp | Question::TimeStampAndCore => {
                let cycles = now.wrapping_mul(CYCLES_PER_NANOSECOND);
                (cpu.gpr[RAX], cpu.gpr[RDX]) = (cycles & 0xffff_ffff, cycles >> 32);
                if question == Question::TimeStampAndCore {
                    cpu.gpr[RCX] = 0;
                }
            }
            // The fields that name the core which ran it.
            Question::Identity => match platform.slot(slot::LEAF) as u32 {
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
                let [a, b, c, d, e, f, g, h, ..] = random.seed(platform);
                let value = u64::from_le_bytes([a, b, c, d, e, f, g, h]) >> (64 - 8 * bytes);
                let register = &mut cpu.gpr[usize::from(register)];
                *register = value | if bytes == 2 { *register & !0xffff } else { 0 };
                cpu.flags = cpu.flags & !STATUS_FLAGS | CARRY;
            }
        }
    }
}
