//! Running rewritten code, which keeps some of the program's registers in slots.

use platform::{cpu::Cpu, Platform, Ran, Stop};
use abi::context::{COUNTING_REGISTER, LOOKUP_REGISTER, slot};
use rewrite::Entrance;


/// Has `run` call [`Processor::run`], and leaves the program's own registers in `cpu`. Says how to
/// go on.
#[inline(always)]
pub fn run_from<P: Platform>(
    entrance: Entrance,
    platform: &mut P,
    cpu: &mut Cpu,
    run: impl FnOnce(&mut P, &mut Cpu) -> Ran,
) -> (Ran, Entrance) {
    platform.set_slot(slot::LENT, entrance.lent.into());
    platform.set_slot(slot::DISPLACED, cpu.gpr[COUNTING_REGISTER]);
    let ran = run(platform, cpu);
    let lent = platform.slot(slot::LENT) != 0;
    if !lent {
        cpu.gpr[COUNTING_REGISTER] = platform.slot(slot::DISPLACED);
    }
    if let Stop::Miss(_) = ran.stop {
        cpu.gpr[LOOKUP_REGISTER] = platform.slot(slot::LOOKUP_SPILL);
    }
    let at = ran.resume;
    (ran, Entrance { at, lent })
}
