//! `pageblind image`.

use std::{
    fs,
    io::{self, Write},
    path::PathBuf,
};

use abi::vm::machine::MOST_CPUS;
use clap::Args;
use igvm::{
    IgvmDirectiveHeader, IgvmFile, IgvmInitializationHeader, IgvmPlatformHeader, IgvmRevision,
    snp_defs::SevVmsa,
};
use igvm_defs::{
    IGVM_SEV_SNP_PLATFORM_VERSION, IGVM_VHS_SUPPORTED_PLATFORM, IgvmPageDataFlags,
    IgvmPageDataType, IgvmPlatformType,
};
use launcher::simulation::{Kind, Launch, own};
use zerocopy::{FromZeros, IntoBytes};

/// Names the file's one platform.
const SNP: u32 = 1;
/// It allows SMT, which `verify --require-no-smt` judges, and neither debugging nor migration.
const POLICY: u64 = 0b11 << 16;

/// Writes pageblind's kernel as an IGVM file for SEV-SNP, and prints its launch measurement
#[derive(Args)]
#[command(after_help = "No real host has launched this file.

Example:
  pageblind image --cpus 2 -o pageblind.igvm")]
pub struct Options {
    /// Where to write it
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// How many CPUs the VM has, each of which is measured
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=MOST_CPUS as i64))]
    cpus: u8,
}

impl Options {
    pub fn execute(self) -> io::Result<()> {
        let launch = own::launch(self.cpus.into());
        fs::write(&self.output, encode(&launch).map_err(io::Error::other)?)
            .map_err(|error| io::Error::other(format!("{}: {error}", self.output.display())))?;
        writeln!(io::stdout(), "{}", hex::encode(launch.measurement()))
    }
}

fn encode(launch: &Launch) -> Result<Vec<u8>, igvm::Error> {
    let (mut directives, mut cpus) = (Vec::new(), 0..);
    launch.for_each_page(|kind, gpa, bytes| {
        let page = |data_type| IgvmDirectiveHeader::PageData {
            gpa,
            compatibility_mask: SNP,
            flags: IgvmPageDataFlags::new(),
            data_type,
            data: bytes.into(),
        };
        directives.push(match kind {
            Kind::Normal => page(IgvmPageDataType::NORMAL),
            Kind::Secrets => page(IgvmPageDataType::SECRETS),
            Kind::Cpuid => page(IgvmPageDataType::CPUID_DATA),
            Kind::SaveArea => {
                let mut vmsa = Box::new(SevVmsa::new_zeroed());
                vmsa.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
                IgvmDirectiveHeader::SnpVpContext {
                    gpa,
                    compatibility_mask: SNP,
                    vp_index: cpus.next().unwrap_or_default(),
                    vmsa,
                }
            }
            Kind::Zero | Kind::Unmeasured => unreachable!("only Linux's launch has these"),
        });
    });
    let platform = IgvmPlatformHeader::SupportedPlatform(IGVM_VHS_SUPPORTED_PLATFORM {
        compatibility_mask: SNP,
        highest_vtl: 0,
        platform_type: IgvmPlatformType::SEV_SNP,
        platform_version: IGVM_SEV_SNP_PLATFORM_VERSION,
        shared_gpa_boundary: 0,
    });
    let policy = IgvmInitializationHeader::GuestPolicy {
        policy: POLICY,
        compatibility_mask: SNP,
    };
    let mut bytes = Vec::new();
    IgvmFile::new(IgvmRevision::V1, vec![platform], vec![policy], directives)?
        .serialize(&mut bytes)?;
    Ok(bytes)
}
