//! The patch levels of a chip's firmware and microcode.

use std::{collections::BTreeMap, fmt, str::FromStr};

use super::Product;
use crate::input::{Unusable, unusable};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    Fmc,
    Bootloader,
    Tee,
    Snp,
    Microcode,
}

use Part::*;

impl Part {
    const ALL: [Self; 5] = [Fmc, Bootloader, Tee, Snp, Microcode];

    /// A product's parts, and the byte of each in a report. The report's version has no say.
    pub fn layout(product: Product) -> &'static [(Self, usize)] {
        match product {
            Product::Milan | Product::Genoa => {
                &[(Bootloader, 0), (Tee, 1), (Snp, 6), (Microcode, 7)]
            }
            Product::Turin => &[
                (Fmc, 0),
                (Bootloader, 1),
                (Tee, 2),
                (Snp, 3),
                (Microcode, 7),
            ],
        }
    }

    pub fn name(self) -> &'static str {
        ["fmc", "bootloader", "tee", "snp", "microcode"][self as usize]
    }

    /// What AMD's key service calls it, less the suffix `SPL`.
    pub fn short_name(self) -> &'static str {
        ["fmc", "bl", "tee", "snp", "ucode"][self as usize]
    }

    /// The last arc of its extension in a certificate.
    pub fn arc(self) -> u32 {
        [9, 1, 2, 3, 8][self as usize]
    }
}

/// Patch levels by name, written `bootloader=4,tee=0,snp=24,microcode=219`. Turin adds `fmc`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tcb(pub(super) BTreeMap<Part, u8>);

impl Tcb {
    pub(super) fn decode(raw: [u8; 8], product: Product) -> Self {
        let layout = Part::layout(product).iter();
        Self(layout.map(|&(part, byte)| (part, raw[byte])).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each level that both have is at least `minimum`'s.
    pub(super) fn reaches(&self, minimum: &Self) -> bool {
        (self.0.iter()).all(|(part, level)| Some(level) >= minimum.0.get(part))
    }
}

impl fmt::Display for Tcb {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let levels = self.0.iter();
        let levels: Vec<_> = levels
            .map(|(part, level)| format!("{}={level}", part.name()))
            .collect();
        f.write_str(&levels.join(","))
    }
}

impl FromStr for Tcb {
    type Err = Unusable;

    fn from_str(text: &str) -> Result<Self, Unusable> {
        let mut levels = BTreeMap::new();
        for pair in text.to_ascii_lowercase().split(',') {
            let (name, level) = pair
                .split_once('=')
                .ok_or_else(|| unusable!("expected levels such as snp=24,microcode=219"))?;
            let (name, level) = (name.trim(), level.trim());
            let stem = name.strip_suffix("spl").unwrap_or(name);
            let part = (Part::ALL.into_iter())
                .find(|part| stem == part.name() || stem == part.short_name())
                .ok_or_else(|| {
                    unusable!(
                        "`{name}` is not one of {}",
                        Part::ALL.map(Part::name).join(", ")
                    )
                })?;
            let number = match level.strip_prefix("0x") {
                Some(digits) => u8::from_str_radix(digits, 16),
                None => level.parse(),
            };
            let number = number.map_err(|_| unusable!("`{level}` is not a level from 0 to 255"))?;
            if levels.insert(part, number).is_some() {
                return Err(unusable!("{} is given twice", part.name()));
            }
        }
        Ok(Self(levels))
    }
}

/// Lowest patch levels, written `milan:snp=31,microcode=222`. Without a product they hold for all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MinTcb(Vec<(Option<Product>, Tcb)>);

impl MinTcb {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The highest of each level that is asked of `product`.
    pub(super) fn of(&self, product: Product) -> Tcb {
        let own = (self.0.iter()).filter(|(only, _)| only.is_none_or(|only| only == product));
        let mut levels = Vec::from_iter(own.flat_map(|(_, tcb)| tcb.0.clone()));
        levels.sort();
        Tcb(levels.into_iter().collect())
    }
}

/// All of them hold.
impl FromIterator<Self> for MinTcb {
    fn from_iter<I: IntoIterator<Item = Self>>(all: I) -> Self {
        Self(all.into_iter().flat_map(|each| each.0).collect())
    }
}

impl fmt::Display for MinTcb {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let spell = |(product, tcb): &(Option<Product>, Tcb)| match product {
            Some(product) => format!("{product}:{tcb}"),
            None => tcb.to_string(),
        };
        f.write_str(&Vec::from_iter(self.0.iter().map(spell)).join(" and "))
    }
}

impl FromStr for MinTcb {
    type Err = Unusable;

    fn from_str(text: &str) -> Result<Self, Unusable> {
        let (product, levels) = match text.split_once(':') {
            Some((_, levels)) if levels.contains(':') => {
                return Err(unusable!("give each product's levels apart"));
            }
            Some((product, levels)) => (Some(product.parse()?), levels),
            None => (None, text),
        };
        Ok(Self(vec![(product, levels.parse()?)]))
    }
}
