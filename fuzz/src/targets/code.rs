//! The rewriter's input, and its stored output.

use abi::layout::CODE;
use rewrite::{
    Entrance, Image, Options, Surroundings, rewrite_fragment, rewrite_segment, script::Script,
};

use crate::{input::Input, programs};

const AT: u32 = CODE.start as u32;
const ENTRY: u64 = 0x40_0000;

fn options(bits: usize) -> Options {
    Options {
        blur: bits & 1 != 0,
        trace: bits & 2 != 0,
        changes: &[],
    }
}

/// Asks of an image all that the runtime and the auditor do. Says whether all of it was sound.
fn explore(bytes: &[u8]) -> bool {
    let Ok(image) = Image::parse(bytes) else {
        return false;
    };
    let linked = image.link(0, AT, &mut vec![0; image.code_len() as usize]);
    for (original, pad) in image.entries().take(256) {
        image.translated(original);
        image.origin(pad);
    }
    (0..image.code_len().min(256)).for_each(|offset| _ = image.origin(offset));
    image.retire(AT);
    image.production_len();
    let script_is_whole = Script::parse(image.script()).ok().is_none_or(|script| {
        (0..script.blocks_before(u32::MAX)).all(|index| script.block(index).is_some())
    });
    script_is_whole && linked != Err(rewrite::Error::BadImage)
}

/// An ELF file, whose length chooses the probes.
pub fn segment(input: &[u8]) -> bool {
    let image = rewrite_segment(input, 0, options(input.len()), &mut |_, _| {});
    image.map(|image| assert!(explore(&image))).is_ok()
}

pub fn libraries() -> Vec<Vec<u8>> {
    let padded = (0..4).map(|padding| [&programs::LIBRARY[..], &vec![0; padding]].concat());
    padded.chain([programs::tiny()]).collect()
}

struct Code<'a> {
    entry: u64,
    bytes: &'a [u8],
}

impl Surroundings for Code<'_> {
    fn code(&mut self, address: u64, buffer: &mut [u8]) -> usize {
        let bytes = self.bytes.get(address.wrapping_sub(self.entry) as usize..);
        let bytes = Input(bytes.unwrap_or_default()).take(buffer.len());
        buffer[..bytes.len()].copy_from_slice(bytes);
        bytes.len()
    }

    fn table_entry(&mut self, _: u64) -> u32 {
        0
    }

    fn translated(&mut self, _: u64) -> Option<Entrance> {
        None
    }
}

fn translate(input: &[u8]) -> Option<Vec<u8>> {
    let (&choices, bytes) = input.split_first()?;
    let entry = [ENTRY, 0x7000_0000_0ffd, (1 << 31) - 9, 0x1_0000][usize::from(choices >> 2) % 4];
    rewrite_fragment(
        entry,
        AT,
        options(choices.into()),
        &mut Code { entry, bytes },
    )
    .ok()
}

/// A byte that chooses the probes and the address, and then machine code.
pub fn fragment(input: &[u8]) -> bool {
    translate(input)
        .map(|image| assert!(explore(&image)))
        .is_some()
}

pub fn instructions() -> Vec<Vec<u8>> {
    let code: [&[u8]; 9] = [
        b"\x48\x8b\x05\x10\0\0\0",       // mov rax, [rip + 16]
        b"\xf3\xa4",                     // rep movsb
        b"\xc4\xe2\x6d\x90\x04\x88",     // vpgatherdd ymm0, [rax + 4 * ymm1], ymm2
        b"\x62\xf1\x7f\x49\x7f\x07",     // vmovdqu8 [rdi] {k1}, zmm0
        b"\x0f\xae\x27",                 // xsave [rdi]
        b"\x0f\x31\x0f\xa2\x0f\x05",     // rdtsc; cpuid; syscall
        b"\x64\x48\x8b\x04\x25\0\0\0\0", // mov rax, fs:[0]
        b"\xff\xc9\x75\xfc\xe2\xfa",     // dec ecx; jne; loop
        b"\xff\x54\x24\x08\xc3",         // call [rsp + 8]; ret
    ];
    (0..8)
        .map(|choices| [&[choices][..], &code.concat()].concat())
        .collect()
}

pub fn cached_image(input: &[u8]) -> bool {
    explore(input)
}

pub fn images() -> Vec<Vec<u8>> {
    let segment =
        |bits| rewrite_segment(&programs::LIBRARY, 0, options(bits), &mut |_, _| {}).unwrap();
    vec![segment(0), segment(3), traced_fragment()]
}

/// It links at the start of [`CODE`].
pub fn traced_fragment() -> Vec<u8> {
    translate(&instructions()[3]).unwrap()
}
