//! From TOML to the canonical form.

use std::collections::{BTreeMap, BTreeSet};

use abi::{calls::Sysno, path};

use super::{
    Host, Insecure, Invalid, Log, Manifest, Pin, Private, VERSION, WhenFull, defence,
    fields::{self, Field, Result, Table, suggestion},
    plan,
    units::{count, size},
};

const PATH_MAX: usize = 4096;

const KEYS: [&str; 15] = [
    "version",
    "image",
    "program",
    "arguments",
    "directory",
    "entry_points",
    "environment",
    "defence",
    "defense",
    "files",
    "host",
    "private",
    "log",
    "insecure",
    "harden",
];

/// Takes UTF-8 with or without a byte order mark, and either line ending.
pub fn parse(bytes: &[u8]) -> Result<Manifest> {
    let text = fields::decode(bytes)?;
    let document = fields::document(&text)?;
    let top = Field::root(&text, &document).table(&KEYS)?;
    let version = required(&top, "version")?;
    if version.number::<u64>(count)? != VERSION {
        return Err(version.invalid(format_args!("this pageblind reads version {VERSION}")));
    }

    let mut to = Manifest {
        directory: "/".into(),
        ..Manifest::default()
    };
    top.set("image", &mut to.container, |f| f.container_id().map(Some))?;
    top.set("directory", &mut to.directory, absolute)?;
    let base = &to.directory;
    let program = required(&top, "program")?;
    to.program = resolved(base, program, &program.string()?)?;
    to.arguments = vec![to.program.clone()];
    top.set("arguments", &mut to.arguments, arguments)?;
    top.set("entry_points", &mut to.entry_points, |f| {
        f.list(Field::string)
    })?;
    top.set("environment", &mut to.environment, environment)?;
    if let Some((_, second)) = top.get("defence").zip(top.get("defense")) {
        return Err(second.invalid("`defence` is the same table"));
    }
    top.set("defence", &mut to.settings, defence::read)?;
    top.set("defense", &mut to.settings, defence::read)?;
    top.set("private", &mut to.private, |f| private(base, f))?;
    top.set("files", &mut to.files, |f| files(base, &to.private, f))?;
    top.set("host", &mut to.host, |f| host(base, f))?;
    top.set("log", &mut to.log, log)?;
    top.set("insecure", &mut to.insecure, insecure)?;
    top.set("harden", &mut to.plan, |f| plan::read(f).map(Some))?;

    if let Some((harden, module)) = top.get("harden").zip(plan::unpinned(&to)) {
        let why = format!(
            "the plan is for a build of {} that is not in [files]",
            module.name
        );
        return Err(harden.invalid(why.escape_debug()));
    }
    if !to.files.contains_key(&to.program) {
        return Err(program.invalid(format_args!("{:?} is not in [files]", to.program)));
    }
    let length = serde_json::to_vec(&to).map_err(Invalid::new)?.len();
    if length > Manifest::MOST_BYTES {
        return Err(Invalid::new(format_args!(
            "it lists too much: {length} bytes without comments, and 8 MiB fit; name folders of data with --input"
        )));
    }
    Ok(to)
}

fn required<'a>(table: &Table<'a>, key: &str) -> Result<Field<'a>> {
    table.get(key).ok_or_else(|| {
        Invalid::new(format_args!(
            "`{key}` is missing; `pageblind init` writes a whole manifest"
        ))
    })
}

fn resolved(base: &str, field: Field, name: &str) -> Result<String> {
    let path = path::resolve(base.as_bytes(), name.as_bytes());
    let why = if name.is_empty() || name.contains('\0') {
        "a path cannot be empty or hold a NUL"
    } else if name == "~" || name.starts_with("~/") || name.starts_with('$') {
        "`~` and variables are not expanded; write the whole path"
    } else if name.ends_with('*') || name.contains("*.") || name.contains("*/") {
        "a path is no pattern; name the folder instead"
    } else if path.len() >= PATH_MAX {
        "the path is too long"
    } else {
        return Ok(String::from_utf8_lossy(&path).into());
    };
    Err(field.invalid(why))
}

fn absolute(field: Field) -> Result<String> {
    match field.string()? {
        name if name.starts_with('/') => resolved("/", field, &name),
        _ => Err(field.invalid("expected a path that starts with /")),
    }
}

fn paths(base: &str, field: Field) -> Result<BTreeSet<String>> {
    field.list(|item| resolved(base, item, &item.string()?))
}

fn arguments(field: Field) -> Result<Vec<String>> {
    let arguments: Vec<String> = field.list(Field::string)?;
    if arguments.is_empty() {
        return Err(field.invalid("the first must be the program's name"));
    }
    Ok(arguments)
}

fn variable(field: Field, name: &str) -> Result<String> {
    if name.is_empty() || name.contains(['=', '\0']) {
        return Err(field.invalid("a variable's name cannot be empty or hold = or a NUL"));
    }
    Ok(name.into())
}

fn environment(field: Field) -> Result<BTreeMap<String, String>> {
    let entry = |entry: Field| Ok((variable(entry, entry.key)?, entry.string()?));
    field.entries()?.into_iter().map(entry).collect()
}

fn pin(field: Field) -> Result<Pin> {
    let mut to = Pin::default();
    if !field.is_table() {
        to.sha256 = field.digest()?;
        return Ok(to);
    }
    let table = field.table(&["sha256", "rewritten"])?;
    let missing = || field.invalid("`sha256` is missing");
    to.sha256 = table.get("sha256").ok_or_else(missing)?.digest()?;
    table.set("rewritten", &mut to.rewritten, |f| f.list(Field::digest))?;
    Ok(to)
}

fn files(base: &str, private: &Private, field: Field) -> Result<BTreeMap<String, Pin>> {
    let mut files = BTreeMap::new();
    for entry in field.entries()? {
        let name = resolved(base, entry, entry.key)?;
        let holds = |folder: &String| path::within(folder.as_bytes(), name.as_bytes()).is_some();
        if private.folders().any(holds) {
            return Err(entry.invalid("a private file cannot be pinned"));
        }
        if files.insert(name, pin(entry)?).is_some() {
            return Err(entry.invalid("this file is listed already"));
        }
    }
    Ok(files)
}

fn host(base: &str, field: Field) -> Result<Host> {
    let table = field.table(&["list", "read", "write", "scratch", "listen", "connect"])?;
    let port = |text: &str| text.parse().map_err(|_| "expected a port's number".into());
    let mut to = Host::default();
    table.set("list", &mut to.list, |f| paths(base, f))?;
    table.set("read", &mut to.read, |f| paths(base, f))?;
    table.set("write", &mut to.write, |f| paths(base, f))?;
    table.set("scratch", &mut to.scratch, |f| paths(base, f))?;
    table.set("listen", &mut to.listen, |f| f.list(|f| f.number(port)))?;
    table.set("connect", &mut to.connect, |f| f.list(|f| f.number(port)))?;
    Ok(to)
}

fn private(base: &str, field: Field) -> Result<Private> {
    let table = field.table(&["memory", "sealed"])?;
    let mut to = Private::default();
    table.set("memory", &mut to.memory, |f| paths(base, f))?;
    table.set("sealed", &mut to.sealed, |f| paths(base, f))?;
    to.validate().map_err(|why| field.invalid(why))?;
    Ok(to)
}

/// A system call's name, or `default` for the default rule set.
fn calls(field: Field) -> Result<BTreeSet<u32>> {
    let name = field.string()?;
    if name == "default" {
        return Ok(Log::default().calls);
    }
    let call: Sysno = name.parse().map_err(|()| {
        let hint = suggestion(&name, Sysno::iter().map(|call| call.name()));
        field.invalid(format_args!("unknown system call {name:?}{hint}"))
    })?;
    Ok([call as u32].into())
}

fn log(field: Field) -> Result<Log> {
    let table = field.table(&["calls", "size", "when_full"])?;
    let mut to = Log::default();
    table.set("calls", &mut to.calls, |f| {
        Ok(f.list::<_, Vec<_>>(calls)?.into_iter().flatten().collect())
    })?;
    table.set("size", &mut to.size, |f| match f.number(size)? {
        size if Log::SIZES.contains(&size) => Ok(size),
        _ => Err(f.invalid("it must be from 4 KiB to 4 GiB")),
    })?;
    table.set("when_full", &mut to.when_full, |f| {
        f.choice(&[("stop", WhenFull::Stop), ("block", WhenFull::Block)])
    })?;
    Ok(to)
}

fn insecure(field: Field) -> Result<Insecure> {
    let table = field.table(&[
        "host_arguments",
        "host_environment",
        "generated_code",
        "stats",
    ])?;
    let mut to = Insecure::default();
    table.set("host_arguments", &mut to.host_arguments, Field::flag)?;
    table.set("host_environment", &mut to.host_environment, |f| {
        f.list(|name| variable(name, &name.string()?))
    })?;
    table.set("generated_code", &mut to.generated_code, Field::flag)?;
    table.set("stats", &mut to.stats, Field::flag)?;
    Ok(to)
}
