//! What the auditor reads: traces, baselines, pictures and the symbols of the audited program.

use std::{
    fs,
    path::Path,
    sync::{LazyLock, atomic::Ordering::Relaxed},
};

use abi::{
    layout::CODE,
    trace::{FULL, RUN_WORDS, Tag},
};
use audit::{
    Binary,
    picture::{Picture, Shape},
    record::Decoder,
    report::Baseline,
};
use launcher::Ring;
use rewrite::{Image, script::Script};
use zerocopy::IntoBytes;

use super::code::traced_fragment;
use crate::programs;

fn as_file<T>(input: &[u8], read: impl FnOnce(&Path) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, input).unwrap();
    read(file.path())
}

pub fn trace(input: &[u8]) -> bool {
    static RING: LazyLock<Ring> = LazyLock::new(|| Ring::new().unwrap());
    let words = input
        .as_chunks()
        .0
        .iter()
        .map(|&word| u64::from_le_bytes(word));
    let shared = &RING.at(0)[..words.len().min(FULL as usize)];
    shared
        .iter()
        .zip(words)
        .for_each(|(to, word)| to.store(word, Relaxed));
    let decoded = Decoder::default().decode(&RING, shared.len() as u64, &mut Vec::new(), 4096);
    shared.iter().for_each(|word| word.store(0, Relaxed));
    decoded.is_ok()
}

/// A script, a run through all of its blocks, and some rarer records.
pub fn traces() -> Vec<Vec<u8>> {
    let record = |tag: Tag, words: &[u64]| [&[tag.head(words.len())], words].concat();
    let image = traced_fragment();
    let image = Image::parse(&image).unwrap();
    let mut text = vec![image.script().len() as u64; 1 + image.script().len().div_ceil(8)];
    text[1..].as_mut_bytes()[..image.script().len()].copy_from_slice(image.script());
    let code = [
        CODE.start,
        CODE.start + u64::from(image.code_len()),
        CODE.start,
        0,
    ];
    let mut words = [record(Tag::Bytes, &text), record(Tag::Script, &code)].concat();

    let script = Script::parse(image.script()).unwrap();
    let blocks = (0..)
        .map_while(|index| script.block(index))
        .flat_map(|block| {
            let addresses = (0..block.words).map(|word| 0x1000 + u64::from(word));
            [CODE.start + u64::from(block.start)]
                .into_iter()
                .chain(addresses)
        });
    let blocks: Vec<u64> = blocks.collect();
    let mut run = [0; RUN_WORDS];
    (run[0], run[5]) = (
        CODE.start,
        (words.len() + 1 + RUN_WORDS + blocks.len()) as u64,
    );
    words.extend([record(Tag::Run, &run), blocks].concat());
    for (tag, count) in [
        (Tag::Module, 3),
        (Tag::Map, 7),
        (Tag::Copy, 3),
        (Tag::SystemCall, 8),
        (Tag::Exec, 0),
    ] {
        words.extend(record(tag, &vec![1; count]));
    }
    vec![words.as_bytes().into()]
}

pub fn baseline(input: &[u8]) -> bool {
    let Ok(baseline) = as_file(input, Baseline::read) else {
        return false;
    };
    assert_eq!(
        as_file(baseline.to_json().as_bytes(), Baseline::read).ok(),
        Some(baseline)
    );
    true
}

pub fn baselines() -> Vec<Vec<u8>> {
    let json = "\u{feff}{\"version\": 1, \"known\": {\"0f\": \"a leak in \\u00e9\"}}";
    vec![
        json.into(),
        json.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ]
}

pub fn picture(input: &[u8]) -> bool {
    let Ok(picture) = Picture::new(input.into()) else {
        return false;
    };
    if let Ok(pixels) = picture.pixels() {
        let Shape { width, height, .. } = picture.shape;
        assert_eq!(pixels.len(), 3 * width * height);
    }
    true
}

pub fn pictures() -> Vec<Vec<u8>> {
    use libjpeg_turbo_rs::{PixelFormat, Subsampling, compress};
    let pixels: Vec<u8> = (0..64 * 64 * 3).map(|index| (index / 50) as u8).collect();
    let gray = compress(
        &pixels[..64 * 64],
        64,
        64,
        PixelFormat::Grayscale,
        30,
        Subsampling::S444,
    );
    let colour = compress(&pixels, 64, 64, PixelFormat::Rgb, 30, Subsampling::S420);
    vec![gray.unwrap(), colour.unwrap()]
}

pub fn symbols(input: &[u8]) -> bool {
    as_file(input, |path| {
        let binary = Binary::open(path);
        let Some(function) = binary.find("choose").next() else {
            return false;
        };
        binary.symbol(function.start);
        binary.function(function.start);
        binary.line(function.start).is_some()
    })
}

pub fn binaries() -> Vec<Vec<u8>> {
    vec![programs::LIBRARY.clone()]
}
