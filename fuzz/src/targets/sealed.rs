//! A sealed folder as the host stores it, and the changes in its records.

use std::sync::LazyLock;

use trust::sealing::{Change, Damage, Description, Disk, Journal, Times, Window};

use crate::input::Input;

const PAYLOADS: [&[u8]; 3] = [b"first", b"second", b"third"];
/// The last is not.
const SYNCED: usize = 2;

struct Store(Vec<u8>);

impl Disk for Store {
    type Error = Damage;

    fn read(&mut self, at: u64, buffer: &mut [u8]) -> Result<usize, Damage> {
        let part = Input(self.0.get(at as usize..).unwrap_or_default()).take(buffer.len());
        buffer[..part.len()].copy_from_slice(part);
        Ok(part.len())
    }

    fn write(&mut self, at: u64, bytes: &[u8]) -> Result<(), Damage> {
        self.0
            .resize(self.0.len().max(at as usize + bytes.len()), 0);
        self.0[at as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn truncate(&mut self, length: u64) -> Result<(), Damage> {
        self.0.truncate(length as usize);
        Ok(())
    }

    fn sync(&mut self) -> Result<(), Damage> {
        Ok(())
    }

    fn entropy(&mut self) -> [u8; 32] {
        trust::measurement::of_runtime(&self.0)
    }
}

fn journal() -> Journal {
    Journal::new(&[1; 32], b"/sealed", Default::default())
}

fn read(bytes: &[u8]) -> Result<Vec<Vec<u8>>, Damage> {
    let (mut store, mut journal, mut window) = (Store(bytes.into()), journal(), Window::default());
    journal.refresh(&mut store)?;
    let mut payloads = Vec::new();
    while let Some(payload) = journal.next(&mut store, &mut window)? {
        payloads.push(payload.into());
    }
    Ok(payloads)
}

/// Whatever opens holds all that was synced, and nothing that was not written. An empty file is a
/// new folder: only a mark tells it from a deleted one.
pub fn sealed_store(input: &[u8]) -> bool {
    static GENUINE: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| read(&stores()[0]).unwrap());
    let Ok(payloads) = read(input) else {
        return false;
    };
    assert!(GENUINE.starts_with(&payloads) && (payloads.len() >= SYNCED || input.is_empty()));
    payloads.len() == PAYLOADS.len()
}

pub fn stores() -> Vec<Vec<u8>> {
    let (mut store, mut journal) = (Store(Vec::new()), journal());
    journal.refresh(&mut store).unwrap();
    for (index, payload) in PAYLOADS.iter().enumerate() {
        journal.append(&mut store, payload).unwrap();
        if index < SYNCED {
            journal.sync(&mut store).unwrap();
        }
    }
    vec![store.0]
}

/// Each change has one spelling.
pub fn sealed_changes(input: &[u8]) -> bool {
    let (mut rest, mut again) = (input, Vec::new());
    loop {
        match Change::decode(&mut rest) {
            Ok(Some(change)) => change.encode(&mut again),
            end => {
                assert!(input.starts_with(&again));
                return end.is_ok();
            }
        }
    }
}

pub fn changes() -> Vec<Vec<u8>> {
    let description = Description {
        volume: 1,
        node: 2,
        flags: 3,
        offset: 4,
    };
    let changes = [
        Change::Node {
            node: 2,
            mode: 0o100_600,
            times: Times::default(),
        },
        Change::Name {
            folder: 1,
            name: b"f",
            node: Some(2),
        },
        Change::Write {
            node: 2,
            offset: 0,
            bytes: b"text",
        },
        Change::Open { id: 5, description },
    ];
    let mut payload = Vec::new();
    changes
        .iter()
        .for_each(|change| change.encode(&mut payload));
    vec![payload]
}
