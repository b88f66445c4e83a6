//! The programs that are timed, and their inputs.

use std::fs::File;

use super::support::{Folder, data};

pub const PROGRAMS: [&str; 7] = [
    "gzip", "bzip2", "xz", "djpeg", "sqlite3", "openssl", "python3",
];

/// More interpreters, which are timed only if they are named.
pub const OTHERS: [&str; 2] = ["perl", "lua5.4"];

/// Writes an input of `size` times the usual, and gives the command that works on it.
pub fn prepare(folder: &Folder, program: &str, size: usize) -> Vec<String> {
    let input = format!("{program}-{size}");
    let path = folder.path(&input);
    let arguments = match program {
        "gzip" | "bzip2" | "xz" => {
            let mebibytes = if program == "xz" { 1 } else { 8 };
            folder.write(&input, data::text((size * mebibytes) << 20));
            format!("-c {input}")
        }
        "djpeg" => {
            data::jpeg(&path, (size * 100_000_000).isqrt());
            input
        }
        "sqlite3" => {
            folder.write(&input, data::sql(size * 400_000));
            format!(":memory: -bail -batch -init {input} .quit")
        }
        "openssl" => {
            let file = File::create(path).unwrap();
            file.set_len((size as u64 * 128) << 20).unwrap();
            let rounds = size * 600_000;
            format!("enc -aes-256-cbc -pbkdf2 -iter {rounds} -k password -in {input}")
        }
        _ => {
            let script = match program {
                "perl" => include_str!("../work.pl"),
                "lua5.4" => include_str!("../work.lua"),
                _ => include_str!("../work.py"),
            };
            folder.write(&input, script);
            format!("{input} {size}")
        }
    };
    let command = format!("/usr/bin/{program} {arguments}");
    command.split(' ').map(String::from).collect()
}
