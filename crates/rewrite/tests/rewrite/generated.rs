//! Random programs must behave the same when rewritten.

use std::collections::BTreeSet;

use abi::context::MAX_TICK_DISTANCE;
use iced_x86::code_asm::*;
use pageblind_rewrite::Options;

use crate::cpu::Registers;
use crate::generate;
use crate::machine::{FORMS, Form, Machine, STACK, Sample};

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

        let (blur, trace_too) = (seed % 3 != 0, seed % 3 != 1);
        let (plain, probed) = (
            Options::default(),
            Options {
                blur,
                trace: trace_too,
                changes: &[],
            },
        );
        for (budget, options) in [
            (0, plain),
            (40, plain),
            (1 << 30, plain),
            (0, probed),
            (1 << 30, probed),
        ] {
            let mut machine = Machine::probed(&sample, form, options);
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

#[test]
fn the_access_map_lists_the_pages_used() {
    // Stores and loads of `al` relative to `rip`, and a jump that starts a new block.
    let mut bytes = Vec::new();
    for (opcode, page) in [(0x88, 3), (0x8a, 2), (0x88, 4), (0xeb, 0), (0x8a, 3)] {
        let distance = page * 4096 - bytes.len() as i32 - 6;
        match opcode {
            0xeb => bytes.extend([opcode, 0]),
            _ => bytes.extend([opcode, 5].into_iter().chain(distance.to_le_bytes())),
        }
    }
    bytes.resize(5 * 4096, 0xf4);
    let sample = Sample { bytes, entry: 0 };
    for form in FORMS {
        let mut machine = Machine::probed(
            &sample,
            form,
            Options {
                blur: true,
                ..Options::default()
            },
        );
        machine.run(1 << 30);
        let first = form.base() / 4096;
        let mut pages = machine.noted_pages();
        pages.retain(|page| (first..first + 5).contains(page));
        assert_eq!(pages, [first + 2, first + 3, first + 4]);
    }
}

#[test]
fn the_access_map_follows_every_register_and_both_sides_of_a_branch() {
    let page = |number: u64| STACK + number * 4096;
    for register in [rax, rbp, r9, r10, r11, r12] {
        for skips in [0, 1] {
            let mut a = CodeAssembler::new(64).unwrap();
            let mut join = a.create_label();
            (|| {
                a.mov(register, page(1))?;
                a.mov(dl, byte_ptr(register))?;
                a.lea(register, register + 4096)?;
                a.mov(dl, byte_ptr(register))?;
                a.mov(r10, register)?;
                a.mov(edx, skips)?;
                a.test(edx, edx)?;
                a.jnz(join)?;
                a.mov(dl, byte_ptr(register + 4096))?;
                a.set_label(&mut join)?;
                a.mov(dl, byte_ptr(register + 4096))?;
                // The test's own thread needs its base back.
                a.rdfsbase(rsi)?;
                a.wrfsbase(r10)?;
                a.mov(dl, byte_ptr(2 * 4096).fs())?;
                a.wrfsbase(rsi)?;
                a.mov(dl, byte_ptr(r10 + 3 * 4096))?;
                a.hlt()
            })()
            .unwrap();
            let bytes = a.assemble(0).unwrap();
            let options = Options {
                blur: true,
                ..Options::default()
            };
            let mut machine = Machine::probed(&Sample { bytes, entry: 0 }, Form::Segment, options);
            machine.run(1 << 30);
            let mut pages = machine.noted_pages();
            pages.retain(|noted| (page(0)..page(8)).contains(&(noted * 4096)));
            assert_eq!(pages, [1, 2, 3, 4, 5].map(|number| page(number) / 4096));
        }
    }
}
