//! A launch as an IGVM file, which a real host reads.

use std::io;

use igvm::{
    IgvmDirectiveHeader, IgvmFile, IgvmInitializationHeader, IgvmPlatformHeader, IgvmRevision,
    snp_defs::SevVmsa,
};
use igvm_defs::{
    IGVM_SEV_SNP_PLATFORM_VERSION, IGVM_VHS_SUPPORTED_PLATFORM, IgvmPageDataFlags,
    IgvmPageDataType, IgvmPlatformType,
};
use simulator::launch::Kind;
use zerocopy::{FromZeros, IntoBytes};

use super::launch::Launch;

/// Names the file's one platform.
const SNP: u32 = 1;
/// It allows SMT, which `verify --require-no-smt` judges, and neither debugging nor migration.
const POLICY: u64 = 0b11 << 16;

impl Launch {
    /// Only for the launch of our own kernel.
    pub fn to_igvm(&self) -> io::Result<Vec<u8>> {
        encode(self).map_err(io::Error::other)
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
