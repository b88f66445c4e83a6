//! A module's file: its code, and the functions that it calls by name.

use std::{
    collections::{HashMap, hash_map::Entry},
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use abi::plan::{Cure, Function, Pointer};
use detour::{Text, Unfit};
use iced_x86::{Code, Instruction, InstructionInfoFactory, OpAccess, Register};
use object::{Object, ObjectSegment, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

/// Addresses are the file's own. A file that cannot be read has no code.
#[derive(Default)]
pub struct Elf {
    bytes: Vec<u8>,
    /// The addresses of each executable segment, and where it starts in the file.
    segments: Vec<(Range<u64>, u64)>,
    /// The words that the loader fills with the address of a function which a sweep can serve.
    imports: HashMap<u64, Function>,
}

#[derive(Default)]
pub struct Files(HashMap<PathBuf, Elf>);

impl Files {
    pub fn get(&mut self, path: &Path) -> &Elf {
        match self.0.entry(path.into()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Elf::open(path).unwrap_or_default()),
        }
    }
}

impl Elf {
    fn open(path: &Path) -> Option<Self> {
        let bytes = fs::read(path).ok()?;
        let file = object::File::parse(&*bytes).ok()?;
        let code = file.segments().filter(|own| own.permissions().executable());
        let segments = code.map(|own| {
            let (start, size) = own.file_range();
            (own.address()..own.address().saturating_add(size), start)
        });
        let symbols = file.dynamic_symbol_table();
        let relocations = file.dynamic_relocations().into_iter().flatten();
        let imports = relocations.filter_map(|(word, relocation)| {
            let RelocationTarget::Symbol(index) = relocation.target() else {
                return None;
            };
            let symbol = symbols.as_ref()?.symbol_by_index(index).ok()?;
            Some((word, function(symbol.name().ok()?)?))
        });
        let (segments, imports) = (segments.collect(), imports.collect());
        Some(Self {
            bytes,
            segments,
            imports,
        })
    }

    /// Whether the runtime could give the site its cure.
    pub fn check(&self, address: u64, cure: &Cure) -> Result<(), Unfit> {
        self.with_text(|text| detour::build(0, address, cure, text).map(drop))
    }

    pub fn merge(&self, branch: u64) -> Option<u64> {
        self.with_text(|text| detour::merge(branch, text))
    }

    pub fn stores(&self, address: u64) -> bool {
        let (instruction, mut factory) = (self.at(address), InstructionInfoFactory::new());
        let used = factory.info(&instruction).used_memory().iter();
        (used.map(|used| used.access()))
            .all(|access| !matches!(access, OpAccess::Read | OpAccess::CondRead))
    }

    /// The argument that the instruction reads through, if that is still in its register.
    pub fn base(&self, address: u64) -> Option<Pointer> {
        match self.at(address).memory_base() {
            Register::RDI => Some(Pointer::First),
            Register::RSI => Some(Pointer::Second),
            _ => None,
        }
    }

    /// The function that the instruction calls or jumps to.
    pub fn callee(&self, address: u64) -> Option<Function> {
        let mut instruction = self.at(address);
        if let Code::Call_rel32_64 | Code::Jmp_rel32_64 = instruction.code() {
            instruction = self.first(instruction.near_branch64());
        }
        let is_indirect = matches!(instruction.code(), Code::Call_rm64 | Code::Jmp_rm64);
        let word = (is_indirect && instruction.is_ip_rel_memory_operand())
            .then(|| instruction.ip_rel_memory_address());
        self.imports.get(&word?).copied()
    }

    /// Where a direct call leads, unless that is another module.
    pub fn target(&self, call: u64) -> Option<u64> {
        let instruction = self.at(call);
        let target = instruction
            .is_call_near()
            .then(|| instruction.near_branch64());
        target.filter(|&target| !self.first(target).is_jmp_near_indirect())
    }

    /// The jumps in `code` that end it with such a function.
    pub fn tail_calls(&self, code: Range<u64>) -> Vec<u64> {
        let all = std::iter::successors(Some(self.at(code.start)), |own| {
            Some(self.at(own.next_ip()))
        });
        let inside = all.take_while(|own| !own.is_invalid() && own.ip() < code.end);
        let jumps = inside.filter(|own| own.is_jmp_near() || own.is_jmp_near_indirect());
        (jumps
            .map(|own| own.ip())
            .filter(|&at| self.callee(at).is_some()))
        .collect()
    }

    /// A function's first instruction that does something.
    fn first(&self, function: u64) -> Instruction {
        match self.at(function) {
            mark if mark.code() == Code::Endbr64 => self.at(mark.next_ip()),
            first => first,
        }
    }

    fn at(&self, address: u64) -> Instruction {
        self.with_text(|text| text.at(address).instruction)
    }

    fn with_text<T>(&self, work: impl FnOnce(&mut Text) -> T) -> T {
        let read = &mut |address: u64, to: &mut [u8]| {
            if let Some((code, start)) = self.segments.iter().find(|own| own.0.contains(&address)) {
                let rest = self
                    .bytes
                    .iter()
                    .skip((start + (address - code.start)) as usize);
                let rest = rest.take((code.end - address) as usize);
                to.iter_mut().zip(rest).for_each(|(to, from)| *to = *from);
            }
        };
        work(&mut Text { read })
    }
}

fn function(name: &str) -> Option<Function> {
    match name {
        "memcpy" | "memmove" => Some(Function::Copy),
        "__memcpy_chk" | "__memmove_chk" => Some(Function::CheckedCopy),
        "memcmp" | "bcmp" => Some(Function::Compare),
        _ => None,
    }
}
