//! One picture, and what some hosts make of it under each defence.

use abi::settings::{OnAlarm, Preset, Settings};

use super::{
    Picture, case,
    figure::{Figure, Panel},
};
use crate::{
    Result,
    model::{Config, Observer, Vm},
    recover::{Method, Recovery, defences, watch_each},
};

/// Each with what it does.
const HOSTS: [(Observer, &str); 4] = [
    (Observer::PageFault, "makes every page fault"),
    (Observer::Interrupt, "interrupts, and reads accessed bits"),
    (
        Observer::Selective,
        "exits as briefly as it can, and spares the sensor's canary",
    ),
    (
        Observer::Sibling,
        "evicts from a hyperthread, which only SMT off stops",
    ),
];
const TITLE: &str = "What a confidential VM's host recovers of a JPEG while stock djpeg decodes it";
const MODELLED: &str = "From a model of the machine, not from SEV-SNP or TDX hardware. Other hosts exist: docs/leakage.md has more.";
const WITNESSED: &str = "From the real kernel under QEMU, with a modelled TLB and host, not from SEV-SNP hardware: docs/witness.md has more.";
const SCORES: &str = "r: Spearman's correlation with the detail of each block. In rows: the same without row means, which system calls give away.";

pub struct Demo {
    source: Picture,
    headings: Vec<String>,
    defences: Vec<&'static str>,
    notes: [&'static str; 2],
    /// For each heading, one under each defence.
    recoveries: Vec<Recovery>,
}

impl Demo {
    /// On the model machine.
    pub fn run(source: Picture) -> Result<Self> {
        let configs = HOSTS.iter().flat_map(|&(observer, _)| {
            defences().map(|(_, settings)| Config::new(settings, observer))
        });
        let headings = HOSTS.map(|(observer, does)| format!("{}: {does}", observer.name()));
        Ok(Self {
            recoveries: recover(&source, &configs.collect::<Vec<_>>())?,
            source,
            headings: headings.into(),
            defences: defences().map(|(name, _)| name).into(),
            notes: [MODELLED, SCORES],
        })
    }

    /// On the real kernel. Each run boots a VM, so there are fewer defences, and none stops it.
    pub fn run_in(vm: Vm, source: Picture) -> Result<Self> {
        let observers = [Observer::PageFault, Observer::Interrupt];
        let config = |observer, preset| {
            let mut settings = Settings::default();
            (settings.preset, settings.on_alarm) = (preset, Some(OnAlarm::Report));
            Config::new(Some(settings), observer).in_vm(vm)
        };
        let row = |observer| [Preset::None, Preset::Full].map(|preset| config(observer, preset));
        let heading =
            |observer: Observer| format!("{} observer, --on-alarm report", observer.name());
        Ok(Self {
            recoveries: recover(&source, observers.map(row).as_flattened())?,
            source,
            headings: observers.map(heading).into(),
            defences: vec!["none", "full"],
            notes: [WITNESSED, SCORES],
        })
    }

    pub fn text(&self) -> String {
        let mut text = format!("{TITLE}\n");
        for (heading, recoveries) in self.rows() {
            text += &format!("\n{heading}\n");
            for (name, recovery) in self.defences.iter().zip(recoveries) {
                text += &format!("  {name:15}{}\n", caption(recovery).join(", "));
            }
        }
        format!("{text}\n{}\n", self.notes.join("\n"))
    }

    pub fn png(&self) -> Result<Vec<u8>> {
        let shape = self.source.shape;
        let mut originals = [
            Panel::photo("source", self.source.pixels()?, shape.width),
            Panel::map(
                "true detail",
                &self.recoveries[0].truth,
                vec!["non-zero AC".into(), "coefficients".into()],
            ),
        ]
        .into_iter();
        let rows = self.rows().map(|(heading, recoveries)| {
            let panels = self.defences.iter().zip(recoveries);
            let panels = panels
                .map(|(name, recovery)| Some(Panel::map(name, &recovery.grid, caption(recovery))));
            (
                heading,
                [originals.next()].into_iter().chain(panels).collect(),
            )
        });
        Figure {
            title: TITLE,
            rows: rows.collect(),
            notes: &self.notes,
            shape,
        }
        .png()
    }

    fn rows(&self) -> impl Iterator<Item = (String, &[Recovery])> {
        let rows = self.recoveries.chunks(self.defences.len());
        self.headings.iter().cloned().zip(rows)
    }
}

fn recover(source: &Picture, configs: &[Config]) -> Result<Vec<Recovery>> {
    watch_each(&case(std::slice::from_ref(source))?, configs, |_, watch| {
        Ok(watch.choose(&Method::ALL).run(false)?.remove(0))
    })
}

fn caption(recovery: &Recovery) -> Vec<String> {
    let stopped = if recovery.summary.stopped_at.is_some() {
        " (stopped)"
    } else {
        ""
    };
    vec![
        format!("r {:.2}{stopped}", recovery.score.whole),
        format!("in rows {:.2}", recovery.score.within_rows),
    ]
}
