//! The symbols and debug data of one ELF file.

use std::{
    cell::OnceCell,
    ffi::OsStr,
    fs,
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use addr2line::{
    Loader,
    gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection},
};
use object::{Object, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};

const DEBUG_ROOT: &str = "/usr/lib/debug";
/// Lines here were inlined from a standard library, and the user's own line says more.
const LIBRARY_SOURCES: [&str; 3] = ["/rustc/", "/usr/include/", "/usr/lib/gcc/"];

/// A source file, and a line of it.
type Line = (String, u32);

struct Symbol {
    range: Range<u64>,
    name: String,
}

/// In order of their starts.
#[derive(Default)]
struct Symbols {
    list: Vec<Symbol>,
    longest: u64,
}

impl Symbols {
    fn new(mut list: Vec<Symbol>) -> Self {
        list.sort_by_key(|symbol| symbol.range.start);
        let longest = list.iter().map(Symbol::size).max().unwrap_or(0);
        Self { list, longest }
    }

    /// The smallest that holds `address`.
    fn at(&self, address: u64) -> Option<&Symbol> {
        let before = |end| self.list.partition_point(|symbol| symbol.range.start < end);
        let near = before(address.saturating_sub(self.longest))..before(address.saturating_add(1));
        let holding = self.list[near]
            .iter()
            .filter(|s| s.range.contains(&address));
        holding.min_by_key(|s| (s.size(), s.name.len()))
    }
}

impl Symbol {
    fn size(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// Addresses are the file's own. A file that cannot be read has no names.
#[derive(Default)]
pub struct Binary {
    symbols: Symbols,
    objects: Symbols,
    sections: Symbols,
    /// From the unwind tables, which stripping keeps.
    functions: Vec<Range<u64>>,
    /// Read only when a line is asked for, since unpacking it takes long.
    debug: OnceCell<Option<Loader>>,
    debug_path: PathBuf,
}

impl Binary {
    pub fn open(path: &Path) -> Self {
        let bytes = fs::read(path).unwrap_or_default();
        let Ok(file) = object::File::parse(&*bytes) else {
            return Self::default();
        };
        let separate = debug_file(path, &file);
        let (mut code, mut data) = (
            symbols(&file, SymbolKind::Text),
            symbols(&file, SymbolKind::Data),
        );
        if let Some(bytes) = separate.as_ref().and_then(|path| fs::read(path).ok())
            && let Ok(file) = object::File::parse(&*bytes)
        {
            code.extend(symbols(&file, SymbolKind::Text));
            data.extend(symbols(&file, SymbolKind::Data));
        }
        Self {
            symbols: Symbols::new(code),
            objects: Symbols::new(data),
            sections: Symbols::new(sections(&file)),
            functions: unwound(&file).unwrap_or_default(),
            debug: OnceCell::new(),
            debug_path: separate.unwrap_or_else(|| path.into()),
        }
    }

    /// The code of the functions called `name`, with the parts that a compiler split off. An address
    /// such as `0x1a2b` names the function that holds it.
    pub fn find(&self, name: &str) -> impl Iterator<Item = Range<u64>> {
        let address = (name.strip_prefix("0x")).and_then(|own| u64::from_str_radix(own, 16).ok());
        let named = move |symbol: &&Symbol| {
            let plain = plain_name(&symbol.name);
            let ends_path = |rest: &str| rest.is_empty() || rest.ends_with("::");
            symbol.name == name || plain.strip_suffix(name).is_some_and(ends_path)
        };
        self.symbols
            .list
            .iter()
            .filter(named)
            .map(|s| s.range.clone())
            .chain(address.and_then(|address| self.function(address)))
    }

    /// The name and start of the function that holds `address`.
    pub fn symbol(&self, address: u64) -> Option<(String, u64)> {
        let symbol = self.symbols.at(address)?;
        Some((plain_name(&symbol.name), symbol.range.start))
    }

    /// The name and extent of the variable that holds `address`, or else of its section.
    pub fn object(&self, address: u64) -> Option<(String, Range<u64>)> {
        let symbol = self.objects.at(address).or(self.sections.at(address))?;
        let name = symbol.name.split('@').next().unwrap_or_default();
        Some((
            addr2line::demangle_auto(name.into(), None).into(),
            symbol.range.clone(),
        ))
    }

    pub fn holds(&self, address: u64) -> bool {
        self.sections.at(address).is_some()
    }

    /// The code of the function that holds `address`.
    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        let before = &self.functions[..self.functions.partition_point(|own| own.start <= address)];
        before
            .last()
            .filter(|own| own.contains(&address))
            .or_else(|| Some(&self.symbols.at(address)?.range))
            .cloned()
    }

    /// The function and line of `address`, then those of each call that was inlined on its way.
    pub fn frames(&self, address: u64) -> Vec<(Option<String>, Option<Line>)> {
        let debug = self
            .debug
            .get_or_init(|| Loader::new(&self.debug_path).ok());
        let mut frames = debug.as_ref().and_then(|own| own.find_frames(address).ok());
        let next = || {
            let frame = frames.as_mut()?.next().ok()??;
            let name = frame
                .function
                .and_then(|own| Some(plain_name(&own.raw_name().ok()?)));
            let line = frame
                .location
                .and_then(|at| at.file.map(String::from).zip(at.line));
            Some((name, line.filter(|&(_, line)| line > 0)))
        };
        std::iter::from_fn(next).collect()
    }

    pub fn line(&self, address: u64) -> Option<Line> {
        let lines = Vec::from_iter(self.frames(address).into_iter().filter_map(|frame| frame.1));
        let is_own = |file: &str| !LIBRARY_SOURCES.iter().any(|root| file.starts_with(root));
        let own = lines.iter().find(|(file, _)| is_own(file));
        own.or(lines.first()).cloned()
    }
}

/// Demangled, and without parameters, versions or a compiler's suffixes such as `.isra.0`.
fn plain_name(symbol: &str) -> String {
    let symbol = symbol.split('@').next().unwrap_or(symbol);
    let name = addr2line::demangle_auto(symbol.into(), None);
    let name = name.replace("(anonymous namespace)::", "");
    if name == symbol {
        let is_suffix =
            |part: &str| ["isra", "part", "constprop", "cold", "lto_priv", "llvm"].contains(&part);
        let parts = name.split('.').take_while(|part| !is_suffix(part));
        return parts.collect::<Vec<_>>().join(".");
    }
    name.split('(').next().unwrap_or(&name).into()
}

/// Those that are loaded.
fn sections(file: &object::File) -> Vec<Symbol> {
    let loaded = file
        .sections()
        .filter(|s| s.address() != 0 && s.kind() != SectionKind::UninitializedTls);
    let section = |section: object::Section| {
        Some(Symbol {
            range: section.address()..section.address().checked_add(section.size())?,
            name: section.name().ok()?.into(),
        })
    };
    loaded.filter_map(section).collect()
}

fn symbols(file: &object::File, kind: SymbolKind) -> Vec<Symbol> {
    // An indirect function's symbol is its resolver, and auditing that would clear anything.
    let is_indirect = |symbol: &object::Symbol| match symbol.flags() {
        object::SymbolFlags::Elf { st_info, .. } => st_info.st_type() == object::elf::STT_GNU_IFUNC,
        _ => false,
    };
    let all = file.symbols().chain(file.dynamic_symbols());
    all.filter(|s| s.kind() == kind && s.is_definition() && !is_indirect(s))
        .filter_map(|symbol| {
            let start = symbol.address();
            Some(Symbol {
                range: start..start.checked_add(symbol.size().max(1))?,
                name: String::from_utf8_lossy(symbol.name_bytes().ok()?).into(),
            })
        })
        .collect()
}

fn unwound(file: &object::File) -> Option<Vec<Range<u64>>> {
    let section = file.section_by_name(".eh_frame")?;
    let table = EhFrame::new(section.data().ok()?, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(section.address());
    let mut entries = table.entries(&bases);
    let mut functions = Vec::new();
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(function) = partial.parse(EhFrame::cie_from_offset)
        {
            functions.push(function.initial_address()..function.end_address());
        }
    }
    functions.sort_by_key(|range| range.start);
    Some(functions)
}

/// A separate file of debug data, by build ID or by debug link.
fn debug_file(path: &Path, file: &object::File) -> Option<PathBuf> {
    let id = file.build_id().ok().flatten();
    let mut places = Vec::new();
    if let Some([first, rest @ ..]) = id {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        places.push(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{rest}.debug").into());
    }
    if let (Ok(Some((name, _))), Some(folder)) = (file.gnu_debuglink(), path.parent()) {
        let name = OsStr::from_bytes(name);
        places.extend([folder.join(name), folder.join(".debug").join(name)]);
    }
    // A file left from another build would name the wrong lines.
    places.into_iter().find(|place: &PathBuf| {
        let bytes = place.is_file().then(|| fs::read(place).unwrap_or_default());
        let debug = bytes.as_deref().and_then(|b| object::File::parse(b).ok());
        debug.is_some_and(|debug| debug.build_id().ok().flatten() == id)
    })
}
