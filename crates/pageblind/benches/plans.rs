//! What a plan costs: `cargo bench --bench plans -- [--rounds N] [NAME...]`.

mod common;

use std::fs;

use common::{
    Arguments, cost, heading, median, ratios,
    support::{Folder, PAGEBLIND},
};

const MODES: [&str; 5] = ["memory", "file", "count", "exponent", "oram"];
const TABLE: u64 = 30522 * 1536;
/// What `malloc` adds to a mapping.
const HEADER: u64 = 16;
/// Lookups in a short run, which also make up an exponent, in a long one, and in one for the ORAM.
const FEW: u32 = 16;
const MANY: u32 = 272;
const MOST: u32 = 4112;

struct Bench {
    folder: Folder,
    rounds: usize,
}

fn main() {
    let arguments = Arguments::new(15, &MODES);
    let (folder, rounds) = (Folder::new(), arguments.rounds);
    for (name, source) in [
        ("embedding", "benches/embedding.c"),
        ("leaky", "../../examples/square-and-multiply/leaky.c"),
    ] {
        let source = format!("{}/{source}", env!("CARGO_MANIFEST_DIR"));
        cost(folder.native(&["gcc", "-O2", "-o", name, &source]));
    }
    folder.write("table", vec![1; TABLE as usize]);
    for count in [FEW, MANY, MOST] {
        let ids = (1..=count).flat_map(|id| ((id * 40503) as u16).to_le_bytes());
        folder.write(&count.to_string(), Vec::from_iter(ids));
    }

    let bench = Bench { folder, rounds };
    let columns = ["Program", "Whole run", "Added to it", "Each lookup"];
    heading("With a plan, under `none`", &columns);
    for mode in arguments.choose(&MODES, |own| own) {
        let program = match mode {
            "exponent" => "./leaky".into(),
            "oram" => "./embedding memory".into(),
            _ => format!("./embedding {mode}"),
        };
        bench.harden(&program);
        match mode {
            "oram" => bench.weigh_the_oram(),
            _ => bench.measure(mode, &program, MANY),
        }
    }
}

impl Bench {
    fn seconds(&self, words: &str) -> f64 {
        let mut command = self.folder.native(&[PAGEBLIND]);
        command.args(words.split(' '));
        cost(command).seconds
    }

    /// Fails unless the leak is closed, for other secrets too.
    fn harden(&self, program: &str) {
        let secrets = format!("--random-secrets 3 --size {} -- {program} {{}}", 2 * FEW);
        self.seconds(&format!("harden --max-cost 1G -o plan {secrets}"));
        self.seconds(&format!(
            "audit --harden plan --seed 1 --observer single-step,sibling {secrets}"
        ));
    }

    /// With the plan of `memory`, changed to fit.
    fn weigh_the_oram(&self) {
        let plan = fs::read_to_string(self.folder.path("plan")).unwrap();
        let size =
            |times: u64| format!("size = {}", (times * TABLE + HEADER).next_multiple_of(4096));
        assert!(plan.contains(&size(1)));
        for (mode, times, cure) in [
            ("memory", 1, "oram"),
            ("large", 4, "oram"),
            ("large", 4, "call"),
        ] {
            let plan = plan.replace("\"call\"", &format!("{cure:?}"));
            self.folder
                .write("plan", plan.replace(&size(1), &size(times)));
            self.measure(
                &format!("{mode}, {cure}"),
                &format!("./embedding {mode}"),
                MOST,
            );
        }
    }

    fn measure(&self, name: &str, program: &str, many: u32) {
        let round = || {
            [FEW, many].map(|ids| {
                let run =
                    |plan| self.seconds(&format!("run --defence none{plan} -- {program} {ids}"));
                ["", " --harden plan"].map(run)
            })
        };
        round();
        let rounds = Vec::from_iter((0..self.rounds).map(|_| round()));
        let whole = ratios(rounds.iter().map(|[few, _]| few[1] / few[0]));
        let added = 1e3 * median(rounds.iter().map(|[few, _]| few[1] - few[0]));
        let more = rounds
            .iter()
            .map(|[few, many]| many[1] - many[0] - (few[1] - few[0]));
        let each = match name {
            "exponent" => String::new(),
            _ => format!("{:.3} ms", 1e3 * median(more) / f64::from(many - FEW)),
        };
        println!("| {name} | {whole} | {added:.1} ms | {each} |");
    }
}
