//! QEMU's devices. They are the guest's to use, and none is the simulator's.

use core::{
    arch::{asm, x86_64::__cpuid_count},
    fmt::{self, Write},
};

use pageblind_simulator::{
    board::Devices,
    layout::{APIC_COMMAND, DEVICES, REGION, REGION_REGISTER, STOP_PORT},
};
use spin::mutex::SpinMutex;
use x86_64::{
    instructions::{port::Port, random::RdRand},
    registers::model_specific::Msr,
};

const APIC_ADDRESSEE: u64 = APIC_COMMAND + 0x10;
const SEND_NMI: u64 = 0x4400;

pub struct Qemu;

pub const APIC_ID: u64 = pageblind_simulator::layout::LOCAL_APIC + 0x20;
/// In a command, it names the sender, all, or all others.
const SHORTHAND: u64 = 3 << 18;

fn own_id() -> u32 {
    Qemu.load(APIC_ID, 4) as u32 >> 24
}

impl Qemu {
    fn send(&mut self, cpu: usize, command: u64) {
        const IS_LOGICAL: u64 = 1 << 11;
        // The guest may be between its own two writes.
        let guests = self.load(APIC_ADDRESSEE, 4);
        self.store(APIC_ADDRESSEE, 4, (cpu as u64) << 24);
        self.store(APIC_COMMAND, 4, command & !(SHORTHAND | IS_LOGICAL));
        self.store(APIC_ADDRESSEE, 4, guests);
    }
}

impl Devices for Qemu {
    fn input(&mut self, port: u16, width: u64) -> u32 {
        // SAFETY: a guest that has a device overwrite the simulator only spoils its own run.
        unsafe {
            match width {
                1 => Port::<u8>::new(port).read().into(),
                2 => Port::<u16>::new(port).read().into(),
                _ => Port::new(port).read(),
            }
        }
    }

    fn output(&mut self, port: u16, width: u64, value: u32) {
        // SAFETY: as for `input`.
        unsafe {
            match width {
                1 => Port::new(port).write(value as u8),
                2 => Port::new(port).write(value as u16),
                _ => Port::new(port).write(value),
            }
        }
    }

    fn load(&mut self, address: u64, width: u64) -> u64 {
        assert!(DEVICES.contains(&address) && address.is_multiple_of(width));
        // SAFETY: it is mapped and aligned, and no memory.
        unsafe {
            match width {
                1 => (address as *const u8).read_volatile().into(),
                2 => (address as *const u16).read_volatile().into(),
                4 => (address as *const u32).read_volatile().into(),
                _ => (address as *const u64).read_volatile(),
            }
        }
    }

    fn store(&mut self, address: u64, width: u64, value: u64) {
        assert!(DEVICES.contains(&address) && address.is_multiple_of(width));
        // QEMU would take the CPU that first had this ID for the sender.
        if address == APIC_COMMAND && value & SHORTHAND != 0 && own_id() == 0 {
            let cpus = match (value & SHORTHAND) >> 18 {
                1 => 0..1,
                2 => 0..count_cpus(),
                _ => 1..count_cpus(),
            };
            return cpus.for_each(|cpu| self.send(cpu, value));
        }
        let is_region = (address, value) == (REGION_REGISTER, REGION.start >> 32);
        let value = value << u32::from(is_region);
        // SAFETY: as for `load`.
        unsafe {
            match width {
                1 => (address as *mut u8).write_volatile(value as u8),
                2 => (address as *mut u16).write_volatile(value as u16),
                4 => (address as *mut u32).write_volatile(value as u32),
                _ => (address as *mut u64).write_volatile(value),
            }
        }
    }

    fn msr(&self, number: u32) -> u64 {
        match number {
            // MTRRs are on, as a PC's firmware leaves them. Else Linux 6.1 has no PAT, and stops.
            0x2ff => 0x806,
            // The APIC's place, and whether this CPU is the first.
            0x1b => 0xfee0_0800 | u64::from(own_id() == 0) << 8,
            // x2APIC's, which fault.
            0x800..0x900 => 0,
            // SAFETY: QEMU gives zero for any other that it does not know.
            _ => unsafe { Msr::new(number).read() },
        }
    }

    fn cpuid(&self, leaf: u32, part: u32) -> [u32; 4] {
        // SAFETY: every x86-64 CPU has `cpuid`. Newer compilers know that.
        #[allow(unused_unsafe)]
        let answer = unsafe { __cpuid_count(leaf, part) };
        let (ebx, edx) = match leaf {
            1 => (answer.ebx & 0xff_ffff | own_id() << 24, answer.edx),
            0xb => (answer.ebx, own_id()),
            _ => (answer.ebx, answer.edx),
        };
        [answer.eax, ebx, answer.ecx, edx]
    }

    fn random(&mut self) -> u64 {
        (RdRand::new().and_then(RdRand::get_u64)).expect("QEMU has RDRAND")
    }

    fn wake(&mut self, cpu: usize) {
        self.send(cpu, SEND_NMI);
    }
}

impl Write for Qemu {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        (text.bytes()).for_each(|byte| self.output(STOP_PORT, 1, byte.into()));
        Ok(())
    }
}

/// The guest's. The first call asks QEMU's fw_cfg.
pub fn count_cpus() -> usize {
    static COUNT: SpinMutex<Option<usize>> = SpinMutex::new(None);
    *COUNT.lock().get_or_insert_with(|| {
        Qemu.output(0x510, 2, 5);
        Qemu.input(0x511, 1) as usize - 1
    })
}

/// Says why, and ends QEMU by a triple fault.
pub fn stop(why: fmt::Arguments) -> ! {
    static FIRST: SpinMutex<()> = SpinMutex::new(());
    let _first = FIRST.lock();
    _ = writeln!(Qemu, "{why}");
    // SAFETY: nothing runs after it.
    unsafe { asm!("lidt [{}]", "ud2", in(reg) &[0_u16; 5], options(noreturn)) }
}
