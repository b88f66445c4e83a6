//! `pageblind demo`.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use audit::{
    Error, Result,
    picture::{MAX_BYTES, Picture, demo::Demo},
};
use clap::Args;

use crate::{
    audit_output::check_writable, platform_options::PlatformOptions, trace_options::witnessed_vm,
};

/// Draws what a host recovers of a picture that djpeg decodes, under each defence
#[derive(Args)]
#[command(after_help = "Example:\n  pageblind demo -o demo.png")]
pub struct Options {
    /// A baseline JPEG of at most 512 KiB, from 64 pixels a side to as many as 1024x768 has
    /// [default: a built-in drawing]
    #[arg(value_name = "PICTURE.jpg")]
    picture: Option<PathBuf>,
    /// Where to draw the result
    #[arg(short, long, value_name = "OUT.png", default_value = "demo.png")]
    output: PathBuf,
    #[command(flatten)]
    platform: PlatformOptions,
}

impl Options {
    pub fn execute(self) -> Result<u8> {
        let vm = witnessed_vm(&self.platform)?;
        let picture = match (&self.picture, vm) {
            (Some(path), _) => read(path)?,
            (None, Some(_)) => Picture::drawn_small()?,
            (None, None) => Picture::drawn()?,
        };
        self.check_output()?;
        audit::picture::try_djpeg(&picture)?;
        writeln!(
            io::stderr(),
            "Recording djpeg and training the host; the time grows with the picture."
        )?;
        let demo = match vm {
            Some(vm) => Demo::run_in(vm, picture)?,
            None => Demo::run(picture)?,
        };
        fs::write(&self.output, demo.png()?)
            .map_err(|error| Error::file("write", &self.output, error))?;
        writeln!(
            io::stdout(),
            "{}\nDrew {}",
            demo.text(),
            self.output.display()
        )?;
        Ok(0)
    }

    fn check_output(&self) -> Result<()> {
        let picture = (self.picture.as_ref()).and_then(|path| path.canonicalize().ok());
        if picture.is_some() && picture == self.output.canonicalize().ok() {
            return Err(Error::file(
                "write",
                &self.output,
                "it is the picture itself",
            ));
        }
        check_writable(&self.output)
    }
}

fn read(path: &Path) -> Result<Picture> {
    let mut jpeg = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut jpeg))
        .map_err(|error| Error::file("read", path, error))?;
    Picture::new(jpeg).map_err(|error| Error::file("use", path, error))
}
