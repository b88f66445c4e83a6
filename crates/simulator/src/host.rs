//! The host's duties: it answers VMGEXIT, by the MSR's protocol and by the page's.

use snp::{
    ghcb::{
        FEATURES,
        Field::{self, First, Rax, Rbx, Rcx, Rdx, Scratch, Second},
        Ghcb, HAS_INBOXES, HAS_LEVELS, MOST_CHANGES, TO_PRIVATE, TO_SHARED, TOO_FEW_PAGES, VERSION,
        code, creation, short,
    },
    inbox,
    message::Message,
    reason::Reason,
};
use zerocopy::{IntoBytes, transmute};

use crate::{
    board::{Alias, Devices, Ram, Size},
    conduct::Conduct,
    cpu::{Cpu, Order},
    cpuid,
    firmware::Firmware,
    ghcb::Request,
    hostile::Hostile,
    layout::{APIC_COMMAND, C_BIT, DEVICES, LEVELS, LOCAL_APIC, PAGE, STOP_PORT, SWITCHES_MSR},
    memory::Memory,
    report::CERTIFICATES,
    stop::{Result, Stop, ensure},
};

const FRAME: u64 = (1 << 52) - PAGE;
const OFFERED: u64 = FEATURES | HAS_INBOXES | HAS_LEVELS;

/// The host, while it serves one CPU.
pub struct Host<'a, 'rmp, R, D> {
    pub memory: &'a mut Memory<'rmp, R>,
    pub devices: &'a mut D,
    pub firmware: &'a mut Firmware,
    pub hostile: &'a mut Hostile,
    pub cpus: &'a mut [Cpu],
    pub caller: usize,
    /// The launch's.
    pub features: u64,
    /// How often a CPU has asked for another level. `None` until one has a level below VMPL0.
    pub switches: &'a mut Option<u64>,
}

impl<R: Ram, D: Devices> Host<'_, '_, R, D> {
    pub fn serve(&mut self) -> Result {
        let level = self.cpus[self.caller].level();
        let request = level.ghcb_msr;
        let data = request - request % PAGE;
        let reply = match request % PAGE {
            0x000 => {
                ensure(
                    level.registered_ghcb == Some(data),
                    Stop::NotRegistered(data),
                )?;
                let reply = self.serve_page(&Request::read(self.memory, data)?)?;
                return self.memory.write(Alias::Shared, data, &reply);
            }
            short::INFORMATION => 0x001 | VERSION << 48 | 1 << 32 | u64::from(C_BIT) << 24,
            short::CPUID => {
                let register = request >> 30 & 3;
                let answer = cpuid::answer(self.devices, (request >> 32) as u32, 0);
                0x005 | register << 30 | u64::from(answer[register as usize]) << 32
            }
            // It prefers no place for the GHCB.
            short::PREFERRED_PLACE => 0x011 | !0 << 12,
            short::REGISTER => {
                level.registered_ghcb = Some(data);
                0x013 | data
            }
            short::STATE_CHANGE => {
                self.change_state(request & FRAME, Size::Small, request >> 52)?;
                0x015
            }
            short::RUN_LEVEL => {
                self.switch(request >> 32)?;
                0x017
            }
            short::FEATURES => 0x081 | OFFERED << 12,
            short::TERMINATION => return Err(terminated(request >> 12)),
            other => return Err(Stop::NotModelled("the MSR protocol's request", other)),
        };
        self.cpus[self.caller].level().ghcb_msr = reply;
        Ok(())
    }

    fn serve_page(&mut self, request: &Request) -> Result<Ghcb> {
        let mut reply = request.reply();
        match request.get(Field::Code)? {
            code::CPUID => {
                let (leaf, part) = (request.get(Rax)? as u32, request.get(Rcx)? as u32);
                let answer = cpuid::answer(self.devices, leaf, part);
                for (field, value) in [Rax, Rbx, Rcx, Rdx].into_iter().zip(answer) {
                    reply.set(field, value.into());
                }
            }
            code::PORT => self.use_port(request, &mut reply)?,
            code::MSR if request.get(First)? == 0 => {
                let value = match request.get(Rcx)? as u32 {
                    SWITCHES_MSR => self.switches.unwrap_or(0),
                    number => self.devices.msr(number),
                };
                reply.set(Rax, value & 0xffff_ffff);
                reply.set(Rdx, value >> 32);
            }
            // The MSRs that matter are in the save area. Others could unseat the simulator.
            code::MSR => _ = (request.get(Rcx)?, request.get(Rax)?, request.get(Rdx)?),
            // As KVM answers a hypercall that it does not know.
            code::VMMCALL => reply.set(Rax, -1000_i64 as u64),
            // QEMU has no caches.
            code::WBINVD => {}
            kind @ (code::MMIO_READ | code::MMIO_WRITE) => {
                self.use_device(request, kind == code::MMIO_WRITE)?
            }
            code::NMI_COMPLETE => self.cpus[self.caller].is_in_nmi = false,
            code::AP_HOLD => self.order(self.caller, Order::Hold)?,
            code::STATE_CHANGE => self.change_states(request.get(Scratch)?)?,
            code::MESSAGE => reply.set(Second, self.relay(request)?),
            code::EXTENDED_MESSAGE if request.get(Rbx)? == 0 => {
                // The certificates need a page.
                reply.set(Rbx, 1);
                reply.set(Second, TOO_FEW_PAGES);
            }
            code::EXTENDED_MESSAGE => {
                self.give_certificates(request.get(Rax)?)?;
                reply.set(Second, self.relay(request)?);
            }
            code::AP_CREATION => self.create(request)?,
            code::RUN_LEVEL => self.switch(request.get(First)?)?,
            code::INBOX if request.get(First)? == inbox::SET => {
                let page = request.get(Second)?;
                ensure(page % PAGE == 0, Stop::BadRequest("has a misaligned inbox"))?;
                self.memory.check(Alias::Shared, page, PAGE)?;
                self.cpus[self.caller].inbox = Some(page);
                reply.set(Second, page);
            }
            code::HOST_FEATURES => reply.set(Second, OFFERED),
            code::TERMINATION => return Err(terminated(request.get(First)?)),
            other => return Err(Stop::NotModelled("the GHCB's request", other)),
        }
        if self.hostile.has_struck(Conduct::FalseReply) {
            reply.set(First, 1);
        }
        Ok(reply)
    }

    fn use_port(&mut self, request: &Request, reply: &mut Ghcb) -> Result {
        let access = request.get(First)?;
        let (port, width) = ((access >> 16) as u16, access >> 4 & 7);
        let (is_input, is_string) = (access & 1 != 0, access & 4 != 0);
        ensure(width.is_power_of_two(), Stop::BadRequest("has no width"))?;
        let mut transfer = |value: u32| match is_input {
            _ if port == STOP_PORT => u32::MAX,
            true => self.devices.input(port, width),
            false => {
                self.devices.output(port, width, value);
                value
            }
        };
        match (is_string, is_input) {
            (false, true) => reply.set(Rax, transfer(0).into()),
            (false, false) => _ = transfer(request.get(Rax)? as u32),
            (true, _) => {
                let (buffer, count) = (request.get(Scratch)?, request.get(Second)?);
                for address in (0..count).map(|index| buffer + index * width) {
                    let (mut value, width) = (0_u32, width as usize);
                    let bytes = &mut value.as_mut_bytes()[..width];
                    self.memory.read_into(Alias::Shared, address, bytes)?;
                    let value = transfer(value);
                    (self.memory).write(Alias::Shared, address, &value.as_bytes()[..width])?;
                }
            }
        }
        Ok(())
    }

    fn use_device(&mut self, request: &Request, is_write: bool) -> Result {
        let (address, width) = (request.get(First)?, request.get(Second)?);
        let buffer = request.get(Scratch)?;
        let is_whole = matches!(width, 1 | 2 | 4 | 8) && address % width == 0;
        ensure(
            is_whole,
            Stop::BadRequest("has a bad width for its address"),
        )?;
        let (mut value, is_device) = (0_u64, DEVICES.contains(&address));
        if !is_write {
            value = if is_device {
                self.devices.load(address, width)
            } else {
                !0
            };
            return (self.memory).write(Alias::Shared, buffer, &value.as_bytes()[..width as usize]);
        }
        let bytes = &mut value.as_mut_bytes()[..width as usize];
        self.memory.read_into(Alias::Shared, buffer, bytes)?;
        let cpu = &mut self.cpus[self.caller];
        if cpu.is_above(self.switches.is_some()) && address / PAGE == LOCAL_APIC / PAGE {
            let Some((index, vector)) = cpu.apic.store(address, value) else {
                return Ok(());
            };
            self.cpu(index)?.apic.waiting.insert(vector);
            self.cpus[index].wake(index, self.devices);
            return Ok(());
        }
        // SMI, INIT and SIPI would take a CPU out of the simulator. A guest uses AP creation.
        let is_reset = address == APIC_COMMAND && matches!(value >> 8 & 7, 2 | 5 | 6);
        if is_device && !is_reset {
            self.devices.store(address, width, value);
        }
        Ok(())
    }

    fn change_states(&mut self, list: u64) -> Result {
        let [next, last]: [u16; 2] = self.memory.read(Alias::Shared, list)?;
        ensure(
            usize::from(last) < MOST_CHANGES,
            Stop::BadRequest("has too many pages"),
        )?;
        for index in next..=last {
            let place = list + 8 + 8 * u64::from(index);
            let entry: u64 = self.memory.read(Alias::Shared, place)?;
            self.change_state(
                entry & FRAME,
                Size::from_bit(entry >> 56),
                entry >> 52 & 0xf,
            )?;
            self.memory.write(Alias::Shared, list, &(index + 1))?;
        }
        Ok(())
    }

    fn change_state(&mut self, address: u64, size: Size, operation: u64) -> Result {
        let is_aligned = address.is_multiple_of(size.bytes());
        ensure(is_aligned, Stop::BadRequest("has a misaligned large page"))?;
        match operation {
            TO_PRIVATE => (self.hostile).convert(self.memory, address, size, Alias::Private),
            TO_SHARED => (self.hostile).convert(self.memory, address, size, Alias::Shared),
            // Hints to split and to join.
            3 | 4 => Ok(()),
            _ => Err(Stop::BadRequest("has an unknown change of state")),
        }
    }

    /// Gives the firmware's status.
    fn relay(&mut self, request: &Request) -> Result<u64> {
        let (from, to) = (request.get(First)?, request.get(Second)?);
        ensure(
            (from | to) % PAGE == 0,
            Stop::BadRequest("has a misaligned message"),
        )?;
        let mut message: Message = self.memory.read(Alias::Shared, from)?;
        if let Some(refusal) = self.firmware.answer(&mut message)? {
            return Ok(refusal.into());
        }
        let reply = match self.hostile.conduct {
            Conduct::ReplayMessage => self.hostile.first_reply.get_or_insert(message),
            _ => &message,
        };
        self.memory.write(Alias::Shared, to, reply).map(|()| 0)
    }

    fn give_certificates(&mut self, table: u64) -> Result {
        const ENTRY: u64 = 24;
        let mut offset = ENTRY * (CERTIFICATES.len() as u64 + 1);
        self.memory
            .write(Alias::Shared, table, &[0_u8; PAGE as usize])?;
        for (index, (guid, certificate)) in (0..).zip(CERTIFICATES) {
            let [high, low]: [u64; 2] = transmute!(guid.to_be_bytes());
            let entry = [high, low, offset | (certificate.len() as u64) << 32];
            (self.memory).write(Alias::Shared, table + index * ENTRY, &entry)?;
            (self.memory).write(Alias::Shared, table + offset, certificate)?;
            offset += certificate.len() as u64;
        }
        Ok(())
    }

    /// A CPU that runs another level meets the new save area when it asks for this one.
    fn create(&mut self, request: &Request) -> Result {
        let wish = request.get(First)?;
        let (index, vmpl, kind) = (
            (wish >> 32) as usize,
            level(wish >> 16 & 0xffff)?,
            wish & 0xffff,
        );
        let save_area = match kind {
            _ if self.hostile.conduct == Conduct::KeepSaveArea => return Ok(()),
            creation::LATER | creation::NOW => {
                let is_same = request.get(Rax)? == self.features;
                ensure(
                    is_same,
                    Stop::BadRequest("has other features than the launch"),
                )?;
                Some(request.get(Second)?)
            }
            creation::DESTROY => None,
            other => return Err(Stop::NotModelled("the AP creation of kind", other)),
        };
        if vmpl != 0 {
            self.switches.get_or_insert(0);
        }
        let cpu = self.cpu(index)?;
        cpu.levels[vmpl].next_save_area = save_area;
        if save_area.is_none() {
            cpu.levels[vmpl].save_area = None;
        }
        match kind != creation::LATER && cpu.vmpl.is_none_or(|own| own == vmpl) {
            true => self.order(index, Order::Run(vmpl)),
            false => Ok(()),
        }
    }

    fn switch(&mut self, vmpl: u64) -> Result {
        let is_own = self.cpus[self.caller].level().save_area.is_some();
        ensure(
            is_own,
            Stop::NotModelled("a switch from the launch's save area to VMPL", vmpl),
        )?;
        *self.switches = self.switches.map(|count| count + 1);
        match self.hostile.mistakes_level() {
            true => Ok(()),
            false => self.order(self.caller, Order::Run(level(vmpl)?)),
        }
    }

    fn cpu(&mut self, index: usize) -> Result<&mut Cpu> {
        (self.cpus.get_mut(index)).ok_or(Stop::BadRequest("names no CPU"))
    }

    fn order(&mut self, index: usize, order: Order) -> Result {
        self.cpu(index)?.order = Some(order);
        if index != self.caller {
            self.cpus[index].wake(index, self.devices);
        }
        Ok(())
    }
}

fn level(vmpl: u64) -> Result<usize> {
    ensure(vmpl < LEVELS as u64, Stop::BadRequest("names no VMPL")).map(|()| vmpl as usize)
}

fn terminated(why: u64) -> Stop {
    let (set, reason) = (why & 0xf, why >> 4 & 0xff);
    Reason::explain(set, reason).map_or(Stop::Terminated { set, reason }, Stop::Refused)
}
