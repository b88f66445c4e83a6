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
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

const DEBUG_ROOT: &str = "/usr/lib/debug";
/// Lines here were inlined from a standard library, and the user's own line says more.
const LIBRARY_SOURCES: [&str; 3] = ["/rustc/", "/usr/include/", "/usr/lib/gcc/"];

struct Symbol {
    range: Range<u64>,
    name: String,
}

/// Addresses are the file's own. A file that cannot be read has no names.
#[derive(Default)]
pub struct Binary {
    symbols: Vec<Symbol>,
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
        let mut symbols = function_symbols(&file);
        if let Some(bytes) = separate.as_ref().and_then(|path| fs::read(path).ok())
            && let Ok(file) = object::File::parse(&*bytes)
        {
            symbols.extend(function_symbols(&file));
        }
        Self {
            symbols,
            functions: unwound(&file).unwrap_or_default(),
            debug: OnceCell::new(),
            debug_path: separate.unwrap_or_else(|| path.into()),
        }
    }

    /// The code of the functions called `name`, with the parts that a compiler split off.
    pub fn find(&self, name: &str) -> impl Iterator<Item = Range<u64>> {
        let named = move |symbol: &&Symbol| {
            let plain = plain_name(&symbol.name);
            let ends_path = |rest: &str| rest.is_empty() || rest.ends_with("::");
            symbol.name == name || plain.strip_suffix(name).is_some_and(ends_path)
        };
        self.symbols.iter().filter(named).map(|s| s.range.clone())
    }

    /// The name and start of the function that holds `address`.
    pub fn symbol(&self, address: u64) -> Option<(String, u64)> {
        let holding = self.symbols.iter().filter(|s| s.range.contains(&address));
        let symbol = holding.min_by_key(|s| (s.range.end - s.range.start, s.name.len()))?;
        Some((plain_name(&symbol.name), symbol.range.start))
    }

    pub fn function_start(&self, address: u64) -> Option<u64> {
        let holding = self.functions.iter().find(|range| range.contains(&address));
        holding.map(|range| range.start)
    }

    pub fn line(&self, address: u64) -> Option<(String, u32)> {
        let debug = self
            .debug
            .get_or_init(|| Loader::new(&self.debug_path).ok());
        let mut frames = debug.as_ref()?.find_frames(address).ok()?;
        let mut lines = Vec::new();
        while let Ok(Some(frame)) = frames.next() {
            let line = frame.location.and_then(|at| at.file.zip(at.line));
            lines.extend(line.filter(|&(_, line)| line > 0));
        }
        let is_own = |file: &str| !LIBRARY_SOURCES.iter().any(|root| file.starts_with(root));
        let &(file, line) = lines
            .iter()
            .find(|(file, _)| is_own(file))
            .or(lines.first())?;
        Some((file.into(), line))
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

fn function_symbols(file: &object::File) -> Vec<Symbol> {
    // An indirect function's symbol is its resolver, and auditing that would clear anything.
    let is_indirect = |symbol: &object::Symbol| match symbol.flags() {
        object::SymbolFlags::Elf { st_info, .. } => st_info.st_type() == object::elf::STT_GNU_IFUNC,
        _ => false,
    };
    let all = file.symbols().chain(file.dynamic_symbols());
    all.filter(|s| s.kind() == SymbolKind::Text && s.is_definition() && !is_indirect(s))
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
