//! The default defence, on enough pictures to tell a leak from chance.

use abi::settings::{ExitBudget, Settings};
use pageblind_audit::{
    model::{Config, Observer, Sensor},
    picture,
    recover::{Contrast, Method, attack_each},
};

use crate::{Result, exponents, mark, photograph};

const TURNS: usize = 16;

/// A name, a host, and the methods that it may choose from.
type Row = (String, (Config, &'static [Method]));

pub fn against_each_host() -> Result<String> {
    let by = |observer| Config::new(Some(Settings::default()), observer);
    let calls = (by(Observer::AccessedBits), &[Method::Calls][..]);
    let exact = Config {
        sensor: Sensor::Exact,
        ..by(Observer::LowExit)
    };
    let slowed = |observer| Config {
        slowdown: 40,
        ..by(observer)
    };
    let unseen = Config {
        hides_time: true,
        ..by(Observer::Selective)
    };
    let named = |host: &Observer| row(&format!("`{}`", host.name()), by(*host));
    let mut rows = vec![("one that only times system calls".into(), calls)];
    rows.extend(Observer::OF_PAGES[..3].iter().map(named));
    rows.push(row("`low-exit`, exact sensor", exact));
    rows.push(named(&Observer::Interrupt));
    rows.extend(Observer::OF_THE_SENSOR.iter().map(named));
    rows.extend([
        row(
            "`quick-flush`, guest 40x slower",
            slowed(Observer::QuickFlush),
        ),
        row("`selective`, guest 40x slower", slowed(Observer::Selective)),
        row("`selective`, hiding time", unseen),
        named(&Observer::Sibling),
    ]);
    table("Host", rows)
}

pub fn under_each_budget() -> Result<String> {
    let under = |(thousands, burst): (u64, u64)| {
        let (mut settings, every) = (Settings::default(), 1000 * thousands);
        settings.exit_budget = Some(ExitBudget { every, burst });
        let config = Config::new(Some(settings), Observer::Selective);
        row(&format!("`{thousands}k,{burst}`"), config)
    };
    table(
        "Budget",
        [(50, 8), (50, 256), (100, 1000)].map(under).into(),
    )
}

/// `calls` is left out, so that it cannot stand in for a method that reads pages.
fn row(name: &str, config: Config) -> Row {
    (name.into(), (config, &Method::ALL[1..]))
}

fn table(heading: &str, rows: Vec<Row>) -> Result<String> {
    let mut pictures = Vec::new();
    for name in ["camera", "astronaut"] {
        pictures.extend(photograph(name)?.turns(TURNS)?);
    }
    let (names, attacks): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    let recoveries = attack_each(&picture::case(&pictures)?, &attacks, false)?;
    let configs = Vec::from_iter(attacks.into_iter().map(|(config, _)| config));
    let mut table = format!("| {heading} | Picture's gain | p | Exponent |\n|---|--:|--:|--:|\n");
    for ((name, found), exponent) in names.iter().zip(recoveries).zip(exponents(&configs)?) {
        let contrast = Contrast::of(&found, TURNS);
        let (gain, stopped, p) = (contrast.gain(), mark(&found[0]), contrast.p);
        table += &format!("| {name} | {gain:.3}{stopped} | {p:.4} | {exponent} |\n");
    }
    Ok(table)
}
