//! What reaches a monitor from the host, its tenants and its enclaves, and what tenants get back.

use std::collections::BTreeMap;

use abi::{
    calls::Errno,
    link::{Answer, Entry, Kind, Order, Secret, Welcome},
    manifest::Manifest,
};
use trust::{
    archive::Store,
    channel::{Channel, Frames, Initiator, MOST_BYTES, Responder, put_frame},
    evidence::DevelopmentKey,
    measurement::measure,
    monitor::{Action, Limits, Monitor},
    protocol::*,
};

use super::{log::records, settings::example};
use crate::input::{Input, chunk};

const RUNTIME: [u8; 32] = [1; 32];

fn monitor() -> Monitor {
    let attester = Box::new(|claims: &_| Ok(DevelopmentKey::from_seed(&[2; 32]).sign(claims)));
    Monitor::new(
        [3; 32],
        RUNTIME,
        attester,
        Limits {
            enclaves: 8,
            shared: true,
            ..Limits::default()
        },
        Box::new(Nowhere),
    )
    .unwrap()
}

/// A host that keeps nothing.
struct Nowhere;

impl Store for Nowhere {
    fn list(&mut self) -> Result<Vec<String>, Errno> {
        Ok(Vec::new())
    }

    fn read(&mut self, _: &str, _: usize) -> Result<Vec<u8>, Errno> {
        Err(Errno::ENOENT)
    }

    fn write(&mut self, _: &str, _: u64, _: &[u8]) -> Result<(), Errno> {
        Ok(())
    }

    fn sync(&mut self, _: &str) -> Result<(), Errno> {
        Ok(())
    }

    fn remove(&mut self, _: &str) -> Result<(), Errno> {
        Ok(())
    }
}

fn opening(stream: &mut Vec<u8>) -> Initiator {
    Initiator::start([4; 32], stream).unwrap()
}

fn frames_from(monitor: &mut Monitor, connection: u64) -> Frames {
    let mut frames = Frames::default();
    frames.push(monitor.outgoing(connection));
    monitor.sent(connection, usize::MAX);
    frames
}

/// Chunks of bytes from someone with no key.
pub fn connection(input: &[u8]) -> bool {
    let (mut input, mut monitor) = (Input(input), monitor());
    let connection = monitor.connected().0;
    while !input.is_empty() {
        if !monitor.received(connection, input.chunk()) {
            return false;
        }
        frames_from(&mut monitor, connection);
    }
    assert!(monitor.next_action().is_none());
    true
}

pub fn openings() -> Vec<Vec<u8>> {
    let [mut hello, mut request, mut record] = [const { Vec::new() }; 3];
    opening(&mut hello);
    let mut stranger = Tenant::connect(&mut monitor(), 0);
    stranger
        .channel
        .seal(&encode(&Request::Attest), &mut request)
        .unwrap();
    put_frame(
        &mut record,
        &[HOST_OPENING, &1_u64.to_le_bytes(), b"text"].concat(),
    );
    vec![[chunk(&hello), chunk(&request)].concat(), chunk(&record)]
}

struct Tenant {
    key: OwnerKey,
    connection: u64,
    channel: Channel,
}

impl Tenant {
    fn connect(monitor: &mut Monitor, seed: u8) -> Self {
        let (connection, mut stream) = (monitor.connected().0, Vec::new());
        let initiator = opening(&mut stream);
        assert!(monitor.received(connection, &stream));
        let (channel, _) = initiator
            .finish(&frames_from(monitor, connection).pop().unwrap())
            .unwrap();
        Self {
            key: OwnerKey::from_seed(&[seed; 32]),
            connection,
            channel,
        }
    }

    fn log_in(monitor: &mut Monitor, seed: u8) -> Self {
        let mut tenant = Self::connect(monitor, seed);
        let proof = tenant
            .key
            .sign(Statement::Presence(tenant.channel.binding()));
        let login = Request::Login {
            owner: tenant.key.public(),
            proof,
        };
        let (archive_key, time) = ([seed; 32], 0);
        for request in [login, Request::Resume { archive_key, time }] {
            assert!(tenant.send(monitor, &encode(&request)));
            assert!(matches!(tenant.reply(monitor), Some(Ok(Response::Done))));
        }
        tenant
    }

    /// Signs any manifest, which a fuzzer could not.
    fn send(&mut self, monitor: &mut Monitor, message: &[u8]) -> bool {
        let (mut message, mut stream) = (message.to_vec(), Vec::new());
        if let Some(Request::Provision(mut provision)) = decode(&message)
            && let Ok(manifest) = serde_json::from_slice::<Manifest>(&provision.manifest)
        {
            provision.approval = self
                .key
                .sign(Statement::Approval(measure(&manifest, &RUNTIME)));
            message = encode(&Request::Provision(provision));
        }
        self.channel.seal(&message, &mut stream).unwrap();
        monitor.received(self.connection, &stream)
    }

    fn reply(&mut self, monitor: &mut Monitor) -> Option<Reply> {
        let mut frames = frames_from(monitor, self.connection);
        loop {
            if let Some(message) = self.channel.open(&frames.pop()?, MOST_BYTES).unwrap() {
                assert!(frames.pop().is_none(), "two replies to one request");
                return Some(decode(&message).unwrap());
            }
        }
    }
}

/// Each step is a byte that says who acts, an enclave's number, and a chunk. No tenant may be
/// answered about the other's enclave.
pub fn requests(input: &[u8]) -> bool {
    let (mut input, mut monitor) = (Input(input), monitor());
    let mut tenants = [0, 1].map(|seed| Tenant::log_in(&mut monitor, seed));
    let (mut owners, mut subjects, mut any_output) = (BTreeMap::new(), [None; 2], false);
    for _ in 0..64 {
        if input.is_empty() {
            break;
        }
        match (
            usize::from(input.byte() % 13),
            input.number(1),
            input.chunk(),
        ) {
            (who @ 0..2, _, message) => {
                subjects[who] = match decode(message) {
                    Some(Request::About { enclave, .. }) => Some(enclave),
                    _ => None,
                };
                if !tenants[who].send(&mut monitor, message) {
                    tenants[who] = Tenant::log_in(&mut monitor, who as u8);
                }
            }
            (kind @ 2..8, enclave, bytes) => {
                _ = monitor.message(enclave, Kind::ALL[kind - 2], bytes)
            }
            (8, enclave, bytes) => decode(bytes)
                .into_iter()
                .for_each(|answer| monitor.answered(enclave, answer)),
            (9, enclave, _) => monitor.ended(enclave, End::Exit(0)),
            (12, enclave, bytes) => _ = monitor.message(enclave, Kind::Mark, bytes),
            (10, enclave, _) => monitor.failed(enclave, String::new()),
            (_, _, bytes) => monitor.set_time(Input(bytes).number(8)),
        }
        while let Some(action) = monitor.next_action() {
            match action {
                Action::Start {
                    enclave, program, ..
                } => _ = owners.insert(enclave, program.owner),
                Action::Fork { parent, child, .. } => _ = owners.insert(child, owners[&parent]),
                Action::Enter { .. } | Action::End { .. } => {}
            }
        }
        monitor.save().unwrap();
        for (tenant, subject) in tenants.iter_mut().zip(subjects) {
            if let Some((Ok(response), enclave)) = tenant.reply(&mut monitor).zip(subject) {
                assert_eq!(owners[&enclave], tenant.key.public());
                any_output |= matches!(response, Response::Output(..));
            }
        }
    }
    any_output
}

pub fn entry() -> Entry {
    Entry {
        name: "f".into(),
        input: b"in".into(),
        capacity: 16,
    }
}

/// An enclave's whole life, with and without a template.
pub fn sessions() -> Vec<Vec<u8>> {
    let step = |who: u8, enclave: u8, bytes: &[u8]| [vec![who, enclave], chunk(bytes)].concat();
    let ask = |request| step(0, 0, &encode(&request));
    let tell = |enclave, kind: Kind, bytes: &[u8]| step(2 + kind as u8, enclave, bytes);
    let measurement = measure(&example(), &RUNTIME);
    let life = |prepare| {
        let own = 1 + u8::from(prepare);
        let about = |matter| {
            encode(&Request::About {
                enclave: own.into(),
                matter,
            })
        };
        let provision = Provision {
            manifest: serde_json::to_vec(&example()).unwrap(),
            approval: OwnerKey::from_seed(&[0; 32]).sign(Statement::Approval(measurement)),
            secrets: vec![Secret {
                path: "/a/secret".into(),
                contents: vec![5],
            }],
            sealing_key: Some([6; 32]),
            prepare,
            accept_rollback: false,
        };
        let steps = [
            ask(Request::Provision(provision)),
            tell(1, Kind::Started, b""),
            ask(Request::Create { measurement }),
            tell(own, Kind::Started, b""),
            tell(own, Kind::Record, &records()[0][2..]),
            tell(own, Kind::Listening, b""),
            step(0, 0, &about(Matter::Enter(entry()))),
            step(8, own, &encode(&Answer::Returned(vec![7]))),
            step(0, 0, &about(Matter::Fork)),
            tell(own + 1, Kind::Started, b""),
            step(0, 0, &about(Matter::Watch([0; 2]))),
            tell(own, Kind::Stdout, b"out"),
            step(0, 0, &about(Matter::Acknowledge([2, 0]))),
            step(
                1,
                0,
                &about(Matter::Fetch {
                    from: None,
                    until: 9,
                }),
            ),
            step(
                0,
                0,
                &about(Matter::Fetch {
                    from: None,
                    until: 9,
                }),
            ),
            step(0, 0, &about(Matter::Trim { before: 2 })),
            step(0, 0, &about(Matter::Destroy)),
            step(9, own, b""),
            ask(Request::List),
            ask(Request::Withdraw { measurement }),
        ];
        steps.concat()
    };
    vec![life(false), life(true)]
}

/// The same bytes as the monitor's side of a handshake, and as each kind of message from it.
pub fn replies(input: &[u8]) -> bool {
    let shaken = opening(&mut Vec::new()).finish(input);
    let accepted = [
        shaken.is_ok_and(|(_, peer)| decode::<Greeting>(&peer.greeting).is_some()),
        decode::<Reply>(input)
            .map(|reply| reply.map_err(|refusal| refusal.to_string()))
            .is_some(),
        decode::<Welcome>(input).is_some(),
        decode::<Order>(input).is_some(),
    ];
    accepted.contains(&true)
}

pub fn answers() -> Vec<Vec<u8>> {
    let (mut hello, mut answer) = (Vec::new(), Vec::new());
    opening(&mut hello);
    let greeting = encode(&Greeting {
        runtime: RUNTIME,
        log_key: [8; 32],
        tenants: vec![[7; 32]],
        has_code_integrity: None,
    });
    Responder::new([9; 32])
        .answer(&hello[2..], &greeting, [10; 32], &mut answer)
        .unwrap();
    let replies: [Reply; 2] = [
        Ok(Response::Output([0; 2], Output::default())),
        Err(Refusal::Ended(End::Signal(9), "words".into())),
    ];
    let others = [
        answer[2..].into(),
        encode(&Welcome::default()),
        encode(&Order::Enter(entry())),
    ];
    replies.iter().map(encode).chain(others).collect()
}
