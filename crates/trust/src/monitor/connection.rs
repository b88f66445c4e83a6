//! From a connection's bytes to requests, and from replies to bytes.

use alloc::{boxed::Box, collections::BTreeMap, vec::Vec};
use core::cmp::Reverse;

use super::{Monitor, Owner, draw};
use crate::{
    channel::{self, Channel, Frames},
    evidence::Claims,
    protocol::{self, HOST_OPENING, Refusal, Reply, Request, Response, Statement},
};

/// This share of the connections is for those that have yet to log in, however many tenants have.
const STRANGERS_SHARE: usize = 8;
/// The most in a message from someone who has not logged in.
const MOST_FROM_STRANGERS: usize = 256;

#[derive(Default)]
pub(super) struct Connection {
    frames: Frames,
    outgoing: Vec<u8>,
    sent: usize,
    channel: Option<Box<Channel>>,
    owner: Option<Owner>,
    /// Its last request has no reply yet.
    waits: bool,
    /// The monitor's count of activity when it last moved a byte.
    last_heard: u64,
}

impl Monitor {
    /// Numbers a new connection. If there are too many, it also gives one that it has dropped,
    /// which the runner must close. So dead connections lock nobody out.
    pub fn connected(&mut self) -> (u64, Option<u64>) {
        let is_crowded = self.connections.len() >= self.limits.connections;
        let dropped = is_crowded.then(|| self.least_needed()).flatten();
        dropped.into_iter().for_each(|old| self.disconnected(old));
        self.last_connection += 1;
        (self.connections).insert(self.last_connection, Connection::default());
        (self.last_connection, dropped)
    }

    /// The oldest stranger's, if they have more than their share. Else one of the tenant that has
    /// the most: the longest silent, and if possible one that waits for nothing.
    fn least_needed(&self) -> Option<u64> {
        let mut counts = BTreeMap::<_, usize>::new();
        (self.connections.values()).for_each(|open| *counts.entry(open.owner).or_default() += 1);
        let weight = |&(owner, count): &(Option<Owner>, usize)| match owner {
            None if count > self.limits.connections / STRANGERS_SHARE => usize::MAX,
            None => 0,
            Some(_) => count,
        };
        let (owner, _) = counts.into_iter().max_by_key(weight)?;
        let own = (self.connections.iter()).filter(|(_, open)| open.owner == owner);
        let found = own.max_by_key(|&(&number, open)| match owner {
            None => Reverse((false, number)),
            Some(_) => Reverse((open.waits, open.last_heard)),
        });
        found.map(|(&number, _)| number)
    }

    /// False if the bytes break the protocol. The runner must then close the connection.
    #[must_use]
    pub fn received(&mut self, connection: u64, bytes: &[u8]) -> bool {
        let Some(open) = self.connections.get_mut(&connection) else {
            return false;
        };
        self.activity += 1;
        open.last_heard = self.activity;
        open.frames.push(bytes);
        while let Some(frame) = (self.connections.get_mut(&connection)).and_then(|c| c.frames.pop())
        {
            if self.take_frame(connection, &frame).is_none() {
                self.disconnected(connection);
                return false;
            }
        }
        true
    }

    /// What waits to be sent.
    pub fn outgoing(&self, connection: u64) -> &[u8] {
        let open = self.connections.get(&connection);
        open.map_or(&[], |open| &open.outgoing[open.sent..])
    }

    pub fn sent(&mut self, connection: u64, count: usize) {
        if let Some(open) = self.connections.get_mut(&connection) {
            open.sent = open.sent.saturating_add(count);
            if count > 0 {
                open.last_heard = self.activity;
            }
            if open.sent >= open.outgoing.len() {
                (open.outgoing, open.sent) = (Vec::new(), 0);
            }
        }
    }

    pub fn disconnected(&mut self, connection: u64) {
        let closed = self.connections.remove(&connection);
        if closed.is_some_and(|closed| closed.owner.is_some()) {
            (self.enclaves.values_mut()).for_each(|enclave| enclave.forget(connection));
        }
    }

    pub(super) fn reply(&mut self, connection: u64, reply: Reply) {
        if let Some(open) = self.connections.get_mut(&connection)
            && let Some(channel) = &mut open.channel
        {
            open.waits = false;
            if (channel.seal(&protocol::encode(&reply), &mut open.outgoing)).is_err() {
                self.reply(
                    connection,
                    Err(Refusal::Other("the reply is too long".into())),
                );
            }
        }
    }

    fn take_frame(&mut self, connection: u64, frame: &[u8]) -> Option<()> {
        let open = self.connections.get_mut(&connection)?;
        // With one request at a time, no peer can make replies pile up.
        if open.waits || !open.outgoing.is_empty() {
            return None;
        }
        let Some(channel) = &mut open.channel else {
            return self.take_opening(connection, frame);
        };
        let limit = (open.owner).map_or(MOST_FROM_STRANGERS, |_| channel::MOST_BYTES);
        let Some(message) = channel.open(frame, limit).ok()? else {
            return Some(());
        };
        let binding = channel.binding();
        open.waits = true;
        let reply = match (protocol::decode(&message)?, open.owner) {
            (Request::Attest, _) => Some(self.attest(binding)),
            (Request::Login { owner, proof }, None) => {
                let tenants = &self.limits.tenants;
                let is_served = tenants.is_empty() || tenants.contains(&owner);
                let is_present = proof.states(Statement::Presence(binding), &owner);
                Some(if !(is_served && is_present) {
                    Err(Refusal::Stranger)
                } else if *self.first_tenant.get_or_insert(owner) != owner && !self.limits.shared {
                    Err(Refusal::Occupied)
                } else {
                    open.owner = Some(owner);
                    Ok(Response::Done)
                })
            }
            (_, None) => Some(Err(Refusal::Stranger)),
            (request, Some(owner)) => self.serve(connection, owner, request).transpose(),
        };
        if let Some(reply) = reply {
            self.reply(connection, reply);
        }
        Some(())
    }

    fn take_opening(&mut self, connection: u64, frame: &[u8]) -> Option<()> {
        let greeting = protocol::encode(&self.greeting());
        let open = self.connections.get_mut(&connection)?;
        if let Some(record) = frame.strip_prefix(HOST_OPENING) {
            let (enclave, text) = record.split_first_chunk()?;
            let why_not = match self.enclaves.get_mut(&u64::from_le_bytes(*enclave)) {
                Some(enclave) if enclave.end.is_none() && !enclave.is_template => {
                    enclave.has_news = true;
                    match enclave.log.add_host_text(self.time, text) {
                        true => "",
                        false => "the host's share of that log has no room for this record",
                    }
                }
                _ => "no such enclave is running",
            };
            channel::put_frame(&mut open.outgoing, why_not.as_bytes());
        } else {
            let seed = draw(&mut self.random);
            let channel = (self.responder).answer(frame, &greeting, seed, &mut open.outgoing);
            open.channel = Some(Box::new(channel.ok()?));
        }
        Some(())
    }

    fn attest(&mut self, binding: [u8; 32]) -> Reply {
        let claims = Claims {
            nonce: binding.into(),
            measurement: self.runtime,
            channel_key: Some(self.channel_key()),
        };
        let evidence = (self.attester)(&claims).map_err(Refusal::Other)?;
        Ok(Response::Evidence(evidence.to_bytes()))
    }
}
