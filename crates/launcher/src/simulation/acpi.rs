//! ACPI tables for QEMU's `microvm`. Linux runs the code in such tables, so the host's own will not do.

use abi::vm::machine::{IO_APIC, LOCAL_APIC};
use acpi_tables::{
    Aml,
    aml::{Device, EISAName, IO, Interrupt, Memory32Fixed, Name, Package, ResourceTemplate},
    fadt::{FADTBuilder, Flags},
    gas::{AccessSize, AddressSpace, GAS},
    madt::{EnabledStatus, IoApic, LocalInterruptController, MADT, ProcessorLocalApic},
    rsdp::Rsdp,
    sdt::Sdt,
    xsdt::XSDT,
};

const MAKER: [u8; 6] = *b"PGBLND";
const MODEL: [u8; 8] = *b"MICROVM ";

/// Each of the eight places for a virtio device has so many bytes, and an interrupt.
const VIRTIO: u32 = 0xfeb0_0000;
const VIRTIO_BYTES: u32 = 512;
const VIRTIO_INTERRUPT: u32 = 16;
/// The registers of control and of status, and the kind of sleep that powers off.
const SLEEP: [u64; 2] = [0xfea0_0200, 0xfea0_0201];
const OFF: u8 = 5;

/// They are to lie at `address`, and start with the pointer to the rest.
pub fn tables(address: u64, cpus: usize) -> Vec<u8> {
    let mut bytes = vec![0; Rsdp::len()];
    let mut add = |table: &dyn Aml| {
        let start = bytes.len().next_multiple_of(8);
        bytes.resize(start, 0);
        table.to_aml_bytes(&mut bytes);
        address + start as u64
    };
    let mut fixed = FADTBuilder::new(MAKER, MODEL, 1)
        .flag(Flags::HwReducedAcpi)
        .dsdt_64(add(&devices()));
    [fixed.sleep_control_reg, fixed.sleep_status_reg] =
        SLEEP.map(|at| GAS::new(AddressSpace::SystemMemory, 8, 0, AccessSize::ByteAccess, at));
    let mut root = XSDT::new(MAKER, MODEL, 1);
    root.add_entry(add(&fixed.finalize()));
    root.add_entry(add(&controllers(cpus)));
    let mut pointer = Vec::new();
    Rsdp::new(MAKER, add(&root)).to_aml_bytes(&mut pointer);
    bytes[..pointer.len()].copy_from_slice(&pointer);
    bytes
}

fn controllers(cpus: usize) -> MADT {
    let local = LocalInterruptController::Address(LOCAL_APIC as u32);
    let mut table = MADT::new(MAKER, MODEL, 1, local);
    for cpu in 0..cpus as u8 {
        table.add_structure(ProcessorLocalApic::new(cpu, cpu, EnabledStatus::Enabled));
    }
    table.add_structure(IoApic::new(0, IO_APIC as u32, 0));
    table
}

fn devices() -> Sdt {
    let mut table = Sdt::new(*b"DSDT", 36, 2, MAKER, MODEL, 1);
    let mut add = |name: &str, kind: &dyn Aml, place: &dyn Aml, is_edge, number: u32| {
        let interrupt = Interrupt::new(true, is_edge, false, false, number);
        let resources = ResourceTemplate::new(vec![place, &interrupt]);
        let [kind, number, resources] = [("_HID", kind), ("_UID", &number), ("_CRS", &resources)]
            .map(|(name, value)| Name::new(name.into(), value));
        let path = format!("\\_SB_.{name}");
        Device::new(path.as_str().into(), vec![&kind, &number, &resources])
            .to_aml_bytes(&mut table);
    };
    for (name, kind, port, number) in [("COM1", "PNP0501", 0x3f8, 4), ("RTC_", "PNP0B00", 0x70, 8)]
    {
        add(
            name,
            &EISAName::new(kind),
            &IO::new(port, port, 1, 8),
            true,
            number,
        );
    }
    for index in 0..8 {
        let place = Memory32Fixed::new(true, VIRTIO + index * VIRTIO_BYTES, VIRTIO_BYTES);
        add(
            &format!("VIO{index}"),
            &"LNRO0005",
            &place,
            false,
            VIRTIO_INTERRUPT + index,
        );
    }
    Name::new("_S5_".into(), &Package::new(vec![&OFF])).to_aml_bytes(&mut table);
    table
}
