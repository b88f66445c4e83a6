//! `/proc/self/task`, in which Linux would describe the cores and the workers, not the threads.

use alloc::{
    format,
    string::{String, ToString},
    vec::Vec,
};

use abi::calls::{Errno, Sysno};
use linux_raw_sys::general::{DT_DIR, O_WRONLY, SEEK_CUR, SEEK_SET};
use platform::Platform;

use crate::{
    descriptors::Kind,
    error::{Result, ensure},
    own::file,
    send::Sender,
    threads::thread,
};

/// Of a directory entry, besides its name.
const HEAD: usize = 19;
/// The nanoseconds of a tick in `stat`.
const TICK: u64 = 10_000_000;

/// `getdents64` or `getdents`. Linux keeps the position, which counts entries.
pub fn list<P: Platform>(
    s: &mut Sender<P>,
    number: Sysno,
    [fd, to, room, ..]: [u64; 6],
) -> Result<u64> {
    let mut seek =
        |distance, whence| file::seek(&mut s.space.platform, fd as i32, distance, whence);
    let inspector = s.threads.inspector.map(|inspector| inspector.id);
    let ids = s.threads.living().map(|thread| thread.id);
    let ids = ids
        .filter(|&id| Some(id) != inspector)
        .map(|id| id.to_string());
    let names = [".".into(), "..".into()].into_iter().chain(ids);
    let (mut position, mut entries) = (seek(0, SEEK_CUR)?, Vec::new());
    for name in names.skip(position as usize) {
        let length = (HEAD + name.len() + 1).next_multiple_of(8);
        let end = entries.len() + length;
        if end > room as u32 as usize {
            ensure(!entries.is_empty(), Errno::EINVAL)?;
            break;
        }
        position += 1;
        // An inode, and the place of the next. Readers take inode 1 for a thread that has gone.
        entries.extend(
            [position + 1, position]
                .map(u64::to_le_bytes)
                .as_flattened(),
        );
        entries.extend((length as u16).to_le_bytes());
        // The older call has the type last.
        let (kind, is_old) = (DT_DIR as u8, number == Sysno::getdents);
        entries.extend((!is_old).then_some(kind).into_iter().chain(name.bytes()));
        entries.resize(end - 1, 0);
        entries.push(if is_old { kind } else { 0 });
    }
    seek(position, SEEK_SET)?;
    s.space.write(to, &entries)?;
    Ok(entries.len() as u64)
}

/// What `path` holds just now and its descriptor's kind, if it is a thread's own file.
pub fn contents<P: Platform>(s: &mut Sender<P>, path: &[u8]) -> Result<Option<(Vec<u8>, Kind)>> {
    let own = path
        .strip_prefix(b"/proc/thread-self")
        .map(|rest| (0, rest));
    let found = own.or_else(|| s.threads.identity.thread_file(path));
    let found = found.filter(|_| s.threads.identity.has_had_threads());
    let Some((index, rest @ (b"/comm" | b"/stat" | b"/status"))) =
        found.and_then(|(id, rest)| Some((s.threads.index_or_own(id)?, rest)))
    else {
        return Ok(None);
    };
    let (thread, count) = (&s.threads.list[index], s.threads.living().count());
    let id = thread.id;
    let name = thread
        .name
        .split(|&byte| byte == 0)
        .next()
        .unwrap_or_default();
    if rest == b"/comm" {
        return Ok(Some(([name, b"\n"].concat(), Kind::ThreadName(id))));
    }
    let name = String::from_utf8_lossy(name).into_owned();
    let (nice, runs) = (
        thread.settings.as_ref().map(|own| own.nice),
        thread.is_runnable(),
    );
    let text = file::read_small(&mut s.space.platform, &[b"/proc/self", rest].concat())?;
    let text = String::from_utf8_lossy(&text);
    let text = if rest == b"/stat" {
        let ticks = s.scheduler().cpu_time(index)? / TICK;
        let after_name = text.rsplit(") ").next().unwrap_or_default();
        let fields = (3..)
            .zip(after_name.split(' '))
            .map(|field| match (field, nice) {
                ((3, _), _) => if runs { "R" } else { "S" }.into(),
                ((14, _), _) => ticks.to_string(),
                ((15, _), _) => "0".into(),
                ((19, _), Some(nice)) => nice.to_string(),
                ((20, _), _) => count.to_string(),
                ((_, field), _) => field.into(),
            });
        format!("{id} ({name}) {}", Vec::from_iter(fields).join(" "))
    } else {
        let lines = text.lines().map(|line| match line.split(':').next() {
            Some("Name") => format!("Name:\t{name}\n"),
            Some("Pid") => format!("Pid:\t{id}\n"),
            Some("Threads") => format!("Threads:\t{count}\n"),
            _ => format!("{line}\n"),
        });
        lines.collect()
    };
    Ok(Some((text.into(), Kind::Unknown)))
}

/// A `write` to a thread's `comm`.
pub fn rename<P: Platform>(
    s: &mut Sender<P>,
    id: u32,
    [_, from, length, ..]: [u64; 6],
) -> Result<u64> {
    let index = s.threads.index_of(id).ok_or(Errno::ESRCH)?;
    let name = s.space.string(from, length.min(15) as usize)?;
    s.threads.list[index].name = thread::name(&name);
    if id == s.threads.identity.pid {
        let write = |platform: &mut P, fd| file::write_all(platform, fd, &name);
        file::with(
            &mut s.space.platform,
            b"/proc/self/comm",
            O_WRONLY,
            0,
            write,
        )?;
    }
    Ok(length)
}
