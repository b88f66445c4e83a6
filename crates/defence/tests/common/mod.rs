//! A machine that enforces its side of the contract.
#![allow(dead_code)]

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;

use abi::access_map::ENTRIES;
use abi::settings::{Preset, Settings};
use pageblind_defence::*;

#[derive(Clone)]
pub struct Mock {
    /// `None` until the frame is written.
    frames: Vec<Option<Box<Page>>>,
    is_mapped: Vec<bool>,
    pub mapped: HashMap<u64, Frame>,
    /// Mapped pages that continue the one before, in pages and in frames.
    joints: usize,
    pub blank: HashSet<u64>,
    pub limit: usize,
    pub frame_limit: usize,
    pub reading: Reading,
    pub pace: sensor::Pace,
    /// What the next refill passes read, before they read `reading`.
    pub passes: VecDeque<Reading>,
    pub touched: Vec<Touch>,
    pub disturbed: bool,
    pub access_map: Vec<u64>,
    /// Milliseconds that a storm still lasts.
    pub storm: u32,
}

impl Mock {
    pub fn new() -> Self {
        Self {
            frames: Vec::new(),
            is_mapped: Vec::new(),
            mapped: HashMap::new(),
            joints: 0,
            blank: HashSet::new(),
            limit: 50_000,
            frame_limit: usize::MAX,
            reading: Reading::Exact { exited: false },
            pace: sensor::Pace::FIRST,
            passes: VecDeque::new(),
            touched: Vec::new(),
            disturbed: false,
            storm: 0,
            access_map: vec![0; ENTRIES],
        }
    }

    pub fn allocated(&self) -> usize {
        self.frames.len()
    }

    /// The frames that take memory.
    pub fn backed(&self) -> usize {
        self.frames.iter().flatten().count()
    }

    fn joints_at(&self, Mapping { page, frame }: Mapping) -> usize {
        let holds = |page, frame| usize::from(self.mapped.get(&page) == Some(&Frame(frame)));
        holds(page.wrapping_sub(1), frame.0.wrapping_sub(1)) + holds(page + 1, frame.0 + 1)
    }

    /// The page as the program sees it, after a fault if need be.
    pub fn access(&mut self, defence: &mut Defence, page: u64) -> &mut Page {
        if !self.mapped.contains_key(&page) {
            assert!(
                defence
                    .page_in(self, page, region(page), page..page + 1)
                    .unwrap()
            );
        }
        self.frames[self.mapped[&page].0 as usize].as_mut().unwrap()
    }
}

impl PageMemory for Mock {
    fn page(&mut self, frame: Frame) -> &mut Page {
        assert!(
            !self.is_mapped[frame.0 as usize],
            "a mapped frame has no alias"
        );
        self.frames[frame.0 as usize].get_or_insert_with(|| Box::new(Page([0; 4096])))
    }

    fn pair(&mut self, a: Frame, b: Frame) -> (&mut Page, &mut Page) {
        self.page(a);
        self.page(b);
        let [a, b] = self
            .frames
            .get_disjoint_mut([a.0 as usize, b.0 as usize])
            .unwrap();
        (a.as_mut().unwrap(), b.as_mut().unwrap())
    }
}

impl Machine for Mock {
    fn allocate(&mut self, count: u32) -> Result<Frame, OutOfMemory> {
        let first = self.frames.len();
        if first + count as usize > self.frame_limit {
            return Err(OutOfMemory);
        }
        self.frames.resize(first + count as usize, None);
        self.is_mapped.resize(self.frames.len(), false);
        Ok(Frame(first as u32))
    }

    fn map(&mut self, mappings: &[Mapping], _: bool) -> Result<(), OutOfMemory> {
        for &Mapping { page, frame } in mappings {
            assert!(
                self.frames[frame.0 as usize].is_some(),
                "mapped before it was written"
            );
            assert!(!std::mem::replace(
                &mut self.is_mapped[frame.0 as usize],
                true
            ));
            assert_eq!(self.mapped.insert(page, frame), None);
            assert!(!self.blank.contains(&page));
            self.joints += self.joints_at(Mapping { page, frame });
        }
        assert!(self.mapped.len() - self.joints <= self.limit);
        Ok(())
    }

    fn map_new(&mut self, mappings: &[Mapping], is_hot: bool) -> Result<(), OutOfMemory> {
        for mapping in mappings {
            assert!(self.frames[mapping.frame.0 as usize].is_none(), "not new");
            self.page(mapping.frame);
        }
        self.map(mappings, is_hot)
    }

    fn give_back(&mut self, frames: &[Frame]) {
        for frame in frames {
            assert!(!self.is_mapped[frame.0 as usize]);
            self.frames[frame.0 as usize] = None;
        }
    }

    fn set_blank(&mut self, pages: Range<u64>, is_blank: bool) -> Result<bool, OutOfMemory> {
        for page in pages {
            assert!(!self.mapped.contains_key(&page));
            match is_blank {
                true => _ = self.blank.insert(page),
                false => assert!(self.blank.remove(&page)),
            }
        }
        Ok(true)
    }

    fn unmap(&mut self, mappings: &[Mapping]) -> Result<(), OutOfMemory> {
        for &Mapping { page, frame } in mappings {
            assert_eq!(self.mapped.remove(&page), Some(frame));
            self.is_mapped[frame.0 as usize] = false;
            self.joints -= self.joints_at(Mapping { page, frame });
        }
        Ok(())
    }

    fn mapping_limit(&self) -> usize {
        self.limit
    }

    fn sense(&mut self) -> Reading {
        self.reading
    }

    fn set_pace(&mut self, pace: sensor::Pace) {
        self.pace = pace;
    }
}

impl Tlb for Mock {
    fn disturbed(&mut self) -> bool {
        std::mem::take(&mut self.disturbed)
    }

    fn use_of(&self, _: u64) -> Option<Use> {
        Some(Use::Write)
    }

    fn touch(&mut self, lists: [&[Touch]; 2]) -> Reading {
        self.touched = lists.concat();
        self.passes.pop_front().unwrap_or(self.reading)
    }

    fn sleeps_in_storm(&mut self, milliseconds: u32) -> bool {
        let rages = self.storm > 0;
        self.storm = self.storm.saturating_sub(milliseconds);
        rages
    }

    fn access_map(&mut self) -> &mut [u64] {
        &mut self.access_map
    }
}

pub fn region(page: u64) -> Region {
    if page % 4 == 1 {
        Region::Code
    } else {
        Region::Data
    }
}

pub fn start(adjust: impl FnOnce(&mut Settings)) -> (Defence, Mock) {
    let mut settings = Settings::default();
    settings.preset = Preset::Shuffle;
    adjust(&mut settings);
    validate(&settings).unwrap();
    (Defence::new(&settings, [7; 32]), Mock::new())
}

pub fn rerandomize(defence: &mut Defence, mock: &mut Mock) {
    let before = defence.stats().rerandomizations;
    defence.tick(mock, Settings::SHUFFLE_EVERY, 1).unwrap();
    assert_eq!(defence.stats().rerandomizations, before + 1);
}
