//! Running tests of this very program in a simulated Linux below the monitor, many in one boot.

use std::{
    env,
    ffi::CString,
    fs::{self, File, Permissions},
    io::{self, BufRead, BufReader, Write},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Stdio,
    sync::OnceLock,
};

use abi::vm::vmpl::DEVICE;

use super::{Folder, PAGEBLIND, below::LINUX};

/// In the guest's environment.
const INSIDE: &str = "TESTS_ARE_BELOW_THE_MONITOR";
/// On the guest's output, before a product and the words that build it.
const BUILD: &str = "@build ";

pub fn is_inside() -> bool {
    env::var_os(INSIDE).is_some()
}

/// Runs the tests that these words choose, ignored or not, and gives how many there were. All must pass.
///
/// Emulated compilers are slow, so it builds for the guest whatever that [asks for](build).
pub fn run(cpus: usize, words: &[&str]) -> usize {
    let (folder, own) = (Folder::new(), env::current_exe().unwrap());
    let kernel = format!("{LINUX}/vmlinuz");
    let mut simulate = folder.native(&[PAGEBLIND, "simulate", "--monitor", "--kernel", &kernel]);
    simulate.arg(format!("--cpus={cpus}"));
    // Only there to turn a hang into a failure.
    simulate.args(["--", "timeout", "2h"]).arg(own).args(words);
    simulate.args(["--include-ignored", "--test-threads=1", "--nocapture"]);
    let simulate = simulate.env(INSIDE, "").process_group(0);
    let simulate = simulate.stdin(Stdio::piped()).stdout(Stdio::piped());
    // SAFETY: it is one system call.
    unsafe {
        simulate.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        })
    };
    let mut child = simulate.spawn().unwrap();
    let (mut answers, mut last) = (child.stdin.take().unwrap(), String::new());
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    for (number, line) in lines.map(Result::unwrap).enumerate() {
        let Some((line, wish)) = line.split_once(BUILD) else {
            println!("{line}");
            last = if line.is_empty() { last } else { line };
            continue;
        };
        print!("{line}");
        let (product, words): (&str, Vec<&str>) = serde_json::from_str(wish).unwrap();
        // The guest would not see a file change.
        let copy = folder.build(product, &words).path(&number.to_string());
        fs::copy(folder.path(product), &copy).unwrap();
        writeln!(answers, "{}", copy.display()).unwrap();
    }
    assert!(child.wait().unwrap().success(), "{last}");
    let count = last.strip_prefix("test result: ok. ").expect(&last);
    count.split(' ').next().unwrap().parse().unwrap()
}

/// Inside, it has [`run`] build a file, and gives where that is.
pub fn build(product: &str, words: &[&str]) -> String {
    let wish = serde_json::to_string(&(product, words)).unwrap();
    println!("{BUILD}{wish}");
    io::stdin().lines().next().unwrap().unwrap()
}

/// Inside, a folder for `XDG_CACHE_HOME` that can be written, and that shows the code which was rewritten
/// outside. Its first use also opens the monitor to the tests that give up root.
pub fn cache_home() -> &'static Path {
    static HOME: OnceLock<PathBuf> = OnceLock::new();
    HOME.get_or_init(|| {
        fs::set_permissions(DEVICE, Permissions::from_mode(0o666)).unwrap();
        let home = env::temp_dir().join("cache");
        let own = launcher::cache::prepare(&home.join("pageblind")).unwrap();
        let outer = Path::new(env!("CARGO_TARGET_TMPDIR")).join(own.strip_prefix(&home).unwrap());
        for entry in fs::read_dir(outer).into_iter().flatten().flatten() {
            // The small ones name files by their inodes, which differ here.
            if entry.metadata().is_ok_and(|status| status.len() > 4096) {
                bind(&entry.path(), &own.join(entry.file_name()));
            }
        }
        home
    })
}

/// The runtime follows no links. Another test may have removed the file meanwhile.
fn bind(file: &Path, place: &Path) {
    File::create(place).unwrap();
    let [from, to] = [file, place].map(|path| CString::new(path.as_os_str().as_bytes()).unwrap());
    let (kind, options) = (std::ptr::null(), std::ptr::null());
    // SAFETY: it reads the two names.
    if unsafe { libc::mount(from.as_ptr(), to.as_ptr(), kind, libc::MS_BIND, options) } != 0 {
        fs::remove_file(place).unwrap();
    }
}

/// Inside, from a report of Linux's own.
pub fn launch_measurement() -> [u8; 48] {
    let report = Path::new("/sys/kernel/config/tsm/report/own");
    fs::create_dir_all(report).unwrap();
    fs::write(report.join("privlevel"), "1").unwrap();
    fs::write(report.join("inblob"), [0; 64]).unwrap();
    *(fs::read(report.join("outblob")).unwrap()[0x90..].first_chunk()).unwrap()
}

/// Inside, the processes that lend the kernel a CPU, oldest first.
pub fn lenders() -> Vec<i32> {
    let names = fs::read_dir("/proc").unwrap().flatten();
    let ids = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let name = |id: &i32| fs::read_to_string(format!("/proc/{id}/comm")).unwrap_or_default();
    ids.filter(|id| name(id) == "pageblind-cpu\n").collect()
}
