//! `pageblind init`.

mod notes;
mod update;

use std::{
    env,
    error::Error,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::ExitStatus,
};

use attest::manifest::{self, Choice, Manifest, Private, plan, resolve, trial};
use clap::Args;
use container::{Container, Unpacking};
use notes::Notes;
use pageblind::{Cache, Preset, Run};

use crate::{
    container_options::{ContainerOptions, variables, within},
    defence_options::{DefenceOptions, preset},
    private_options::PrivateOptions,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Runs a program once, and writes a manifest that allows what it used
#[derive(Args)]
#[command(after_help = "Example:\n  pageblind init -- sqlite3 test.db < script.sql")]
#[command(mut_arg("key_file", |own| own.conflicts_with("image")))]
pub struct Options {
    /// Where to write the manifest
    #[arg(short, long, value_name = "FILE", default_value = "pageblind.toml")]
    output: PathBuf,
    /// Replace FILE if it exists
    #[arg(long)]
    force: bool,
    /// Renew FILE's pins, without running its program
    #[arg(long, conflicts_with_all = ["command", "env", "entry", "defence", "DefenceOptions", "private", "sealed"])]
    #[arg(conflicts_with_all = ["entrypoint", "workdir"])]
    update: bool,
    /// Set a variable, or copy it from this environment; only PATH is copied unasked
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// A file or folder of data that the host may supply; all else that is only read is pinned
    #[arg(long, value_name = "PATH")]
    input: Vec<PathBuf>,
    /// Pin what is read at or under PATH, though it lies in an input; with --update, add a pin
    #[arg(long, value_name = "PATH")]
    pin: Vec<PathBuf>,
    /// An exported function that the owner may enter
    #[arg(long, value_name = "NAME")]
    entry: Vec<String>,
    /// The defence, as for `run`
    #[arg(long, visible_alias = "defense", value_parser = preset(), default_value = "full")]
    defence: Preset,
    /// Take in a plan of `pageblind harden`; with --update, in the place of FILE's
    #[arg(long, value_name = "PLAN")]
    harden: Option<PathBuf>,
    /// Rewrite all code afresh, and do not take the cache's word for it
    #[arg(long)]
    no_cache: bool,
    #[command(flatten)]
    container: ContainerOptions,
    #[command(flatten)]
    files: PrivateOptions,
    #[command(flatten)]
    tuning: DefenceOptions,
    /// The program and its arguments; end a server with Ctrl-C
    #[arg(
        value_name = "PROGRAM",
        required_unless_present_any = ["update", "image"],
        trailing_var_arg = true,
        help_heading = "Arguments"
    )]
    command: Vec<String>,
}

enum Outcome {
    /// With what its owner should look at.
    Pinned(Box<Manifest>, Vec<String>),
    /// The runtime has said why, and ended with this status.
    NotStarted(u8),
}

impl Options {
    /// Gives the exit status.
    pub fn execute(self) -> Result<u8> {
        let output = self.output.display();
        if !self.force && !self.update && self.output.is_file() {
            return Err(format!("{output} exists; see --force and --update").into());
        }
        let plan = self.harden.as_ref().map(plan::load).transpose()?;
        let old = self
            .update
            .then(|| manifest::load(&self.output))
            .transpose()?;
        match old
            .as_ref()
            .map(|old| (old.container, &self.container.image))
        {
            Some((Some(_), None)) => {
                Err(format!("{output} is for an image; give it with --image"))?
            }
            Some((None, Some(_))) => Err(format!("{output} is for no image; see --force"))?,
            _ => {}
        }
        // The pins must be of what the layers hold, whatever has become of the cache's copy.
        let mut container = self.container.open(None, Unpacking::Afresh)?;
        let mut draft = old.map_or_else(|| self.draft(container.as_ref()), Ok)?;
        draft.plan = plan.or(draft.plan);
        if let Some(container) = &mut container {
            draft.container = Some(container.id());
            container.start_in(&draft.directory);
        }
        let pin = |root| self.pin(draft, root).map_err(|why| why.to_string());
        let (mut manifest, mut remarks) = match within(container.as_mut(), None, pin)?? {
            Outcome::Pinned(manifest, remarks) => (manifest, remarks),
            Outcome::NotStarted(status) => return Ok(status),
        };
        if let Some(container) = &container {
            trial::pin_original_bytecode(&mut manifest, |path| container.original(path));
        }
        let text = manifest::to_toml(&manifest);
        manifest::parse(text.as_bytes())
            .map_err(|why| format!("no manifest can say that: {}", why.why))?;
        replace(&self.output, &text).map_err(|why| format!("cannot write {output}: {why}"))?;

        remarks.push(format!(
            "wrote {output}, which pins {} files",
            manifest.files.len()
        ));
        for remark in remarks {
            _ = writeln!(io::stderr(), "pageblind: {remark}");
        }
        Ok(0)
    }

    /// All that the options say, but for the paths of private folders.
    fn draft(&self, container: Option<&Container>) -> Result<Manifest> {
        let mut draft = Manifest {
            arguments: self.command.clone(),
            settings: self.tuning.settings(self.defence),
            entry_points: self.entry.iter().cloned().collect(),
            ..Manifest::default()
        };
        if let Some(container) = container {
            draft.arguments = self.container.command(container, draft.arguments)?;
            draft.environment = container.environment.clone();
            draft.directory = container.absolute(".");
        } else {
            // A manifest is no secret, so it gets only the variables that are asked for.
            (draft.environment).extend(env::var("PATH").map(|path| ("PATH".into(), path)));
            draft.directory = resolve(&[".".into()])?.into_iter().collect();
        }
        draft.environment.extend(variables(&self.env)?);
        Ok(draft)
    }

    /// All that looks at the program's files, and so takes place in its container if it has one.
    fn pin(&self, mut manifest: Manifest, cache: Option<PathBuf>) -> Result<Outcome> {
        let choice = Choice {
            inputs: resolve(&self.input)?,
            pinned: resolve(&self.pin)?,
        };
        if let Some(both) = choice.inputs.intersection(&choice.pinned).next() {
            return Err(format!("{both:?} is given to both --input and --pin").into());
        }
        let cache = match self.no_cache {
            true => Cache::Off,
            false => cache.map_or(Cache::User, Cache::In),
        };
        let (manifest, remarks) = if self.update {
            update::renew(manifest, &choice, &cache)?
        } else {
            manifest.private = Private {
                memory: resolve(&self.files.private)?,
                sealed: resolve(&self.files.sealed)?,
            };
            let notes = Notes::new()?;
            let status = self.try_out(&manifest, cache, &notes)?;
            let mut remarks = trial::allow(&mut manifest, &notes.read()?, notes.made, &choice)?;
            if manifest.program.is_empty() {
                let code = status.code().map(|code| code as u8);
                return Ok(Outcome::NotStarted(
                    code.unwrap_or(pageblind::status::FAILED),
                ));
            }
            if !status.success() {
                remarks.push(format!(
                    "the trial run failed ({status}), so it may not have used all that it needs"
                ));
            }
            (manifest, remarks)
        };
        manifest::check_entry_points(&manifest)?;
        Ok(Outcome::Pinned(manifest.into(), remarks))
    }

    fn try_out(&self, manifest: &Manifest, cache: Cache, notes: &Notes) -> Result<ExitStatus> {
        let mut run = Run::new(&manifest.arguments[0]);
        run.args(&manifest.arguments[1..])
            .settings(manifest.settings.clone())
            .plan(manifest.plan.clone())
            .cache(cache)
            .trial(notes.path())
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
        launcher::ignore_interrupts();
        Ok(child.wait()?)
    }
}

/// A full disk must not cost the manifest that is there.
fn replace(file: &Path, text: &str) -> io::Result<()> {
    let Some(old) = fs::canonicalize(file).ok().filter(|old| old.is_file()) else {
        return fs::write(file, text);
    };
    let mut new = match tempfile::NamedTempFile::new_in(old.parent().unwrap_or(&old)) {
        Err(why) if why.kind() == io::ErrorKind::PermissionDenied => return fs::write(file, text),
        new => new?,
    };
    new.write_all(text.as_bytes())?;
    new.as_file()
        .set_permissions(old.metadata()?.permissions())?;
    new.as_file().sync_all()?;
    // A file that is mounted by itself cannot be renamed over.
    (new.persist(old).map(drop)).or_else(|_| fs::write(file, text))
}
