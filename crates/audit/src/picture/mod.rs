//! A picture that the system's `djpeg` decodes, as a case for [`crate::recover`].

mod jpeg;
mod paint;

use std::{io, process::Command};

pub use jpeg::{MAX_BYTES, MAX_PIXELS, MIN_SIDE, Picture, Shape};

use crate::{Error, Result, record::Subject, recover::Case};

/// The attacker trains on random pictures. `victims` must have one shape, and not be empty.
pub fn case(victims: &[Picture]) -> Result<Case> {
    find_djpeg()?;
    let (shape, layout) = (victims[0].shape, &victims[0].layout);
    let own = |seed| Picture::random(shape, seed);
    let (training, trial) = (own(1)?, own(2)?);
    if victims.iter().chain([&training]).any(|picture| picture.layout != *layout) {
        return Err(jpeg::unusual_colour());
    }
    Ok(Case {
        subject: Subject::new(["djpeg"]),
        layout: layout.clone(),
        training: vec![training.specimen],
        trials: vec![trial.specimen],
        victims: victims.iter().map(|picture| picture.specimen.clone()).collect(),
    })
}

fn find_djpeg() -> Result<()> {
    match Command::new("djpeg").arg("-version").output() {
        Ok(_) => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::new(
            "djpeg is not installed; run `sudo apt install libjpeg-turbo-progs` \
             (Fedora: `sudo dnf install libjpeg-turbo-utils`)",
        )),
        Err(error) => Err(Error::new(format!("cannot run djpeg: {error}"))),
    }
}
