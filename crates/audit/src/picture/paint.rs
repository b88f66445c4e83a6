//! Pictures made from nothing, with three bytes a pixel.

use rand_chacha::ChaCha8Rng;
use rand_core::{Rng, SeedableRng};

/// The side of [`padlock`].
pub const SIDE: usize = 384;

/// Overlapping ellipses of all sizes, each with a colour and a grain of its own.
pub fn patches(width: usize, height: usize, seed: u64) -> Vec<u8> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut unit = move || f64::from(random.next_u32()) / f64::from(u32::MAX);
    let mut pixels = vec![128; 3 * width * height];
    let count = 16 + width * height / 3000;
    for patch in 0..count {
        let size = 220.0 * 0.04f64.powf((patch as f64 / count as f64).powf(0.7));
        let (wide, high) = (size * (0.4 + unit()), size * (0.4 + unit()));
        let (middle_x, middle_y) = (unit() * width as f64, unit() * height as f64);
        let (light, grain, smoothness) =
            (50.0 + 150.0 * unit(), 80.0 * unit().powi(3), 0.9 * unit());
        let (tint, colour_grain) = ([60.0 * unit() - 30.0, 0.0, 60.0 * unit() - 30.0], unit());
        // Noise that follows its left and upper neighbours, as a texture does.
        let (mut above, mut left) = (vec![0.0; width], 0.0);
        for y in (middle_y - high) as usize..height.min((middle_y + high) as usize) {
            let reach = wide
                * (1.0 - ((y as f64 - middle_y) / high).powi(2))
                    .max(0.0)
                    .sqrt();
            for x in (middle_x - reach) as usize..width.min((middle_x + reach) as usize) {
                left = smoothness * f64::midpoint(left, above[x]) + grain * (unit() - 0.5);
                above[x] = left;
                for (channel, tint) in tint.iter().enumerate() {
                    let noise = left * (1.0 + colour_grain * tint / 30.0);
                    pixels[3 * (y * width + x) + channel] = (light + tint + noise) as u8;
                }
            }
        }
    }
    pixels
}

/// A grainy padlock before a smooth sky and rippled ground.
pub fn padlock() -> Vec<u8> {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let shade = |pixel: usize| {
        let [x, y] = [pixel % SIDE, pixel / SIDE].map(|place| place as f64 / SIDE as f64);
        let noise = f64::from(random.next_u32()) / f64::from(u32::MAX) - 0.5;
        let aside = (x - 0.5).abs();
        let keyhole =
            aside.hypot(y - 0.59) < 0.065 || (0.59..0.78).contains(&y) && aside < (y - 0.5) / 6.0;
        let shackle = y < 0.45 && (0.12..0.2).contains(&aside.hypot((y - 0.3).min(0.0)));
        let light = if keyhole {
            15.0
        } else if aside < 0.28 && (0.45..0.87).contains(&y) {
            95.0 + (45.0 + 60.0 * x) * noise
        } else if shackle {
            120.0 + 55.0 * noise
        } else if y > 0.8 + 0.04 * (9.0 * x).sin() {
            150.0 + 12.0 * (70.0 * x + 160.0 * y).sin() + 22.0 * noise
        } else {
            235.0 - 50.0 * y + 14.0 * x * noise
        };
        [light as u8; 3]
    };
    (0..SIDE * SIDE).flat_map(shade).collect()
}
