//! Plays a host that flushes the TLB and reads accessed bits, against a child of this process.
//!
//! Linux stands in for the hypervisor, and the guest's page tables for the nested ones.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    path::PathBuf,
    process::{self, Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use abi::layout::PAGE_SIZE;

use crate::memory_file;

/// The victim has so many pages, and uses so many of them.
pub const PAGES: u64 = 64;
pub const USED: u64 = 11;
const START: u64 = 0x2000_0000;
const LOADED_AT: u64 = 0x40_0000;
/// Between a flush and a look: too long for a host to be stopped.
const PAUSE: Duration = Duration::from_micros(200);
const PATIENCE: Duration = Duration::from_secs(30);

// It fills its pages, and as many elsewhere, which has Linux list the first ones for ageing. Then
// it says so, and reads every sixth page for good.
std::arch::global_asm!(
    r"
    .pushsection .rodata
    .globl pageblind_victim, pageblind_victim_end
pageblind_victim:
    .irp at, {start}, 2 * {start}
    mov edi, \at
    mov esi, {length}
    mov edx, 3
    mov r10d, {flags}
    mov r8, -1
    xor r9d, r9d
    mov eax, {mmap}
    syscall
    mov ecx, {length}
    rep stosb
    .endr
    mov edi, 1
    mov esi, {start}
    mov edx, 1
    mov eax, {write}
    syscall
2:  .set page, 0
    .rept {used}
    add eax, [rsi + 4096 * page]
    .set page, page + 6
    .endr
    jmp 2b
pageblind_victim_end:
    .popsection
",
    start = const START, length = const PAGES * PAGE_SIZE, used = const USED,
    flags = const libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED,
    mmap = const libc::SYS_mmap, write = const libc::SYS_write,
);

unsafe extern "C" {
    safe static pageblind_victim: u8;
    safe static pageblind_victim_end: u8;
}

/// The victim's program, in memory.
pub struct Program(File);

impl Program {
    pub fn new() -> io::Result<Self> {
        const HEADERS: u64 = 64 + 56;
        let (start, end) = (&raw const pageblind_victim, &raw const pageblind_victim_end);
        // SAFETY: those are the ends of the bytes above.
        let code = unsafe { std::slice::from_raw_parts(start, end.addr() - start.addr()) };
        let size = HEADERS + code.len() as u64;
        #[rustfmt::skip]
        let words: [u64; 15] = [
            // An ELF executable for x86-64, its entry, and one program header.
            0x0001_0102_464c_457f, 0, 0x0000_0001_003e_0002, LOADED_AT + HEADERS, 64, 0, 0x0038_0040 << 32, 1,
            // It loads the whole file, to read and execute.
            5 << 32 | 1, 0, LOADED_AT, LOADED_AT, size, size, PAGE_SIZE,
        ];
        memory_file(&[words.map(u64::to_le_bytes).as_flattened(), code].concat()).map(Self)
    }

    /// By which a child can run it.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", process::id(), self.0.as_raw_fd()).into()
    }
}

/// A child that runs [`Program`], and is ended with this.
pub struct Victim {
    child: Child,
}

impl Victim {
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let command = command.stdin(Stdio::null()).stderr(Stdio::null());
        let mut child = command.stdout(Stdio::piped()).spawn()?;
        let mut output = child.stdout.take().expect("it is piped");
        let victim = Self { child };
        (output.read_exact(&mut [0])).map_err(|_| io::Error::other("the child did not start"))?;
        Ok(victim)
    }

    /// After how many of so many flushes the accessed bits told its pages in use from the others.
    pub fn exposures(&mut self, flushes: u32) -> io::Result<u32> {
        self.check_flush()?;
        (0..flushes).try_fold(0, |exposed, _| {
            self.flush()?;
            let accessed = self.wait_for(|victim| Ok(victim.accessed()?.filter(|&n| n > 0)))?;
            Ok(exposed + u32::from(accessed < PAGES))
        })
    }

    /// Bits that stayed set would look like a refill, so they must all go while the child stands.
    fn check_flush(&mut self) -> io::Result<()> {
        let pid = self.child.id() as i32;
        let accessed = self.wait_for(|victim| {
            // SAFETY: the child is ours and not reaped, and no pointer is passed.
            unsafe {
                libc::kill(pid, libc::SIGSTOP);
                let (flags, mut info) = (libc::WSTOPPED | libc::WEXITED, std::mem::zeroed());
                libc::waitid(libc::P_PID, pid as u32, &mut info, flags | libc::WNOWAIT);
                let accessed = victim.flush().and_then(|()| victim.accessed());
                libc::kill(pid, libc::SIGCONT);
                accessed
            }
        })?;
        match accessed {
            0 => Ok(()),
            _ => Err(io::Error::other(
                "Linux does not clear the accessed bits of these pages",
            )),
        }
    }

    fn wait_for(&mut self, look: impl Fn(&Self) -> io::Result<Option<u64>>) -> io::Result<u64> {
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            sleep(PAUSE);
            if let Some(status) = self.child.try_wait()? {
                return Err(io::Error::other(format!("the child ended with {status}")));
            }
            if let Some(found) = look(self)? {
                return Ok(found);
            }
        }
        Err(io::Error::other("the child does not run"))
    }

    /// Clears the accessed bits, and takes the pages out of the TLB.
    fn flush(&self) -> io::Result<()> {
        let pages = libc::iovec {
            iov_base: START as *mut _,
            iov_len: (PAGES * PAGE_SIZE) as usize,
        };
        let check = |reply| match reply {
            ..0 => Err(io::Error::last_os_error()),
            _ => Ok(reply as i32),
        };
        // SAFETY: the descriptor is new, and the advice reads `pages` and changes no byte.
        unsafe {
            let fd = check(libc::syscall(libc::SYS_pidfd_open, self.child.id(), 0))?;
            let child = OwnedFd::from_raw_fd(fd);
            let (call, fd) = (libc::SYS_process_madvise, child.as_raw_fd());
            match check(libc::syscall(call, fd, &pages, 1, libc::MADV_COLD, 0)) {
                // Without `UFFDIO_MOVE`, pages that are being moved have no mapping.
                Err(error) if error.raw_os_error() == Some(libc::ENOMEM) => Ok(()),
                advised => advised.map(drop),
            }
        }
    }

    /// How many pages have their bit set, or `None` while some are being moved.
    fn accessed(&self) -> io::Result<Option<u64>> {
        let areas = fs::read_to_string(format!("/proc/{}/smaps", self.child.id()))?;
        let (mut is_watched, mut present, mut accessed) = (false, 0, 0);
        for line in areas.lines() {
            let mut words = line.split([' ', '-']).filter(|word| !word.is_empty());
            let (first, second) = (words.next().unwrap_or_default(), words.next());
            let pages = || second.and_then(|kibibytes| kibibytes.parse::<u64>().ok());
            match (first, u64::from_str_radix(first, 16)) {
                (_, Ok(start)) => is_watched = (START..START + PAGES * PAGE_SIZE).contains(&start),
                ("Rss:", _) if is_watched => present += pages().unwrap_or(0) / 4,
                ("Referenced:", _) if is_watched => accessed += pages().unwrap_or(0) / 4,
                _ => {}
            }
        }
        Ok((present == PAGES).then_some(accessed))
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
