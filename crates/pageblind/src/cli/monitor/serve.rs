//! `pageblind serve`.

use std::{
    fs::{self, Permissions},
    io::{self, ErrorKind, Write},
    net::TcpListener,
    os::{
        fd::OwnedFd,
        unix::{
            fs::{FileTypeExt, PermissionsExt},
            net::{UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use attest::{Unusable, bundle::Attester, manifest::units};
use clap::Args;
use launcher::{
    cache, places,
    serve::{Server, StateFolder, VmServer},
};
use pageblind::{
    Platform, status,
    tenant::{Address, Error, Result},
};
use sha2::{Digest, Sha256};
use trust::monitor::Limits;

use super::{complain, say};
use crate::{platform_options::PlatformOptions, policy_options};

/// How long to wait for an address: 40 times 50 ms.
const PATIENCE: (u32, Duration) = (40, Duration::from_millis(50));

/// Runs a monitor, which tenants attest and then run enclaves in
#[derive(Args)]
#[command(
    after_help = "Example:\n  pageblind serve --listen monitor.sock --insecure-dev-attestation"
)]
pub struct Options {
    /// A socket's path, or tcp:HOST:PORT [default: pageblind.sock in $XDG_RUNTIME_DIR, or here]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<Address>,
    /// Serve only this tenant, and those of further --allow. Without it, only this user can connect
    #[arg(long, value_name = "KEY", value_parser = policy_options::bytes::<32>)]
    allow: Vec<[u8; 32]>,
    /// Serve more than one tenant, though each can then reach the others' enclaves and files
    #[arg(long)]
    insecure_shared_tenants: bool,
    /// Keep logs and unread output in DIR [default: one for the address, in ~/.local/state/pageblind]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// Prove nothing: sign evidence with a development key, for a machine with no SEV-SNP or TDX
    #[arg(long)]
    insecure_dev_attestation: bool,
    /// configfs-tsm's folder of reports, or an entry that root has made in it
    #[arg(long, value_name = "DIR", conflicts_with = "insecure_dev_attestation")]
    tsm: Option<PathBuf>,
    /// The most enclaves, with those that have ended and still have a log
    #[arg(long, value_name = "N", default_value_t = Limits::default().enclaves)]
    max_enclaves: usize,
    /// The largest log that a manifest may ask for
    #[arg(long, value_name = "SIZE", value_parser = units::size, default_value = "1G")]
    max_log_size: u64,
    /// On kernel, the most memory of one tenant's enclaves together
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    max_memory: Option<u64>,
    /// On kernel, the most processes of one tenant's enclaves together
    #[arg(long, value_name = "N")]
    max_processes: Option<usize>,
    /// Keep rewritten code in DIR [default: $XDG_CACHE_HOME/pageblind or ~/.cache/pageblind]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    #[command(flatten)]
    platform: PlatformOptions,
}

impl Options {
    pub fn execute(self) -> u8 {
        self.serve()
            .inspect_err(|error| _ = complain(error))
            .map_or(status::FAILED, |()| 0)
    }

    fn serve(self) -> Result<()> {
        if self.allow.len() > Limits::MOST_TENANTS {
            return Err(Unusable::new(format!(
                "--allow names at most {} tenants",
                Limits::MOST_TENANTS
            ))
            .into());
        }
        if self.allow.iter().any(|key| *key != self.allow[0]) && !self.insecure_shared_tenants {
            let why = "a monitor cannot keep tenants apart; start one for each, under users of their \
                       own, or pass --insecure-shared-tenants";
            return Err(Unusable::new(why).into());
        }
        let platform = self.platform.platform().map_err(Unusable::new)?;
        let has_quota = self.max_memory.is_some() || self.max_processes.is_some();
        if has_quota && platform == Platform::Process {
            let why = "--max-memory and --max-processes need --platform kernel";
            return Err(Unusable::new(why).into());
        }
        let attester = match (&platform, &self.tsm) {
            _ if self.insecure_dev_attestation => Some(Attester::development()?),
            // The kernel asks the firmware itself.
            (Platform::Kernel(vm), None) if vm.monitor || vm.snp && !vm.simulated_snp => None,
            (Platform::Kernel(_), _) => {
                let why = "the kernel has real evidence only from the firmware, with --accel snp; \
                           else it needs --insecure-dev-attestation";
                return Err(Unusable::new(why).into());
            }
            (_, Some(folder)) => Some(Attester::hardware_at(folder)?),
            (_, None) => Some(Attester::hardware()?),
        };
        let cache_dir = match &self.cache_dir {
            Some(root) => Some(cache::prepare(root).map_err(|error| Unusable::at(root, error))?),
            None => cache::default_root().and_then(|root| cache::prepare(&root).ok()),
        };
        let (listener, place) = listen(self.listen.unwrap_or_default(), !self.allow.is_empty())?;
        let root = (self.state_dir).map_or_else(|| default_state_dir(&place.0), Ok)?;
        let state = StateFolder::open(&root).map_err(|error| {
            let what = format!("cannot keep logs in {} (see --state-dir)", root.display());
            Error::io(what, error)
        })?;
        let limits = Limits {
            shared: self.insecure_shared_tenants,
            tenants: self.allow.into_iter().collect(),
            enclaves: self.max_enclaves,
            log_size: self.max_log_size,
            memory: self.max_memory,
            processes: self.max_processes,
            ..Limits::default()
        };
        let failed = |error| Error::io("cannot serve", error);
        let announce = |key: [u8; 32]| {
            say(format_args!(
                "listening on {} with channel key {}",
                place.0,
                hex::encode(key)
            ))
        };
        if let Platform::Kernel(vm) = platform {
            if !VmServer::can_confine() {
                let why = "without Landlock (Linux 6.12), an enclave can signal and trace QEMU";
                _ = writeln!(io::stderr(), "pageblind: {why}");
            }
            let server = VmServer::new(listener, vm.for_launcher(), limits, cache_dir, state)
                .map_err(failed)?;
            announce(server.channel_key())?;
            return server.run().map_err(failed);
        }
        let attester = attester.expect("only the kernel has none");
        let attester = Box::new(move |claims: &_| {
            attester.evidence(claims).map_err(|error| error.to_string())
        });
        let server = Server::new(listener, attester, limits, cache_dir, state).map_err(failed)?;
        announce(server.channel_key())?;
        server.run().map_err(failed)
    }
}

/// The next monitor at the same address finds the same one.
fn default_state_dir(address: &Address) -> Result<PathBuf> {
    let address = match address {
        Address::Unix(socket) => fs::canonicalize(socket).map_or(address.clone(), Address::Unix),
        Address::Tcp(_) => address.clone(),
    };
    let name = hex::encode(&Sha256::digest(address.to_string())[..8]);
    let root = places::state_root().map(|root| root.join("monitors").join(name));
    Ok(root.ok_or_else(|| Unusable::new("this user has no home, so pass --state-dir"))?)
}

/// Where the monitor listens. A socket's file goes with it.
struct Place(Address);

impl Drop for Place {
    fn drop(&mut self) {
        if let Address::Unix(path) = &self.0 {
            _ = fs::remove_file(path);
        }
    }
}

/// A tenant runs programs as this user, so strangers can connect only if tenants are named.
fn listen(address: Address, has_list: bool) -> Result<(OwnedFd, Place)> {
    let bound = match &address {
        Address::Tcp(_) if !has_list => Err(io::Error::other(
            "anyone could run programs here; name the tenants with --allow",
        )),
        Address::Tcp(address) => patiently(|| TcpListener::bind(address)).and_then(|listener| {
            let place = Place(Address::Tcp(listener.local_addr()?.to_string()));
            Ok((listener.into(), place))
        }),
        Address::Unix(path) => patiently(|| bind(path)).and_then(|listener| {
            let place = Place(address.clone());
            fs::set_permissions(
                path,
                Permissions::from_mode(if has_list { 0o666 } else { 0o600 }),
            )?;
            // Whoever came before the mode was set is turned away.
            listener.set_nonblocking(true)?;
            while !has_list && listener.accept().is_ok() {}
            Ok((listener.into(), place))
        }),
    };
    bound.map_err(|error| Error::io(format!("cannot listen on {address}"), error))
}

/// The VM of a monitor that was killed keeps its address for a moment.
fn patiently<T>(bind: impl Fn() -> io::Result<T>) -> io::Result<T> {
    for _ in 0..PATIENCE.0 {
        match bind() {
            Err(error) if error.kind() == ErrorKind::AddrInUse => thread::sleep(PATIENCE.1),
            bound => return bound,
        }
    }
    bind()
}

/// Replaces the socket of a monitor that was killed.
fn bind(path: &Path) -> io::Result<UnixListener> {
    let is_socket = path
        .symlink_metadata()
        .is_ok_and(|file| file.file_type().is_socket());
    if is_socket
        && UnixStream::connect(path)
            .is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    {
        fs::remove_file(path)?;
    }
    UnixListener::bind(path)
}
