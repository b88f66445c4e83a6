//! What Linux tells of a process group that a test started.

use std::fs;

/// The processes that have not ended.
pub fn members(group: i32) -> Vec<i32> {
    let is_member = |&pid: &i32| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        let fields = Vec::from_iter(stat.rsplit(") ").next().unwrap().split(' '));
        matches!(fields[..], [state, _, own, ..] if state != "Z" && own == group.to_string())
    };
    let names = fs::read_dir("/proc").unwrap().flatten();
    names
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(is_member)
        .collect()
}

/// The sum of a figure in `/proc/PID/status`.
pub fn total(group: i32, name: &str) -> u64 {
    let figure = |pid| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let line = status.lines().find_map(|line| line.strip_prefix(name))?;
        line.split_whitespace().nth(1)?.parse::<u64>().ok()
    };
    members(group).into_iter().filter_map(figure).sum()
}

/// The time that all threads have run.
pub fn cpu_nanoseconds(group: i32) -> u64 {
    members(group)
        .into_iter()
        .filter_map(|pid| fs::read_dir(format!("/proc/{pid}/task")).ok())
        .flatten()
        .filter_map(|task| fs::read_to_string(task.ok()?.path().join("schedstat")).ok())
        .filter_map(|figures| figures.split(' ').next()?.parse::<u64>().ok())
        .sum()
}
