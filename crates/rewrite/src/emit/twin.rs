//! What traced code must know of the production code that it stands for. Both are written from the
//! same pieces, and so ask the same questions in the same order.

use alloc::vec::Vec;

pub enum Twin<'a> {
    /// Production code that no traced code follows.
    None,
    Production(Vec<u32>),
    Traced {
        answers: &'a [u32],
        asked: usize,
        /// Where this part of the production code starts, and where all its labels are.
        start: u32,
        labels: &'a [u32],
    },
}

impl Twin<'_> {
    /// The value that this same call had when the production code was written.
    pub fn value(&mut self, value: u32) -> u32 {
        match self {
            Self::None => value,
            Self::Production(answers) => {
                answers.push(value);
                value
            }
            Self::Traced { answers, asked, .. } => {
                *asked += 1;
                answers.get(*asked - 1).copied().unwrap_or_default()
            }
        }
    }

    /// The same for an offset in the part. Traced code gets one in the whole image.
    pub fn offset(&mut self, offset: u32) -> u32 {
        match *self {
            Self::Traced { start, .. } => start + self.value(offset),
            _ => self.value(offset),
        }
    }

    /// For traced code: the offset of a label in the production code.
    pub fn label(&self, label: u32) -> u32 {
        match self {
            Self::Traced { labels, .. } => labels[label as usize],
            _ => 0,
        }
    }

    pub fn position(&self) -> usize {
        match self {
            Self::None => 0,
            Self::Production(answers) => answers.len(),
            Self::Traced { asked, .. } => *asked,
        }
    }

    pub fn go_back(&mut self, position: usize) {
        match self {
            Self::None => {}
            Self::Production(answers) => answers.truncate(position),
            Self::Traced { asked, .. } => *asked = position,
        }
    }

    pub fn into_answers(self) -> Vec<u32> {
        match self {
            Self::Production(answers) => answers,
            _ => Vec::new(),
        }
    }
}
