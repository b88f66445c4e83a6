//! `pageblind trace`.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use audit::{
    Error, Result,
    model::Observer,
    trace::{self, Format, Measure, Writer},
};
use clap::Args;

use crate::{
    defence_options::choice,
    trace_options::{ModelOptions, NamedDefence, RecordingOptions, defence, observer},
};

/// Writes what a host would see of one run
#[derive(Args)]
#[command(after_help = "Example:\n  pageblind trace -o djpeg.trace -- djpeg picture.jpg")]
pub struct Options {
    /// Where to write the trace
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// text: one event a line; vcd: for waveform viewers
    #[arg(long, default_value = "text")]
    #[arg(value_parser = choice([("text", Format::Text), ("vcd", Format::Vcd)]))]
    format: Format,
    /// native is the untouched program [default: native; on kernel, none]
    #[arg(long, visible_alias = "defense", value_parser = defence())]
    defence: Option<NamedDefence>,
    /// How the host watches
    #[arg(long, value_parser = observer(), default_value = "page-fault")]
    observer: Observer,
    /// A frame from an earlier trace, for low-exit to watch; may be repeated
    #[arg(long, value_name = "HEX", value_parser = |text: &str| u64::from_str_radix(text, 16))]
    watch: Vec<u64>,
    /// The program's standard input, or the client's [default: empty]
    #[arg(long, value_name = "FILE")]
    stdin: Option<PathBuf>,
    #[command(flatten)]
    recording: RecordingOptions,
    #[command(flatten)]
    model: ModelOptions,
}

impl Options {
    pub fn execute(self) -> Result<u8> {
        if !self.watch.is_empty() && self.observer != Observer::LowExit {
            return Err(Error::new("--watch needs --observer low-exit"));
        }
        let defence = self
            .defence
            .map_or_else(|| self.model.no_defence(false), Ok)?;
        let mut config = self.model.config(&defence, self.observer)?;
        config.watched = self.watch;
        let mut target = self.recording.target(self.model.seed);
        if let Some(path) = &self.stdin {
            File::open(path).map_err(|error| Error::file("read", path, error))?;
        }
        match &mut target.client {
            Some(client) => client.stdin = self.stdin,
            None => target.subject.stdin = self.stdin,
        }

        let header = [
            ("platform", config.vm.map_or("process", |_| "kernel").into()),
            ("defence", defence.name),
            ("observer", config.observer.name().into()),
            ("sensor", config.sensor.name().into()),
            ("tlb", config.tlb.to_string()),
        ];
        let unwritable = |error| Error::file("write", &self.output, error);
        let file = File::create(&self.output).map_err(unwritable)?;
        let file = BufWriter::with_capacity(1 << 16, file);
        let mut writer = Writer::new(file, self.format, &header).map_err(unwritable)?;
        let mut measure = Measure::default();
        let summary = trace::observe(&target, &config, |seen| {
            measure.add(seen);
            let written = writer.write(seen);
            written.map_err(|error| io::Error::other(unwritable(error)))
        })?;
        writer.finish().map_err(unwritable)?;

        let mut out = io::stdout();
        writeln!(
            out,
            "{} accesses to {} frames in {} instructions, for {} exits",
            measure.accesses,
            measure.frames(),
            summary.instructions,
            summary.exits
        )?;
        writeln!(out, "entropy: {:.2} bits an access", measure.entropy())?;
        writeln!(out, "Lempel-Ziv complexity: {}", measure.lempel_ziv())?;
        if let Some(instruction) = summary.stopped_at {
            writeln!(
                out,
                "the defence stopped the program at instruction {instruction}"
            )?;
        } else if summary.alarmed {
            writeln!(out, "the defence raised its alarm")?;
        }
        Ok(0)
    }
}
