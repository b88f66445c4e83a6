//! The options that the auditor's commands share: what to record, and on which model machine.

use std::{ffi::OsString, path::PathBuf, time::Duration};

use attest::manifest::units::PRESETS;
use audit::{
    Client, Error, Result, Target,
    model::{Config, Observer, Sensor, TlbShape, Vm},
    record::Subject,
};
use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
};
use pageblind::{Platform, Preset};

use crate::{
    defence_options::{DefenceOptions, choice},
    platform_options::PlatformOptions,
};

const MODEL: &str = "Model";
const RECORDING: &str = "Recording";

/// A defence's name, and its preset unless it is `native`.
#[derive(Clone, PartialEq)]
pub struct NamedDefence {
    pub name: String,
    preset: Option<Preset>,
}

#[derive(Args)]
pub struct ModelOptions {
    /// How the defence learns of exits [default: timestamp, as in run; on kernel, exact]
    #[arg(long, help_heading = MODEL)]
    #[arg(value_parser = choice(Sensor::ALL.map(|sensor| (sensor.name(), sensor))))]
    sensor: Option<Sensor>,
    /// The TLB's shape
    #[arg(long, help_heading = MODEL, value_name = "SETSxWAYS", default_value_t)]
    pub tlb: TlbShape,
    /// Instructions between the moves of a host that interrupts, of sibling and of cache [default: their own choice]
    #[arg(long, help_heading = MODEL, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    period: Option<u64>,
    /// Seeds the defence, the program's randomness and made-up secrets
    #[arg(long, help_heading = MODEL, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    tuning: DefenceOptions,
    #[command(flatten)]
    platform: PlatformOptions,
}

impl ModelOptions {
    pub fn vm(&self) -> Result<Option<Vm>> {
        witnessed_vm(&self.platform)
    }

    /// The least that the platform can run, or that can have a plan.
    pub fn no_defence(&self, has_plan: bool) -> Result<NamedDefence> {
        let preset = (self.vm()?.is_some() || has_plan).then_some(Preset::None);
        let name = preset.map_or("native", |_| "none").into();
        Ok(NamedDefence { name, preset })
    }

    pub fn config(&self, defence: &NamedDefence, observer: Observer) -> Result<Config> {
        let settings = defence.preset.map(|preset| self.tuning.settings(preset));
        if let Some(settings) = &settings {
            defence::validate(settings).map_err(Error::new)?;
        }
        let config = Config {
            sensor: self.sensor.unwrap_or_default(),
            tlb: self.tlb,
            period: self.period,
            seed: self.seed,
            ..Config::new(settings, observer)
        };
        match self.vm()? {
            Some(_) if self.sensor == Some(Sensor::Timestamp) => {
                Err(Error::new("the kernel platform has only the exact sensor"))
            }
            Some(_) if !Observer::WITNESSED.contains(&observer) => Err(Error::new(format!(
                "{} aims at the time-stamp sensor, which the kernel platform does not use",
                observer.name()
            ))),
            Some(vm) => Ok(config.in_vm(vm)),
            None => Ok(config),
        }
    }
}

/// The VM that the witness is to watch, if there is one.
pub fn witnessed_vm(options: &PlatformOptions) -> Result<Option<Vm>> {
    match options.platform()? {
        Platform::Kernel(vm) if vm.kvm || vm.simulated_snp || vm.snp || vm.monitor => Err(
            Error::new("the witness is a plugin of QEMU's emulator, so it needs --accel tcg"),
        ),
        Platform::Kernel(vm) => Ok(Some(Vm {
            memory: vm.memory,
            balloon: vm.balloon,
            insecure_no_colours: vm.insecure_no_colours,
        })),
        _ => Ok(None),
    }
}

#[derive(Args)]
pub struct RecordingOptions {
    /// The program is a server: once it listens, run COMMAND, then send the server SIGTERM
    #[arg(long, help_heading = RECORDING, value_name = "COMMAND", value_parser = Client::parse)]
    client: Option<Client>,
    /// Give up on a run after this long; 0 for never
    #[arg(long, help_heading = RECORDING, value_name = "SECONDS", default_value = "120")]
    #[arg(value_parser = seconds)]
    timeout: Duration,
    /// Accept a program that exits with a status other than 0
    #[arg(long, help_heading = RECORDING)]
    any_status: bool,
    /// Pass the program's output through
    #[arg(long, help_heading = RECORDING)]
    show_output: bool,
    /// Let the program see the true time
    #[arg(long, help_heading = RECORDING)]
    real_time: bool,
    /// Keep rewritten code in DIR [default: $XDG_CACHE_HOME/pageblind or ~/.cache/pageblind]
    #[arg(long, help_heading = RECORDING, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
    /// The program and its arguments
    #[arg(
        value_name = "PROGRAM",
        required = true,
        trailing_var_arg = true,
        help_heading = "Arguments"
    )]
    command: Vec<OsString>,
}

impl RecordingOptions {
    pub fn target(self, random_seed: u64) -> Target {
        let mut subject = Subject::new(self.command);
        subject.random_seed = random_seed;
        subject.timeout = Some(self.timeout).filter(|limit| !limit.is_zero());
        subject.show_output = self.show_output;
        subject.fixed_time = !self.real_time;
        subject.cache_dir = self.cache_dir.or(subject.cache_dir);
        Target {
            subject,
            client: self.client,
            any_status: self.any_status,
        }
    }
}

/// `native`, and every preset of `run`.
pub fn defence() -> impl TypedValueParser<Value = NamedDefence> {
    let names = ["native"].into_iter().chain(PRESETS.map(|(name, _)| name));
    PossibleValuesParser::new(names).map(|name| NamedDefence {
        preset: (PRESETS.iter()).find_map(|&(own, preset)| (own == name).then_some(preset)),
        name,
    })
}

pub fn observer() -> impl TypedValueParser<Value = Observer> {
    choice(Observer::ALL.map(|observer| (observer.name(), observer)))
}

fn seconds(text: &str) -> std::result::Result<Duration, &'static str> {
    let number = text.strip_suffix('s').unwrap_or(text).parse().ok();
    number
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .ok_or("expected seconds, such as 30 or 0.5")
}
