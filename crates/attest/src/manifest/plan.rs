//! Plans as TOML: in a file of their own, or as a manifest's `[harden]`.

use std::{collections::BTreeSet, fmt::Write, path::Path};

pub use abi::plan::*;
use toml_writer::ToTomlValue;

use super::{
    Invalid, Manifest,
    fields::{self, Field, Result, Table},
    read_file,
    units::{count, size},
};

/// The format that this build reads and writes.
const VERSION: u64 = 1;
/// No sweep is padded to more bytes.
pub const LONGEST_PAD: u32 = 1 << 20;

const FUNCTIONS: [(&str, Function); 3] = [
    ("memcpy", Function::Copy),
    ("__memcpy_chk", Function::CheckedCopy),
    ("memcmp", Function::Compare),
];
const POINTERS: [(&str, Pointer); 2] = [("first", Pointer::First), ("second", Pointer::Second)];

/// The keys that a kind of table has beside those of all kinds, and how to read it.
type Form<T> = (&'static [&'static str], fn(&Entry) -> Result<T>);

const CALL: &[&str] = &["function", "pointer", "pad", "objects"];
const CURES: [(&str, Form<Cure>); 5] = [
    ("sweep", (&["objects"], sweep)),
    ("call", (CALL, call)),
    ("oram", (CALL, oram)),
    ("both-ways", (&["merge"], both_ways)),
    ("one-page", (&[], |_| Ok(Cure::OnePage))),
];
const OBJECTS: [(&str, Form<Object>); 4] = [
    ("data", (&["module", "address", "size"], data)),
    (
        "file",
        (&["name"], |own| Ok(Object::File(name(own.get("name")?)?))),
    ),
    ("mapping", (&["size"], mapping)),
    ("heap", (&[], |_| Ok(Object::Heap))),
];

pub fn load(file: impl AsRef<Path>) -> Result<Plan> {
    read_file(file.as_ref(), parse)
}

/// Takes the same encodings as a manifest.
pub fn parse(bytes: &[u8]) -> Result<Plan> {
    let text = fields::decode(bytes)?;
    read(Field::root(&text, &fields::document(&text)?))
}

pub(super) fn read(field: Field) -> Result<Plan> {
    // A later version may have other keys.
    let version = key(field, "version")?;
    if version.number::<u64>(count)? != VERSION {
        return Err(version.invalid(format_args!(
            "this pageblind reads plans of version {VERSION}"
        )));
    }
    let listed = Entry::new(field, &["version", "module"])?.get("module")?;
    let modules: Vec<Module> = listed.list(module)?;
    if BTreeSet::from_iter(modules.iter().map(|own| own.sha256)).len() < modules.len() {
        return Err(listed.invalid("one file is listed twice"));
    }
    let plan = Plan {
        modules: modules.into_iter().collect(),
    };
    if plan.modules.is_empty() || plan.sites().count() > Plan::MOST_SITES {
        return Err(listed.invalid("a plan needs its program, and has at most 1,024 sites"));
    }
    for object in plan.sites().flat_map(|(_, site)| site.cure.objects()) {
        if let Object::Data { module, .. } = object
            && !plan.modules.iter().any(|own| own.name == *module)
        {
            return Err(listed.invalid(format_args!(
                "an object lies in {module:?}, which is not listed"
            )));
        }
    }
    Ok(plan)
}

/// A module with sites that the manifest does not pin.
pub(super) fn unpinned(manifest: &Manifest) -> Option<&Module> {
    let is_pinned = |module: &&Module| {
        manifest
            .files
            .values()
            .any(|pin| pin.sha256 == module.sha256)
    };
    let modules = manifest.plan.iter().flat_map(Plan::sites).map(|own| own.0);
    modules.into_iter().find(|module| !is_pinned(module))
}

/// A table whose keys must be there.
struct Entry<'a>(Field<'a>, Table<'a>);

impl<'a> Entry<'a> {
    fn new(field: Field<'a>, keys: &[&str]) -> Result<Self> {
        Ok(Self(field, field.table(keys)?))
    }

    fn get(&self, name: &str) -> Result<Field<'a>> {
        key(self.0, name)
    }
}

fn key<'a>(table: Field<'a>, key: &str) -> Result<Field<'a>> {
    let found = table.entries()?.into_iter().find(|own| own.key == key);
    found.ok_or_else(|| match table.key {
        "" => Invalid::new(format_args!(
            "`{key}` is missing; `pageblind harden` writes a whole plan"
        )),
        _ => table.invalid(format_args!("`{key}` is missing")),
    })
}

/// A table whose kind is the value of the first of `common`.
fn one_of<T>(field: Field, common: &[&str], forms: &[(&str, Form<T>)]) -> Result<T> {
    let (keys, read) = key(field, common[0])?.choice(forms)?;
    read(&Entry::new(field, &[common, keys].concat())?)
}

fn module(field: Field) -> Result<Module> {
    let entry = Entry::new(field, &["name", "size", "sha256", "site"])?;
    let mut sites: Vec<(Field, Site)> = Vec::new();
    (entry.1).set("site", &mut sites, |all| {
        all.list(|own| Ok((own, site(own)?)))
    })?;
    let mut taken = BTreeSet::new();
    for (field, site) in &sites {
        if !taken.insert((site.address, site.cure == Cure::OnePage)) {
            return Err(field.invalid(format_args!("{:#x} is listed already", site.address)));
        }
    }
    Ok(Module {
        name: Module::name_of(name(entry.get("name")?)?.as_bytes()),
        size: entry.get("size")?.number(size)?,
        sha256: entry.get("sha256")?.digest()?,
        sites: sites.into_iter().map(|own| own.1).collect(),
    })
}

fn site(field: Field) -> Result<Site> {
    Ok(Site {
        cure: one_of(field, &["cure", "address"], &CURES)?,
        address: address(key(field, "address")?)?,
    })
}

fn sweep(entry: &Entry) -> Result<Cure> {
    objects(entry).map(|objects| Cure::Sweep { objects })
}

fn call(entry: &Entry) -> Result<Cure> {
    let (function, pointer, pad) = arguments(entry)?;
    Ok(Cure::Call {
        function,
        pointer,
        pad,
        objects: objects(entry)?,
    })
}

fn oram(entry: &Entry) -> Result<Cure> {
    let (function, pointer, pad) = arguments(entry)?;
    if !function.only_reads(pointer) {
        return Err(entry
            .get("pointer")?
            .invalid("the ORAM serves no pointer that is written"));
    }
    Ok(Cure::Oram {
        function,
        pointer,
        pad,
        objects: objects(entry)?,
    })
}

fn arguments(entry: &Entry) -> Result<(Function, Pointer, u32)> {
    let mut pad = 0;
    entry
        .1
        .set("pad", &mut pad, |own| match own.number(size)? {
            pad @ ..=LONGEST_PAD => Ok(pad),
            _ => Err(own.invalid("it can be at most 1 MiB")),
        })?;
    let function = entry.get("function")?.choice(&FUNCTIONS)?;
    Ok((function, entry.get("pointer")?.choice(&POINTERS)?, pad))
}

fn both_ways(entry: &Entry) -> Result<Cure> {
    address(entry.get("merge")?).map(|merge| Cure::BothWays { merge })
}

fn objects(entry: &Entry) -> Result<BTreeSet<Object>> {
    let field = entry.get("objects")?;
    let objects: BTreeSet<_> = field.list(|own| one_of(own, &["kind"], &OBJECTS))?;
    match objects.is_empty() {
        true => Err(field.invalid("a sweep needs one")),
        false => Ok(objects),
    }
}

fn data(entry: &Entry) -> Result<Object> {
    Ok(Object::Data {
        module: Module::name_of(name(entry.get("module")?)?.as_bytes()),
        address: address(entry.get("address")?)?,
        size: entry.get("size")?.number::<u32>(size)?.into(),
    })
}

fn mapping(entry: &Entry) -> Result<Object> {
    let field = entry.get("size")?;
    let pages = abi::layout::page_ceil(field.number(size)?);
    (pages.map(Object::Mapping)).ok_or_else(|| field.invalid("the number is out of range"))
}

fn name(field: Field) -> Result<String> {
    match field.string()? {
        name if name.is_empty() || name.contains('/') => {
            Err(field.invalid("expected a file's name, without its folder"))
        }
        name => Ok(name),
    }
}

fn address(field: Field) -> Result<u64> {
    let spelled = |_: &str| Err("write an address without quotes, such as 0x1a2b".into());
    field.number::<u32>(spelled).map(u64::from)
}

/// [`parse`] gives `plan` back. `about` has a line for each site, in their order.
pub fn to_toml(plan: &Plan, about: impl IntoIterator<Item = String>) -> String {
    let head =
        "# A pageblind plan. It fits only the builds that it lists. A site may be deleted.\n";
    format!("{head}{}", write(plan, "", about))
}

/// `table` is what comes before the names of its tables.
pub(super) fn write(plan: &Plan, table: &str, about: impl IntoIterator<Item = String>) -> String {
    let (mut text, mut about) = (format!("version = {VERSION}\n"), about.into_iter());
    for module in &plan.modules {
        let (name, size, sha256) = (module.name.to_toml_value(), module.size, module.sha256);
        _ = writeln!(
            text,
            "\n[[{table}module]]\nname = {name}\nsize = {size}\nsha256 = \"{sha256}\""
        );
        for Site { address, cure } in &module.sites {
            let comment = about
                .next()
                .map(|line| format!("# {}\n", line.replace(char::is_control, "?")));
            let (comment, cure) = (comment.unwrap_or_default(), cure_text(cure));
            _ = writeln!(
                text,
                "\n{comment}[[{table}module.site]]\naddress = {address:#x}\n{cure}"
            );
        }
    }
    text
}

fn cure_text(cure: &Cure) -> String {
    fn word<T: PartialEq>(words: &[(&'static str, T)], value: T) -> &'static str {
        words
            .iter()
            .find(|own| own.1 == value)
            .map_or("", |own| own.0)
    }
    let objects = Vec::from_iter(cure.objects().map(object_text)).join(", ");
    let call = |cure: &str, function, pointer, pad| {
        let (function, pointer) = (word(&FUNCTIONS, function), word(&POINTERS, pointer));
        format!(
            "cure = {cure:?}\nfunction = {function:?}\npointer = {pointer:?}\npad = {pad}\nobjects = [{objects}]"
        )
    };
    match *cure {
        Cure::Sweep { .. } => format!("cure = \"sweep\"\nobjects = [{objects}]"),
        Cure::Call {
            function,
            pointer,
            pad,
            ..
        } => call("call", function, pointer, pad),
        Cure::Oram {
            function,
            pointer,
            pad,
            ..
        } => call("oram", function, pointer, pad),
        Cure::BothWays { merge } => format!("cure = \"both-ways\"\nmerge = {merge:#x}"),
        Cure::OnePage => "cure = \"one-page\"".into(),
    }
}

fn object_text(object: &Object) -> String {
    match object {
        Object::Data {
            module,
            address,
            size,
        } => format!(
            "{{ kind = \"data\", module = {}, address = {address:#x}, size = {size} }}",
            module.to_toml_value()
        ),
        Object::File(name) => format!("{{ kind = \"file\", name = {} }}", name.to_toml_value()),
        Object::Mapping(size) => format!("{{ kind = \"mapping\", size = {size} }}"),
        Object::Heap => "{ kind = \"heap\" }".into(),
    }
}
