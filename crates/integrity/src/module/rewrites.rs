//! What Linux changes in a module's code as it loads it, for the CPU that it has found.
//!
//! The choices are those of the seal, so a module cannot lose a mitigation that the kernel has. The
//! mitigations that only Intel's CPUs get are not known here.

use alloc::{vec, vec::Vec};

use zerocopy::FromBytes;

use super::{Module, Text};
use crate::{
    Description, Refusal, Result, Span,
    exports::Exports,
    memory::{Entry, Table},
    x86::{self, CALL, ESCAPE, JUMP, NOP, NOPS, RETURN, TRAP},
};

const THUNK_BYTES: u64 = 32;
const LFENCE: [u8; 3] = [0x0f, 0xae, 0xe8];
const LANDING: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
const NO_LANDING: [u8; 4] = [0x66, 0x0f, 0x1f, 0];
const LOCK: u8 = 0xf0;
const NO_LOCK: u8 = 0x3e;

pub struct Rewriter<'a> {
    pub kernel: &'a Description,
    pub operations: &'a Table,
    pub exports: &'a Exports,
}

struct Alternative {
    site: u64,
    length: usize,
    replacement: Span,
    feature: u16,
    is_for_its_lack: bool,
    /// The site calls a paravirtual operation, and is to call that one's function.
    is_direct_call: bool,
}

impl Alternative {
    const BYTES: usize = 14;

    fn read(entry: Entry) -> Self {
        let flags: u16 = entry.field(10);
        Self {
            site: entry.pointer(0),
            length: entry.field::<u8>(12).into(),
            replacement: Span::new(entry.pointer(4), entry.field::<u8>(13).into()),
            feature: entry.field(8),
            is_for_its_lack: flags & 1 != 0,
            is_direct_call: flags & 2 != 0,
        }
    }
}

impl Rewriter<'_> {
    /// In Linux's order, since one site may lie within another.
    pub fn text(&self, module: &Module) -> Result<Text> {
        let mut text = module.text(self.exports)?;
        let table = |name| module.table(name, self.exports);
        let sites = |name| -> Result<Vec<u64>> {
            Ok(Vec::from_iter(
                table(name)?.entries(4).map(|entry| entry.pointer(0)),
            ))
        };
        if self.kernel.keeps_retpolines == 0 {
            for site in sites(".retpoline_sites")? {
                self.inline_retpoline(&mut text, site)?;
            }
        }
        for site in sites(".return_sites")? {
            text.put(
                site,
                &match self.kernel.return_thunk {
                    0 => RETURN,
                    thunk => x86::branch(JUMP, site, thunk),
                },
            )?;
        }
        let alternatives = table(".altinstructions")?;
        let alternatives = alternatives.entries(Alternative::BYTES);
        for choices in Vec::from_iter(alternatives.map(Alternative::read))
            .chunk_by(|one, other| one.site == other.site)
        {
            self.choose(&mut text, choices)?;
        }
        for site in sites(".ibt_endbr_seal")? {
            replace(&mut text, site, &LANDING, &NO_LANDING)?;
        }
        if self.kernel.drops_locks != 0 {
            for site in sites(".smp_locks")? {
                if text.lasting().holds(Span::new(site, 1)) {
                    replace(&mut text, site, &[LOCK], &[NO_LOCK])?;
                }
            }
        }
        let tracer = self.exports.find(b"__fentry__");
        for site in table("__mcount_loc")?
            .entries(8)
            .map(|entry| entry.field(0))
        {
            replace(&mut text, site, &x86::branch(CALL, site, tracer?), NOPS[5])?;
        }
        Ok(text)
    }

    /// A branch to a register's thunk becomes a branch to that register, if that fits.
    fn inline_retpoline(&self, text: &mut Text, site: u64) -> Result<()> {
        let (mut new, length, opcode) = match *text.from(site) {
            [opcode @ (CALL | JUMP), ..] => (vec![], 5, opcode),
            [0x2e, opcode @ (CALL | JUMP), ..] => (vec![], 6, opcode),
            // On the opposite condition it skips the rest.
            [ESCAPE, condition @ 0x80..0x90, ..] => (vec![(condition - 0x10) ^ 1, 4], 6, JUMP),
            _ => return Err(Refusal::Form),
        };
        let old = text.at(site, length)?;
        let first = self.exports.find(b"__x86_indirect_thunk_rax")?;
        let register = x86::target(site, old).map(|thunk| thunk.wrapping_sub(first) / THUNK_BYTES);
        let register = register
            .filter(|&number| number < 16)
            .ok_or(Refusal::Form)? as u8;
        new.extend(LFENCE.iter().filter(|_| self.kernel.fences_branches != 0));
        new.extend((register >= 8).then_some(0x41));
        new.extend([
            0xff,
            if opcode == CALL { 0xd0 } else { 0xe0 } + register % 8,
        ]);
        if new.len() <= length {
            new.extend((opcode == JUMP).then_some(TRAP));
            new.resize(length, NOP);
            x86::merge_nops(&mut new);
            old.copy_from_slice(&new);
        }
        Ok(())
    }

    /// Each choice for a site that applies overwrites those before it.
    fn choose(&self, text: &mut Text, choices: &[Alternative]) -> Result<()> {
        let length = choices.iter().fold(0, |most, next| next.length.max(most));
        for choice in choices {
            let byte = self.kernel.features.get(usize::from(choice.feature / 8));
            let has_feature = byte.ok_or(Refusal::Form)? >> (choice.feature % 8) & 1 != 0;
            let (site, from) = (choice.site, choice.replacement);
            let mut new = if has_feature == choice.is_for_its_lack {
                text.at(site, length)?.to_vec()
            } else if choice.is_direct_call {
                self.direct_call(site, text.at(site, length)?)?
            } else {
                x86::moved(
                    text.at(from.start, from.length() as usize)?,
                    from.start,
                    site,
                )?
            };
            new.resize(length.max(new.len()), NOP);
            x86::merge_nops(&mut new);
            text.put(site, &new)?;
        }
        Ok(())
    }

    fn direct_call(&self, site: u64, old: &[u8]) -> Result<Vec<u8>> {
        let slot = x86::target(site, old).filter(|_| matches!(old, [0xff, 0x15, _, _, _, _]));
        let offset = slot.map(|slot| slot.wrapping_sub(self.operations.address) as usize);
        let rest = offset.and_then(|offset| self.operations.bytes.get(offset..));
        let function = match u64::read_from_prefix(rest.unwrap_or_default()) {
            Ok((0, _)) => self.exports.find(b"BUG_func")?,
            Ok((function, _)) => function,
            Err(_) => return Err(Refusal::Form),
        };
        Ok(match function == self.exports.find(b"nop_func")? {
            true => Vec::new(),
            false => x86::branch(CALL, site, function).into(),
        })
    }
}

fn replace(text: &mut Text, site: u64, old: &[u8], new: &[u8]) -> Result<()> {
    let bytes = text.at(site, old.len())?;
    if bytes == old {
        bytes.copy_from_slice(new);
    }
    Ok(())
}
