use core::fmt;

use crate::MAX_SEGMENT_SIZE;

/// Why code could not be rewritten, or an image not be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The file is not a sound x86-64 ELF file; says what is wrong.
    BadElf(&'static str),
    /// No executable segment starts in the page at this file offset.
    NoSegment(u64),
    /// The segment is larger than [`MAX_SEGMENT_SIZE`], or ends above 2 GiB.
    SegmentTooLarge,
    /// The rewritten code would not fit the region for code.
    ImageTooLarge,
    /// One instruction's code does not fit a page, or a branch does not reach.
    Overrun,
    /// There are no executable bytes at this address.
    NoCode(u64),
    /// The bytes are not an image of this format version.
    BadImage,
    /// The image cannot be linked for the given addresses, or into the given buffer.
    BadPlacement,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BadElf(what) => write!(f, "bad ELF file: {what}"),
            Self::NoSegment(offset) => {
                write!(f, "no executable segment at file offset {offset:#x}")
            }
            Self::SegmentTooLarge => write!(
                f,
                "executable segment is larger than {} MiB or ends above 2 GiB",
                MAX_SEGMENT_SIZE >> 20
            ),
            Self::ImageTooLarge => f.write_str("rewritten code is too large"),
            Self::Overrun => f.write_str("rewritten code has overrun its room"),
            Self::NoCode(address) => write!(f, "no executable bytes at {address:#x}"),
            Self::BadImage => f.write_str("rewritten image is damaged or of another version"),
            Self::BadPlacement => f.write_str("rewritten image cannot be linked at this address"),
        }
    }
}

impl core::error::Error for Error {}
