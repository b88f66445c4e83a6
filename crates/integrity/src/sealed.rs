//! The seal, and the ways in which code changes after it.

use alloc::{
    boxed::Box,
    collections::{BTreeMap, BTreeSet},
    vec::Vec,
};
use core::hint::black_box;

use abi::layout::PAGE_SIZE;

use crate::{
    Description, Frames, Keys, Placement, Refusal, Result, Span, Tables,
    code::Code,
    exports::Exports,
    memory::Table,
    module::{Module, Rewriter, Text},
    sites::{self, Judge, Lists, Site},
};

pub const LARGEST_MODULE: u64 = 32 << 20;
const LARGEST_TABLE: u64 = 1 << 20;
/// Linux's own limit.
const LONGEST_NAME: u64 = 512;

pub struct Sealed {
    kernel: Description,
    operations: Table,
    keys: Keys,
    exports: Exports,
    code: Code,
    sites: BTreeMap<u64, Site>,
    /// The private copies of the signed modules that Linux is loading, by their tickets.
    files: BTreeMap<u64, Vec<u8>>,
}

impl Sealed {
    /// Approves all that Linux's tables let it execute now. `keys` come beside the kernel's own.
    pub fn new(
        frames: &mut impl Frames,
        tables: Tables,
        kernel: Description,
        mut keys: Keys,
    ) -> Result<Self> {
        let table = |span: Span| {
            let (address, bytes) = (span.start, tables.copy(frames, span, LARGEST_TABLE)?);
            Ok::<_, Refusal>(Table { address, bytes })
        };
        for key in kernel.keys {
            keys.add(&table(key)?.bytes);
        }
        let mut exports = Exports::default();
        for span in kernel.exports {
            exports.add(&table(span)?, |address| name_at(frames, tables, address))?;
        }

        let (mut code, mut seen) = (Code::default(), BTreeSet::new());
        code.add((tables.executable(frames)?.into_iter()).filter(|&(_, frame)| seen.insert(frame)));
        let mut sites = BTreeMap::new();
        for (index, trampolines) in [kernel.trampolines, Span::new(0, 0)]
            .into_iter()
            .enumerate()
        {
            let lists = Lists {
                static_keys: table(kernel.static_keys[index])?,
                static_calls: table(kernel.static_calls[index])?,
                trampolines,
            };
            sites.extend(lists.sites(|address| {
                let mut bytes = [0; 2];
                code.read(frames, address, &mut bytes).ok().map(|()| bytes)
            }));
        }
        let operations = table(kernel.operations)?;
        frames.seal(&Vec::from_iter(seen)).ok_or(Refusal::Address)?;
        Ok(Self {
            kernel,
            operations,
            keys,
            exports,
            code,
            sites,
            files: BTreeMap::new(),
        })
    }

    /// Keeps a copy of a module's file under a ticket of Linux's choice, if a trusted key has signed it.
    pub fn check(
        &mut self,
        frames: &impl Frames,
        tables: Tables,
        ticket: u64,
        file: Span,
    ) -> Result<()> {
        demand_room(file.length())?;
        let mut file = tables.copy(frames, file, LARGEST_MODULE)?;
        file.truncate(
            self.keys
                .signed_part(&file)
                .ok_or(Refusal::Signature)?
                .len(),
        );
        self.files.insert(ticket, file);
        Ok(())
    }

    /// For a load that has failed.
    pub fn forget(&mut self, ticket: u64) {
        self.files.remove(&ticket);
    }

    /// Approves a module that Linux has laid out and rewritten, and not yet run.
    pub fn admit(
        &mut self,
        frames: &mut impl Frames,
        tables: Tables,
        placement: &Placement,
    ) -> Result<()> {
        let file = self
            .files
            .remove(&placement.ticket)
            .ok_or(Refusal::Signature)?;
        demand_room(file.len() as u64)?;
        let module = Module::lay_out(&file, placement, &self.kernel)?;
        let rewriter = Rewriter {
            kernel: &self.kernel,
            operations: &self.operations,
            exports: &self.exports,
        };
        let mut text = rewriter.text(&module)?;
        let lists = Lists {
            static_keys: module.table("__jump_table", &self.exports)?,
            static_calls: module.table(".static_call_sites", &self.exports)?,
            trampolines: module.span(".static_call.text"),
        };
        let sites = lists.sites(|address| text.from(address).first_chunk().copied());

        let pages = Vec::from_iter(text.pages().map(|(address, _)| address));
        let frame_of = |&page| match self.code.has(page) {
            true => Err(Refusal::Address),
            false => tables.physical(frames, page),
        };
        let frozen = pages.iter().map(frame_of).collect::<Result<Vec<_>>>()?;
        // Parts that overlap fail here.
        let is_apart = BTreeSet::from_iter(&pages).len() == pages.len();
        (is_apart.then(|| frames.freeze(&frozen)).flatten()).ok_or(Refusal::Address)?;
        self.code.add(pages.iter().copied().zip(frozen.clone()));

        let outcome = self.compare(frames, &mut text, &sites);
        if let Err(refusal) = outcome.and_then(|()| module.export(&mut self.exports)) {
            (pages.iter()).for_each(|&page| drop(self.code.remove(Span::new(page, 1))));
            frames.thaw(&frozen);
            return Err(refusal);
        }
        frames.approve(&frozen);
        self.sites.extend(sites);
        Ok(())
    }

    fn judge<'a, F: Frames>(&'a self, frames: &'a F) -> Judge<'a, F> {
        let (kernel, code) = (&self.kernel, &self.code);
        Judge {
            kernel,
            code,
            frames,
        }
    }

    /// Linux has set the sites already.
    fn compare(&self, frames: &impl Frames, text: &mut Text, sites: &[(u64, Site)]) -> Result<()> {
        let mut found = [0; PAGE_SIZE as usize];
        for &(address, site) in sites {
            let found = &mut found[..site.length()];
            self.code.read(frames, address, found)?;
            if self.judge(frames).permits(site, address, found) {
                text.put(address, found)?;
            }
        }
        text.pages().try_for_each(|(address, made)| {
            self.code.read(frames, address, &mut found)?;
            (found == made).then_some(()).ok_or(Refusal::Changed)
        })
    }

    pub fn patch(&self, frames: &mut impl Frames, address: u64, bytes: &[u8]) -> Result<()> {
        self.code
            .has(address)
            .then_some(())
            .ok_or(Refusal::NotCode)?;
        let nearest = self.sites.range(..=address).next_back();
        let (&start, &site) = nearest.ok_or(Refusal::Unlisted)?;
        let old = &mut [0; sites::LONGEST][..site.length()];
        self.code.read(frames, start, old)?;
        let mut new = old.to_vec();
        let rest = new.get_mut((address - start) as usize..);
        let place = rest.and_then(|rest| rest.get_mut(..bytes.len()));
        place.ok_or(Refusal::Unlisted)?.copy_from_slice(bytes);
        self.judge(frames).permits_step(site, start, old, &new)?;
        self.code.write(frames, address, bytes)
    }

    /// Linux may give up any code. It only loses the right to run it.
    pub fn release(&mut self, frames: &mut impl Frames, span: Span) -> Result<()> {
        let is_whole = |address: u64| address.is_multiple_of(PAGE_SIZE);
        if !is_whole(span.start) || !is_whole(span.end) || span.length() == 0 {
            return Err(Refusal::Address);
        }
        // A site that reaches into these pages would reach into whatever comes there next.
        let near = span.start.saturating_sub(sites::LONGEST as u64)..span.end;
        let reaches = |start: &u64, site: &mut Site| start + site.length() as u64 > span.start;
        self.sites.extract_if(near, reaches).for_each(drop);
        frames.thaw(&self.code.remove(span));
        Ok(())
    }
}

fn name_at(frames: &impl Frames, tables: Tables, start: u64) -> Result<Box<[u8]>> {
    let mut name = Vec::new();
    for offset in (0..LONGEST_NAME).step_by(32) {
        let part: [u8; 32] = tables.read(frames, start.wrapping_add(offset))?;
        name.extend(part.iter().take_while(|&&byte| byte != 0));
        if part.contains(&0) {
            return Ok(name.into());
        }
    }
    Err(Refusal::Form)
}

/// An allocation that failed would be a panic. All that is made of a file is smaller than the
/// parts that it is made from.
fn demand_room(file_bytes: u64) -> Result<()> {
    let mut room = Vec::<u8>::new();
    let bytes = file_bytes.min(LARGEST_MODULE) + (2 << 20);
    let outcome = room.try_reserve_exact(bytes as usize);
    black_box(room);
    outcome.map_err(|_| Refusal::Room)
}
