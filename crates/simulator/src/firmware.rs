//! The secure processor: it launches the guest, and answers its messages.

use core::array;

use snp::{
    message::{
        self, CLOCK_REQUEST, ClockReply, ClockRequest, Key, Message, REPORT_REQUEST, ReportReply,
        ReportRequest,
    },
    save_area::{Clock, SaveArea},
};
use zerocopy::{FromBytes, FromZeros, IntoBytes, transmute};

use crate::{
    board::{Devices, Ram, Size},
    conduct::Conduct,
    cpuid,
    launch::{self, Kind},
    layout::Page,
    memory::Memory,
    report::{self, Guest},
    rmp::{Entry, State},
    stop::{Result, Stop, ensure},
};

/// The firmware's statuses.
const BAD_MEASUREMENT: u32 = 0x0b;
const INVALID_PARAMETER: u32 = 0x16;
const AEAD_OVERFLOW: u32 = 0x1d;

/// Under Secure TSC. QEMU cannot scale, and the offset tells this clock from the machine's.
pub const CLOCK: Clock = Clock {
    scale: 1 << 32,
    offset: 1 << 56,
};

pub struct Firmware {
    guest: Guest,
    /// Each level's VMPCK, and the number of its last message.
    keys: [(Key, u64); 4],
}

impl Firmware {
    /// Fills the guest's first pages, and gives its first CPU's state.
    pub fn launch(
        launch: &[u8],
        cpus: usize,
        conduct: Conduct,
        memory: &mut Memory<impl Ram>,
        devices: &mut impl Devices,
    ) -> Result<(Self, SaveArea)> {
        let mut random = || -> [u8; 32] { transmute!([(); 4].map(|()| devices.random())) };
        let (id, keys) = (random(), array::from_fn(|_| (random(), 0)));
        let mut first = None;
        let measurement = launch::measure(launch, cpus, |kind, address, bytes| {
            let mut page: Page = [0; _];
            match kind {
                Kind::Unmeasured => memory
                    .entry(address)
                    .map(|_| memory.ram.read(address, &mut page))?,
                Kind::Secrets => {
                    page[0] = 3;
                    let places = page[message::KEYS..].as_chunks_mut().0.iter_mut();
                    places.zip(keys).for_each(|(place, (key, _))| *place = key);
                }
                Kind::Cpuid => _ = cpuid::table(devices, conduct).write_to_prefix(&mut page),
                Kind::Normal | Kind::SaveArea | Kind::Zero => {}
            }
            if matches!(kind, Kind::Normal | Kind::SaveArea | Kind::Unmeasured) {
                page[..bytes.len()].copy_from_slice(bytes);
            }
            if kind == Kind::SaveArea {
                // The others never run: a guest gives each further CPU a save area of its own.
                first = first
                    .take()
                    .or(SaveArea::read_from_prefix(&page).ok().map(|(area, _)| area));
                return Ok(());
            }
            let is_new = memory.entry(address)?.state == State::Assigned;
            ensure(is_new, Stop::BadLaunch("has a page twice"))?;
            memory.ram.write(address, &page);
            memory.set_entry(address, Entry::new(State::Validated, Size::Small))
        })?;
        let guest = Guest { measurement, id };
        let mut first = first.ok_or(Stop::BadLaunch("has no CPU"))?;
        first.clock = CLOCK;
        Ok((Self { guest, keys }, first))
    }

    /// Turns a request into its reply, or gives the status with which the firmware refuses it.
    pub fn answer(&mut self, message: &mut Message) -> Result<Option<u32>> {
        let (level, kind) = (message.header.level, message.header.kind);
        let keys = self.keys.get_mut(usize::from(level));
        let Some((key, last)) = keys.filter(|_| message.is_well_formed()) else {
            return Ok(Some(INVALID_PARAMETER));
        };
        if message.sequence != *last + 1 {
            return Ok(Some(AEAD_OVERFLOW));
        }
        let Some(payload) = message.open(key) else {
            return Ok(Some(BAD_MEASUREMENT));
        };
        let (sequence, reply_kind) = (*last + 2, kind.wrapping_add(1));
        *message = match (kind, ReportRequest::read_from_prefix(payload)) {
            (REPORT_REQUEST, Ok((request, _))) => {
                let reply = report(&self.guest, level, &request);
                Message::seal(key, level, sequence, reply_kind, &reply)
            }
            (CLOCK_REQUEST, _) if payload == ClockRequest::new_zeroed() => {
                let mut reply = ClockReply::new_zeroed();
                reply.clock = CLOCK;
                Message::seal(key, level, sequence, reply_kind, &reply)
            }
            (REPORT_REQUEST | CLOCK_REQUEST, _) => return Ok(Some(INVALID_PARAMETER)),
            _ => return Err(Stop::NotModelled("the guest message of type", kind.into())),
        };
        *last = sequence;
        Ok(None)
    }
}

fn report(guest: &Guest, level: u8, request: &ReportRequest) -> ReportReply {
    let mut reply = ReportReply::new_zeroed();
    // No level may speak for a more privileged one.
    let is_allowed = (u32::from(level)..4).contains(&request.vmpl);
    if is_allowed && request.signer < 2 && request.reserved == [0; 24] {
        reply.report = report::sign(guest, request.vmpl, &request.data);
        reply.size = reply.report.len() as u32;
    } else {
        reply.status = INVALID_PARAMETER;
    }
    reply
}
