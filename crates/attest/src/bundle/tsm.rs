//! Asks the hardware for a report, through Linux's configfs-tsm.

use std::{
    fs::{self, OpenOptions},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
};

use trust::evidence::{Evidence, MAX_CERTIFICATES, MAX_QUOTE};

use crate::{
    input::{self, Unusable},
    snp::Report,
    tdx::Quote,
};

/// A directory in which the kernel turns what is written to `inblob` into a report in `outblob`.
pub struct Entry {
    path: PathBuf,
    ours: bool,
    is_tdx: bool,
}

impl Entry {
    /// Makes the entry `name` in `directory`, unless `directory` is itself an entry.
    pub fn open(directory: &Path, name: &str) -> Result<Self, Unusable> {
        let ours = !directory.join("inblob").exists();
        let path = if ours {
            directory.join(name)
        } else {
            directory.into()
        };
        if ours {
            fs::create_dir(&path).map_err(|error| Unusable::at(directory, explain(&error)))?;
        }
        let mut entry = Self {
            path,
            ours,
            is_tdx: false,
        };
        entry.is_tdx = match String::from_utf8_lossy(&entry.read("provider")?).trim() {
            "sev_guest" => false,
            "tdx_guest" => true,
            other => {
                let cause =
                    format!("reports here come from {other:?}, which is neither SEV-SNP nor TDX");
                return Err(Unusable::at(directory, cause));
            }
        };
        Ok(entry)
    }

    pub fn evidence(&self, report_data: &[u8; 64]) -> Result<Evidence, Unusable> {
        let outblob = self.path.join("outblob");
        let (evidence, signed) = match self.is_tdx {
            true => self.tdx(report_data, &outblob)?,
            false => self.snp(report_data, &outblob)?,
        };
        if signed != *report_data {
            let cause = "a report of other data: another program is using this entry";
            return Err(Unusable::at(&outblob, cause));
        }
        Ok(evidence)
    }

    /// The evidence, and the data that it is of.
    fn tdx(
        &self,
        report_data: &[u8; 64],
        outblob: &Path,
    ) -> Result<(Evidence, [u8; 64]), Unusable> {
        self.write("inblob", report_data)?;
        let parsed = input::load(outblob, |bytes| match bytes.len() {
            0 => Err(Unusable::new(
                "no quote: the host must run Intel's quoting service",
            )),
            1..=MAX_QUOTE => Quote::bare(bytes),
            _ => Err(too_large(MAX_QUOTE)),
        })?;
        let quote = parsed.as_bytes().into();
        Ok((Evidence::Tdx { quote }, *parsed.report_data()))
    }

    fn snp(
        &self,
        report_data: &[u8; 64],
        outblob: &Path,
    ) -> Result<(Evidence, [u8; 64]), Unusable> {
        // The default of 0 is refused to a guest that runs under a more privileged module.
        self.write("privlevel", &self.read("privlevel_floor")?)?;
        self.write("inblob", report_data)?;
        let report = input::load(outblob, Report::bare)?;
        let auxblob = self.path.join("auxblob");
        let certificates = if auxblob.exists() {
            self.read("auxblob")?
        } else {
            Vec::new()
        };
        if certificates.len() > MAX_CERTIFICATES {
            return Err(Unusable::at(&auxblob, too_large(MAX_CERTIFICATES)));
        }
        let evidence = Evidence::Snp {
            report: report.as_bytes().into(),
            certificates,
        };
        Ok((evidence, *report.report_data()))
    }

    fn read(&self, attribute: &str) -> Result<Vec<u8>, Unusable> {
        let path = self.path.join(attribute);
        input::read(&path).map_err(|error| Unusable::at(&path, explain(&error)))
    }

    fn write(&self, attribute: &str, value: &[u8]) -> Result<(), Unusable> {
        let path = self.path.join(attribute);
        let file = OpenOptions::new().write(true).open(&path);
        file.and_then(|mut file| file.write_all(value))
            .map_err(|error| Unusable::at(&path, explain(&error)))
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if self.ours {
            _ = fs::remove_dir(&self.path);
        }
    }
}

fn too_large(limit: usize) -> Unusable {
    Unusable::new(format_args!("larger than the limit of {} KiB", limit >> 10))
}

fn explain(error: &io::Error) -> String {
    let advice = match error.kind() {
        ErrorKind::PermissionDenied => {
            "run as root, or have root make an entry that you own (--tsm)"
        }
        _ => {
            "hardware evidence needs an SEV-SNP or TDX guest with Linux 6.7 or later, configfs, and the \
             module sev-guest or tdx-guest; elsewhere, --insecure-dev-attestation signs with a development key"
        }
    };
    format!("{error}: {advice}")
}
