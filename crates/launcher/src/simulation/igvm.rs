//! A launch as an IGVM file, which a real host reads, and the simulator too.

use std::{io, path::Path};

use igvm::{
    IgvmDirectiveHeader, IgvmFile, IgvmInitializationHeader, IgvmPlatformHeader, IgvmRevision,
    snp_defs::SevVmsa,
};
use igvm_defs::{
    IGVM_SEV_SNP_PLATFORM_VERSION, IGVM_VHS_SUPPORTED_PLATFORM, IgvmPageDataFlags,
    IgvmPageDataType, IgvmPlatformType,
};
use simulator::{
    launch::{Kind, SAVE_AREA},
    layout::{LAUNCH, MEMORY, PAGE},
};
use zerocopy::{FromZeros, IntoBytes};

use super::{
    launch::{Builder, Launch},
    read_below,
};

/// Names the file's one platform.
const SNP: u32 = 1;
/// It allows SMT, which `verify --require-no-smt` judges, and neither debugging nor migration.
const POLICY: u64 = 0b11 << 16;

impl Launch {
    pub fn to_igvm(&self) -> io::Result<Vec<u8>> {
        encode(self).map_err(io::Error::other)
    }

    /// Only a launch with Linux, as [`Self::to_igvm`] gives it.
    pub fn open(path: &Path) -> io::Result<Self> {
        let bytes = read_below(path, LAUNCH.end - LAUNCH.start)?;
        let file = IgvmFile::new_from_binary(&bytes, None).ok();
        let launch = file.and_then(|file| decode(&file)).filter(Self::has_linux);
        launch.ok_or_else(|| {
            io::Error::other(format!(
                "{path:?}: not a file of `pageblind image --monitor`"
            ))
        })
    }
}

fn policy() -> IgvmInitializationHeader {
    IgvmInitializationHeader::GuestPolicy {
        policy: POLICY,
        compatibility_mask: SNP,
    }
}

/// How the file marks a page of each kind.
fn marks(kind: Kind) -> (IgvmPageDataType, IgvmPageDataFlags) {
    let data_type = match kind {
        Kind::Secrets => IgvmPageDataType::SECRETS,
        Kind::Cpuid => IgvmPageDataType::CPUID_DATA,
        _ => IgvmPageDataType::NORMAL,
    };
    let flags = IgvmPageDataFlags::new().with_unmeasured(kind == Kind::Unmeasured);
    (data_type, flags)
}

fn decode(file: &IgvmFile) -> Option<Launch> {
    let (mut launch, mut states) = (Builder::default(), Vec::new());
    for directive in file.directives() {
        match directive {
            IgvmDirectiveHeader::PageData {
                gpa: gpa @ ..MEMORY,
                compatibility_mask: SNP,
                flags,
                data_type,
                data,
            } if states.is_empty() => {
                let mut kinds =
                    [Kind::Normal, Kind::Unmeasured, Kind::Secrets, Kind::Cpuid].into_iter();
                launch.skip_to(*gpa);
                match kinds.find(|&kind| marks(kind) == (*data_type, *flags))? {
                    Kind::Unmeasured => launch.add_rate(),
                    kind => launch.add(kind, data),
                };
            }
            IgvmDirectiveHeader::SnpVpContext {
                gpa: SAVE_AREA,
                compatibility_mask: SNP,
                vmsa,
                ..
            } => states.push(**vmsa),
            _ => return None,
        }
    }
    (file.initializations() == [policy()]).then(|| launch.finish(states.into_iter()))
}

fn encode(launch: &Launch) -> Result<Vec<u8>, igvm::Error> {
    let (mut directives, mut cpus) = (Vec::new(), 0..);
    launch.for_each_page(|kind, gpa, bytes| {
        directives.push(match kind {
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
            Kind::Zero => unreachable!("IGVM's readers differ on how these are measured"),
            _ => {
                let ((data_type, flags), mut data) = (marks(kind), bytes.to_vec());
                // Some take a page with no data for one of kind `Zero`.
                if kind == Kind::Normal {
                    data.resize(PAGE as usize, 0);
                }
                IgvmDirectiveHeader::PageData {
                    gpa,
                    compatibility_mask: SNP,
                    flags,
                    data_type,
                    data,
                }
            }
        });
    });
    let platform = IgvmPlatformHeader::SupportedPlatform(IGVM_VHS_SUPPORTED_PLATFORM {
        compatibility_mask: SNP,
        highest_vtl: 0,
        platform_type: IgvmPlatformType::SEV_SNP,
        platform_version: IGVM_SEV_SNP_PLATFORM_VERSION,
        shared_gpa_boundary: 0,
    });
    let mut bytes = Vec::new();
    IgvmFile::new(IgvmRevision::V1, vec![platform], vec![policy()], directives)?
        .serialize(&mut bytes)?;
    Ok(bytes)
}
