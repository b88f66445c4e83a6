//! One picture, and what three hosts make of it under each defence.

use super::{
    Picture, case,
    figure::{Figure, Panel},
};
use crate::{
    Result,
    model::{Config, Observer, Sensor},
    recover::{Method, Recovery, defences, watch_each},
};

/// An observer, the defence's sensor, and what that pair stands for.
const HOSTS: [(Observer, Sensor, &str); 3] = [
    (
        Observer::PageFault,
        Sensor::Timestamp,
        "what `pageblind run` has today",
    ),
    (
        Observer::Interrupt,
        Sensor::Timestamp,
        "what `pageblind run` has today",
    ),
    (
        Observer::Interrupt,
        Sensor::Exact,
        "needs SEV-SNP's save area, and exists only in the model",
    ),
];
const TITLE: &str = "What a confidential VM's host recovers of a JPEG while stock djpeg decodes it";
const NOTES: [&str; 2] = [
    "From a model of the machine, not from SEV-SNP or TDX hardware. Other hosts exist: docs/leakage.md has more.",
    "r: Spearman's correlation with the detail of each block. In rows: the same without row means, which system calls give away.",
];

pub struct Demo {
    source: Picture,
    /// For each host, one under each defence.
    recoveries: Vec<Recovery>,
}

impl Demo {
    pub fn run(source: Picture) -> Result<Self> {
        let configs = HOSTS.iter().flat_map(|&(observer, sensor, _)| {
            defences().map(|(_, settings)| Config {
                sensor,
                ..Config::new(settings, observer)
            })
        });
        let case = case(std::slice::from_ref(&source))?;
        let recoveries = watch_each(&case, &configs.collect::<Vec<_>>(), |_, watch| {
            Ok(watch.choose(&Method::ALL).run(false)?.remove(0))
        })?;
        Ok(Self { source, recoveries })
    }

    pub fn text(&self) -> String {
        let mut text = format!("{TITLE}\n");
        for (heading, recoveries) in self.rows() {
            text += &format!("\n{heading}\n");
            for ((name, _), recovery) in defences().iter().zip(recoveries) {
                text += &format!("  {name:15}{}\n", caption(recovery).join(", "));
            }
        }
        format!("{text}\n{}\n", NOTES.join("\n"))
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
            let panels = defences().into_iter().zip(recoveries);
            let panels = panels.map(|((name, _), recovery)| {
                Some(Panel::map(name, &recovery.grid, caption(recovery)))
            });
            (
                heading,
                [originals.next()].into_iter().chain(panels).collect(),
            )
        });
        Figure {
            title: TITLE,
            rows: rows.collect(),
            notes: &NOTES,
            shape,
        }
        .png()
    }

    fn rows(&self) -> impl Iterator<Item = (String, &[Recovery])> {
        let headings = HOSTS.map(|(observer, sensor, meaning)| {
            format!(
                "{} observer, {} sensor: {meaning}",
                observer.name(),
                sensor.name()
            )
        });
        headings
            .into_iter()
            .zip(self.recoveries.chunks(defences().len()))
    }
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
