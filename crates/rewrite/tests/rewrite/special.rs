//! Faults, exits, forbidden instructions and the life of fragments.

use abi::layout::{CODE, PAGE_SIZE};
use pageblind_rewrite::{Error, Image, Options, Surroundings, rewrite_fragment};

use crate::cpu::{RSP, STATUS_FLAGS};
use crate::generate;
use crate::machine::{FORMS, Form, Machine, STACK, STACK_TOP, SYSCALL, Sample};

const HLT: u8 = 0xf4;

fn sample(code: &[u8]) -> Sample {
    Sample {
        bytes: [code, &[HLT]].concat(),
        entry: 0,
    }
}

#[test]
fn faults_map_back_to_the_native_state() {
    let call = [0xe8, 1, 0, 0, 0, HLT];
    let call_register = [0x48, 0x8d, 0x05, 2, 0, 0, 0, 0xff, 0xd0];
    let cases: [(&[u8], u64); 14] = [
        (&[0x90, 0x48, 0x8b, 0x04, 0x25, 8, 0, 0, 0], STACK_TOP), // nop; mov rax, [8]
        (&[0x48, 0x03, 0x35, 0, 0, 0, 1], STACK_TOP),             // add rsi, [rip + 16 MiB]
        (&[0x48, 0x8d, 0x35, 0, 0, 0, 0x80], STACK_TOP),          // lea rsi, [rip - 2 GiB]
        (&[0xff, 0x25, 0, 0, 0, 1], STACK_TOP),                   // jmp [rip + 16 MiB]
        (&[0xff, 0x15, 0, 0, 0, 0xf0], STACK_TOP),                // call [rip - 256 MiB]
        (&[0xff, 0x14, 0x25, 8, 0, 0, 0], STACK_TOP),             // call [8]
        (&[0x31, 0xc9, 0xf7, 0xf1], STACK_TOP),                   // xor ecx, ecx; div ecx
        (&[0xf8, 0xcc, 0x90], STACK_TOP),                         // clc; int3; nop
        (&[0x0f, 0x0b], STACK_TOP),                               // ud2
        (&[0x06], STACK_TOP),                                     // undefined
        (&[0xc3], STACK - 8),
        (&call, STACK),
        (&call_register, STACK),
        (&[0xe8, 0, 0, 0, 0], STACK),
    ];
    for form in FORMS {
        for (code, rsp) in cases {
            let mut native = Machine::native(&sample(code), form);
            native.registers.general[RSP] = rsp;
            let (_, expected) = native.trace();
            drop(native);
            let mut machine = Machine::rewritten(&sample(code), form);
            machine.registers.general[RSP] = rsp;
            let mut stop = machine.run(0);
            if code[..2.min(code.len())] == [0x48, 0x03] {
                // The flags are dead before an addition.
                stop.registers.flags = expected.registers.flags;
            }
            assert_eq!(stop, expected, "{form:?} {code:x?}");
        }
    }
}

#[test]
fn overflow_by_the_extra_word_of_a_call_maps_to_the_call() {
    let call_stack_top = [0xff, 0x14, 0x24];
    for form in FORMS {
        for code in [&[0xe8, 1, 0, 0, 0, HLT][..], &call_stack_top] {
            let mut machine = Machine::rewritten(&sample(code), form);
            machine.registers.general[RSP] = STACK + 8;
            let before = machine.registers;
            let stop = machine.run(0);
            assert_eq!(stop.signal, libc::SIGSEGV);
            assert_eq!(
                (stop.registers.rip, stop.registers.general),
                (before.rip, before.general)
            );
        }
    }
}

#[test]
fn syscall_exits_with_the_return_address_in_rcx() {
    for form in FORMS {
        let mut machine = Machine::rewritten(&sample(&[0x0f, 0x05, 0x90]), form);
        let mut expected = machine.registers;
        expected.rip += 2;
        expected.general[1] = expected.rip;
        expected.flags &= STATUS_FLAGS;
        let stop = machine.run(0);
        assert_eq!((stop.signal, stop.registers), (SYSCALL, expected));
    }
}

#[test]
fn ways_out_of_rewritten_code_are_undefined() {
    let cases: [&[u8]; 8] = [
        &[0x65, 0x8e, 0x20], // mov fs, gs:[rax]
        &[0x8e, 0xe8],       // mov gs, eax
        &[0x0f, 0xa9],       // pop gs
        &[0xcd, 0x80],       // int 0x80
        &[0x0f, 0x34],       // sysenter
        &[0xff, 0x2c, 0x24], // jmp far [rsp]
        &[0xcb],             // retf
        &[0x48, 0xcf],       // iretq
    ];
    for form in FORMS {
        for code in cases {
            let stop = Machine::rewritten(&sample(code), form).run(0);
            assert_eq!(
                (stop.signal, stop.registers.rip),
                (libc::SIGILL, form.base()),
                "{code:x?}"
            );
        }
    }
}

#[test]
fn transactions_abort() {
    for form in FORMS {
        let stop = Machine::rewritten(&sample(&[0xc7, 0xf8, 1, 0, 0, 0, HLT]), form).run(0);
        assert_eq!(
            (stop.registers.rip, stop.registers.general[0]),
            (form.base() + 7, 0)
        );
    }
}

#[test]
fn indirect_operands_can_be_relative_to_fs() {
    // mov rax, fs:[0]; sub rbx, rax; jmp fs:[rbx]; hlt
    let code = [
        0x64, 0x48, 0x8b, 0x04, 0x25, 0, 0, 0, 0, 0x48, 0x29, 0xc3, 0x64, 0xff, 0x23, HLT,
    ];
    for form in FORMS {
        let mut machine = Machine::rewritten(&sample(&code), form);
        let end = form.base() + code.len() as u64;
        machine.stack.write(STACK, &end.to_le_bytes());
        machine.registers.general[3] = STACK;
        assert_eq!(machine.run(0).registers.rip, end);
    }
}

#[test]
fn straight_code_is_charged_exactly() {
    // 400 times inc eax
    let mut machine = Machine::rewritten(&sample(&[0xff, 0xc0].repeat(400)), Form::Segment);
    machine.run(1 << 30);
    assert_eq!(machine.charged, 401);
}

#[test]
fn retired_pads_forward_to_the_rest_of_their_chain() {
    for form in [Form::NearFragments, Form::FarFragments] {
        // hlt; mov al, 1
        let mut machine = Machine::rewritten(&sample(&[HLT, 0xb0, 1]), form);
        let al_from = |machine: &mut Machine, offset| {
            machine.registers.rip = form.base() + offset;
            machine.registers.general[0] = 0;
            machine.run(0).registers.general[0]
        };
        assert_eq!((al_from(&mut machine, 0), al_from(&mut machine, 1)), (0, 1));
        machine.memory.write(form.base() + 2, &[2]);
        for (image, images_after) in [(1, 3), (0, 4)] {
            let (at, _, bytes) = &machine.images[image];
            for retired in Image::parse(bytes).unwrap().retire(*at) {
                assert_eq!(retired.next, if image == 1 { CODE.start as u32 } else { 0 });
                machine.code.write(retired.pad.into(), &retired.patch);
            }
            assert_eq!((al_from(&mut machine, 0), al_from(&mut machine, 1)), (0, 2));
            assert_eq!(machine.images.len(), images_after);
        }
    }
}

#[test]
fn fragments_fit_any_place_in_a_page() {
    let sample = generate::sample(1);
    let mut machine = Machine::rewritten(&sample, Form::FarFragments);
    let entry = machine.registers.rip;
    for offset in (0..PAGE_SIZE as usize).step_by(16) {
        let at = CODE.start as u32 + offset as u32;
        let bytes = rewrite_fragment(entry, at, Options::default(), &mut machine).unwrap();
        let image = Image::parse(&bytes).unwrap();
        let mut code = vec![0; image.code_len() as usize];
        image.link(0, at, &mut code).unwrap();
        assert!(
            code.iter()
                .skip(4095 - offset)
                .step_by(4096)
                .all(|&byte| byte == 0xc3)
        );
        assert_eq!(image.link(0, at + 16, &mut code), Err(Error::BadPlacement));
    }
    assert_eq!(
        rewrite_fragment(8, CODE.start as u32, Options::default(), &mut machine),
        Err(Error::NoCode(8))
    );
}

#[test]
fn any_bytes_make_a_fragment() {
    let mut machine = Machine::rewritten(&generate::sample(2), Form::FarFragments);
    let base = Form::FarFragments.base();
    for entry in (base..).take_while(|&at| at < base + 5000) {
        if machine.code(entry, &mut [0]) == 1 {
            let bytes =
                rewrite_fragment(entry, CODE.start as u32, Options::default(), &mut machine)
                    .unwrap();
            assert_eq!(
                Image::parse(&bytes).unwrap().entries().next().unwrap().0 / 4,
                entry / 4
            );
        }
    }
}
