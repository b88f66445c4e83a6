//! Every defence against every observer, with both sensors.

use abi::settings::{OnAlarm, Settings};
use pageblind_audit::{
    model::{Config, Observer, Sensor},
    picture::{self, Picture, Shape},
    recover::{Method, Recovery, defences, watch_each},
};

use crate::{Result, exponents, mark, photograph, redrawn};

const HEAD: &str = "\
| Defence | Observer | Time stamp: r | in rows (control) | method | exponent | Exact: r | in rows (control) | method | exponent |
|---|---|--:|--:|---|--:|--:|--:|---|--:|
";

/// Half as wide and high, which makes a table four times as quick.
pub fn small_photograph() -> Result<Picture> {
    let quarter = |x, y| [(0, 0), (1, 0), (0, 1), (1, 1)].map(|(a, b)| (2 * x + a, 2 * y + b));
    redrawn(&photograph("camera")?, Shape::gray(256, 256), quarter)
}

pub fn table() -> Result<String> {
    let picture = small_photograph()?;
    let (names, configs): (Vec<_>, Vec<_>) = lines().into_iter().unzip();
    let configs = configs.as_flattened();
    let pictures = watch_each(&picture::case(&[picture])?, configs, |_, watch| {
        Ok(cells(&watch.choose(&Method::ALL).run(true)?[0]))
    })?;
    let both = pictures.iter().zip(exponents(configs)?);
    let both = Vec::from_iter(both.map(|(picture, exponent)| format!("{picture} | {exponent}")));
    let line =
        |(name, sensors): (&String, &[String])| format!("| {name} | {} |\n", sensors.join(" | "));
    Ok(HEAD.to_owned() + &String::from_iter(names.iter().zip(both.chunks(2)).map(line)))
}

/// Each with its first two cells, and a replay for each sensor.
fn lines() -> Vec<(String, [Config; 2])> {
    let mut unstopped = Settings::default();
    unstopped.on_alarm = Some(OnAlarm::Report);
    let unstopped = ("full --on-alarm report", Some(unstopped));
    // Here `pin` differs from `none` in nothing that these hosts see.
    let shown = defences().into_iter().filter(|(name, _)| *name != "pin");
    let lines = shown.chain([unstopped]).flat_map(|(name, settings)| {
        Observer::OF_PAGES.map(|observer| {
            let config = |sensor| Config {
                sensor,
                ..Config::new(settings.clone(), observer)
            };
            let sensors = [Sensor::Timestamp, Sensor::Exact].map(config);
            (format!("`{name}` | {}", observer.name()), sensors)
        })
    });
    lines.collect()
}

fn cells(picture: &Recovery) -> String {
    format!(
        "{:.2}{} | {:.2} ({:.2}) | {}",
        picture.score.whole,
        mark(picture),
        picture.score.within_rows,
        picture.control.unwrap_or_default().within_rows,
        picture.method,
    )
}
