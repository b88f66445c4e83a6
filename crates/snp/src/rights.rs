//! What a level below VMPL0 may do with a private page, as RMPADJUST sets it.

pub const READ: u8 = 1;
pub const WRITE: u8 = 1 << 1;
/// In ring 3.
pub const EXECUTE_USER: u8 = 1 << 2;
/// In rings 0 to 2.
pub const EXECUTE_SUPERVISOR: u8 = 1 << 3;
pub const ALL: u8 = READ | WRITE | EXECUTE_USER | EXECUTE_SUPERVISOR;

/// The statuses with which RMPADJUST and PVALIDATE fail.
pub mod failure {
    pub const INPUT: u32 = 1;
    pub const PERMISSION: u32 = 2;
    /// A CPU is running from that save area.
    pub const IN_USE: u32 = 3;
    /// The RMP has small pages there.
    pub const SIZE_MISMATCH: u32 = 6;
}
