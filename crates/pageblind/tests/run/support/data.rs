//! Inputs for tests and benchmarks, the same on every machine.

use std::{fs, path::Path, process::Command};

/// Debian's own programs, whatever else is installed.
pub const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

fn numbers() -> impl FnMut() -> u64 {
    let mut state = 1_u64;
    move || {
        state = state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        state >> 33
    }
}

/// Lines of words from a vocabulary in which a few are common and most are rare.
pub fn text(length: usize) -> Vec<u8> {
    let mut next = numbers();
    let mut word = |_| {
        (0..2 + next() % 8)
            .map(|_| b"eetaaoinnshrdlucmfwypvbgkq"[next() as usize % 26])
            .collect()
    };
    let words: Vec<Vec<u8>> = (0..1 << 14).map(&mut word).collect();
    let mut text = Vec::new();
    while text.len() < length {
        let rarity = 2 << (next() % 14);
        text.extend(&words[next() as usize % rarity]);
        text.push(if next().is_multiple_of(12) {
            b'\n'
        } else {
            b' '
        });
    }
    text.truncate(length);
    text
}

/// Writes a square colour picture of smooth and grainy patches.
pub fn jpeg(path: &Path, side: usize) {
    let mut next = numbers();
    let mut picture = format!("P6 {side} {side} 255\n").into_bytes();
    for (x, y) in (0..side).flat_map(|y| (0..side).map(move |x| (x, y))) {
        let grain = next() as usize % (1 + (x / 24 + y / 40) % 5 * 12);
        picture.extend([x / 3 + grain, y / 5 + grain, (x + y) / 7].map(|level| level as u8));
    }
    let raw = path.with_extension("ppm");
    fs::write(&raw, picture).unwrap();
    let made = Command::new("cjpeg")
        .env("PATH", PATH)
        .arg("-outfile")
        .args([path, &raw])
        .status();
    assert!(
        made.expect("cjpeg is in Debian's libjpeg-turbo-progs")
            .success()
    );
    fs::remove_file(raw).unwrap();
}

/// Fills a table, indexes it, and queries it.
pub fn sql(rows: usize) -> String {
    format!(
        "DROP TABLE IF EXISTS t;
         CREATE TABLE t(id INTEGER PRIMARY KEY, k INTEGER, name TEXT);
         WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
           INSERT INTO t SELECT i, i * 7919 % 10007, printf('name-%d', i * 31 % 50021) FROM n;
         CREATE INDEX by_k ON t(k);
         SELECT count(*), sum(k), max(name) FROM t WHERE name LIKE '%7%';
         SELECT k % 10, count(*), avg(id) FROM t GROUP BY 1;
         SELECT count(*) FROM t a JOIN t b ON b.id = a.k;
         PRAGMA integrity_check;"
    )
}
