//! Writes the parts of a program on all cores, each from a new page on, and joins them.

use alloc::{vec, vec::Vec};
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use abi::layout::CODE;

use super::Emitter;
use super::assembler::{Assembler, UNBOUND};
use super::blur::Blur;
use super::order::{self, Piece};
use super::pads::Chains;
use super::returns::Way;
use super::trace::Tracer;
use super::twin::Twin;
use crate::decode::{Kind, Reader};
use crate::image::Draft;
use crate::program::Program;
use crate::survey::Survey;
use crate::team::{self, Team};
use crate::ticks::Ticks;
use crate::{Error, Options, script};

pub enum Placement<'a> {
    /// Whole pages, to be linked anywhere.
    Segment,
    /// For one address, with pads that chain to those already in the lookup table.
    Fragment {
        at: u32,
        production_at: u32,
        table_entry: &'a mut dyn FnMut(u64) -> u32,
    },
}

/// What all parts share.
struct Job<'a> {
    team: Team<'a>,
    program: &'a Program<'a>,
    live: &'a [bool],
    ticks: &'a Ticks,
    chains: Chains,
    /// Empty without probes.
    survey: Survey,
    /// A fragment is one part. A segment ends with an empty one, for its cold pads.
    parts: Vec<Range<usize>>,
}

struct Written {
    parts: Vec<Assembler>,
    /// Where each starts, and where the last ends.
    starts: Vec<u32>,
    labels: Vec<u32>,
    scripts: Vec<script::Writer>,
    answers: Vec<Vec<u32>>,
}

pub fn emit(
    team: Team,
    program: &Program,
    live: &[bool],
    ticks: &Ticks,
    options: Options,
    placement: Placement,
) -> Result<Draft, Error> {
    let count = program.nodes.len();
    let (at, production_at, chains, parts) = match placement {
        Placement::Segment => {
            let parts = program.parts.iter().cloned().chain(Some(count..count));
            (0, 0, Chains::new(program, &mut |_| 0), parts.collect())
        }
        Placement::Fragment {
            at,
            production_at,
            table_entry,
        } => {
            let whole = Vec::from_iter(Some(0..count));
            (at, production_at, Chains::new(program, table_entry), whole)
        }
    };
    let job = Job {
        team,
        program,
        live,
        ticks,
        chains,
        survey: match options.has_probes() {
            true => Survey::new(team, program, options.blur),
            false => Survey::default(),
        },
        parts,
    };
    if !options.trace {
        return job.join(at, job.write(at, options, &|_| Twin::None)?);
    }
    let untraced = Options {
        trace: false,
        ..options
    };
    let mut production = job.write(production_at, untraced, &|_| Twin::Production(Vec::new()))?;
    production.parts.clear();
    let mut traced = job.write(at, options, &|part| Twin::Traced {
        answers: &production.answers[part],
        asked: 0,
        start: production.starts[part],
        labels: &production.labels,
    })?;
    let scripts = core::mem::take(&mut traced.scripts);
    let script = script::serialize(
        scripts.into_iter().zip(traced.starts.iter().copied()),
        program.text.base,
        production.starts[job.parts.len()],
    );
    Ok(Draft {
        script,
        ..job.join(at, traced)?
    })
}

impl Job<'_> {
    fn write<'t>(
        &self,
        at: u32,
        options: Options,
        twin: &(dyn Fn(usize) -> Twin<'t> + Sync),
    ) -> Result<Written, Error> {
        let (program, live, ticks, chains) = (self.program, self.live, self.ticks, &self.chains);
        let no_survey = Survey::default();
        let survey = match options.has_probes() {
            true => &self.survey,
            false => &no_survey,
        };
        let (total, last) = (AtomicU64::new(0), self.parts.len() - 1);
        let is_too_large = || total.load(Relaxed) >= CODE.end - CODE.start;
        let parts = self.parts.iter().cloned().enumerate();
        let parts = team::share(self.team, parts, |(number, part)| {
            if is_too_large() {
                return Err(Error::ImageTooLarge);
            }
            let mut pieces = Vec::with_capacity(part.len() + part.len() / 8);
            if number == 0 {
                pieces.extend(routines(program, at).map(Piece::Routine));
            }
            order::code(program, part.clone(), &mut pieces);
            if number == last {
                order::cold_pads(program, chains.nodes(), &mut pieces);
            }
            if !options.trace {
                let notes = |index| match options.blur {
                    true => survey.notes(index).len(),
                    false => 0,
                };
                order::guess_reach(program, &ticks.before, notes, part.clone(), &mut pieces);
            }
            let mut emitter = Emitter {
                program,
                live,
                ticks,
                chains,
                reader: Reader::new(program.text),
                out: Assembler::new(at, part.clone()),
                lent: false,
                holds: [false; 2],
                options,
                survey,
                blur: Blur::new(part, options),
                tracer: Tracer::default(),
                twin: twin(number),
            };
            emitter.write_all(pieces)?;
            emitter.close_block();
            emitter.out.end();
            total.fetch_add(emitter.out.here().into(), Relaxed);
            let answers = emitter.twin.into_answers();
            Ok((emitter.out, emitter.tracer.script, answers))
        });
        let (parts, scripts, answers): (Vec<_>, _, _) =
            parts.into_iter().collect::<Result<_, _>>()?;
        if is_too_large() {
            return Err(Error::ImageTooLarge);
        }
        let (mut starts, mut labels) = (vec![0], vec![UNBOUND; chains.label_count()]);
        for (number, part) in parts.iter().enumerate() {
            part.publish_labels(starts[number], &mut labels);
            starts.push(starts[number] + part.here());
        }
        Ok(Written {
            parts,
            starts,
            labels,
            scripts,
            answers,
        })
    }

    fn join(&self, at: u32, written: Written) -> Result<Draft, Error> {
        let Written {
            parts,
            starts,
            labels,
            ..
        } = written;
        let parts = parts.into_iter().zip(starts);
        let parts = team::share(self.team, parts, |(part, start)| {
            part.finish(start, &labels)
        });
        let mut draft = Draft {
            fixed_at: at,
            parts: parts.into_iter().collect::<Result<_, _>>()?,
            ..Draft::default()
        };
        self.chains.publish(self.program, &labels, &mut draft);
        Ok(draft)
    }
}

/// A segment has both, and a fragment that returns has the first.
fn routines(program: &Program, at: u32) -> impl Iterator<Item = Way> {
    let count = match at {
        0 => 2,
        _ => (program.nodes.iter().any(|node| node.kind == Kind::Return)).into(),
    };
    Way::ALL.into_iter().take(count)
}
