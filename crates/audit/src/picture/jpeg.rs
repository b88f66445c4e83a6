//! A JPEG as a secret: its parts are its blocks, in the order of decoding.

use libjpeg_turbo_rs::{JpegInfo, PixelFormat, Subsampling};

use super::paint;
use crate::{
    Error, Result,
    recover::{Layout, Specimen},
};

const MIN_SIDE: usize = 64;
const MAX_PIXELS: usize = 1024 * 768;
pub const MAX_BYTES: usize = 512 << 10;
const SMALL_SIDE: usize = 192;
const QUALITY: u8 = 75;

/// What an attacker may know of a picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub width: usize,
    pub height: usize,
    /// `None` is gray.
    colour: Option<Subsampling>,
}

/// A baseline JPEG within the limits of size.
#[derive(Clone)]
pub struct Picture {
    pub shape: Shape,
    pub(super) layout: Layout,
    /// The truth is each block's count of AC coefficients that are not zero.
    pub(super) specimen: Specimen,
}

impl Picture {
    pub fn new(jpeg: Vec<u8>) -> Result<Self> {
        let unreadable = |error| Error::new(format!("not a JPEG that can be read ({error})"));
        let shape = Shape::of(&libjpeg_turbo_rs::probe(&jpeg).map_err(unreadable)?)?;
        if jpeg.len() > MAX_BYTES {
            return Err(Error::new(format!(
                "the file is larger than {} KiB",
                MAX_BYTES >> 10
            )));
        }
        let components = libjpeg_turbo_rs::read_coefficients(&jpeg)
            .map_err(unreadable)?
            .components;

        // A unit holds a rectangle of blocks from each component, or a lone component's one block.
        let sampling = |index: usize| match &components[..] {
            [_] => (1, 1),
            all => (
                usize::from(all[index].h_sampling),
                usize::from(all[index].v_sampling),
            ),
        };
        let (width, height) = (shape.width.div_ceil(8), shape.height.div_ceil(8));
        let (across, down) = (
            width.div_ceil(sampling(0).0),
            height.div_ceil(sampling(0).1),
        );
        let (mut truth, mut cells) = (Vec::new(), vec![0; width * height]);
        for unit in 0..across * down {
            for (index, component) in components.iter().enumerate() {
                let (wide, high) = sampling(index);
                for block in 0..wide * high {
                    let (x, y) = (
                        unit % across * wide + block % wide,
                        unit / across * high + block / wide,
                    );
                    if index == 0 && x < width && y < height {
                        cells[y * width + x] = truth.len();
                    }
                    let block = component
                        .blocks
                        .get(y * component.blocks_x + x)
                        .ok_or_else(unusual_colour)?;
                    truth.push(block[1..].iter().filter(|&&value| value != 0).count() as f64);
                }
            }
        }
        let layout = Layout {
            parts: truth.len(),
            parts_a_round: truth.len() / (across * down),
            cells,
            width,
        };
        Ok(Self {
            shape,
            layout,
            specimen: Specimen { input: jpeg, truth },
        })
    }

    /// Encodes three bytes a pixel, at quality 75.
    pub fn encode(rgb: &[u8], shape: Shape) -> Result<Self> {
        let gray: Vec<u8> = rgb.iter().skip(1).step_by(3).copied().collect();
        let (pixels, format, subsampling) = match shape.colour {
            Some(subsampling) => (rgb, PixelFormat::Rgb, subsampling),
            None => (&gray[..], PixelFormat::Grayscale, Subsampling::S444),
        };
        let jpeg = libjpeg_turbo_rs::compress(
            pixels,
            shape.width,
            shape.height,
            format,
            QUALITY,
            subsampling,
        );
        Self::new(jpeg.map_err(Error::new)?)
    }

    /// A picture of nothing, with about a photograph's mix of flat and busy areas.
    pub fn random(shape: Shape, seed: u64) -> Result<Self> {
        Self::encode(&paint::patches(shape.width, shape.height, seed), shape)
    }

    /// The demo's own picture.
    pub fn drawn() -> Result<Self> {
        Self::encode(&paint::padlock(), Shape::gray(paint::SIDE, paint::SIDE))
    }

    /// The same with fewer pixels, for a VM.
    pub fn drawn_small() -> Result<Self> {
        let (pixels, side) = (paint::padlock(), paint::SIDE);
        let step = side / SMALL_SIDE;
        let rows = pixels.chunks(3 * side).step_by(step);
        let kept = rows.flat_map(|row| row.chunks(3).step_by(step).flatten());
        Self::encode(
            &Vec::from_iter(kept.copied()),
            Shape::gray(SMALL_SIDE, SMALL_SIDE),
        )
    }

    /// So many copies, each with its columns moved further to the left and round, by whole blocks.
    /// A row has the same blocks in all of them.
    pub fn turns(&self, count: usize) -> Result<Vec<Self>> {
        let (pixels, width) = (self.pixels()?, self.shape.width);
        let turn = |index: usize| {
            let (mut pixels, columns) = (pixels.clone(), index * width / count / 8 * 8);
            (pixels.chunks_mut(3 * width)).for_each(|row| row.rotate_left(3 * columns));
            Self::encode(&pixels, self.shape)
        };
        (0..count).map(turn).collect()
    }

    /// Three bytes a pixel.
    pub fn pixels(&self) -> Result<Vec<u8>> {
        let format = if self.shape.colour.is_some() {
            PixelFormat::Rgb
        } else {
            PixelFormat::Grayscale
        };
        let data = libjpeg_turbo_rs::decompress_to(&self.specimen.input, format)
            .map_err(Error::new)?
            .data;
        Ok(if self.shape.colour.is_some() {
            data
        } else {
            data.iter().flat_map(|&gray| [gray; 3]).collect()
        })
    }
}

impl Shape {
    pub fn gray(width: usize, height: usize) -> Self {
        Self {
            width,
            height,
            colour: None,
        }
    }

    fn of(info: &JpegInfo) -> Result<Self> {
        let (width, height) = (info.width, info.height);
        if info.progressive || info.lossless || info.arithmetic || info.precision != 8 {
            return Err(Error::new(
                "only baseline JPEGs are decoded block by block, not progressive, lossless, arithmetic or 12-bit ones; \
                 `jpegtran IN.jpg > OUT.jpg` converts most",
            ));
        }
        if width.min(height) < MIN_SIDE {
            return Err(Error::new(format!(
                "{width}x{height} is too small: each side needs {MIN_SIDE} pixels"
            )));
        }
        if width * height > MAX_PIXELS {
            return Err(Error::new(format!(
                "{width}x{height} is too large: the limit is {MAX_PIXELS} pixels, as in 1024x768; \
                 `djpeg -scale 1/4 IN.jpg | cjpeg > OUT.jpg` shrinks it"
            )));
        }
        let colour = match (info.components, info.subsampling) {
            (1, _) => None,
            (3, subsampling) if subsampling != Subsampling::Unknown => Some(subsampling),
            _ => return Err(unusual_colour()),
        };
        Ok(Self {
            width,
            height,
            colour,
        })
    }
}

pub(super) fn unusual_colour() -> Error {
    Error::new("its colour layout is unusual; `djpeg IN.jpg | cjpeg > OUT.jpg` gives a common one")
}
