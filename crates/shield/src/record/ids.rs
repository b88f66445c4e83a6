//! Process ids that are the same in every run.

use alloc::{format, vec::Vec};

use abi::calls::{Arg, Sysno};
use linux_raw_sys::general::{F_SETOWN, P_PGID, P_PID, SIGCHLD};
use platform::{Request, SignalInfo};

use super::{Recorder, Recording};
use crate::forward::Staged;

/// The reader, the program and its children are numbered from here, up to the largest real id.
const FIRST: u32 = 4_190_000;
const MOST: usize = 4096;

impl Recorder {
    pub(super) fn add_id(&mut self, real: u32) {
        if self.state.ids.len() < MOST {
            self.state.ids.push(real);
        }
    }

    pub fn shown_id(&self, real: u32) -> u32 {
        let index = self.state.ids.iter().rposition(|&id| id == real);
        index.map_or(real, |index| FIRST + index as u32)
    }

    /// A negative id names a group.
    fn real_id(&self, shown: i32) -> i32 {
        let real = self
            .state
            .ids
            .get(shown.unsigned_abs().wrapping_sub(FIRST) as usize);
        real.map_or(shown, |&real| real as i32 * shown.signum())
    }

    pub fn show_sender(&self, info: &mut SignalInfo) {
        let has_sender = matches!(info.code, 0 | -1 | -6) || info.signal == SIGCHLD as i32;
        if has_sender {
            let field = &mut info.fields[0];
            *field = *field >> 32 << 32 | u64::from(self.shown_id(*field as u32));
        }
    }

    /// Gives a call the ids that Linux knows.
    pub fn name_real_ids(&self, staged: &Staged, request: &mut Request) {
        use Sysno as S;
        let ids: &[usize] = match staged.call.number {
            S::kill | S::tkill | S::wait4 | S::rt_sigqueueinfo | S::pidfd_open => &[0],
            S::tgkill | S::rt_tgsigqueueinfo | S::setpgid => &[0, 1],
            S::waitid if matches!(staged.args[0] as u32, P_PID | P_PGID) => &[1],
            S::fcntl if staged.args[1] as u32 == F_SETOWN => &[2],
            _ => &[],
        };
        for (index, &arg) in staged.call.args.iter().enumerate() {
            let value = request.get(index);
            if arg == Arg::Id || ids.contains(&index) {
                request.set(index, self.real_id(value as i32) as u64);
            } else if let (Arg::Path, Some(at)) = (arg, request.pointer(index))
                && let Some(path) = self.real_path(&request.data()[at..])
                && let Ok(at) = request.push_string(&path)
            {
                request.point(index, at);
            }
        }
    }

    /// Linux's name for a path in `/proc` that holds a made-up id.
    fn real_path(&self, text: &[u8]) -> Option<Vec<u8>> {
        let path = text.split(|&byte| byte == 0).next()?;
        let parts = str::from_utf8(path.strip_prefix(b"/proc/")?)
            .ok()?
            .split('/');
        let mut real = Vec::from(b"/proc");
        for part in parts {
            real.extend(
                match part.parse() {
                    Ok(id) if id >= FIRST as i32 => format!("/{}", self.real_id(id)),
                    _ => format!("/{part}"),
                }
                .bytes(),
            );
        }
        Some(real)
    }
}

impl Recording {
    /// This process's id on Linux.
    pub fn real_pid(&self, pid: u32) -> u64 {
        let recorder = self.0.as_ref();
        recorder
            .map_or(pid, |recorder| recorder.real_id(pid as i32) as u32)
            .into()
    }
}
