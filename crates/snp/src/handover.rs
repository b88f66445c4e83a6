//! What a launch tells our kernel of the Linux that is to run below it. The measurement covers it.

use core::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The pages of the [`Handover`], and of the state in which Linux's first CPU starts.
pub const ADDRESS: u64 = 0x3000;
pub const FIRST_STATE: u64 = 0x4000;

/// What Linux gets of the first MiB, all of which the launch holds. It looks for firmware in these.
pub const LOW_MEMORY: [Range<u64>; 2] = [0..0x1000, 0x8_0000..0x10_0000];

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Handover {
    /// Zero if there is no Linux.
    pub cpus: u64,
    /// Linux's other memory, in large pages below the devices. The launch holds it up to `launched`.
    pub start: u64,
    pub launched: u64,
    pub end: u64,
    /// Three pages of Linux's. The monitor fills the first two.
    pub secrets: u64,
    pub cpuid: u64,
    pub calling_area: u64,
    /// The tenant whose log gets Linux's audit records, or zeros.
    pub log_owner: [u8; 32],
    /// Unless it is zero, the monitor's memory is Linux's too. Tests show by it that their attacks can work.
    pub insecure_is_open: u64,
    /// Unless it is zero, Linux's code is never sealed.
    pub insecure_no_code_integrity: u64,
    pub module_key: ModuleKey,
}

/// It may sign modules, as the kernel's own keys may. It is a certificate's `subjectPublicKey`, or empty.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct ModuleKey {
    length: u64,
    /// For RSA of 8,192 bits.
    bytes: [u8; 1040],
}

impl ModuleKey {
    pub const NONE: Self = Self {
        length: 0,
        bytes: [0; _],
    };

    pub fn new(key: &[u8]) -> Option<Self> {
        let (length, mut bytes) = (key.len() as u64, [0; _]);
        bytes.get_mut(..key.len())?.copy_from_slice(key);
        Some(Self { length, bytes })
    }

    pub fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.length as usize).unwrap_or_default()
    }
}
