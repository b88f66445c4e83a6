//! Files whose times will show their next change.
//!
//! Times miss a change within their own resolution, and a store to a mapped page that is dirty
//! already. A *settled* file is older than that resolution, and has no dirty page.

use abi::calls::Sysno;
use linux_raw_sys::{
    general::{
        BTRFS_SUPER_MAGIC, CLOCK_REALTIME, EROFS_SUPER_MAGIC_V1, EXT4_SUPER_MAGIC,
        F2FS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, XFS_SUPER_MAGIC, statfs,
    },
    ioctl::FS_IOC_FIEMAP,
};
use platform::Platform;
use zerocopy::IntoBytes;

use crate::{
    error::{Result, recover},
    own::{self, NANOSECONDS, Own, file::Status},
};

/// Above the coarsest resolution of those below.
const LEAST_SECONDS: u64 = 2;
/// Local file systems that stamp a file at the first store to a clean page. An overlay may lie on a
/// tmpfs, which does not, but that refuses to list its extents.
const FAITHFUL: [u32; 6] = [
    EXT4_SUPER_MAGIC,
    XFS_SUPER_MAGIC,
    BTRFS_SUPER_MAGIC,
    F2FS_SUPER_MAGIC,
    EROFS_SUPER_MAGIC_V1,
    OVERLAYFS_SUPER_MAGIC,
];
const WRITE_BACK_FIRST: u64 = 1;

/// Settles the file that had `status`, if it can. What is read from it afterwards stays true for as
/// long as it keeps that status.
pub fn settle(platform: &mut impl Platform, fd: i32, status: &Status) -> Result<bool> {
    let now = recover(own::clock(platform, CLOCK_REALTIME))?.unwrap_or(0) / NANOSECONDS;
    if status.changed_at().saturating_add(LEAST_SECONDS) > now {
        return Ok(false);
    }
    let mut system = [0_u64; size_of::<statfs>() / 8];
    let args = &mut [Own::Int(fd as u64), Own::Out(system.as_mut_bytes())];
    if recover(own::call(platform, Sysno::fstatfs, args, 0))?.is_err()
        || !FAITHFUL.contains(&(system[0] as u32))
    {
        return Ok(false);
    }
    // Unlike `fsync`, this reaches the file under an overlay, and does not flush the disk.
    let mut extents = [0, 1, WRITE_BACK_FIRST, 0];
    let args = &mut [
        Own::Int(fd as u64),
        Own::Int(FS_IOC_FIEMAP.into()),
        Own::InOut(extents.as_mut_bytes()),
    ];
    Ok(recover(own::call(platform, Sysno::ioctl, args, 0))?.is_ok())
}
