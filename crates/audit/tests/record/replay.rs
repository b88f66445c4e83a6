//! The model's address space against that of the shield which made the recording.

use abi::settings::{Preset, Settings};
use pageblind_audit::{
    model::{Config, Observer, Replay},
    record::{Event, Rare},
};

use crate::support::{build, rare, record, subject};

#[test]
fn the_model_refuses_the_accesses_that_the_shield_refused() {
    let folder = tempfile::tempdir().unwrap();
    let events = record(&subject([build("life.c", &["-pthread"], folder.path())]));
    let is_fault = |event: &&Event| rare(event) == Some(&Rare::Signal(libc::SIGSEGV as u8));
    let faults = events.iter().filter(is_fault).count() as u64;
    assert_eq!(faults, 2);
    let presets = [Preset::None, Preset::Pin, Preset::Shuffle, Preset::Full];
    for preset in presets.map(Some).into_iter().chain([None]) {
        let settings = preset.map(|preset| {
            let mut settings = Settings::default();
            settings.preset = preset;
            settings
        });
        let mut replay = Replay::new(&Config::new(settings, Observer::AccessedBits));
        replay.feed(&events, |_| {}).unwrap();
        let summary = replay.summary();
        assert_eq!(
            (summary.refused, summary.stopped_at),
            (faults, None),
            "{preset:?}"
        );
    }
}
