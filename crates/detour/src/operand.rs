//! An instruction that works on a copy of its operand, which sweeps fetch and put back.

use alloc::vec::Vec;

use iced_x86::{
    CodeSize, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};

use crate::{
    Unfit,
    routines::{self, LABELS},
    text::{Decoded, decode},
    writer::{LOAD, RED_ZONE, Writer},
};

const LARGEST: usize = 64;
/// The frame, as `routines.s` has it. The copy lies somewhere in its room.
const COPY: i32 = 24;
const SPARE: i32 = 48;
const ROOM: i32 = 256;

/// Those that a ModRM byte can name alone.
const SPARES: [Register; 6] = {
    use Register::*;
    [RSI, RDI, RBX, RCX, RDX, RAX]
};

pub fn write(out: &mut Writer, record: u32, site: &Decoded) -> Result<(), Unfit> {
    let instruction = &site.instruction;
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(instruction);
    let uses = |register| {
        (info.used_registers().iter()).any(|used| used.register().full_register() == register)
    };
    let [operand] = info.used_memory() else {
        return Err("it does not have one operand in memory");
    };
    let size = operand.memory_size().size();
    let is_stored = match operand.access() {
        _ if !is_plain(instruction) || uses(Register::RSP) => None,
        _ if operand.address_size() != CodeSize::Code64 || !(1..=LARGEST).contains(&size) => None,
        OpAccess::Read => Some(false),
        OpAccess::Write | OpAccess::ReadWrite => Some(true),
        _ => None,
    };
    let is_stored = is_stored.ok_or("it is no plain load or store")?;
    let spare = SPARES.into_iter().find(|&spare| !uses(spare));
    let redirected = spare.and_then(|spare| Some((spare.number() as u8, redirect(site, spare)?)));
    let (spare, redirected) = redirected.ok_or("its operand cannot be replaced")?;
    let offset = i32::try_from(operand.displacement() as i64).map_err(|_| "it lies too high")?;
    let number = |register: Register| register.is_gpr64().then(|| register.number() as u8);
    let index = number(operand.index()).map(|index| (index, operand.scale()));

    out.move_stack(-RED_ZONE - ROOM);
    out.push(spare);
    out.on_memory(&[0x8d], spare, (number(operand.base()), index), offset);
    out.move_stack(COPY - SPARE);
    out.push(spare);
    out.push_number(size as u32);
    out.push_number(record);
    out.call(routines::address(LABELS.load));
    out.on_stack(LOAD, spare, COPY);
    out.put(&redirected);
    if is_stored {
        out.call(routines::address(LABELS.store));
    }
    out.on_stack(LOAD, spare, SPARE);
    out.move_stack(SPARE + 8 + ROOM + RED_ZONE);
    out.go_back(instruction.next_ip());
    Ok(())
}

/// Whether it touches just what its operand names, and would do the same to a copy.
fn is_plain(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let is_special = match instruction.mnemonic() {
        Bt | Btc | Btr | Bts => instruction.op1_kind() == OpKind::Register,
        Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq => true,
        Xchg | Xlatb | Clflush | Clflushopt | Clwb | Movdiri => true,
        _ => instruction.has_lock_prefix() || instruction.has_op_mask() || instruction.is_vsib(),
    };
    (0..instruction.op_count()).any(|index| instruction.op_kind(index) == OpKind::Memory)
        && instruction.flow_control() == FlowControl::Next
        && !matches!(instruction.segment_prefix(), Register::FS | Register::GS)
        && !instruction.is_ip_rel_memory_operand()
        && !is_special
}

/// The same instruction on the memory that `pointer` points to.
fn redirect(site: &Decoded, pointer: Register) -> Option<Vec<u8>> {
    let mut bytes = site.bytes().to_vec();
    let is_prefix = |byte: &u8| {
        matches!(
            byte,
            0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x66 | 0xf2 | 0xf3
        )
    };
    let start = bytes.iter().position(|byte| !is_prefix(byte))?;
    // Drops the bits that extend a base and an index. VEX and EVEX have them inverted.
    let (prefixes, rest) = bytes.split_at_mut(start);
    if let Some(rex @ 0x40..=0x4f) = prefixes.last_mut() {
        *rex &= !3;
    }
    if let [0xc4 | 0x62, extensions, ..] = rest {
        *extensions |= 0x60;
    }
    let modrm = start
        + match rest {
            [0x62, ..] => 5,
            [0xc4, ..] => 4,
            [0xc5, ..] | [0x0f, 0x38 | 0x3a, ..] => 3,
            [0x0f, ..] => 2,
            _ => 1,
        };
    let old = *bytes.get(modrm)?;
    let has_sib = old & 7 == 4;
    let displacement = match old >> 6 {
        0 if bytes.get(modrm + usize::from(has_sib))? & 7 != 5 => 0,
        1 => 1,
        _ => 4,
    };
    let after = bytes.get(modrm + 1 + usize::from(has_sib) + displacement..)?;
    let bytes = [
        &bytes[..modrm],
        &[old & 0x38 | pointer.number() as u8],
        after,
    ]
    .concat();

    // The decoder confirms that nothing else has changed.
    let (found, mut expected) = (decode(&bytes, 0), site.instruction);
    expected.set_memory_base(pointer);
    expected.set_memory_index(Register::None);
    expected.set_memory_index_scale(1);
    expected.set_memory_displacement64(0);
    expected.set_memory_displ_size(0);
    (found == expected && found.len() == bytes.len()).then_some(bytes)
}
