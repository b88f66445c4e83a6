//! Random programs must behave the same when rewritten.

use std::collections::BTreeSet;

use abi::context::MAX_TICK_DISTANCE;

use crate::cpu::Registers;
use crate::generate;
use crate::machine::{Form, Machine, Sample};

fn check(form: Form) {
    for seed in 0..80 {
        let sample = generate::sample(seed);
        let mut native = Machine::native(&sample, form);
        let (trace, stop) = native.trace();
        let memory = native.live_memory();
        drop(native);
        assert_eq!(
            sample.bytes[(stop.registers.rip - form.base()) as usize],
            0xf4
        );

        for budget in [0, 40, 1 << 30] {
            let mut machine = Machine::rewritten(&sample, form);
            assert_eq!(machine.run(budget), stop, "seed {seed}, budget {budget}");
            assert!(
                machine.live_memory() == memory,
                "seed {seed}, budget {budget}"
            );
            if budget == 0 {
                machine.ticks.push(stop.registers);
                let bounded = ticks_are_close(&sample, form, &trace, &machine.ticks);
                assert!(bounded, "seed {seed}");
            }
        }
    }
}

/// Whether each tick shows a state of the native run, soon enough after the one before.
fn ticks_are_close(sample: &Sample, form: Form, trace: &[Registers], ticks: &[Registers]) -> bool {
    let is_dropped = |state: &&Registers| {
        let code = &sample.bytes[(state.rip - form.base()) as usize..];
        code[0] == 0x90 || code.starts_with(&[0xf3, 0x0f, 0x1e, 0xfa])
    };
    let key = |state: &Registers| (state.rip, state.general, state.xmm);
    // A loop can repeat a state, so a tick has several possible positions.
    let mut positions = BTreeSet::from([0]);
    for tick in ticks {
        let reach = positions.iter().flat_map(|&from| {
            let limit = trace.len().min(from + MAX_TICK_DISTANCE as usize);
            // A tick before dropped instructions maps to the one after them.
            from..=limit + trace[limit..].iter().take_while(is_dropped).count()
        });
        let matches = |&at: &usize| trace.get(at).is_some_and(|state| key(state) == key(tick));
        positions = reach.filter(matches).collect();
    }
    positions.contains(&(trace.len() - 1))
}

#[test]
fn segments_match_native() {
    check(Form::Segment);
}

#[test]
fn near_fragments_match_native() {
    check(Form::NearFragments);
}

#[test]
fn far_fragments_match_native() {
    check(Form::FarFragments);
}
