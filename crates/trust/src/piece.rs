//! What logs and unread output hand to the [archive](crate::archive), and get back.

use core::ops::Range;

/// A stretch of a stream: records of the log, or bytes of output.
pub struct Piece<'a> {
    pub range: Range<u64>,
    pub begins_page: bool,
    pub bytes: &'a [u8],
}
