//! What `init` pins, and how `init --update` renews it.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::{fs::symlink, net::UnixStream},
};

use pageblind::tenant::{self, End, Manifest};

use crate::support::{
    Folder, Launch, PAGEBLIND, data,
    monitor::{self, Monitor},
    platform,
};

const QUICK: [&str; 2] = ["--defence", "none"];

impl Folder {
    fn loaded(&self) -> Manifest {
        tenant::load_manifest(self.path("pageblind.toml")).unwrap()
    }

    fn pins(&self, name: &str) -> bool {
        (self.loaded().files).contains_key(self.path(name).to_str().unwrap())
    }

    #[track_caller]
    fn output(&self) -> String {
        self.confined(&[], &[]).end().success()
    }

    #[track_caller]
    fn assert_changed(&self, name: &str) {
        let ended = self.confined(&[], &[]).end();
        ended.assert_refused(126, &format!("{name}\" has changed"));
    }

    #[track_caller]
    fn update(&self, options: &[&str]) -> String {
        self.init(&[&["--update"], options].concat(), &[]).stderr
    }

    #[track_caller]
    fn gcc(&self, source: &str, options: &str) {
        let mut gcc = self.write("source.c", source).native(&["gcc", "source.c"]);
        gcc.args(options.split(' ')).end().success();
    }
}

#[test]
fn an_edited_script_or_module_does_not_run() {
    let cases = [
        ("sh", ". ./part", "echo one"),
        ("perl", "require './part';", "print \"one\\n\";"),
    ];
    for (interpreter, job, part) in cases {
        let folder = Folder::new();
        folder.write("job", job).write("part", part);
        folder.init(&QUICK, &[interpreter, "job"]);
        assert_eq!(folder.output(), "one\n");
        folder.write("part", part.replace("one", "two"));
        folder.assert_changed("part");
        folder.write("job", part).assert_changed("job");
    }
}

#[test]
fn the_host_cannot_supply_pythons_bytecode() {
    let folder = Folder::new();
    folder
        .write("job.py", "import part")
        .write("part.py", "print('one')");
    // The first trial writes the cache, and the second reads nothing else.
    for _ in 0..2 {
        folder.init(&QUICK, &["python3", "job.py"]);
        assert!(folder.pins("part.py") && folder.loaded().host.write.is_empty());
    }
    assert_eq!(folder.output(), "one\n");
    let cache = fs::read_dir(folder.path("__pycache__")).unwrap().next();
    let cache = cache.unwrap().unwrap().path();
    let honest = fs::read(&cache).unwrap();
    let mut forged = honest.clone();
    let at = forged.windows(3).position(|text| text == b"one").unwrap();
    forged[at..at + 3].copy_from_slice(b"bad");
    fs::write(&cache, forged).unwrap();
    assert_eq!(
        folder.native(&["python3", "job.py"]).end().success(),
        "bad\n"
    );
    folder.assert_changed(".pyc");

    // After an update, the old time does not bring the old module back.
    fs::write(&cache, honest).unwrap();
    let source = folder.path("part.py");
    let time = source.metadata().unwrap().modified().unwrap();
    folder.write("part.py", "print('two')");
    File::open(source).unwrap().set_modified(time).unwrap();
    folder.update(&[]);
    assert_eq!(folder.output(), "two\n");
}

#[test]
fn a_temporary_file_does_not_open_its_folder_to_the_hosts_modules() {
    let folder = Folder::new();
    let job = "import os, tempfile, json
fd, name = tempfile.mkstemp(dir='.')
os.write(fd, b'saved')
os.rename(name, 'result')
print(json.dumps(1))";
    folder
        .write("job.py", job)
        .init(&QUICK, &["python3", "job.py"]);
    assert_eq!(folder.output(), "1\n");
    folder.write("json.py", "print('planted')");
    assert!(
        folder
            .native(&["python3", "job.py"])
            .end()
            .text()
            .contains("planted")
    );
    let ended = folder.confined(&[], &[]).end();
    assert!(ended.text().is_empty() && ended.stderr.contains("does not allow reading"));

    let script = "file=$(mktemp -p .); echo kept > $file; cat $file; rm $file";
    let trial = folder
        .write("job.sh", script)
        .init(&QUICK, &["sh", "job.sh"]);
    assert!(trial.stderr.contains("the host can add files"));
    assert_eq!(folder.output(), "kept\n");
}

#[test]
fn only_what_is_named_as_input_or_written_may_change() {
    let folder = Folder::new();
    fs::create_dir(folder.path("in")).unwrap();
    folder
        .write("in/a", "a")
        .write("in/rules", "r")
        .write("single", "s");
    folder.write("state", "");
    symlink("state", folder.path("alias")).unwrap();
    symlink("nowhere", folder.path("dead")).unwrap();
    symlink("/proc/uptime", folder.path("live")).unwrap();
    let script = "printf . >> state; mkdir -p new; printf n > new/file; rm -rf made; mv new made
        cat live /proc/uptime dead > /dev/null 2>&1; cat in/* single alias made/file";
    let options = ["--input", "in", "--input", "single", "--pin", "in/rules"];
    folder.init(&[&QUICK[..], &options].concat(), &["sh", "-c", script]);
    for name in ["in/a", "single", "state", "alias", "live", "made/file"] {
        assert!(!folder.pins(name), "{name}");
    }
    let dead = folder.path("dead");
    assert!(!folder.loaded().host.read.contains(dead.to_str().unwrap()));
    folder
        .write("in/a", "A")
        .write("in/b", "B")
        .write("single", "S");
    assert_eq!(folder.output(), "ABrS..n");
    let changed = folder.write("in/rules", "R").confined(&[], &[]).end();
    assert!(changed.stderr.contains("rules\" has changed") && !changed.text().contains('R'));
}

#[test]
fn a_file_too_large_to_pin_must_be_named_as_input() {
    let folder = Folder::new();
    let huge = File::create(folder.path("huge")).unwrap();
    huge.set_len((1 << 30) + 1).unwrap();
    let words = [PAGEBLIND, "init", "--", "head", "-c0", "huge"];
    folder.native(&words).end().assert_refused(125, "--input");
    folder.init(&["--input", "huge"], &words[3..]);
}

#[test]
fn nginx_sends_a_pinned_file() {
    let (folder, page) = (Folder::new(), data::text(3 << 20));
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
    let temporary = temporary.map(|name| format!("{name}_temp_path temporary;"));
    let socket = folder.path("socket");
    let settings = format!(
        "daemon off; master_process off; pid pid; error_log stderr; events {{}}
         http {{ access_log off; sendfile on; {} server {{ listen unix:{}; root .; }} }}",
        temporary.concat(),
        socket.display()
    );
    folder.write("nginx.conf", settings).write("page", &page);
    let fetch = |mut command: std::process::Command| {
        let (mut server, mut stream) = (command.start(), None);
        server.wait_until("listener", |_| {
            stream = UnixStream::connect(&socket).ok();
            stream.is_some()
        });
        let (mut stream, mut reply) = (stream.unwrap(), Vec::new());
        std::io::Write::write_all(&mut stream, b"GET /page HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_end(&mut reply).unwrap();
        folder
            .native(&["sh", "-c", "kill $(cat pid)"])
            .end()
            .success();
        let stderr = server.end().stderr;
        assert!(
            reply.ends_with(page.as_ref()),
            "{} bytes: {stderr}",
            reply.len()
        );
    };
    let nginx = ["nginx", "-p", ".", "-c", "nginx.conf", "-e", "stderr"];
    fetch(folder.native(&[&[PAGEBLIND, "init"][..], &QUICK, &["--"], &nginx].concat()));
    assert!(folder.pins("page"));
    fetch(folder.confined(&[], &[]));
}

#[test]
fn an_update_does_not_run_the_job() {
    let folder = Folder::new();
    folder.write("job.sh", "echo ran >> effects; /bin/echo old");
    folder.init(&[], &["sh", "job.sh"]);
    let first = folder.manifest();
    for options in [&[][..], &["--no-cache"]] {
        assert_eq!(folder.update(options).lines().count(), 1);
        assert_eq!(folder.manifest(), first);
    }
    folder.write("job.sh", "/bin/echo new; true > made");
    assert!(folder.update(&[]).contains("job.sh\" has changed"));
    assert_eq!(fs::read(folder.path("effects")).unwrap(), b"ran\n");
    assert!(!folder.path("made").exists());
    let ended = folder.confined(&[], &[]).end();
    assert!(ended.text() == "new\n" && ended.stderr.contains("does not allow changing"));
}

#[test]
fn an_update_gives_the_pins_of_a_new_trial() {
    const NOISY: &str = "#include <fcntl.h>
        __attribute__((constructor)) static void mark(void) { creat(\"effects\", 0600); }";
    let folder = Folder::new();
    let build = |version: u32, needs: &str| {
        let code = format!("{NOISY} int version(void) {{ return {version}; }}");
        folder.gcc(&code, "-shared -fPIC -o libnew.so");
        folder.gcc(&code, &format!("-shared -fPIC -o plugin.so{needs}"));
        let main = format!("{code} int main(void) {{ return 0; }}");
        folder.gcc(&main, "-static -o static");
        folder.gcc(&main, "-static-pie -o static-pie");
        let main = "#include <dlfcn.h>\nint main(void) { return !dlopen(\"./plugin.so\", 2); }";
        folder.gcc(&format!("{code}\n{main}"), "-no-pie -o dynamic");
    };
    build(1, "");
    let job = "./static && ./static-pie && ./dynamic";
    folder.write_executable("job", format!("#!/bin/sh\n{job}"));
    folder.init(&QUICK, &["./job"]);

    build(2, " -L. -Wl,--no-as-needed,-rpath,$ORIGIN -lnew");
    folder.write_executable("job", format!("#!/usr/bin/dash\n{job}"));
    fs::remove_file(folder.path("effects")).unwrap();
    assert!(folder.update(&[]).contains("libnew.so\" is pinned now"));
    assert!(!folder.path("effects").exists());
    let ended = folder.confined(&[], &[]).end();
    assert_eq!((ended.success(), ended.stderr), Default::default());

    let mut renewed = folder.loaded().files;
    renewed.remove("/bin/sh");
    folder.init(&QUICK, &["./job"]);
    assert_eq!(renewed, folder.loaded().files);
}

#[test]
fn an_update_pins_and_unpins_as_told() {
    let folder = Folder::new();
    folder.write("job.sh", "cat data").write("data", "one");
    folder.init(&["--input", "job.sh"], &["sh", "job.sh"]);
    folder.update(&["--pin", "job.sh", "--input", "data"]);
    assert_eq!(folder.write("data", "two").output(), "two");
    folder.write("job.sh", "echo").assert_changed("job.sh");

    let before = folder.manifest();
    let absent = [PAGEBLIND, "init", "--update", "--pin", "absent"];
    folder
        .native(&absent)
        .end()
        .assert_refused(125, "is no file");
    assert_eq!(folder.manifest(), before);
}

#[test]
fn a_trial_may_read_thousands_of_modules() {
    let folder = Folder::new();
    fs::create_dir(folder.path("modules")).unwrap();
    for index in 0..2_000 {
        folder.write(
            &format!("modules/{index}"),
            format!("sum=$((sum + {index}))"),
        );
    }
    let script = "for module in modules/*; do . $module; done; /bin/echo $sum";
    folder.init(&QUICK, &["sh", "-c", script]);
    assert_eq!(folder.output(), "1999000\n");
    folder.write("modules/999", "").assert_changed("999");
}

/// With 40,000 pins of 100 bytes' path, for a program that executes another.
fn large_manifest(folder: &Folder) {
    folder.init(&QUICK, &["sh", "-c", "exec ls /proc/self/fd/"]);
    folder.amend("exec ls", "ulimit -S -f 1; exec ls");
    let pin = |index| format!("\"/srv/{index:095}\" = \"{index:064}\"\n");
    let pins = String::from_iter((0..40_000).map(pin));
    folder.amend("\n[files]\n", &format!("\n[files]\n{pins}"));
}

#[test]
fn the_largest_manifests_run_as_small_ones_do() {
    let folder = Folder::new();
    large_manifest(&folder);
    let large = folder.output();
    let small = folder.manifest();
    let small = small
        .split_inclusive('\n')
        .filter(|line| !line.starts_with("\"/srv/0"));
    assert_eq!(
        folder
            .write("pageblind.toml", String::from_iter(small))
            .output(),
        large
    );
}

fn serve_a_large_manifest(platform: &str) {
    let served = Monitor::start(platform, &[]);
    large_manifest(&served.folder);
    let mut client = served.client();
    let enclave = monitor::create(&mut client, &served.folder.loaded());
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let end = client.wait(enclave, &mut stdout, &mut stderr).unwrap();
    assert_eq!(end, End::Exit(0), "{}", stderr.escape_ascii());
    assert!(stdout.starts_with(b"0\n1\n"));
}

#[test]
fn a_monitor_takes_the_largest_manifests() {
    serve_a_large_manifest("process");
}

#[test]
fn on_kernel() {
    platform::use_kernel();
    an_edited_script_or_module_does_not_run();
    the_largest_manifests_run_as_small_ones_do();
    serve_a_large_manifest("kernel");
    nginx_sends_a_pinned_file();
}
