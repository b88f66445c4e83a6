//! A tenant's side of `pageblind serve`: attest a monitor, hand it secrets, run enclaves in it, and
//! read their logs.
//!
//! ```no_run
//! use pageblind::tenant::{self, Address, Attested, Client, Highway, Provisions, Tenant};
//!
//! // Once for each monitor. A real policy names the launch measurement to accept.
//! let (address, mut policy) = (Address::default(), tenant::policy());
//! policy.insecure_dev_attestation = true;
//! let (monitor, verdict) = Attested::obtain(&address, &policy)?;
//! println!("{}", verdict.summary());
//!
//! let mut client = Client::connect(&address, &Tenant::generate()?, &monitor)?;
//! let manifest = tenant::load_manifest("pageblind.toml")?;
//! let program = client.provision(&manifest, Provisions::new().secret("/run/secrets/key", "k"))?;
//!
//! let enclave = client.create(program)?;
//! let reply = client.enter(enclave, "greet", b"world", 4096)?;
//! let copy = client.fork(enclave)?;
//! assert_eq!(Highway::open(&mut client, copy)?.enter("greet", b"world", 4096)?, reply);
//! client.destroy(copy)?;
//!
//! let mut lines = Vec::new();
//! let records = client.fetch_log(copy, None, &mut lines)?;
//! tenant::verify_log(&lines[..], client.expected_log(copy))?;
//! client.trim_log(copy, records.end)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use abi::link::Order;
use attest::client::{entry, output_of};
pub use attest::{
    Verdict,
    bundle::Policy,
    client::{
        Address, Attested, Client, End, Error, Expected, Flaw, Marks, Output, Provisions, Refusal,
        Result, Status, Summary, Tenant, append_as_host, verify_log, verify_log_across,
    },
    manifest::{Manifest, load as load_manifest},
};
use launcher::serve::Lane;
use trust::{measurement::of_runtime, protocol};

/// A policy that accepts the runtimes of this build of pageblind, and as yet no evidence.
pub fn policy() -> Policy {
    Policy {
        measurements: [launcher::RUNTIME, launcher::KERNEL].map(of_runtime).into(),
        ..Policy::default()
    }
}

/// Enters one enclave through memory that is shared with it, with no monitor in between. Both sides
/// spin for a moment before they sleep, so calls in quick succession wake nobody.
///
/// That needs the `process` platform, on this machine and under this user. Elsewhere the calls go
/// over the channel. One client at a time has an enclave's Highway, until it disconnects.
pub struct Highway<'a> {
    client: &'a mut Client,
    enclave: u64,
    lane: Option<Lane>,
}

impl<'a> Highway<'a> {
    pub fn open(client: &'a mut Client, enclave: u64) -> Result<Self> {
        let lane = client.claim_lane(enclave)?.and_then(Lane::open);
        Ok(Self {
            client,
            enclave,
            lane,
        })
    }

    /// False if calls go over the channel after all.
    pub fn is_direct(&self) -> bool {
        self.lane.is_some()
    }

    /// As [`Client::enter`], and logged alike.
    pub fn enter(&mut self, name: &str, input: &[u8], capacity: usize) -> Result<Vec<u8>> {
        let Some(lane) = &mut self.lane else {
            return self.client.enter(self.enclave, name, input, capacity);
        };
        let order = protocol::encode(&Order::Enter(entry(name, input, capacity)?));
        match lane.call(&order, self.client.timeout()) {
            Ok(Some(answer)) => output_of(protocol::decode(&answer).ok_or(Error::Unexpected)?),
            // The monitor knows how it ended.
            Ok(None) => self
                .client
                .claim_lane(self.enclave)
                .and(Err(Error::Unexpected)),
            Err(error) => Err(Error::io("cannot use the Highway", error)),
        }
    }
}
