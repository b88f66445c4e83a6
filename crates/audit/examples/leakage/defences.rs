//! Every defence against every observer, with both sensors.

use abi::settings::{OnAlarm, Settings};
use pageblind_audit::{
    model::{Config, Observer, Sensor},
    picture::{self, Picture, Shape},
    recover::{Method, Recovery, defences, watch_each},
};

use crate::{Result, exponents, mark, photograph};

const SENSORS: [(&str, Sensor); 2] = [("time stamp", Sensor::Timestamp), ("exact", Sensor::Exact)];
const COLUMNS: usize = Observer::OF_PAGES.len();

/// Half as wide and high, which makes a table four times as quick.
pub fn small_photograph() -> Result<Picture> {
    const SIDE: usize = 256;
    let pixels = photograph("camera")?.pixels()?;
    let level = |x: usize, y: usize| usize::from(pixels[3 * (y * 2 * SIDE + x)]);
    let mean = |pixel: usize| {
        let (x, y) = (pixel % SIDE * 2, pixel / SIDE * 2);
        let sum = level(x, y) + level(x + 1, y) + level(x, y + 1) + level(x + 1, y + 1);
        [(sum / 4) as u8; 3]
    };
    let halved = Vec::from_iter((0..SIDE * SIDE).flat_map(mean));
    Ok(Picture::encode(&halved, Shape::gray(SIDE, SIDE))?)
}

pub fn table() -> Result<String> {
    let picture = small_photograph()?;
    let (names, configs): (Vec<_>, Vec<_>) = lines().into_iter().unzip();
    let configs = configs.as_flattened();
    let pictures = watch_each(&picture::case(&[picture])?, configs, |_, watch| {
        Ok(score(&watch.choose(&Method::ALL).run(true)?[0]))
    })?;
    let both = pictures.iter().zip(exponents(configs)?);
    let cells = Vec::from_iter(both.map(|(picture, exponent)| format!("{picture} {exponent}")));
    let observers = Observer::OF_PAGES.map(|observer| format!("`{}`", observer.name()));
    let head = format!(
        "| Defence | Sensor | {} |\n|---|---|{}\n",
        observers.join(" | "),
        "--:|".repeat(COLUMNS)
    );
    let line =
        |(name, cells): (&String, &[String])| format!("| {name} | {} |\n", cells.join(" | "));
    Ok(head + &String::from_iter(names.iter().zip(cells.chunks(COLUMNS)).map(line)))
}

/// Each with its first two cells, and a replay for each observer.
fn lines() -> Vec<(String, [Config; COLUMNS])> {
    let mut unstopped = Settings::default();
    unstopped.on_alarm = Some(OnAlarm::Report);
    let unstopped = ("full --on-alarm report", Some(unstopped));
    // Here `pin` differs from `none` in nothing that these hosts see.
    let shown = defences().into_iter().filter(|(name, _)| *name != "pin");
    let lines = shown.chain([unstopped]).flat_map(|(name, settings)| {
        SENSORS.map(|(sensor_name, sensor)| {
            let configs = Observer::OF_PAGES.map(|observer| Config {
                sensor,
                ..Config::new(settings.clone(), observer)
            });
            (format!("`{name}` | {sensor_name}"), configs)
        })
    });
    lines.collect()
}

fn score(picture: &Recovery) -> String {
    format!(
        "{:.2} ({:.2}){}",
        picture.score.within_rows,
        picture.control.unwrap_or_default().within_rows,
        mark(picture),
    )
}
