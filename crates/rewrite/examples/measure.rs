//! Prints how fast the given ELF files rewrite, and how much they grow.

use std::error::Error;
use std::time::Instant;

use object::LittleEndian as LE;
use object::elf::{FileHeader64, PF_X, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use pageblind_rewrite::{Image, rewrite_segment};

fn main() -> Result<(), Box<dyn Error>> {
    for path in std::env::args().skip(1) {
        let file = std::fs::read(&path)?;
        let segments =
            FileHeader64::<LE>::parse(&*file).and_then(|h| h.program_headers(LE, &*file));
        for segment in segments.map_err(|error| format!("{path}: {error}"))? {
            if segment.p_type(LE) != PT_LOAD || segment.p_flags(LE).0 & PF_X.0 == 0 {
                continue;
            }
            let offset = abi::layout::page_floor(segment.p_offset(LE));
            let (mut bytes, mut seconds) = (Vec::new(), f64::MAX);
            for _ in 0..3 {
                let start = Instant::now();
                bytes = rewrite_segment(&file, offset, Default::default(), &mut |_, _| {})?;
                seconds = seconds.min(start.elapsed().as_secs_f64());
            }
            let image = Image::parse(&bytes)?;
            let size = segment.p_filesz(LE) as f64;
            println!(
                "{path}: {:.2} MB at {:.1} MB/s, code {:.2}x, image {:.2}x, {} table entries",
                size / 1e6,
                size / 1e6 / seconds,
                f64::from(image.code_len()) / size,
                bytes.len() as f64 / size,
                image.entries().count(),
            );
        }
    }
    Ok(())
}
