//! A picture that the system's `djpeg` decodes, as a case for [`crate::recover`].

pub mod demo;
mod figure;
mod jpeg;
mod paint;

use std::{
    io::{self, Seek, Write},
    process::{Command, Stdio},
};

pub use jpeg::{MAX_BYTES, Picture, Shape};

use crate::{Error, Result, record::Subject, recover::Case};

/// Beyond this, one picture to train on and one to choose on are enough, and spare memory.
const MANY_BLOCKS: usize = 8192;

/// The attacker trains on random pictures. `victims` must have one shape, and not be empty.
pub fn case(victims: &[Picture]) -> Result<Case> {
    victims.iter().try_for_each(try_djpeg)?;
    let (shape, layout) = (victims[0].shape, &victims[0].layout);
    let each = if layout.parts > MANY_BLOCKS { 1 } else { 2 };
    let own = (0..2 * each as u64).map(|seed| Picture::random(shape, seed));
    let own = own.collect::<Result<Vec<_>>>()?;
    let specimens = |pictures: &[Picture]| {
        pictures
            .iter()
            .map(|picture| picture.specimen.clone())
            .collect()
    };
    if victims
        .iter()
        .chain(&own)
        .any(|picture| picture.layout != *layout)
    {
        return Err(jpeg::unusual_colour());
    }
    Ok(Case {
        subject: Subject::new(["djpeg"]),
        layout: layout.clone(),
        training: specimens(&own[..each]),
        trials: specimens(&own[each..]),
        victims: specimens(victims),
    })
}

/// Fails if djpeg is missing, with the command that installs it, or has a complaint.
pub fn try_djpeg(picture: &Picture) -> Result<()> {
    let mut input = tempfile::tempfile()?;
    input.write_all(&picture.specimen.input)?;
    input.rewind()?;
    match Command::new("djpeg")
        .stdin(input)
        .stdout(Stdio::null())
        .output()
    {
        Ok(output) if output.status.success() => Ok(()),
        Ok(output) => {
            let said = String::from_utf8_lossy(&output.stderr);
            let complaint = said.lines().next().unwrap_or_default();
            Err(Error::new(format!(
                "cannot use the picture: djpeg rejects it ({complaint})"
            )))
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::new(
            "djpeg is not installed; run `sudo apt install libjpeg-turbo-progs` \
             (Fedora: `sudo dnf install libjpeg-turbo-utils`)",
        )),
        Err(error) => Err(Error::new(format!("cannot run djpeg: {error}"))),
    }
}
