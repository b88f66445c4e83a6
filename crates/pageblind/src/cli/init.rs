//! `pageblind init`.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    error::Error,
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::ExitStatus,
};

use attest::manifest::{self, Manifest, Private, Use, resolve, trial};
use clap::Args;
use pageblind::{Cache, Preset, Run};

use crate::{
    defence_options::{DefenceOptions, preset},
    private_options::PrivateOptions,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Runs a program once, and writes a manifest that allows what it used
#[derive(Args)]
#[command(after_help = "Example:\n  pageblind init -- sqlite3 test.db < script.sql")]
pub struct Options {
    /// Where to write the manifest
    #[arg(short, long, value_name = "FILE", default_value = "pageblind.toml")]
    output: PathBuf,
    /// Replace FILE if it exists
    #[arg(long)]
    force: bool,
    /// Run the command in FILE, and renew only its pins
    #[arg(long, conflicts_with_all = ["command", "env", "entry", "defence", "DefenceOptions", "private", "sealed"])]
    update: bool,
    /// Set a variable, or copy it from this environment; only PATH is copied unasked
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Pin the files that the program reads at or under PATH, such as scripts and settings
    #[arg(long, value_name = "PATH")]
    pin: Vec<PathBuf>,
    /// An exported function that the owner may enter
    #[arg(long, value_name = "NAME")]
    entry: Vec<String>,
    /// The defence, as for `run`
    #[arg(long, visible_alias = "defense", value_parser = preset(), default_value = "full")]
    defence: Preset,
    /// Rewrite all code afresh, and do not take the cache's word for it
    #[arg(long)]
    no_cache: bool,
    #[command(flatten)]
    files: PrivateOptions,
    #[command(flatten)]
    tuning: DefenceOptions,
    /// The program and its arguments; end a server with Ctrl-C
    #[arg(
        value_name = "PROGRAM",
        required_unless_present = "update",
        trailing_var_arg = true,
        help_heading = "Arguments"
    )]
    command: Vec<String>,
}

impl Options {
    /// Gives the exit status.
    pub fn execute(self) -> Result<u8> {
        let output = self.output.display();
        if !self.force && !self.update && self.output.is_file() {
            return Err(format!("{output} exists; see --force and --update").into());
        }
        let old = match self.update {
            true => manifest::load(&self.output)?,
            false => self.draft()?,
        };
        let mut manifest = Manifest {
            program: String::new(),
            files: BTreeMap::new(),
            ..old.clone()
        };
        let (status, uses) = self.try_out(&manifest)?;
        let mut remarks = trial::allow(&mut manifest, &uses, &resolve(&self.pin)?)?;
        if manifest.program.is_empty() {
            // The core has said why it did not start.
            return Ok(status
                .code()
                .map_or(pageblind::status::FAILED, |code| code as u8));
        }
        if self.update {
            (manifest, remarks) = trial::renew(old, manifest)?;
        }
        trial::check_entry_points(&manifest)?;
        let text = manifest::to_toml(&manifest);
        manifest::parse(text.as_bytes())
            .map_err(|why| format!("no manifest can say that: {}", why.why))?;
        fs::write(&self.output, text).map_err(|why| format!("cannot write {output}: {why}"))?;

        if !status.success() {
            remarks.push(format!(
                "the trial run failed ({status}), so it may not have used all that it needs"
            ));
        }
        remarks.push(format!(
            "wrote {output}, which pins {} files",
            manifest.files.len()
        ));
        for remark in remarks {
            _ = writeln!(io::stderr(), "pageblind: {remark}");
        }
        Ok(0)
    }

    /// All that the options say.
    fn draft(&self) -> Result<Manifest> {
        Ok(Manifest {
            arguments: self.command.clone(),
            environment: self.environment()?,
            directory: resolve(&[".".into()])?.into_iter().collect(),
            settings: self.tuning.settings(self.defence),
            entry_points: self.entry.iter().cloned().collect(),
            private: Private {
                memory: resolve(&self.files.private)?,
                sealed: resolve(&self.files.sealed)?,
            },
            ..Manifest::default()
        })
    }

    /// A manifest is no secret, so it gets only the variables that are asked for.
    fn environment(&self) -> Result<BTreeMap<String, String>> {
        let path = env::var("PATH").map(|path| Ok(("PATH".into(), path)));
        let asked = self.env.iter().map(|entry| match entry.split_once('=') {
            Some((name, value)) => Ok((name.into(), value.into())),
            None => match env::var(entry) {
                Ok(value) => Ok((entry.clone(), value)),
                Err(why) => Err(format!("--env {entry}: {why}").into()),
            },
        });
        path.into_iter().chain(asked).collect()
    }

    fn try_out(&self, manifest: &Manifest) -> Result<(ExitStatus, BTreeSet<Use>)> {
        // A program that changes its user can reach the file, and no other knows its name.
        let folder = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o711))
            .tempdir()?;
        let notes = tempfile::Builder::new()
            .rand_bytes(24)
            .tempfile_in(&folder)?;
        fs::set_permissions(&notes, Permissions::from_mode(0o622))?;

        let mut run = Run::new(&manifest.arguments[0]);
        run.args(&manifest.arguments[1..])
            .settings(manifest.settings.clone())
            .cache(if self.no_cache {
                Cache::Off
            } else {
                Cache::User
            })
            .trial(&notes)
            .env_clear();
        for (name, value) in &manifest.environment {
            run.env(name, value);
        }
        match &self.files.key_file {
            Some(file) => {
                run.key_file(file)?
                    .accept_rollback(self.files.accept_rollback);
                (manifest.private.memory.iter()).for_each(|folder| _ = run.private(folder));
                (manifest.private.sealed.iter()).for_each(|folder| _ = run.sealed(folder));
            }
            None => (manifest.private.folders()).for_each(|folder| _ = run.private(folder)),
        }
        let spawned = run.command()?.current_dir(&manifest.directory).spawn();
        let mut child =
            spawned.map_err(|why| format!("cannot start in {:?}: {why}", manifest.directory))?;
        host::ignore_interrupts();
        let status = child.wait()?;
        Ok((status, trial::uses(&fs::read(&notes)?)?))
    }
}
