//! What all runs of an audit have in common: modules, calling contexts and the scope.

use std::{
    cell::OnceCell,
    collections::BTreeSet,
    ops::Range,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use abi::plan::{self, Plan};
use rustc_hash::FxHashMap;

use super::binary::Binary;

/// Later calls share their caller's context, which bounds memory under deep recursion.
const MOST_CONTEXTS: usize = 1 << 20;

/// The part of a run to audit, with all that it calls. Empty for the whole run.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    pub functions: Vec<String>,
    /// With `functions`, these only say where to look for them.
    pub modules: Vec<String>,
}

impl Scope {
    pub fn is_everything(&self) -> bool {
        self.functions.is_empty() && self.modules.is_empty()
    }
}

pub struct Module {
    pub path: PathBuf,
    pub bias: u64,
    code: Range<u64>,
    binary: OnceCell<Binary>,
    /// Code that starts the scope, and the index of the name that asked for it.
    entries: Vec<(Range<u64>, usize)>,
}

impl Module {
    pub fn binary(&self) -> &Binary {
        self.binary.get_or_init(|| Binary::open(&self.path))
    }

    /// `name` is a path, a file name, or a file name without its last dotted parts.
    fn is_called(&self, name: &str) -> bool {
        let own = self.path.file_name().unwrap_or_default().to_string_lossy();
        let is_cut = |rest: &str| rest.is_empty() || rest.starts_with('.');
        own.strip_prefix(name).is_some_and(is_cut)
            || Path::new(name)
                .canonicalize()
                .is_ok_and(|path| path == self.path)
    }
}

/// A chain of calls. Zero is the empty one.
pub type Context = u32;

pub struct Program {
    pub scope: Scope,
    /// How far the audited process lies below the first.
    pub generations: usize,
    pub plan: Option<Plan>,
    /// The one that was mapped last is last.
    modules: Vec<Module>,
    first: Option<PathBuf>,
    /// For each context, its parent and the call that was made there.
    calls: Vec<(Context, u64)>,
    contexts: FxHashMap<(Context, u64), Context>,
    reached: BTreeSet<usize>,
}

impl Program {
    pub fn new(scope: Scope) -> Self {
        Self {
            scope,
            generations: 0,
            plan: None,
            modules: Vec::new(),
            first: None,
            calls: vec![(0, 0)],
            contexts: FxHashMap::default(),
            reached: BTreeSet::new(),
        }
    }

    /// Notes a module, and returns the code in it that starts the scope.
    pub fn load(&mut self, path: &Path, bias: u64, code: &Range<u64>) -> &[(Range<u64>, usize)] {
        self.first.get_or_insert_with(|| path.into());
        let same = |m: &Module| (&*m.path, m.bias, &m.code) == (path, bias, code);
        let module = match self.modules.iter().position(same) {
            Some(index) => self.modules.remove(index),
            None => self.describe(path, bias, code),
        };
        self.modules.push(module);
        &self.modules[self.modules.len() - 1].entries
    }

    /// Of all modules. The first program's is first.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        (self
            .first
            .iter()
            .chain(self.modules.iter().map(|m| &m.path)))
        .cloned()
    }

    /// The address of the planned site whose detour holds `address`.
    pub fn planned_site(&self, address: u64) -> Option<u64> {
        let (module, site) = self.plan.as_ref()?.sites().nth(detour::site_at(address)?)?;
        let is_named =
            |m: &&Module| plan::Module::name_of(m.path.as_os_str().as_bytes()) == module.name;
        Some(
            site.address
                .wrapping_add(self.modules.iter().rfind(is_named)?.bias),
        )
    }

    /// The module that was mapped at `address` last.
    pub fn module(&self, address: u64) -> Option<&Module> {
        self.modules.iter().rfind(|m| m.code.contains(&address))
    }

    /// The same for any of its segments.
    pub fn module_with_data(&self, address: u64) -> Option<&Module> {
        // Only the modules on either side can hold it, and the others need not be read.
        let below = self.modules.iter().filter(|m| m.code.start <= address);
        let above = self.modules.iter().rev().filter(|m| m.code.start > address);
        let near = [
            below.max_by_key(|m| m.code.start),
            above.min_by_key(|m| m.code.start),
        ];
        (near.into_iter().flatten()).find(|m| m.binary().holds(address.wrapping_sub(m.bias)))
    }

    pub fn reach(&mut self, name: usize) {
        self.reached.insert(name);
    }

    /// Why a function or module of the scope did not run, if one did not.
    pub fn unreached(&self) -> Option<String> {
        let by_function = !self.scope.functions.is_empty();
        let names = match by_function {
            true => &self.scope.functions,
            false => &self.scope.modules,
        };
        let index = (0..names.len()).find(|index| !self.reached.contains(index))?;
        let mut entries = self.modules.iter().flat_map(|module| &module.entries);
        let name = &names[index];
        Some(match (entries.any(|entry| entry.1 == index), by_function) {
            (true, _) => format!("{name} was never reached"),
            (false, false) => format!("{name} was never reached: no such module was loaded"),
            (false, true) => format!(
                "{name} was never reached: no module has such a function \
                 (it may be inlined, stripped, or chosen at load time)"
            ),
        })
    }

    pub fn call(&mut self, parent: Context, site: u64) -> Context {
        if let Some(&known) = self.contexts.get(&(parent, site)) {
            return known;
        }
        if self.calls.len() == MOST_CONTEXTS {
            return parent;
        }
        let context = self.calls.len() as Context;
        self.calls.push((parent, site));
        self.contexts.insert((parent, site), context);
        context
    }

    /// The call instructions of `context`, innermost first.
    pub fn callers(&self, mut context: Context) -> impl Iterator<Item = u64> {
        std::iter::from_fn(move || {
            let (parent, site) = self.calls[context as usize];
            (std::mem::replace(&mut context, parent) != 0).then_some(site)
        })
    }

    fn describe(&self, path: &Path, bias: u64, code: &Range<u64>) -> Module {
        let mut module = Module {
            path: path.into(),
            bias,
            code: code.clone(),
            binary: OnceCell::new(),
            entries: Vec::new(),
        };
        let Scope { functions, modules } = &self.scope;
        let named = (0..modules.len()).filter(|&index| module.is_called(&modules[index]));
        let mut entries: Vec<_> = named.map(|index| (code.clone(), index)).collect();
        if !functions.is_empty() && (modules.is_empty() || !entries.is_empty()) {
            entries.clear();
            for (index, name) in functions.iter().enumerate() {
                let placed = |r: Range<u64>| r.start.wrapping_add(bias)..r.end.wrapping_add(bias);
                entries.extend(module.binary().find(name).map(|r| (placed(r), index)));
            }
        }
        module.entries = entries;
        module
    }
}
