//! djpeg on the real kernel, by the measures of `crates/audit/tests/recovery.rs`.

use abi::settings::Preset;
use audit::{
    model::{Config, Observer},
    picture::{self, Picture},
    recover::{Method, Recovery, watch_each},
};

use super::{CACHE, config};
use crate::support::{Folder, repository, succeed};

/// Each host's recoveries of the camera picture, at so many eighths of its size, one for each of its
/// `seeds`.
fn attack(eighths: u32, lessons: usize, configs: &[Config], seeds: &[usize]) -> Vec<Vec<Recovery>> {
    let folder = Folder::new();
    let script = format!(r#"djpeg -scale {eighths}/8 "$0" | cjpeg >small.jpg"#);
    let source = repository("crates/audit/tests/pictures/camera.jpg");
    succeed(folder.command("sh").args(["-c", &script]).arg(source));
    let small = Picture::new(std::fs::read(folder.path("small.jpg")).unwrap()).unwrap();
    let mut case = picture::case(&[small]).unwrap();
    case.subject.cache_dir = Some(CACHE.into());
    case.training.truncate(lessons);
    case.trials.truncate(lessons);
    let recover = |host: usize, watch: &audit::recover::Watch| {
        watch.choose(&Method::ALL).run_often(seeds[host], true)
    };
    let recoveries = watch_each(&case, configs, recover).unwrap();
    let hosts = configs.iter().zip(&recoveries);
    for (config, r) in hosts.flat_map(|(config, all)| all.iter().map(move |r| (config, r))) {
        let (settings, control) = (config.defence.as_ref().unwrap(), r.control.unwrap());
        println!(
            "{}, {:?}, {}: r {:.3}, in rows {:.3}, control {:.3}, by {}, over {} blocks",
            config.vm.map_or("model", |_| "witness"),
            settings.preset,
            config.observer.name(),
            r.score.whole,
            r.score.within_rows,
            control.within_rows,
            r.method,
            r.reached
        );
    }
    recoveries
}

/// The mean, since one guess at 256 blocks fits by chance as well or as badly as 0.1.
fn excess(recoveries: &[Recovery]) -> f64 {
    let each = recoveries.iter().map(Recovery::excess);
    each.sum::<f64>() / recoveries.len() as f64
}

#[test]
fn the_picture_shows_under_none_as_in_the_model_and_is_gone_under_full() {
    let [none, full] =
        [Preset::None, Preset::Full].map(|preset| config(preset, Observer::PageFault));
    let model = Config {
        vm: None,
        ..none.clone()
    };
    let [none, full, model] = &attack(2, 1, &[none, full, model], &[1, 16, 1])[..] else {
        panic!("there are three hosts");
    };
    let (none, model) = (&none[0], &model[0]);
    let agreement = none.grid.score(&model.grid).whole;
    println!("the model's picture and the witness's: r {agreement:.3}");
    assert!(none.score.whole >= 0.95 && agreement >= 0.95);
    assert!(excess(full).abs() <= 0.1);
}

#[test]
#[ignore = "it takes minutes"]
fn full_hides_a_larger_picture_from_all_but_interrupts() {
    let observers = [
        Observer::PageFault,
        Observer::LowExit,
        Observer::AccessedBits,
        Observer::Interrupt,
    ];
    let recoveries = attack(
        4,
        2,
        &observers.map(|observer| config(Preset::Full, observer)),
        &[1; 4],
    );
    assert!(
        recoveries[..3]
            .iter()
            .all(|recoveries| excess(recoveries).abs() <= 0.1)
    );
    assert!(excess(&recoveries[3]) > 0.4);
}
