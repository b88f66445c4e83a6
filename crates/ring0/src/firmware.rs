//! Messages to SEV-SNP's firmware.

use abi::{
    layout::PAGE_SIZE,
    vm::machine::{
        DIRECT,
        snp::{CERTIFICATES, REPLY, REQUEST, SECRETS},
    },
};
use snp::{
    ghcb::{BUSY, Field, TOO_FEW_PAGES, code},
    message::{
        self, CLOCK_REQUEST, ClockReply, ClockRequest, Key, Message, REPORT_REQUEST, REPORT_SIZE,
        ReportReply, ReportRequest,
    },
    save_area::Clock,
};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::{global::Global, host, sensor};

pub const CERTIFICATE_BYTES: usize = (CERTIFICATES.end - CERTIFICATES.start) as usize;

/// The number of the firmware's last reply. After a failure the two sides may disagree on it, and to
/// use one twice would give the key away, so there is then none for good.
static SEQUENCE: Global<Option<u64>> = Global::new(Some(0));

/// Has `data` signed, and fills `certificates` with the host's table. Only on SEV-SNP.
pub fn report(data: &[u8; 64], certificates: &mut [u8]) -> Result<[u8; REPORT_SIZE], &'static str> {
    let request = ReportRequest {
        data: *data,
        ..ReportRequest::new_zeroed()
    };
    match ask(REPORT_REQUEST, &request, certificates) {
        Some(ReportReply {
            status: 0, report, ..
        }) => Ok(report),
        Some(_) => Err("the firmware refuses to make a report"),
        None => Err("the host has withheld, changed or replayed a message of the firmware"),
    }
}

/// Only under Secure TSC.
pub(crate) fn clock() -> Option<Clock> {
    let reply: ClockReply = ask(CLOCK_REQUEST, &ClockRequest::new_zeroed(), &mut [])?;
    (reply.status == 0).then_some(reply.clock)
}

fn ask<Reply: FromBytes>(
    kind: u8,
    request: &(impl IntoBytes + Immutable),
    certificates: &mut [u8],
) -> Option<Reply> {
    let last = SEQUENCE.get().take()?;
    // SAFETY: the launch has put VMPL0's key there, and nothing writes it.
    let key = unsafe { &*((DIRECT + SECRETS + message::KEYS as u64) as *const Key) };
    let request = Message::seal(key, 0, last + 1, kind, request);
    let mut reply = sensor::excuse(|| deliver(request, last == 0, certificates))?;

    let is_answer = (reply.sequence, reply.header.kind) == (last + 2, kind + 1);
    let payload = reply.open(key).filter(|_| is_answer)?;
    *SEQUENCE.get() = Some(last + 2);
    Reply::read_from_prefix(payload)
        .ok()
        .map(|(reply, _)| reply)
}

/// Whenever it asks again, it sends the very same bytes.
fn deliver(request: Message, is_first: bool, certificates: &mut [u8]) -> Option<Message> {
    if is_first {
        ((REQUEST..CERTIFICATES.end).step_by(PAGE_SIZE as usize)).for_each(host::share);
    }
    let words = CERTIFICATES.step_by(8);
    words.clone().for_each(|word| host::write(word, 0_u64));
    let pages = CERTIFICATE_BYTES as u64 / PAGE_SIZE;
    let room = [(Field::Rax, CERTIFICATES.start), (Field::Rbx, pages)];
    let mut kind = match certificates {
        [] => code::MESSAGE,
        _ => code::EXTENDED_MESSAGE,
    };
    loop {
        host::write(REQUEST, request.clone());
        match host::ask(kind, [REQUEST, REPLY], &room).get(Field::Second)? {
            0 => break,
            BUSY => {}
            TOO_FEW_PAGES if kind != code::MESSAGE => kind = code::MESSAGE,
            _ => return None,
        }
    }
    for (bytes, word) in certificates.as_chunks_mut::<8>().0.iter_mut().zip(words) {
        *bytes = host::read(word);
    }
    Some(host::read(REPLY))
}
