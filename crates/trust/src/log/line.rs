//! A record as a line of JSON.

use alloc::{
    format,
    string::{String, ToString},
    vec::Vec,
};
use core::{
    fmt::Write,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
};

use abi::{
    calls::Sysno,
    link::record::{Detail, ENTER, Record},
};
use serde::Serialize;

use super::Source;
use crate::end::End;

/// What the monitor itself writes.
#[derive(Serialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    Created {
        #[serde(with = "hex")]
        measurement: [u8; 32],
        /// The enclave that it is a fork of, and how many records that had then.
        #[serde(skip_serializing_if = "Option::is_none")]
        parent: Option<u64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        parent_records: Option<u64>,
    },
    Ended {
        by: End,
    },
}

impl Event {
    pub(super) fn to_json(&self) -> Vec<u8> {
        json(self)
    }
}

#[derive(Default, Serialize)]
struct Call {
    pid: u32,
    tid: u32,
    call: &'static str,
    args: Vec<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    text: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<String>,
    #[serde(skip_serializing_if = "core::ops::Not::not")]
    incomplete: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Raw {
    Text(String),
    Malformed(String),
}

pub(super) fn write(line: &mut Vec<u8>, seq: u64, time: u64, source: Source, record: &[u8]) {
    let (source, object) = match source {
        Source::Monitor => ("monitor", record.to_vec()),
        Source::Host => ("host", json(&Raw::Text(text(record)))),
        Source::Enclave => match Record::parse(record) {
            Some(record) => ("enclave", json(&call(record))),
            None => ("enclave", json(&Raw::Malformed(hex::encode(record)))),
        },
    };
    line.extend(format!(r#"{{"seq":{seq},"time_us":{time},"source":"{source}","#).bytes());
    line.extend(object.iter().skip(1));
}

fn json(object: &impl Serialize) -> Vec<u8> {
    // Only maps with odd keys can fail.
    serde_json::to_vec(object).unwrap_or_default()
}

fn call(record: Record) -> Call {
    let mut call = Call {
        pid: record.caller.pid,
        tid: record.caller.tid,
        call: match record.number {
            ENTER => "enter",
            number => Sysno::new(number.into()).map_or("unknown", |call| call.name()),
        },
        args: record.args.iter().map(|&arg| arg as i64).collect(),
        ..Call::default()
    };
    for detail in record.details {
        match detail {
            Detail::Text(bytes) => call.text.push(text(bytes)),
            Detail::Address(bytes) => {
                call.address = Some(address(bytes).unwrap_or_else(|| hex::encode(bytes)));
            }
            Detail::Incomplete => call.incomplete = true,
        }
    }
    call
}

/// Loses nothing: a backslash is doubled, and a byte that is not UTF-8 becomes `\xNN`.
fn text(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text += &chunk.valid().replace('\\', r"\\");
        _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}

fn address(bytes: &[u8]) -> Option<String> {
    const UNIX: u16 = 1;
    const INET: u16 = 2;
    const INET6: u16 = 10;
    let (family, rest) = bytes.split_first_chunk()?;
    let port = || rest.first_chunk().copied().map(u16::from_be_bytes);
    let ip = match (u16::from_le_bytes(*family), rest) {
        (UNIX, [0, name @ ..]) => return Some(format!("unix:@{}", text(name))),
        (UNIX, path) => return Some(format!("unix:{}", text(path.split(|&b| b == 0).next()?))),
        (INET, _) => Ipv4Addr::from(*rest.get(2..)?.first_chunk::<4>()?).into(),
        (INET6, _) => Ipv6Addr::from(*rest.get(6..)?.first_chunk::<16>()?).into(),
        _ => return None,
    };
    Some(SocketAddr::new(ip, port()?).to_string())
}
