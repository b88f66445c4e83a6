//! A tenant's folder: its key, the monitors that it has attested, and its sealed folders' marks.

use std::{
    env,
    fs::{self, DirBuilder, File},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{self, Path, PathBuf},
};

use attest::{Unusable, input};
use clap::Args;
use pageblind::tenant::{Address, Attested, Client, Error, Marks, Result, Tenant};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

const VERSION: u32 = 1;
const KEY: &str = "key.json";
const MONITOR: &str = "monitor.json";
/// What the files of earlier monitors begin with.
const EARLIER: &str = "monitor-";
const MARKS: &str = "marks.json";

#[derive(Serialize, Deserialize)]
struct KeyFile {
    version: u32,
    #[serde(with = "hex")]
    secret: [u8; 32],
}

#[derive(Serialize, Deserialize)]
struct MonitorFile {
    version: u32,
    address: String,
    /// The verdict's first line, for people.
    verdict: String,
    #[serde(flatten)]
    attested: Attested,
}

#[derive(Serialize, Deserialize)]
struct MarksFile {
    version: u32,
    marks: Marks,
}

#[derive(Args)]
pub struct Folder {
    /// The folder that `pageblind tenant new` made [default: $PAGEBLIND_TENANT]
    #[arg(short, long, value_name = "DIR")]
    tenant: Option<PathBuf>,
}

/// A tenant, and the way to its monitor.
#[derive(Args)]
pub struct Connection {
    #[command(flatten)]
    pub folder: Folder,
    /// The monitor's socket, or tcp:HOST:PORT [default: where it was last attested]
    #[arg(long, value_name = "ADDRESS")]
    pub monitor: Option<Address>,
}

impl Connection {
    /// Does `work` at the monitor, with the marks exchanged before and after.
    pub fn with<T>(&self, work: impl FnOnce(&mut Client) -> Result<T>) -> Result<T> {
        let (tenant, kept) = (self.folder.tenant()?, self.folder.marks()?);
        let (address, attested) = self.folder.monitor()?;
        let address = self.monitor.as_ref().unwrap_or(&address);
        let (mut client, mut marks) = (Client::connect(address, &tenant, &attested)?, kept.clone());
        client.exchange_marks(&mut marks)?;
        let result = work(&mut client);
        // The work is done by now, and the next command takes up what this one misses.
        _ = client.exchange_marks(&mut marks);
        if marks != kept
            && let Err(error) = self.folder.keep_marks(&marks)
        {
            let why = "the sealed folders' new marks are not kept";
            _ = writeln!(io::stderr(), "pageblind: {why}: {error}");
        }
        result
    }
}

impl Folder {
    pub fn create(folder: &Path) -> Result<Tenant> {
        let tenant = Tenant::generate()?;
        let contents = KeyFile {
            version: VERSION,
            secret: tenant.secret(),
        };
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        made.map_err(|error| Unusable::at(folder, error))?;
        write_new(&folder.join(KEY), &contents).map(|()| tenant)
    }

    pub fn tenant(&self) -> Result<Tenant> {
        let file: KeyFile = read(&self.existing(KEY, "new")?)?;
        Ok(Tenant::from_secret(file.secret))
    }

    pub fn monitor(&self) -> Result<(Address, Attested)> {
        Self::attestation(&self.existing(MONITOR, "attest")?)
    }

    pub fn attestation(path: &Path) -> Result<(Address, Attested)> {
        let file: MonitorFile = read(path)?;
        let Ok(address) = file.address.parse();
        Ok((address, file.attested))
    }

    /// An earlier monitor's file is kept under another name, since its logs need its key.
    pub fn remember(&self, address: &Address, attested: Attested, verdict: String) -> Result<()> {
        let (path, _lock) = (self.path(MONITOR)?, self.lock()?);
        let failed = |error| Error::from(Unusable::at(&path, error));
        if let Ok((_, old)) = self.monitor()
            && old.log_key != attested.log_key
        {
            let name = format!("{EARLIER}{}.json", hex::encode(&old.log_key[..16]));
            replace(&self.path(&name)?, &read::<MonitorFile>(&path)?)?;
        }
        let address = match address {
            Address::Unix(socket) => Address::Unix(path::absolute(socket).map_err(failed)?),
            Address::Tcp(_) => address.clone(),
        };
        let contents = MonitorFile {
            version: VERSION,
            address: address.to_string(),
            verdict,
            attested,
        };
        replace(&path, &contents)
    }

    /// Of the monitors that it attested before the present one.
    pub fn earlier_log_keys(&self) -> Result<Vec<[u8; 32]>> {
        let folder = self.path(".")?;
        let entries = fs::read_dir(&folder).map_err(|error| Unusable::at(&folder, error))?;
        let is_earlier = |name: &str| name.starts_with(EARLIER) && name.ends_with(".json");
        let files =
            (entries.flatten()).filter(|own| own.file_name().to_str().is_some_and(is_earlier));
        // A damaged one can only make its own logs fail.
        Ok(Vec::from_iter(files.filter_map(|file| {
            Some(Self::attestation(&file.path()).ok()?.1.log_key)
        })))
    }

    /// Keeps a result that could not be printed, and gives its file.
    pub fn rescue(&self, bytes: &[u8]) -> Result<PathBuf> {
        let folder = self.path("")?;
        let keep = || {
            let mut file = tempfile::NamedTempFile::with_prefix_in("result-", &folder)?;
            file.write_all(bytes)?;
            file.as_file().sync_all()?;
            Ok(file.keep()?.1)
        };
        keep().map_err(|error: io::Error| Unusable::at(&folder, error).into())
    }

    fn marks(&self) -> Result<Marks> {
        let path = self.path(MARKS)?;
        match path.try_exists() {
            Ok(false) => Ok(Marks::default()),
            _ => read(&path).map(|file: MarksFile| file.marks),
        }
    }

    fn keep_marks(&self, later: &Marks) -> Result<()> {
        let _lock = self.lock()?;
        let (version, mut marks) = (VERSION, self.marks()?);
        marks.merge(later);
        replace(&self.path(MARKS)?, &MarksFile { version, marks })
    }

    /// Keeps other commands from changing the folder.
    fn lock(&self) -> Result<File> {
        let path = self.path(".")?;
        let locked = File::open(&path).and_then(|folder| folder.lock().map(|()| folder));
        Ok(locked.map_err(|error| Unusable::at(&path, error))?)
    }

    fn path(&self, name: &str) -> Result<PathBuf> {
        let folder =
            (self.tenant.clone()).or_else(|| Some(env::var_os("PAGEBLIND_TENANT")?.into()));
        let missing = || Unusable::new("name a tenant's folder with --tenant or $PAGEBLIND_TENANT");
        Ok(folder.ok_or_else(missing)?.join(name))
    }

    fn existing(&self, name: &str, command: &str) -> Result<PathBuf> {
        let path = self.path(name)?;
        match path.try_exists() {
            Ok(false) => Err(Unusable::at(
                &path,
                format!("no such file; run `pageblind tenant {command}` first"),
            )
            .into()),
            _ => Ok(path),
        }
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    Ok(input::load(path, |bytes| {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let value: serde_json::Value = serde_json::from_slice(bytes).map_err(Unusable::new)?;
        match value["version"] == VERSION {
            true => serde_json::from_value(value).map_err(Unusable::new),
            false => Err(Unusable::new(format!(
                "its version is {}, not {VERSION}",
                value["version"]
            ))),
        }
    })?)
}

/// A crash leaves the old file or the new.
fn replace(path: &Path, contents: &impl Serialize) -> Result<()> {
    let draft = path.with_extension("new");
    _ = fs::remove_file(&draft);
    write_new(&draft, contents)?;
    let renamed =
        fs::rename(draft, path).and_then(|()| File::open(path.with_file_name("."))?.sync_all());
    Ok(renamed.map_err(|error| Unusable::at(path, error))?)
}

fn write_new(path: &Path, contents: &impl Serialize) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)?;
        writeln!(file, "{}", serde_json::to_string_pretty(contents)?)?;
        file.sync_all()
    };
    Ok(write().map_err(|error| Unusable::at(path, error))?)
}
