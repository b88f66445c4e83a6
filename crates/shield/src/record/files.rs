//! Hiding when a file was made, and which inode it got.

use core::mem::offset_of;

use abi::launch::FileId;
use linux_raw_sys::general::{S_IFDIR, S_IFIFO, S_IFMT, S_IFREG, S_IFSOCK, stat, statx};
use platform::Request;

use super::Recorder;
use crate::own::NANOSECONDS;

/// The time of every hidden file: the day before the program starts.
const DATE: u64 = 1_735_603_200;
/// Made-up inode numbers count from here, and files past the last keep their own.
const FIRST_INODE: u64 = 1 << 40;
const MOST_INODES: usize = 1024;

/// Where a `stat` or a `statx` has its fields.
pub struct Form {
    mode: usize,
    inode: usize,
    changed: usize,
    times: core::ops::Range<usize>,
    device: fn(&Request, usize) -> u64,
}

pub const STAT: Form = Form {
    mode: offset_of!(stat, st_mode),
    inode: offset_of!(stat, st_ino),
    changed: offset_of!(stat, st_ctime),
    times: offset_of!(stat, st_atime)..offset_of!(stat, st_ctime) + 16,
    device: |request, at| request.value(at + offset_of!(stat, st_dev)),
};

pub const STATX: Form = Form {
    mode: offset_of!(statx, stx_mode),
    inode: offset_of!(statx, stx_ino),
    changed: offset_of!(statx, stx_ctime),
    times: offset_of!(statx, stx_atime)..offset_of!(statx, stx_mtime) + 16,
    device: |request, at| {
        let [major, minor] = request.value::<[u32; 2]>(at + offset_of!(statx, stx_dev_major));
        u64::from(minor & 0xff | major << 8 | (minor & !0xff) << 12)
    },
};

impl Recorder {
    /// Older files keep their times, by which programs check their caches.
    pub(super) fn fix_status(&mut self, request: &mut Request, at: usize, form: &Form) {
        let kind = u32::from(request.value::<u16>(at + form.mode)) & S_IFMT;
        let id = FileId {
            device: (form.device)(request, at),
            inode: request.value(at + form.inode),
        };
        let [seconds, nanoseconds] = request.value::<[u64; 2]>(at + form.changed);
        let changed = seconds
            .saturating_mul(NANOSECONDS)
            .saturating_add(nanoseconds & 0xffff_ffff);
        let state = &mut self.state;
        let is_new = changed >= state.new_since || state.files.contains(&id);
        let mut set = |offset: usize, value: u64| {
            request
                .bytes_mut(at + offset, 8)
                .copy_from_slice(&value.to_le_bytes());
        };
        // The first is the time of the last access, which an earlier recording may have set.
        let hidden = if is_new || kind != S_IFREG {
            usize::MAX
        } else {
            1
        };
        for time in form.times.clone().step_by(16).take(hidden) {
            set(time, DATE);
            set(time + 8, 0);
        }
        // A folder changes with its entries, and must not seem to become another.
        if kind == S_IFDIR || !(is_new || matches!(kind, S_IFIFO | S_IFSOCK)) {
            return;
        }
        if !state.files.contains(&id) && state.files.len() < MOST_INODES {
            state.files.push(id);
        }
        if let Some(index) = state.files.iter().position(|&file| file == id) {
            set(form.inode, FIRST_INODE + index as u64);
        }
    }
}
