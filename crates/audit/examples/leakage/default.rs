//! The default defence, on enough pictures and seeds to tell a leak from chance.

use abi::settings::{ExitBudget, Settings};
use pageblind_audit::{
    model::{Config, Observer},
    picture,
    recover::{Attack, Method, watch_each},
};

use crate::{Result, exponents, mark, photograph, redrawn};

const SEEDS: usize = 8;

pub fn against_each_host() -> Result<String> {
    let by = |observer| Config::new(Some(Settings::default()), observer);
    let hosts = (Observer::OF_PAGES[..4].iter()).chain(&Observer::OF_THE_SENSOR);
    let mut rows = Vec::from_iter(hosts.map(|&host| (format!("`{}`", host.name()), by(host))));
    let slowed = |observer, slowdown| Config {
        slowdown,
        ..by(observer)
    };
    let unseen = Config {
        hides_time: true,
        ..by(Observer::Selective)
    };
    let beyond = [
        (
            "`quick-flush`, guest 40x slower",
            slowed(Observer::QuickFlush, 40),
        ),
        (
            "`selective`, guest 40x slower",
            slowed(Observer::Selective, 40),
        ),
        ("`selective`, hiding time", unseen),
        ("`sibling`", by(Observer::Sibling)),
    ];
    rows.extend(beyond.map(|(name, config)| (name.into(), config)));
    table("Host", rows)
}

pub fn under_each_budget() -> Result<String> {
    let budgets = [(100, 64), (50, 64), (50, 256), (100, 1000)];
    let row = |(thousands, burst): (u64, u64)| {
        let (mut settings, every) = (Settings::default(), 1000 * thousands);
        settings.exit_budget = Some(ExitBudget { every, burst });
        let config = Config::new(Some(settings), Observer::Selective);
        (format!("`{thousands}k,{burst}`"), config)
    };
    table("Budget", budgets.map(row).into())
}

fn table(heading: &str, rows: Vec<(String, Config)>) -> Result<String> {
    // What an attacker expects of a place in a row is as often wrong as right on the mirror image.
    let mut pictures = Vec::new();
    for name in ["camera", "astronaut"] {
        let picture = photograph(name)?;
        let last = picture.shape.width - 1;
        pictures.push(redrawn(&picture, picture.shape, |x, y| [(last - x, y)])?);
        pictures.push(picture);
    }
    let (names, configs): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
    let cells = watch_each(&picture::case(&pictures)?, &configs, |_, watch| {
        let of_pages = watch.choose(&Method::ALL[1..]);
        let forced = excess(&of_pages)?;
        let chosen = watch.choose(&[Method::Calls]).or_better(of_pages);
        let best = match chosen.method {
            Method::Calls => excess(&chosen)?,
            _ => forced.clone(),
        };
        Ok(format!("{} | {best} | {forced}", chosen.method))
    })?;
    let rows = names.iter().zip(cells).zip(exponents(&configs)?);
    let rows = rows.map(|((name, cells), exponent)| format!("| {name} | {cells} | {exponent} |\n"));
    let head = "Best method | Above its control | Best method that reads pages | Exponent";
    let rows = String::from_iter(rows);
    Ok(format!(
        "| {heading} | {head} |\n|---|---|--:|--:|--:|\n{rows}"
    ))
}

/// The score within rows less its control: the mean, the least and the most.
fn excess(attack: &Attack) -> pageblind_audit::Result<String> {
    let found = attack.run_often(SEEDS, true)?;
    let each = found.iter().map(|one| one.excess());
    let mean = each.clone().sum::<f64>() / found.len() as f64;
    let (least, most) = (each.clone().fold(1.0, f64::min), each.fold(-1.0, f64::max));
    let stopped = mark(&found[0]);
    Ok(format!("{mean:.2}{stopped} ({least:.2} to {most:.2})"))
}
