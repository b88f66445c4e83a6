//! Running rewritten code, which keeps some of the program's registers in slots.

use abi::context::{COUNTING_REGISTER, LOOKUP_REGISTER, PROBE_REGISTERS, slot};
use platform::{Cpu, Processor, Ran, Stop};
use rewrite::Entrance;

/// Has `run` call [`Processor::run`], and leaves the program's own registers in `cpu`. Says how to
/// go on.
#[inline(always)]
pub fn run_from<P: Processor>(
    (entrance, has_probes): (Entrance, bool),
    core: &mut P,
    cpu: &mut Cpu,
    run: impl FnOnce(&mut P, &mut Cpu) -> Ran,
) -> (Ran, Entrance) {
    let homes = || PROBE_REGISTERS.into_iter().filter(|_| has_probes);
    homes().for_each(|(register, home)| core.set_slot(home, cpu.gpr[usize::from(register)]));
    if has_probes {
        core.set_slot(slot::FS_BASE, cpu.fs_base);
    }
    core.set_slot(slot::LENT, entrance.lent.into());
    core.set_slot(slot::DISPLACED, cpu.gpr[COUNTING_REGISTER]);
    core.set_slot(slot::GS_BASE, cpu.gs_base);
    let ran = run(core, cpu);
    cpu.gs_base = core.slot(slot::GS_BASE);
    let lent = core.slot(slot::LENT) != 0;
    if !lent {
        cpu.gpr[COUNTING_REGISTER] = core.slot(slot::DISPLACED);
    }
    if let Stop::Miss(_) = ran.stop {
        cpu.gpr[LOOKUP_REGISTER] = core.slot(slot::LOOKUP_SPILL);
    }
    homes().for_each(|(register, home)| cpu.gpr[usize::from(register)] = core.slot(home));
    let at = ran.resume;
    (ran, Entrance { at, lent })
}
