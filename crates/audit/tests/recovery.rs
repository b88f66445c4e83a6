//! What observers recover of real pictures and of an exponent. `--nocapture` shows the figures.

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use abi::settings::{ExitBudget, OnAlarm, Preset, Settings};
use pageblind_audit::{
    Target,
    model::{Config, Observer, Seen, Sensor, Sight},
    picture::{self, Picture},
    record::Subject,
    recover::{Case, Contrast, Method, Recovery, attack_each, exponent},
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

fn read(name: &str) -> Picture {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/pictures");
    Picture::new(fs::read(folder.join(format!("{name}.jpg"))).unwrap()).unwrap()
}

fn pictures(names: &[&str]) -> Case {
    picture::case(&Vec::from_iter(names.iter().copied().map(read))).unwrap()
}

/// Each attack's recovery of each victim.
fn attack(mut case: Case, attacks: &[(Config, &[Method])]) -> Vec<Vec<Recovery>> {
    case.subject.cache_dir = Some(CACHE.into());
    attack_each(&case, attacks, true).unwrap()
}

/// What each host gains of so many turns of each picture, by its best method that reads pages.
fn gains(names: &[&str], turns: usize, hosts: &[Config]) -> Vec<f64> {
    let turned = names
        .iter()
        .flat_map(|name| read(name).turns(turns).unwrap());
    let mut case = picture::case(&Vec::from_iter(turned)).unwrap();
    case.subject.cache_dir = Some(CACHE.into());
    let attacks = Vec::from_iter(hosts.iter().map(|host| (host.clone(), &Method::ALL[1..])));
    let found = attack_each(&case, &attacks, false).unwrap();
    let gains = Vec::from_iter(found.iter().map(|all| Contrast::of(all, turns).gain()));
    println!("{names:?}: gains of {gains:.3?}");
    gains
}

fn check(names: &[&str]) {
    // These two go without the clock.
    let (frames, reuse) = (
        Method::Frames { clock: false },
        Method::Reuse { clock: false },
    );
    let native = Config::new(None, Observer::PageFault);
    let shuffle = config(Preset::Shuffle, Observer::PageFault, |_| ());
    let leaks = attack(pictures(names), &[(native, &[frames]), (shuffle, &[reuse])]);
    for (recoveries, least) in leaks.iter().zip([0.95, 0.9]) {
        for r in recoveries {
            println!("{names:?}, by {}: r {:.3}", r.method, r.score.whole);
            assert!(r.score.whole >= least);
        }
    }

    let full = |observer| config(Preset::Full, observer, |_| ());
    let hosts = [
        full(Observer::PageFault),
        full(Observer::LowExit),
        full(Observer::AccessedBits),
        strict(Observer::SingleStep),
        strict(Observer::Interrupt),
    ];
    let gains = gains(names, 8 / names.len(), &hosts);
    assert!(gains.iter().all(|gain| gain.abs() <= 0.1), "{gains:?}");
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

#[test]
fn the_defaults_leave_a_host_that_exits_only_a_faint_picture() {
    let hosts = [Observer::SingleStep, Observer::Interrupt].into_iter();
    let hosts = hosts.chain(Observer::OF_THE_SENSOR);
    let hosts = Vec::from_iter(hosts.map(|host| Config::new(Some(Settings::default()), host)));
    let gains = gains(&["astronaut", "camera"], 8, &hosts);
    assert!(gains.iter().all(|&gain| gain <= 0.15), "{gains:?}");
}

#[test]
fn hosts_that_aim_at_the_sensor_redraw_it_where_nothing_stops_them() {
    let unstopped = |host| Config {
        sensor: Sensor::Timestamp,
        ..config(Preset::Full, host, |_| ())
    };
    let hosts = [Observer::Selective, Observer::HideTime].map(unstopped);
    let gains = gains(&["astronaut", "camera"], 2, &hosts);
    assert!(gains.iter().all(|&gain| gain > 0.4), "{gains:?}");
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

/// The larger burst shows that the attack can read it all.
#[test]
fn the_default_burst_shows_only_part_of_an_exponent() {
    let folder = square_and_multiply();
    let mut lax = Settings::default();
    lax.exit_budget = Some(ExitBudget {
        burst: 1_000,
        ..ExitBudget::DEFAULT
    });
    let attacks = [Settings::default(), lax].map(|settings| {
        let host = Config::new(Some(settings), Observer::Selective);
        (host, &[Method::Reuse { clock: false }][..])
    });
    let recoveries = attack(exponent::case(&folder.path().join("leaky")), &attacks);
    let [default, lax] = [0, 1].map(|index| exponent::accuracy(&recoveries[index]));
    println!("bits right: {default:.3} by default, {lax:.3} with a burst of 1,000");
    assert!(default < 0.7 && lax > 0.9);
}
