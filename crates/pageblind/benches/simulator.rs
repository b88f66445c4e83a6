//! The CPU time of Linux's boot to its first program, in the simulator over without it.
//!
//! It takes the kernels of `scripts/unpack-kernels 6.1 6.12`.

use std::path::Path;

use launcher::simulation::{Kernel, Simulation, Top};

/// Of the children that have ended, in seconds.
fn cpu_time() -> f64 {
    // SAFETY: it writes the structure, for which zeros are valid.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    seconds(usage.ru_utime) + seconds(usage.ru_stime)
}

fn main() {
    // SAFETY: it reads the name. The guest gets this process's libraries, and `pageblind` needs that one.
    unsafe { libc::dlopen(c"libm.so.6".as_ptr(), libc::RTLD_LAZY) };
    println!("| Linux | Simulated | Plain | Ratio |\n|---|--:|--:|--:|");
    for series in ["6.1", "6.12"] {
        let path = format!(
            "{}/../../target/kernels/{series}/vmlinuz",
            env!("CARGO_MANIFEST_DIR")
        );
        let [simulated, plain] = [Simulation::run, Simulation::run_without_simulator].map(|run| {
            let kernel = Kernel::open(Path::new(&path)).unwrap();
            let init = Path::new(env!("CARGO_BIN_EXE_pageblind"));
            let (simulation, before) = (
                Simulation::new(kernel, init, 2, Top::Linux).unwrap(),
                cpu_time(),
            );
            assert_eq!(run(simulation, vec!["true".into()]).unwrap(), 0);
            cpu_time() - before
        });
        println!(
            "| {series} | {simulated:.1} s | {plain:.1} s | {:.2}x |",
            simulated / plain
        );
    }
}
