//! Processor time, which other work on the machine disturbs less than it does wall time.

/// The seconds that this process, and the children it has waited for, spend on `work`.
pub fn cpu_seconds<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = spent();
    let result = work();
    (spent() - start, result)
}

fn spent() -> f64 {
    let usage = |who| {
        // SAFETY: zeros are a valid `rusage`, and the call only fills it.
        unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(who, &mut usage);
            [usage.ru_utime, usage.ru_stime]
        }
    };
    let times = [libc::RUSAGE_SELF, libc::RUSAGE_CHILDREN]
        .into_iter()
        .flat_map(usage);
    times
        .map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6)
        .sum()
}
