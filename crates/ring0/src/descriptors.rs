//! The segment and interrupt tables.

use core::{arch::asm, sync::atomic::Ordering::Relaxed};

use abi::vm::machine::{DIRECT, INTERRUPTS};
use platform::cpu::{CODE_SEGMENT, STACK_SEGMENT};
use snp::save_area::feature::RESTRICTED_INJECTION;
use x86_64::{
    PrivilegeLevel, VirtAddr,
    instructions::{
        segmentation::{CS, DS, ES, SS, Segment},
        tables::{lidt, load_tss},
    },
    structures::{
        DescriptorTablePointer,
        gdt::{Descriptor, GlobalDescriptorTable, SegmentSelector},
        idt::Entry,
        tss::TaskStateSegment,
    },
};

use crate::{
    cpus::{self, stack},
    entry::{self, vector},
    global::Global,
    guest,
};

static GATES: Global<[Entry<()>; vector::COUNT]> = Global::new([Entry::missing(); _]);

/// On each CPU, before it needs them.
pub fn load() {
    let own = cpus::own();
    // SAFETY: they are this CPU's, which does not use them yet.
    let tables = unsafe { &mut *own.tables.get() };
    // With no bitmap of ports, ring 3 can use none.
    let (segments, stacks) =
        tables.write((GlobalDescriptorTable::empty(), TaskStateSegment::new()));
    stacks.privilege_stack_table[0] = VirtAddr::new(own.top(stack::ENTRY));
    stacks.interrupt_stack_table[0] = VirtAddr::new(own.top(stack::EMERGENCY));
    stacks.interrupt_stack_table[1] = VirtAddr::new(own.top(stack::INTERRUPT));
    let code = segments.append(Descriptor::kernel_code_segment());
    // SAFETY: the table is static.
    let stacks = segments.append(unsafe { Descriptor::tss_segment_unchecked(stacks) });
    segments.append(Descriptor::UserSegment(0));
    let user = [
        segments.append(Descriptor::user_data_segment()).0,
        segments.append(Descriptor::user_code_segment()).0,
    ];
    assert_eq!(user, [STACK_SEGMENT, CODE_SEGMENT]);
    let local = match guest::is_snp() {
        true => {
            segments
                .append(one_entry_ldt(DIRECT + own.exit_code.load(Relaxed)))
                .0
        }
        false => 0,
    };
    let gates = &*GATES.get();
    // SAFETY: the tables are static. With `syscall` off, a raw one in ring 3 is an invalid instruction.
    unsafe {
        segments.load_unsafe();
        CS::set_reg(code);
        SS::set_reg(SegmentSelector(0));
        DS::set_reg(SegmentSelector(0));
        ES::set_reg(SegmentSelector(0));
        asm!("lldt {:x}", in(reg) local, options(nostack, preserves_flags));
        load_tss(stacks);
        lidt(&DescriptorTablePointer {
            limit: size_of_val(gates) as u16 - 1,
            base: VirtAddr::from_ptr(gates),
        });
    }
}

/// From now on any event shuts this CPU down.
pub fn unload_gates() {
    let (limit, base) = (0, VirtAddr::zero());
    // SAFETY: no gate lies within that limit.
    unsafe { lidt(&DescriptorTablePointer { limit, base }) };
}

/// See [`crate::sensor`].
fn one_entry_ldt(base: u64) -> Descriptor {
    let (limit, present_ldt) = (7, 0x82 << 40);
    let low = limit | (base & 0xff_ffff) << 16 | present_ldt | (base >> 24 & 0xff) << 56;
    Descriptor::SystemSegment(low, base >> 32)
}

/// After the first CPU's [`load`], since each gate takes the present code segment.
pub fn fill_gates() {
    for (number, gate) in (0..).zip(&mut *GATES.get()) {
        let is_hv = number == vector::HV && guest::has(RESTRICTED_INJECTION);
        let handler = match is_hv {
            true => entry::hv_handler(),
            false => entry::stub(number),
        };
        // SAFETY: each gate leads to its own handler, and each CPU has both stacks.
        unsafe {
            let options = gate.set_handler_addr(VirtAddr::new(handler));
            match number {
                vector::NMI | vector::DOUBLE_FAULT | vector::VC => options.set_stack_index(0),
                _ if is_hv || INTERRUPTS.contains(&number) => options.set_stack_index(1),
                vector::DEBUG | vector::BREAKPOINT if guest::is_snp() => options.set_present(false),
                vector::BREAKPOINT | vector::LEAVE => {
                    options.set_privilege_level(PrivilegeLevel::Ring3)
                }
                _ => options,
            };
        }
    }
}
