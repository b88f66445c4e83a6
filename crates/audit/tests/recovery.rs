//! What observers recover of real pictures and of an exponent. `--nocapture` shows the figures.

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use abi::settings::{OnAlarm, Preset, Settings};
use pageblind_audit::{
    Target,
    model::{Config, Observer, Seen, Sensor, Sight},
    picture::{self, Picture},
    record::Subject,
    recover::{Case, Method, Recovery, exponent, watch_each},
    trace,
};
use tempfile::TempDir;

const CACHE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/pageblind");

fn config(preset: Preset, observer: Observer, adjust: impl FnOnce(&mut Settings)) -> Config {
    let mut settings = Settings::default();
    (settings.preset, settings.on_alarm) = (preset, Some(OnAlarm::Report));
    adjust(&mut settings);
    Config {
        sensor: Sensor::Exact,
        ..Config::new(Some(settings), observer)
    }
}

fn strict(observer: Observer) -> Config {
    config(Preset::Full, observer, |settings| {
        (settings.strict, settings.on_alarm) = (true, None)
    })
}

fn pictures(names: &[&str]) -> Case {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/pictures");
    let read = |name| Picture::new(fs::read(folder.join(format!("{name}.jpg"))).unwrap()).unwrap();
    picture::case(&names.iter().map(read).collect::<Vec<_>>()).unwrap()
}

/// Each attack's recovery of each victim.
fn attack(mut case: Case, attacks: &[(Config, &[Method])]) -> Vec<Vec<Recovery>> {
    case.subject.cache_dir = Some(CACHE.into());
    let configs: Vec<_> = attacks.iter().map(|(config, _)| config.clone()).collect();
    watch_each(&case, &configs, |index, watch| {
        watch.choose(attacks[index].1).run(true)
    })
    .unwrap()
}

/// One recording of each picture serves every claim.
fn check(names: &[&str]) {
    type Claim = (
        &'static str,
        Config,
        &'static [Method],
        fn(&Recovery) -> bool,
    );
    let hidden =
        |name, config| -> Claim { (name, config, &Method::ALL, |r| r.excess().abs() <= 0.1) };
    let full = |observer| config(Preset::Full, observer, |_| ());
    // The first two go without the clock.
    let claims: [Claim; 7] = [
        (
            "native",
            Config::new(None, Observer::PageFault),
            &[Method::Frames { clock: false }],
            |r| r.score.whole >= 0.95,
        ),
        (
            "shuffle",
            config(Preset::Shuffle, Observer::PageFault, |_| ()),
            &[Method::Reuse { clock: false }],
            |r| r.score.whole >= 0.9,
        ),
        hidden("full, page-fault", full(Observer::PageFault)),
        hidden("full, low-exit", full(Observer::LowExit)),
        hidden("full, accessed-bits", full(Observer::AccessedBits)),
        hidden("strict, single-step", strict(Observer::SingleStep)),
        hidden("strict, interrupt", strict(Observer::Interrupt)),
    ];
    let attacks: Vec<_> = claims
        .iter()
        .map(|(_, config, methods, _)| (config.clone(), *methods))
        .collect();
    let mut broken = Vec::new();
    for ((claim, .., holds), recoveries) in claims.iter().zip(attack(pictures(names), &attacks)) {
        for (name, r) in names.iter().zip(recoveries) {
            let (score, control) = (r.score, r.control.unwrap().within_rows);
            let line = format!(
                "{name}, {claim}: r {:.3}, in rows {:.3}, control {control:.3}, by {}, over {} blocks",
                score.whole, score.within_rows, r.method, r.reached
            );
            println!("{line}");
            broken.extend((!holds(&r)).then_some(line));
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn square_pictures_leak_until_full_hides_them() {
    check(&["astronaut", "camera"]);
}

#[test]
#[ignore = "takes half a minute"]
fn so_does_one_that_ends_within_blocks() {
    check(&["chelsea"]);
}

#[test]
#[ignore = "takes half a minute"]
fn so_does_a_wide_one_in_colour() {
    check(&["wide"]);
}

#[test]
fn without_the_refill_full_hides_nothing() {
    let cold = config(Preset::Full, Observer::PageFault, |settings| {
        settings.hot = 0
    });
    let recovery = &attack(pictures(&["chelsea"]), &[(cold, &Method::ALL)])[0][0];
    println!(
        "chelsea, no refill: {:.3} above the control",
        recovery.excess()
    );
    assert!(recovery.excess() > 0.8);
}

/// The attack on windows is what makes `strict`'s pass mean something.
#[test]
fn interrupts_redraw_the_picture_where_no_budget_stops_them() {
    let unstopped = config(Preset::Full, Observer::Interrupt, |_| ());
    let recovery = &attack(pictures(&["chelsea"]), &[(unstopped, &Method::ALL)])[0][0];
    println!(
        "chelsea, interrupts: {:.3} above the control",
        recovery.excess()
    );
    assert!(recovery.excess() > 0.6);
}

/// Each of these hosts redraws the picture where nothing stops it.
#[test]
fn the_defaults_stop_every_host_that_exits() {
    let hosts = [Observer::SingleStep, Observer::Interrupt].into_iter();
    let hosts = Vec::from_iter(hosts.chain(Observer::OF_THE_SENSOR));
    let defended = |&host| Config::new(Some(Settings::default()), host);
    let unstopped = |host| Config {
        sensor: Sensor::Timestamp,
        ..config(Preset::Full, host, |_| ())
    };
    let mut configs = Vec::from_iter(hosts.iter().map(defended));
    configs.extend([Observer::Selective, Observer::HideTime].map(unstopped));
    let mut case = pictures(&["astronaut", "camera"]);
    case.subject.cache_dir = Some(CACHE.into());
    let means = watch_each(&case, &configs, |index, watch| {
        let seeds = if index < hosts.len() { 4 } else { 1 };
        let found = watch.choose(&Method::ALL).run_often(seeds, true)?;
        Ok(found.iter().map(Recovery::excess).sum::<f64>() / found.len() as f64)
    });
    let means = means.unwrap();
    println!("above the control: {means:.2?}");
    let (stopped, unstopped) = means.split_at(hosts.len());
    assert!(stopped.iter().all(|&mean| mean <= 0.15), "{means:?}");
    assert!(unstopped.iter().all(|&mean| mean > 0.4), "{means:?}");
}

fn square_and_multiply() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let source = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../examples/square-and-multiply/leaky.c"
    );
    let built = Command::new("gcc")
        .args(["-O2", source, "-o"])
        .arg(folder.path().join("leaky"))
        .status();
    assert!(built.unwrap().success());
    folder
}

/// The accesses that a host sees between the read of the exponent and the write of the result.
fn powering(folder: &TempDir, config: &Config) -> Vec<Seen> {
    let mut subject = Subject::new([folder.path().join("leaky")]);
    subject.cache_dir = Some(CACHE.into());
    let input = subject.stdin.insert(folder.path().join("exponent"));
    fs::write(
        input,
        b"\xd3 an exponent of 32 bytes \x00\xff\x80\x01\x7f\xfe",
    )
    .unwrap();
    let mut trace = Vec::<Seen>::new();
    trace::observe(&Target::new(subject), config, |seen| {
        trace.extend(seen);
        Ok(())
    })
    .unwrap();
    let call = |number| {
        trace
            .iter()
            .rposition(|seen| (seen.kind, seen.frame) == (Sight::Call, number))
            .unwrap()
    };
    trace[call(0)..call(1)]
        .iter()
        .copied()
        .filter(|seen| seen.kind.is_access())
        .collect()
}

#[test]
fn three_recent_pages_cut_square_and_multiply_to_first_touches() {
    let folder = square_and_multiply();
    let configs = [Preset::None, Preset::Blur]
        .map(|preset| config(preset, Observer::PageFault, |settings| settings.recent = 3));

    // The frame of code that is entered once for each of the 256 bits is the squaring's.
    let mut fetches = BTreeMap::<u64, Vec<u64>>::new();
    for seen in powering(&folder, &Config::new(None, Observer::PageFault)) {
        if seen.kind == Sight::Execute {
            fetches.entry(seen.frame).or_default().push(seen.clock);
        }
    }
    let squarings = fetches.values().find(|clocks| clocks.len() == 256).unwrap();
    // The first bit is a one, so every page has had its first touch when the second starts.
    let later_bits = squarings[1]..squarings[255];
    let [none, blur] = configs.each_ref().map(|config| {
        let trace = powering(&folder, config);
        trace
            .iter()
            .filter(|seen| later_bits.contains(&seen.clock))
            .count()
    });
    println!("accesses seen after the first bit: {none} under none, {blur} under blur");
    assert!(none > 256);
    assert_eq!(blur, 0);

    let attacks = configs.map(|config| (config, &Method::ALL[..]));
    let recoveries = attack(exponent::case(&folder.path().join("leaky")), &attacks);
    let [none, blur] = [0, 1].map(|index| exponent::accuracy(&recoveries[index]));
    println!("bits right: {none:.3} under none, {blur:.3} under blur");
    assert!(none > 0.99 && blur < 0.56);
}
