//! Real and damaged ELF files.

use std::collections::BTreeSet;

use abi::{access_map, layout::CODE};
use object::LittleEndian as LE;
use object::elf::{FileHeader64, SHT_DYNSYM, STT_FUNC};
use object::read::elf::{FileHeader, Sym};
use pageblind_rewrite::script::{Script, Step};
use pageblind_rewrite::{Error, Image, Options, Team, rewrite_in_team, rewrite_segment};
use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};

use crate::elf;

fn rewrite(file: &[u8], offset: u64) -> Result<Vec<u8>, Error> {
    rewrite_segment(file, offset, Options::default(), &mut |done, total| {
        assert!(done <= total)
    })
}

#[test]
fn system_files_rewrite_with_a_pad_for_every_export() {
    for path in [
        "/usr/lib/x86_64-linux-gnu/libc.so.6",
        "/usr/lib/x86_64-linux-gnu/libcrypto.so.3",
        "/usr/bin/python3",
    ] {
        let file = std::fs::read(path).unwrap_or_else(|error| panic!("{path}: {error}"));
        let bytes = rewrite(&file, elf::text_offset(&file)).unwrap();
        let image = Image::parse(&bytes).unwrap();
        let mut code = vec![0; image.code_len() as usize];
        image.link(0x10_0000, CODE.start as u32, &mut code).unwrap();
        assert!(code.chunks(4096).all(|page| page.get(4095) == Some(&0xc3)));

        let granules: Vec<_> = image.entries().map(|(original, _)| original / 4).collect();
        assert!(granules.is_sorted_by(|a, b| a < b));
        let sections = FileHeader64::<LE>::parse(&*file)
            .unwrap()
            .sections(LE, &*file)
            .unwrap();
        let symbols = sections.symbols(LE, &*file, SHT_DYNSYM).unwrap();
        let functions = symbols
            .iter()
            .filter(|s| s.st_type() == STT_FUNC && s.st_value(LE) != 0);
        assert!(functions.clone().count() > 1000);
        for address in functions.map(|symbol| symbol.st_value(LE)) {
            assert!(
                granules.binary_search(&(address / 4)).is_ok(),
                "{path} {address:#x}"
            );
            let origin = image.origin(image.translated(address).unwrap().at).unwrap();
            assert!(
                (address..address + 32).contains(&origin.address),
                "{path} {address:#x}"
            );
        }
    }
}

#[test]
fn rewriting_is_deterministic() {
    let file = std::fs::read("/bin/bash").unwrap();
    let moved = [&[0], &file[..]].concat();
    let offset = elf::text_offset(&file);
    let team: Team = &|job| std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(job)));
    for options in [probes(false, false), probes(true, true)] {
        let shared = rewrite_in_team(team, &moved[1..], offset, options, &mut |_, _| {});
        assert!(bash(options) == shared.unwrap());
    }
}

fn probes(blur: bool, trace: bool) -> Options {
    Options {
        blur,
        trace,
        changes: &[],
    }
}

/// It is large enough to be written in many parts.
fn bash(options: Options) -> Vec<u8> {
    let file = std::fs::read("/bin/bash").unwrap();
    rewrite_segment(&file, elf::text_offset(&file), options, &mut |_, _| {}).unwrap()
}

#[test]
fn a_script_names_the_page_of_each_instruction_in_the_production_code() {
    for blur in [false, true] {
        let [production, traced] = [false, true].map(|trace| bash(probes(blur, trace)));
        let [production, traced] = [&production, &traced].map(|bytes| Image::parse(bytes).unwrap());
        assert_eq!(traced.production_len(), production.code_len());
        let script = Script::parse(traced.script()).unwrap();
        let mut count = 0;
        for (at, step) in (0..)
            .map_while(|index| script.block(index))
            .flat_map(|block| block.steps)
        {
            if let Step::Instruction {
                source, rewritten, ..
            } = step
            {
                let original = script.source_start() + u64::from(source);
                for (image, at) in [(production, rewritten), (traced, at)] {
                    let start = image.translated(original).unwrap().at;
                    assert!(start <= at && start / 4096 == at / 4096, "{original:#x}");
                }
                count += 1;
            }
        }
        assert!(count > 150_000, "{count}");
    }
}

#[test]
fn each_page_of_code_is_noted_in_an_entry_of_its_own() {
    let bytes = bash(probes(true, false));
    let image = Image::parse(&bytes).unwrap();
    let mut code = vec![0; image.code_len() as usize];
    image.link(0x10_0000, CODE.start as u32, &mut code).unwrap();
    // mov qword gs:[entry], address
    let stores = code
        .windows(13)
        .filter(|bytes| bytes.starts_with(&[0x65, 0x48, 0xc7, 4, 0x25]));
    let word = |bytes: &[u8]| u64::from(u32::from_le_bytes(bytes[..4].try_into().unwrap()));
    let notes = stores.map(|bytes| (word(&bytes[5..]), word(&bytes[9..])));
    let notes = BTreeSet::from_iter(
        (notes.filter(|(_, address)| CODE.contains(address)))
            .map(|(entry, address)| ((address - CODE.start) / 4096, entry)),
    );
    assert!(
        notes
            .iter()
            .map(|note| note.0)
            .eq(0..code.len() as u64 / 4096)
    );
    let size = access_map::EXTENT.len() as u64;
    let shifts = BTreeSet::from_iter(
        notes
            .iter()
            .map(|(page, entry)| entry.wrapping_sub(8 * page) % size),
    );
    assert_eq!(shifts.len(), 1);
}

#[test]
fn bad_files_get_an_error_that_names_the_cause() {
    let file = elf::wrap(&[0xc3; 16], 0);
    let message = |file: &[u8], offset| rewrite(file, offset).unwrap_err().to_string();
    let with = |at: usize, byte| [&file[..at], &[byte], &file[at + 1..]].concat();
    assert!(message(&[], 0).contains("ELF header"));
    assert!(message(&with(4, 1), 0x1000).contains("64-bit"));
    assert!(message(&with(18, 183), 0x1000).contains("x86-64"));
    assert!(message(&file[..0x1008], 0x1000).contains("truncated"));
    assert!(message(&with(64 + 16 + 7, 0xff), 0x1000).contains("2 GiB"));
    assert!(message(&file, 0).contains("no executable segment"));
}

fn damage(bytes: &[u8], rng: &mut ChaCha8Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    let len = bytes.len();
    for _ in 0..1 << (rng.next_u32() % 11) {
        let at = match rng.next_u32() as usize {
            n if n % 64 == 0 => n / 64 % 1024,
            n if n % 8 == 1 => len - 1 - n / 8 % 2048,
            n => n / 8 % len,
        };
        let run = [1, 1, 4, 8][rng.next_u32() as usize % 4];
        bytes[at..len.min(at + run)].fill([0, 0xff, rng.next_u32() as u8][at % 3]);
    }
    bytes
}

#[test]
fn damaged_files_never_panic() {
    let file = std::fs::read("/bin/true").unwrap();
    let offset = elf::text_offset(&file);
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut rewritten = 0;
    for round in 0..400 {
        let mut file = damage(&file, &mut rng);
        if round % 8 == 0 {
            file.truncate(rng.next_u32() as usize % file.len());
        }
        if let Ok(bytes) = rewrite(&file, offset) {
            Image::parse(&bytes).unwrap();
            rewritten += 1;
        }
    }
    assert!((100..400).contains(&rewritten), "{rewritten}");
}

#[test]
fn damaged_images_never_panic() {
    let file = std::fs::read("/bin/true").unwrap();
    let bytes = rewrite(&file, elf::text_offset(&file)).unwrap();
    assert!(Image::parse(&bytes[..bytes.len() - 1]).is_err());
    let mut rng = ChaCha8Rng::seed_from_u64(2);
    let mut out = vec![0; bytes.len()];
    for _ in 0..200 {
        let bytes = damage(&bytes, &mut rng);
        let Ok(image) = Image::parse(&bytes) else {
            continue;
        };
        let _ = image.link(0, CODE.start as u32, &mut out);
        for (original, pad) in image.entries() {
            let _ = (image.translated(original), image.origin(pad));
        }
    }
}
