//! What keeping the page access map costs a program, with no refill and no pager.
//!
//!     cargo run --release -p pageblind-audit --example access_map -- PROGRAM ARGS...

mod timing;

use std::{
    env,
    error::Error,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStringExt,
    process::{Command, Stdio},
};

use abi::{
    launch::{Launch, Program},
    settings::{Preset, Settings},
};
use host::{Launcher, cache};

const ROUNDS: usize = 5;

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<OsString> = env::args_os().skip(1).collect();
    let (program, rest) = words.split_first().ok_or("name a program")?;
    let cache = cache::prepare(&cache::default_root().ok_or("no cache folder")?)?;
    let shielded = |access_map| {
        let mut settings = Settings::default();
        settings.preset = Preset::None;
        let launch = Launch {
            cache_dir: Some(cache.clone().into_os_string().into_vec()),
            access_map,
            ..Launch::new(Program::Named(program.clone().into_vec()), settings)
        };
        let environment = env::vars_os().map(|(name, value)| [name, value].join(OsStr::new("=")));
        Launcher::new(&launch, words.clone(), environment.collect()).map(Launcher::into_command)
    };
    let mut commands = [Command::new(program), shielded(false)?, shielded(true)?];
    commands[0].args(rest);

    let mut best = [f64::MAX; 3];
    for _ in 0..ROUNDS {
        for (command, best) in commands.iter_mut().zip(&mut best) {
            command.stdin(Stdio::null()).stdout(Stdio::null());
            let (seconds, status) = timing::cpu_seconds(|| command.status());
            if !status?.success() {
                return Err("the program failed".into());
            }
            *best = best.min(seconds);
        }
    }
    let [native, ticks, map] = best;
    println!(
        "processor time: native {native:.3} s, with ticks {:.2}x, with the map too {:.2}x",
        ticks / native,
        map / native
    );
    Ok(())
}
