//! What a plan leaves of hunspell's words and of djpeg's picture.

use abi::{
    plan::Plan,
    settings::{Preset, Settings},
};
use pageblind_audit::{
    Audit, Granularity, Scope, Secret, Target,
    model::{Config, Observer},
    picture,
    record::Subject,
    recover::{Method, watch_each},
};

use crate::{Result, defences::small_photograph};

const HEAD: &str = "\
| Program | Plan's sites | Instructions | `page-fault` | `single-step` | `sibling` |
|---|--:|--:|--:|--:|--:|
";
/// To plan from, and to judge on.
const WORDS: [&str; 2] = [
    "house water light green table music river stone",
    "heart tumor fraud money drugs virus court crime",
];

pub fn table() -> Result<String> {
    let mut rows = String::from(HEAD);
    let [own, others] = WORDS.map(|words| words.split(' ').map(|word| format!("{word}\n").into()));
    let hunspell = ["hunspell", "-d", "en_US", "-l"];
    for plan in [None, Some(plan(&hunspell, own)?)] {
        let mut audit = audit(&hunspell, others.clone(), plan.clone());
        audit.defences.push(("none".into(), hosts().into()));
        let report = audit.run(&mut |_| ())?;
        report.doubt.map_or(Ok(()), Err)?;
        let cells = report.defences.iter().flat_map(|own| &own.observers);
        let cells = cells.map(|cell| format!("{:.1} bits", cell.with_clock.bits));
        rows += &row("hunspell", &plan, report.instructions[1], cells);
    }

    let mut case = picture::case(&[small_photograph()?])?;
    let own = case.training.iter().chain(&case.trials);
    for plan in [
        None,
        Some(plan(&["djpeg"], own.map(|own| own.input.clone()))?),
    ] {
        case.subject.plan.clone_from(&plan);
        let found = watch_each(&case, &hosts(), |_, watch| {
            Ok(watch.choose(&Method::ALL).run(true)?.remove(0))
        })?;
        let cells = found.iter().map(|own| format!("{:.2}", own.excess()));
        rows += &row("djpeg", &plan, found[0].summary.instructions, cells);
    }
    Ok(rows)
}

fn hosts() -> [Config; 3] {
    let mut settings = Settings::default();
    settings.preset = Preset::None;
    let observers = [Observer::PageFault, Observer::SingleStep, Observer::Sibling];
    observers.map(|observer| Config::new(Some(settings.clone()), observer))
}

fn plan(command: &[&str], secrets: impl IntoIterator<Item = Vec<u8>>) -> Result<Plan> {
    Ok(audit(command, secrets, None)
        .plan(None, &mut |_| ())?
        .1
        .plan)
}

fn audit(
    command: &[&str],
    secrets: impl IntoIterator<Item = Vec<u8>>,
    plan: Option<Plan>,
) -> Audit {
    let secret = |(index, bytes): (usize, _)| Secret {
        name: index.to_string(),
        bytes,
        randomness: None,
    };
    Audit {
        target: Target::new(Subject {
            plan,
            ..Subject::new(command)
        }),
        secrets: secrets.into_iter().enumerate().map(secret).collect(),
        defences: Vec::new(),
        scope: Scope::default(),
        granularity: Granularity::Page,
        fresh_random: false,
        taint: None,
        runs: Audit::DEFAULT_RUNS,
        plots: false,
    }
}

fn row(
    program: &str,
    plan: &Option<Plan>,
    length: u64,
    cells: impl Iterator<Item = String>,
) -> String {
    let sites = plan
        .as_ref()
        .map_or("none".into(), |plan| plan.sites().count().to_string());
    let (millions, cells) = (length as f64 / 1e6, Vec::from_iter(cells).join(" | "));
    format!("| {program} | {sites} | {millions:.1} M | {cells} |\n")
}
