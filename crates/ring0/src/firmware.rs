//! Reports from SEV-SNP's firmware.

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
        self, Key, Message, REPORT_REPLY, REPORT_REQUEST, REPORT_SIZE, ReportReply, ReportRequest,
    },
};
use zerocopy::{FromBytes, FromZeros};

use crate::{global::Global, host, sensor};

pub const CERTIFICATE_BYTES: usize = (CERTIFICATES.end - CERTIFICATES.start) as usize;

/// The number of the firmware's last reply. After a failure the two sides may disagree on it, and to
/// use one twice would give the key away, so there is then none for good.
static SEQUENCE: Global<Option<u64>> = Global::new(Some(0));

/// Has `data` signed, and fills `certificates` with the host's table. Only on SEV-SNP.
pub fn report(data: &[u8; 64], certificates: &mut [u8]) -> Result<[u8; REPORT_SIZE], &'static str> {
    const BROKEN: &str = "the host has withheld, changed or replayed a message of the firmware";
    let last = SEQUENCE.get().take().ok_or(BROKEN)?;
    // SAFETY: the launch has put VMPL0's key there, and nothing writes it.
    let key = unsafe { &*((DIRECT + SECRETS + message::KEYS as u64) as *const Key) };
    let request = ReportRequest {
        data: *data,
        ..ReportRequest::new_zeroed()
    };
    let request = Message::seal(key, 0, last + 1, REPORT_REQUEST, &request);
    let mut reply = sensor::excuse(|| deliver(request, last == 0, certificates)).ok_or(BROKEN)?;

    let is_answer = (reply.sequence, reply.header.kind) == (last + 2, REPORT_REPLY);
    let payload = reply.open(key).filter(|_| is_answer).ok_or(BROKEN)?;
    *SEQUENCE.get() = Some(last + 2);
    match ReportReply::read_from_prefix(payload) {
        Ok((reply, _)) if reply.status == 0 => Ok(reply.report),
        _ => Err("the firmware refuses to make a report"),
    }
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
    let mut kind = code::EXTENDED_MESSAGE;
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
