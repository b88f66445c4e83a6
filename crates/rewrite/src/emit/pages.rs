//! Puts pieces on pages. No size is known beforehand: a piece is written, and taken back if it does
//! not fit, or if it puts the target of a short branch out of reach.

use alloc::vec::Vec;

use abi::layout::CODE;

use super::order::Piece;
use super::{Emitter, assembler, blur, trace};
use crate::Error;

/// All that writing a piece can change.
struct Bookmark {
    out: assembler::Bookmark,
    lent: bool,
    holds: [bool; 2],
    page: blur::Page,
    tracer: Option<trace::Bookmark>,
    shared: usize,
}

/// A short branch forwards.
struct Hope {
    piece: usize,
    before: Bookmark,
    end: u32,
    target: u32,
}

impl Emitter<'_> {
    pub(super) fn write_all(&mut self, mut pieces: Vec<Piece>) -> Result<(), Error> {
        // Those of this page, and the piece that it began with.
        let (mut hopes, mut first) = (Vec::<Hope>::new(), None);
        let mut next = 0;
        while let Some(&piece) = pieces.get(next) {
            let (before, start) = (self.bookmark(), self.out.here());
            self.write(piece);
            let fits = self.out.fits() && (first == Some(next) || !self.starts_page(piece));
            if !fits {
                self.go_back(&before);
            }
            let is_broken = |hope: &Hope| match self.out.label(hope.target) {
                None if !fits => true,
                at => at.unwrap_or(self.out.here()) - hope.end > i8::MAX as u32,
            };
            let open = (0..hopes.len()).rev();
            let open = open.take_while(|&at| start - hopes[at].end <= i8::MAX as u32);
            let broken = open.filter(|&at| is_broken(&hopes[at])).last();
            if let Some(hope) = broken.and_then(|at| hopes.drain(at..).next()) {
                self.go_back(&hope.before);
                next = hope.piece;
                if let Piece::Instruction { is_short, .. } = &mut pieces[next] {
                    *is_short = false;
                }
            } else if fits {
                hopes.extend(self.short_target(piece).map(|target| Hope {
                    piece: next,
                    before,
                    end: self.out.here(),
                    target,
                }));
                next += 1;
            } else if first.replace(next) == Some(next) {
                return Err(Error::Overrun);
            } else if u64::from(start) >= CODE.end - CODE.start {
                return Err(Error::ImageTooLarge);
            } else {
                self.out.turn_page();
                hopes.clear();
            }
        }
        Ok(())
    }

    fn starts_page(&self, piece: Piece) -> bool {
        matches!(piece, Piece::Instruction { index, .. } if self.program.nodes[index as usize].starts_page)
    }

    fn short_target(&self, piece: Piece) -> Option<u32> {
        match piece {
            Piece::Instruction {
                index,
                is_short: true,
                ..
            } => Some(self.program.nodes[index as usize].target.get()? as u32),
            _ => None,
        }
    }

    fn bookmark(&self) -> Bookmark {
        Bookmark {
            out: self.out.bookmark(),
            lent: self.lent,
            holds: self.holds,
            page: self.blur.page,
            tracer: self.options.trace.then(|| self.tracer.bookmark()),
            shared: self.twin.position(),
        }
    }

    fn go_back(&mut self, to: &Bookmark) {
        self.out.go_back(&to.out);
        (self.lent, self.holds, self.blur.page) = (to.lent, to.holds, to.page);
        to.tracer.iter().for_each(|to| self.tracer.go_back(to));
        self.twin.go_back(to.shared);
    }
}
