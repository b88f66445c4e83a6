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

/// In KiB: the memory that is resident, and that with all of the pager's frames counted. Pages
/// move to random frames, so the first creeps towards the second.
pub fn memory(group: i32) -> [u64; 2] {
    let (mut sums, mut are_frames) = ([0; 2], false);
    for pid in members(group) {
        let maps = fs::read_to_string(format!("/proc/{pid}/smaps")).unwrap_or_default();
        for words in maps
            .lines()
            .map(|line| Vec::from_iter(line.split_whitespace()))
        {
            let size = || words[1].parse::<u64>().unwrap();
            match words[0] {
                "Size:" if are_frames => sums[1] += size(),
                "Rss:" => sums = [sums[0] + size(), sums[1] + u64::from(!are_frames) * size()],
                range if range.contains('-') => {
                    are_frames = range.starts_with("7200") && range.len() == 25
                }
                _ => {}
            }
        }
    }
    sums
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
