//! Asks the ORAM, the permutation or the pager for a secret page, so that `pageblind audit` can
//! check the compiled code. The secret is the first byte of standard input.
//!
//!     pageblind audit --fresh-random --granularity byte --function request \
//!         --random-secrets 8 --size 1 -- target/release/examples/audited oram
//!
//! A second argument, `branch` or `index`, plants a leak that the audit must find.

use std::{
    env,
    fs::File,
    hint::black_box,
    io::{self, Read},
};

use abi::settings::{Rerandomize, Settings};
use defence::{Defence, Machine, Mapping, Reading, Region};
use pageblind_oblivious::{Frame, Mirror, Oram, OutOfMemory, Page, PageMemory, Tag, permute};
use rand_chacha::ChaCha12Rng;
use rand_core::SeedableRng;

const PAGES: u64 = 16;
/// Instructions between rerandomizations.
const PERIOD: u64 = 1000;

/// Frames with contents, and no page tables.
struct Memory(Vec<Page>);

impl PageMemory for Memory {
    fn page(&mut self, frame: Frame) -> &mut Page {
        &mut self.0[frame.0 as usize]
    }

    fn pair(&mut self, a: Frame, b: Frame) -> (&mut Page, &mut Page) {
        let pair = self.0.get_disjoint_mut([a.0 as usize, b.0 as usize]);
        pair.expect("two frames").into()
    }
}

impl Machine for Memory {
    fn allocate(&mut self, count: u32) -> Result<Frame, OutOfMemory> {
        let first = self.0.len();
        self.0.resize(first + count as usize, Page([0; 4096]));
        Ok(Frame(first as u32))
    }

    fn map(&mut self, mappings: &[Mapping], _: bool) -> Result<(), OutOfMemory> {
        black_box(mappings);
        Ok(())
    }

    fn unmap(&mut self, mappings: &[Mapping]) -> Result<(), OutOfMemory> {
        self.map(mappings, false)
    }

    fn mapping_limit(&self) -> usize {
        usize::MAX
    }

    fn sense(&mut self) -> Reading {
        Reading::Exact { exited: false }
    }
}

type Serve = Box<dyn FnMut(u64)>;

fn oram(mut memory: Memory, seed: [u8; 32]) -> Serve {
    let (mut pool, mut rng) = (Oram::default(), ChaCha12Rng::from_seed(seed));
    let frame = memory.allocate(1).unwrap();
    for page in 0..PAGES {
        pool.reserve(|count| memory.allocate(count)).unwrap();
        pool.store(&mut memory, &mut rng, page, frame).unwrap();
    }
    Box::new(move |page| {
        assert!(pool.fetch(&mut memory, &mut rng, page, frame));
        pool.store(&mut memory, &mut rng, page, frame).unwrap();
    })
}

fn mirror(seed: [u8; 32]) -> Serve {
    let (mut mirror, mut rng) = (Mirror::new().unwrap(), ChaCha12Rng::from_seed(seed));
    (0..PAGES).for_each(|page| mirror.push(&mut rng, &[page as u8; 4096]).unwrap());
    Box::new(move |page| {
        let mut pages = [[0; 4096]; 2];
        mirror.read(&mut rng, page, &mut pages).unwrap();
        black_box(pages);
    })
}

fn permutation(mut memory: Memory, seed: [u8; 32]) -> Serve {
    // An odd count takes every path through the network's code.
    let frames: Vec<_> = (0..37).map(|_| memory.allocate(1).unwrap()).collect();
    let mut rng = ChaCha12Rng::from_seed(seed);
    Box::new(move |page| {
        let mut tags: Vec<_> = (0..37).map(|name| Tag::new(name ^ page)).collect();
        permute(&mut memory, &mut rng, &frames, &mut tags);
        black_box(tags);
    })
}

fn pager(mut memory: Memory, seed: [u8; 32], method: Rerandomize) -> Serve {
    let mut settings = Settings::default();
    settings.preset = abi::settings::Preset::Shuffle;
    settings.rerandomize = method;
    settings.rerandomize_every = Some(PERIOD);
    settings.resident = Some(256 << 10);
    let mut pager = Defence::new(&settings, seed);
    for page in 0..PAGES {
        pager.load(&mut memory, page, Region::Data).unwrap();
    }
    pager.settle(&mut memory).unwrap();
    Box::new(move |page| {
        for page in [page, page ^ 1, page ^ 6] {
            assert!(
                pager
                    .page_in(&mut memory, page, Region::Data, 0..PAGES)
                    .unwrap()
            );
        }
        pager.tick(&mut memory, PERIOD, 1).unwrap();
    })
}

#[inline(never)]
fn request(serve: &mut Serve, page: u64, planted: &str) {
    if planted == "branch" && black_box(page) % 2 == 1 {
        black_box(page);
    }
    if planted == "index" {
        black_box(black_box(&[0_u8; PAGES as usize])[page as usize]);
    }
    serve(page);
}

fn main() -> io::Result<()> {
    let (mut secret, mut seed) = ([0], [0; 32]);
    io::stdin().read_exact(&mut secret)?;
    File::open("/dev/urandom")?.read_exact(&mut seed)?;
    let memory = Memory(Vec::with_capacity(256));
    let mut serve = match env::args().nth(1).as_deref() {
        Some("oram") => oram(memory, seed),
        Some("mirror") => mirror(seed),
        Some("permutation") => permutation(memory, seed),
        Some("pager") => pager(memory, seed, Rerandomize::Permute),
        Some("evicting-pager") => pager(memory, seed, Rerandomize::Evict),
        _ => {
            return Err(io::Error::other(
                "expected oram, mirror, permutation, pager or evicting-pager",
            ));
        }
    };
    let planted = env::args().nth(2).unwrap_or_default();
    request(&mut serve, u64::from(secret[0]) % PAGES, &planted);
    Ok(())
}
