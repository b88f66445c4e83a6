//! What a plan costs: `cargo bench --bench plans -- [--rounds N] [NAME...]`.

mod common;

use std::process::Command;

use common::{
    Arguments, cost, heading, median, ratios,
    support::{Folder, PAGEBLIND},
};

const MODES: [&str; 4] = ["memory", "file", "count", "exponent"];
/// Lookups in a short run, which also make up an exponent, and in a long one.
const FEW: u32 = 16;
const MANY: u32 = 272;

fn main() {
    let arguments = Arguments::new(15, &MODES);
    let folder = Folder::new();
    let run = |program: &str, words: &str| {
        let mut command: Command = folder.native(&[program]);
        command.args(words.split(' '));
        command
    };
    let root = env!("CARGO_MANIFEST_DIR");
    for (name, source) in [
        ("embedding", "benches/embedding.c"),
        ("leaky", "../../examples/square-and-multiply/leaky.c"),
    ] {
        let mut gcc = run("gcc", &format!("-O2 -o {name}"));
        gcc.arg(format!("{root}/{source}"));
        cost(gcc);
    }
    folder.write("table", vec![1; 30522 * 1536]);
    for (name, count) in [("few", FEW), ("many", MANY)] {
        let ids = (1..=count).flat_map(|id| ((id * 40503) as u16).to_le_bytes());
        folder.write(name, Vec::from_iter(ids));
    }

    heading(
        "With a plan, under `none`",
        &["Program", "Whole run", "Each lookup"],
    );
    for mode in arguments.choose(&MODES, |own| own) {
        let program = match mode {
            "exponent" => "./leaky".into(),
            _ => format!("./embedding {mode}"),
        };
        let secrets = format!("--random-secrets 3 --size {} -- {program} {{}}", 2 * FEW);
        // Each fails unless the leak is closed, the second for other secrets.
        cost(run(
            PAGEBLIND,
            &format!("harden --max-cost 1G -o plan {secrets}"),
        ));
        cost(run(
            PAGEBLIND,
            &format!("audit --harden plan --seed 1 --observer single-step,sibling {secrets}"),
        ));
        let round = || {
            ["few", "many"].map(|ids| {
                ["", " --harden plan"].map(|plan| {
                    cost(run(
                        PAGEBLIND,
                        &format!("run --defence none{plan} -- {program} {ids}"),
                    ))
                    .seconds
                })
            })
        };
        round();
        let rounds = Vec::from_iter((0..arguments.rounds).map(|_| round()));
        let whole = ratios(rounds.iter().map(|[few, _]| few[1] / few[0]));
        let added = median(
            rounds
                .iter()
                .map(|[few, many]| many[1] - many[0] - (few[1] - few[0])),
        );
        let each = format!("{:.3} ms", 1e3 * added / f64::from(MANY - FEW));
        println!(
            "| {mode} | {whole} | {} |",
            if mode == "exponent" { "" } else { &each }
        );
    }
}
