//! Requests and replies over the channel.

use std::time::Duration;

use abi::manifest::Digest;
use trust::{
    channel::{Channel, Initiator, MOST_BYTES},
    protocol::{self, Greeting, Reply, Request, Response},
};

use super::{Address, Attested, Error, Result, wire::Wire};
use crate::{Unusable, random::random};

pub struct Session {
    wire: Wire,
    channel: Channel,
    /// A request has had no reply, so the next reply would be taken for the wrong one.
    is_behind: bool,
    /// As its greeting has it.
    pub has_code_integrity: Option<bool>,
}

impl Session {
    /// Also gives what the other end says of itself, for which nothing has vouched yet.
    pub fn open(address: &Address) -> Result<(Self, Attested)> {
        let (mut wire, mut stream) = (Wire::connect(address)?, Vec::new());
        let initiator = Initiator::start(random()?, &mut stream)?;
        wire.send(&stream)?;
        let (channel, peer) = initiator.finish(&wire.receive()?)?;
        let Greeting {
            runtime,
            log_key,
            tenants,
            has_code_integrity,
        } = protocol::decode(&peer.greeting).ok_or(Error::Unexpected)?;
        let shown = Attested {
            channel_key: peer.key,
            log_key,
            runtime,
            tenants: tenants.into_iter().map(Digest).collect(),
        };
        let session = Self {
            wire,
            channel,
            is_behind: false,
            has_code_integrity,
        };
        Ok((session, shown))
    }

    pub fn binding(&self) -> [u8; 32] {
        self.channel.binding()
    }

    pub fn set_timeout(&mut self, timeout: Option<Duration>) -> Result<()> {
        self.wire.set_timeout(timeout)
    }

    pub fn timeout(&self) -> Option<Duration> {
        self.wire.timeout
    }

    pub fn ask(&mut self, request: &Request) -> Result<Response> {
        if self.is_behind {
            return Err(Unusable::new("an earlier request had no reply; connect again").into());
        }
        let mut stream = Vec::new();
        (self.channel.seal(&protocol::encode(request), &mut stream)).map_err(Unusable::new)?;
        self.is_behind = true;
        self.wire.send(&stream)?;
        loop {
            if let Some(message) = self.channel.open(&self.wire.receive()?, MOST_BYTES)? {
                self.is_behind = false;
                return Ok(protocol::decode::<Reply>(&message).ok_or(Error::Unexpected)??);
            }
        }
    }
}
