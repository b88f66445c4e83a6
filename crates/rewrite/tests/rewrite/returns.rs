//! Return sites that have no pad, and all the ways that lead to one or just miss it.

use abi::layout::{BARE, NEAR};
use iced_x86::IcedError;
use iced_x86::code_asm::*;
use pageblind_rewrite::{Image, Options};

use crate::cpu::STATUS_FLAGS;
use crate::machine::{Form, Machine, Sample};

type Done = Result<(), IcedError>;

/// `lead` bytes, a call of `callee`, and a site that can be entered at any of its first bytes.
fn calling(lead: usize, callee: impl Fn(&mut CodeAssembler) -> Done) -> Sample {
    let mut a = CodeAssembler::new(64).unwrap();
    let mut function = a.create_label();
    (|| {
        (0..lead).try_for_each(|_| a.clc())?;
        a.call(function)?;
        (0..4).try_for_each(|_| a.cmc())?;
        a.pushfq()?;
        a.pop(rdx)?;
        a.and(edx, STATUS_FLAGS as i32)?;
        a.hlt()?;
        a.set_label(&mut function)?;
        // Sets the overflow flag, which `lahf` does not carry.
        a.mov(bl, 0x7f)?;
        a.add(bl, 1)?;
        callee(&mut a)
    })()
    .unwrap();
    let bytes = a.assemble(0).unwrap();
    Sample { bytes, entry: 0 }
}

/// Compares all forms of a segment with the native run, and says how many fragments each needed.
fn fragments(sample: &Sample) -> usize {
    let mut native = Machine::native(sample, Form::Segment);
    let (_, expected) = native.trace();
    drop(native);
    let mut counts = Vec::new();
    for (blur, trace) in [(false, false), (true, false), (false, true), (true, true)] {
        for budget in [0, 1 << 30] {
            let mut options = Options::default();
            (options.blur, options.trace) = (blur, trace);
            let mut machine = Machine::probed(sample, Form::Segment, options);
            let image = Image::parse(&machine.images[0].2).unwrap();
            assert_eq!(
                image.entries().filter(|(_, pad)| pad & BARE != 0).count(),
                1
            );
            assert_eq!(machine.run(budget), expected, "{options:?} {budget}");
            counts.push(machine.images.len() - 1);
        }
    }
    counts.dedup();
    assert_eq!(counts.len(), 1);
    counts[0]
}

#[test]
fn a_changed_return_address_is_followed_with_the_flags() {
    for lead in 0..4 {
        for further in 0..4 {
            let sample = calling(lead, |a| {
                a.pop(rsi)?;
                a.lea(rsi, rsi + further)?;
                a.push(rsi)?;
                a.ret()
            });
            assert_eq!(fragments(&sample), usize::from(further != 0));
        }
    }
}

#[test]
fn a_return_that_pops_and_a_change_of_stacks_need_no_fragment() {
    for lead in 0..4 {
        assert_eq!(fragments(&calling(lead, |a| a.ret_1(16))), 0);
        let leap = calling(lead, |a| {
            a.mov(rsi, qword_ptr(rsp))?;
            a.lea(rdi, rsp + 8)?;
            a.mov(rsp, rdi)?;
            a.jmp(rsi)
        });
        assert_eq!(fragments(&leap), 0);
    }
}

#[test]
fn any_other_jump_to_a_return_site_costs_one_fragment() {
    let sample = calling(0, |a| a.pop(rsi).and_then(|()| a.jmp(rsi)));
    assert_eq!(fragments(&sample), 1);
}

#[test]
fn an_address_that_shares_a_sites_entry_is_not_taken_for_it() {
    for distance in [
        NEAR.end,
        2 * NEAR.end,
        1 << 32,
        1 << 63,
        NEAR.end.wrapping_neg(),
    ] {
        let sample = calling(0, |a| {
            a.mov(rsi, distance)?;
            a.add(qword_ptr(rsp), rsi)?;
            a.ret()
        });
        let stop = Machine::rewritten(&sample, Form::Segment).run(1 << 30);
        let wanted = (Form::Segment.base() + 5).wrapping_add(distance);
        assert_eq!((stop.signal, stop.registers.rip), (libc::SIGSEGV, wanted));
    }
}

#[test]
fn returns_are_charged_exactly_and_leave_in_time() {
    // Each call is of the code after its own site, so all returns come in a row.
    const DEPTH: u64 = 300;
    let mut bytes = vec![0xe8, 1, 0, 0, 0, 0xf4];
    // call; inc eax; ret
    bytes.extend([0xe8, 3, 0, 0, 0, 0xff, 0xc0, 0xc3].repeat(DEPTH as usize));
    bytes.push(0xc3);
    let sample = Sample { bytes, entry: 0 };
    for budget in [0, 1, 2, 40, 100] {
        let mut machine = Machine::rewritten(&sample, Form::Segment);
        let first = machine.registers.general[0] as u32;
        machine.run(budget);
        assert_eq!(machine.charged, 3 * DEPTH + 3);
        let done = machine
            .ticks
            .iter()
            .map(|tick| tick.general[0] as u32 - first);
        let done = Vec::from_iter(done.chain([DEPTH as u32]));
        let longest = done.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap();
        assert!(
            u64::from(longest) <= (budget / 2).max(1),
            "{budget}: {longest}"
        );
    }
}
