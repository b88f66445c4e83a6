//! From the canonical form to TOML, with comments for its owner.

use abi::calls::Sysno;
use toml_writer::{ToTomlKey, ToTomlValue};

use super::{Digest, Log, Manifest, Pin, VERSION, WhenFull, defence, plan};

const WIDTH: usize = 80;

/// [`parse`](super::parse) gives `manifest` back.
pub fn to_toml(manifest: &Manifest) -> String {
    let Manifest {
        host,
        private,
        log,
        insecure,
        ..
    } = manifest;
    let variable = |(name, value): (&String, &String)| {
        format!("{} = {}\n", name.to_toml_key(), value.to_toml_value())
    };
    format!(
        r#"# A pageblind manifest. Every value here goes into the measurement; comments and order do not.
version = {VERSION}
{container}
program = {program}
# The first is the name that the program sees as its own.
arguments = {arguments}
# Where it starts. Relative paths in this file start here too.
directory = {directory}
# Exported functions that the owner may enter under `pageblind serve`.
entry_points = {entry_points}

# The whole environment.
[environment]
{environment}
# The options of `pageblind run`, such as resident = "32 MiB" or strict = true.
[defence]
{defence}
# What the program may ask of the host. The host can still lie about any of it.
[host]
# Names whose status may be seen. A folder may be listed, without what it holds.
list = {list}
# Files, and folders with all that they hold. The host chooses their contents.
read = {read}
write = {write}
# As `write`, but no file there opens for reading alone, so none is taken for a module.
scratch = {scratch}
# TCP and UDP ports. To listen on 0 is to let the host choose.
listen = {listen}
connect = {connect}

# Folders whose contents the host never sees.
[private]
# In defended memory, and gone when the run ends.
memory = {memory}
# Also stored by the host, encrypted under the owner's key.
sealed = {sealed}

# The protected log of `pageblind serve`.
[log]
# System calls by name. "default" stands for those on files, sockets and processes.
calls = {calls}
size = {size}
# "stop" the program, or "block" it until its owner trims the log.
when_full = {when_full:?}

# Each of these makes the measurement say less.
[insecure]
# The host may append arguments, and may set these variables.
host_arguments = {host_arguments}
host_environment = {host_environment}
# The program may run code that it makes itself, as a JIT compiler does.
generated_code = {generated_code}
# The host may ask for --stats.
stats = {stats}
{plan}
# Code, scripts and settings, as "PATH" = "what sha256sum prints". No other file is executed.
# `rewritten` pins the cache's copy of the code; without it, each start rewrites the file.
[files]
{files}"#,
        container = String::from_iter(manifest.container.map(container)),
        program = manifest.program.to_toml_value(),
        arguments = list(&manifest.arguments),
        directory = manifest.directory.to_toml_value(),
        entry_points = list(&manifest.entry_points),
        environment = String::from_iter(manifest.environment.iter().map(variable)),
        defence = defence::write(&manifest.settings),
        list = list(&host.list),
        read = list(&host.read),
        write = list(&host.write),
        scratch = list(&host.scratch),
        listen = list(&host.listen),
        connect = list(&host.connect),
        memory = list(&private.memory),
        sealed = list(&private.sealed),
        calls = calls(log),
        size = size(log.size),
        when_full = match log.when_full {
            WhenFull::Stop => "stop",
            WhenFull::Block => "block",
        },
        host_arguments = insecure.host_arguments,
        host_environment = list(&insecure.host_environment),
        generated_code = insecure.generated_code,
        stats = insecure.stats,
        plan = String::from_iter(manifest.plan.iter().map(harden)),
        files = String::from_iter(manifest.files.iter().map(file)),
    )
}

fn container(id: Digest) -> String {
    format!(
        "\n# What --image must give, by its configuration's digest. Paths here are in it.\nimage = \"sha256:{id}\"\n"
    )
}

fn harden(own: &plan::Plan) -> String {
    let text = plan::write(own, "harden.", []);
    format!("\n# The leaks to close, as `pageblind harden` has planned it.\n[harden]\n{text}")
}

fn list(items: impl IntoIterator<Item = impl ToTomlValue>) -> String {
    let items = Vec::from_iter(items.into_iter().map(|item| item.to_toml_value()));
    match format!("[{}]", items.join(", ")) {
        line if line.len() <= WIDTH => line,
        _ => format!("[\n    {},\n]", items.join(",\n    ")),
    }
}

fn file((path, pin): (&String, &Pin)) -> String {
    let key = path.to_toml_key();
    if pin.rewritten.is_empty() {
        return format!("{key} = \"{}\"\n", pin.sha256);
    }
    let rewritten = list(pin.rewritten.iter().map(ToString::to_string));
    format!(
        "{key}.sha256 = \"{}\"\n{key}.rewritten = {rewritten}\n",
        pin.sha256
    )
}

fn calls(log: &Log) -> String {
    let mut default = Log::default().calls;
    if !default.is_subset(&log.calls) {
        default.clear();
    }
    let others = log.calls.difference(&default);
    let names = others.filter_map(|&number| Some(Sysno::new(number as usize)?.name()));
    list(default.first().map(|_| "default").into_iter().chain(names))
}

fn size(bytes: u64) -> String {
    match bytes % (1 << 20) {
        0 => format!("\"{} MiB\"", bytes >> 20),
        _ => bytes.to_string(),
    }
}
