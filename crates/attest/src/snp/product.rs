//! The generations of EPYC. Each has a root of its own.

use std::{fmt, str::FromStr};

use crate::input::{Unusable, unusable};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    Milan,
    /// With Bergamo and Siena, which share its root.
    Genoa,
    Turin,
}

impl Product {
    pub(super) fn of_cpu(family: u8, model: u8) -> Option<Self> {
        match (family, model) {
            (0x19, 0x00..=0x0f) => Some(Self::Milan),
            (0x19, 0x10..=0x1f | 0xa0..=0xaf) => Some(Self::Genoa),
            (0x1a, 0x00..=0x1f) => Some(Self::Turin),
            _ => None,
        }
    }

    /// From a certificate's product name, such as `Milan-B0`.
    pub(super) fn named(name: &str) -> Option<Self> {
        match name.split('-').next()? {
            "Milan" => Some(Self::Milan),
            "Genoa" | "Bergamo" | "Siena" => Some(Self::Genoa),
            "Turin" => Some(Self::Turin),
            _ => None,
        }
    }

    /// How much of a report's chip ID is in use. The rest is zero.
    pub(super) fn chip_id_size(self) -> usize {
        if self == Self::Turin { 8 } else { 64 }
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl FromStr for Product {
    type Err = Unusable;

    fn from_str(text: &str) -> Result<Self, Unusable> {
        let mut all = [Self::Milan, Self::Genoa, Self::Turin].into_iter();
        all.find(|product| product.to_string().eq_ignore_ascii_case(text.trim()))
            .ok_or_else(|| {
                unusable!("`{text}` is not one of milan, genoa (with Bergamo and Siena), turin")
            })
    }
}
