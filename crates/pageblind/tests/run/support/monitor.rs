//! A monitor in a folder of its own, and tenants of it.

use std::{process::Command, time::Duration};

use pageblind::tenant::{self, Address, Attested, Client, Manifest, Policy, Provisions, Tenant};
use serde_json::Value;

use super::{Folder, Launch, PAGEBLIND, Running, guest};

pub const PLATFORMS: [&str; 2] = ["process", "kernel"];

pub struct Monitor {
    /// Dropped before its folder.
    pub running: Running,
    pub folder: Folder,
    pub address: Address,
    pub attested: Attested,
    pub tenant: Tenant,
    platform: String,
}

impl Monitor {
    pub fn start(platform: &str, options: &[&str]) -> Self {
        Self::start_with(platform, |serve| serve.args(options))
    }

    pub fn start_with(platform: &str, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        Self::start_in(Folder::new(), platform, adjust)
    }

    /// Ends it with `signal`, and starts the next for the same tenant.
    pub fn restart(self, signal: i32) -> Self {
        self.restart_after(signal, |_| ())
    }

    pub fn restart_after(self, signal: i32, meanwhile: impl FnOnce(&Folder)) -> Self {
        self.running.signal(signal);
        let ended = self.running.end();
        assert_eq!(
            ended.status.success(),
            signal == libc::SIGTERM,
            "{}",
            ended.stderr
        );
        meanwhile(&self.folder);
        Self {
            tenant: self.tenant,
            ..Self::start_in(self.folder, &self.platform, |serve| serve)
        }
    }

    fn start_in(
        folder: Folder,
        platform: &str,
        adjust: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Self {
        let mut serve = folder.native(&[PAGEBLIND, "serve", "--insecure-dev-attestation"]);
        serve.args(["--platform", platform]);
        let mut running = adjust(&mut serve)
            .env("XDG_RUNTIME_DIR", folder.path(""))
            .start();
        running.wait_for_output("\n");
        let line = String::from_utf8(running.stdout()).unwrap();
        let address = line.split(' ').nth(2).unwrap().parse().unwrap();
        let (attested, _) = Attested::obtain(&address, &policy()).unwrap();
        Self {
            running,
            folder,
            address,
            attested,
            tenant: Tenant::generate().unwrap(),
            platform: platform.into(),
        }
    }

    pub fn client(&self) -> Client {
        self.client_of(&self.tenant)
    }

    pub fn client_of(&self, tenant: &Tenant) -> Client {
        let mut client = Client::connect(&self.address, tenant, &self.attested).unwrap();
        client.set_timeout(Some(Duration::from_secs(600))).unwrap();
        client
    }
}

pub fn policy() -> Policy {
    let mut policy = tenant::policy();
    policy.insecure_dev_attestation = true;
    (policy.snp.measurements).extend(guest::is_inside().then(guest::launch_measurement));
    policy
}

/// From a trial run in `folder`, under the defence `none`.
pub fn manifest(folder: &Folder, options: &[&str], words: &[&str]) -> Manifest {
    let init = [PAGEBLIND, "init", "-o", "trial.toml", "--defence", "none"];
    folder
        .native(&[&init, options, &["--"], words].concat())
        .end()
        .success();
    let manifest = tenant::load_manifest(folder.path("trial.toml")).unwrap();
    std::fs::remove_file(folder.path("trial.toml")).unwrap();
    manifest
}

/// Provisions a program with no secrets, and creates an enclave of it.
#[track_caller]
pub fn create(client: &mut Client, manifest: &Manifest) -> u64 {
    let program = client.provision(manifest, &Provisions::new()).unwrap();
    client.create(program).unwrap()
}

/// The records of a fetch, without its checkpoints.
pub fn records(lines: &[u8]) -> Vec<Value> {
    let values = serde_json::Deserializer::from_slice(lines).into_iter::<Value>();
    values
        .map(Result::unwrap)
        .filter(|line| line["seq"].is_u64())
        .collect()
}

/// The records of an enclave that has ended, once they have verified.
#[track_caller]
pub fn verified_log(client: &mut Client, enclave: u64) -> Vec<Value> {
    let mut lines = Vec::new();
    client.fetch_log(enclave, None, &mut lines).unwrap();
    tenant::verify_log(&lines[..], client.expected_log(enclave)).unwrap();
    records(&lines)
}
