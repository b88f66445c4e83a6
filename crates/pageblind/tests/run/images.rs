//! `--image`, by a user without root.

use std::{fs, os::unix::process::CommandExt, process::Command};

use crate::support::{Folder, Launch, PAGEBLIND, forbid};

/// Takes the place of root. Nobody has this id.
const USER: u32 = 54_321;
const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// A folder of that user's, with a cache of its own.
struct Home(Folder);

impl Home {
    /// `setup` fills `root`.
    fn new(setup: &str, programs: &str, options: &str) -> Self {
        let folder = Folder::new();
        folder.script(&format!(
            "mkdir -p data root/etc root/srv; cp {PAGEBLIND} .; {setup}"
        ));
        folder.make_container(programs, options);
        if cfg!(root) {
            folder.script(&format!("chown -R {USER}:{USER} ."));
        }
        Self(folder)
    }

    /// Its program is `start.sh`.
    fn with_shell(options: &str) -> Self {
        let setup = r#"echo 'app:x:70:80::/srv:' > root/etc/passwd; echo hello > root/srv/text
            printf '#!/bin/busybox sh\ncat text; echo "$@" $NAME\n' > root/srv/start.sh
            chmod +x root/srv/start.sh; ln -s /nowhere root/srv/link"#;
        let own = "--config.entrypoint ./start.sh --config.cmd own --config.workingdir /srv";
        let options = format!("{own} --config.env NAME=value {options}");
        Self::new(setup, "busybox", &options)
    }

    /// `last` is one more word.
    fn pageblind(&self, line: &str, last: &[&str]) -> Command {
        let program = self.0.path("pageblind");
        let mut command = self.0.native(&[program.to_str().unwrap()]);
        command.args(line.split(' ')).args(last);
        if cfg!(root) {
            command.uid(USER).gid(USER);
        }
        command.env_remove("XDG_CACHE_HOME");
        command
    }

    #[track_caller]
    fn says(&self, line: &str) -> String {
        self.pageblind(line, &[]).end().success()
    }

    #[track_caller]
    fn refuses(&self, line: &str, status: i32, words: &str) {
        (self.pageblind(line, &[]).end()).assert_refused(status, words);
    }

    #[track_caller]
    fn shell(&self, options: &str, script: &str) -> String {
        let line = format!("run --image oci {options} --entrypoint busybox -- sh -c");
        self.pageblind(&line, &[script]).end().success()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path(name)).unwrap()
    }
}

#[test]
fn the_program_starts_as_the_image_says_and_sees_only_that() {
    let home = Home::with_shell("--config.user app");
    home.0.script("skopeo copy -q --dest-compress-format zstd oci:oci:1 oci-archive:zstd.tar; chmod a+r zstd.tar");
    for image in [
        "oci",
        "oci:oci:1",
        "image.tar",
        "docker-archive:image.tar:app:1",
        "zstd.tar",
    ] {
        assert_eq!(
            home.says(&format!("run --image {image}")),
            "hello\nown value\n"
        );
    }
    assert_eq!(
        home.says("run --image oci -e NAME=new -- a b"),
        "hello\na b new\n"
    );

    let script = "id -u; id -g; echo $HOME $PWD ${XDG_STATE_HOME-unset}; echo /* /../* /tmp/*
        grep CapEff /proc/self/status; /bin/busybox head -c 3 /dev/zero | wc -c";
    let all = "/bin /dev /etc /new /proc /srv /sys /tmp /usr";
    let above = all.replace('/', "/../");
    assert_eq!(
        home.shell("-w /new", script),
        format!(
            "70\n80\n/srv /new unset\n{all} {above} /tmp/*\nCapEff:\t{:016}\n3\n",
            0
        )
    );
    // A recorded child writes its trace from inside too.
    home.says("audit --image oci --random-secrets 2 --size 8 --observer page-fault");
}

#[test]
fn writes_last_only_in_volumes() {
    let home = Home::with_shell("--config.volume /data");
    let script = "echo new > text; rm start.sh; echo kept > /data/file; cat text /bin/linked/file
        touch /bin/linked/other 2>&1; rm -r /etc; mkdir /etc; ls /etc";
    assert_eq!(
        home.shell("-v data:/data -v data:/bin/linked:ro", script),
        "new\nkept\ntouch: /bin/linked/other: Read-only file system\n"
    );
    assert_eq!(home.read("data/file"), "kept\n");
    assert_eq!(home.shell("-v data/file:/srv/link", "cat link"), "kept\n");
    assert_eq!(
        home.says("run -q --image oci -v data/file:/srv/text"),
        "kept\nown value\n"
    );
    let ended = home.pageblind("run --image oci", &[]).end();
    assert_eq!(ended.success(), "hello\nown value\n");
    assert!(ended.stderr.contains("\"/data\" is lost"), "{ended:?}");
}

#[test]
fn stats_and_sealed_folders_reach_the_host() {
    let home = Home::with_shell("");
    let said = home.says("prepare --image oci");
    assert!(said.starts_with("./start.sh: 2 rewritten"), "{said}");
    for options in ["--stats stats", "--stats stats --stats-every 60"] {
        home.says(&format!("run --image oci {options}"));
        assert_eq!(home.0.count("modules_rewritten"), 0);
        fs::remove_file(home.0.path("stats")).unwrap();
    }

    home.0.write("key", "07".repeat(32));
    let sealed = "--key-file key --sealed vault -v data:/srv/vault";
    home.shell(sealed, "echo secret > vault/file");
    let old = fs::read(home.0.path("data/sealed")).unwrap();
    assert_eq!(
        home.shell(sealed, "cat vault/file; rm vault/file"),
        "secret\n"
    );
    home.0.write("data/sealed", old);
    home.refuses(
        &format!("run --image oci {sealed}"),
        125,
        "--accept-rollback",
    );
    let lost = "run --image oci --key-file key --sealed /vault";
    home.refuses(lost, 125, "writable --volume");
}

#[test]
fn a_manifest_pins_the_image_and_its_unpacked_files() {
    let home = Home::with_shell("");
    let run = "run --manifest pageblind.toml --image";
    home.says("init --image oci");
    let measurement = home.says("measure");
    let id = home
        .0
        .script("skopeo inspect --raw --config oci:oci:1 | sha256sum");
    assert!(
        home.read("pageblind.toml")
            .contains(&format!("image = \"sha256:{}\"", &id[..64]))
    );
    assert_eq!(home.says(&format!("{run} image.tar")), "hello\nown value\n");
    home.refuses("run --manifest pageblind.toml", 125, &id[..64]);
    home.refuses("init --update", 125, "--image");

    home.0
        .script("echo changed | tee .cache/pageblind/containers-1/*/root/srv/text");
    let ended = home.pageblind(run, &["oci"]).end();
    assert!(
        !ended.text().contains("changed") && ended.stderr.contains("/srv/text"),
        "{ended:?}"
    );
    for again in [
        "init --force --image image.tar",
        "init --update --image oci",
    ] {
        home.says(again);
        assert_eq!(home.says("measure"), measurement);
    }

    home.0.script(
        "echo newer > new; umoci insert --rootless --image oci:1 new /srv/text; chmod -R a+rX oci",
    );
    home.refuses(&format!("{run} oci"), 125, "the manifest is for the image");
    home.says("init --update --image oci");
    assert_eq!(home.says(&format!("{run} oci")), "newer\nown value\n");

    home.0
        .script("for last in $(ls -S oci/blobs/sha256/* | head -1); do echo >> $last; done");
    home.refuses(&format!("{run} oci"), 125, "layer 1: it does not match");
}

/// As Python does where an image's bytecode is stale or missing.
#[test]
fn bytecode_is_pinned_as_each_start_finds_it() {
    let setup = "mkdir root/__pycache__; echo stale > root/__pycache__/old";
    let home = Home::new(setup, "busybox", "--config.workingdir /__pycache__");
    let script = "for name in old new; do cat $name; echo fresh > $name; done; true";
    let mut init = home.pageblind("init --image oci busybox sh -c", &[script]);
    assert_eq!(init.end().success(), "stale\n");
    assert!(!home.read("pageblind.toml").contains("/new"));
    assert_eq!(
        home.says("run --manifest pageblind.toml --image oci"),
        "stale\n"
    );
}

#[test]
fn a_host_with_other_libraries_gives_the_same_measurement() {
    let folder = Folder::new();
    folder.make_container("sha256sum", "--config.cmd sha256sum");
    let upgrade = "libc=/lib/x86_64-linux-gnu/libc.so.6
        cp $libc other; echo >> other; mount --bind other $libc; mount --bind /dev/null /etc/ld.so.cache";
    let measure = |setup: &str, last: &str| {
        let init = [PAGEBLIND, "init", "--force", last];
        let mut init = folder.in_namespace(setup, &init);
        init.env_remove("XDG_CACHE_HOME").end().success();
        folder.native(&[PAGEBLIND, "measure"]).end().success()
    };
    assert_ne!(measure("", "sha256sum"), measure(upgrade, "sha256sum"));
    assert_eq!(
        measure("", "--image=oci"),
        measure(upgrade, "--image=image.tar")
    );
}

#[test]
fn an_audit_names_the_images_line_and_reports_to_the_host() {
    let setup = format!("gcc -O2 -g {CHECKOUT}/examples/square-and-multiply/leaky.c -o sign");
    let home = Home::new(&setup, "./sign", "--config.entrypoint sign");
    home.0.write("a", [0x80; 32]).write("b", [0xff; 32]);
    let line =
        "audit --image image.tar --secret a --secret b --observer page-fault --json report {}";
    let ended = home.pageblind(line, &[]).end();
    assert!(
        ended.status.code() == Some(1) && ended.text().contains("leaky.c:"),
        "{ended:?}"
    );
    assert!(home.read("report").contains("leaky.c"));
}

#[test]
fn redis_serves() {
    let home = Home::new("true", "redis-server", "--config.workingdir /data");
    let line = "run --image image.tar -v data:/data -- redis-server --port 0 --unixsocket socket";
    let mut server = home.pageblind(line, &[]).start();
    server.wait_for_output("to accept connections");
    let ask = "for words in 'set a 41' 'incr a' 'shutdown save'; do redis-cli -s data/socket $words; done";
    assert_eq!(home.0.script(ask), "OK\n42\n");
    server.end().success();
    assert!(home.0.path("data/dump.rdb").exists());
}

#[test]
fn what_cannot_work_is_refused_with_its_cause() {
    let home = Home::new("true", "busybox", "");
    for (line, status, words) in [
        ("run --image oci", 125, "names no program"),
        ("run --image oci sha256sum", 127, "sha256sum"),
        ("run --image redis:7", 125, "pulls no images"),
        (
            "run --image oci --platform kernel busybox",
            125,
            "--platform process",
        ),
        (
            "audit --image oci --platform kernel busybox",
            2,
            "--platform process",
        ),
        (
            "run --image oci -v gone:/a busybox",
            125,
            "\"gone\": No such file",
        ),
        (
            "run --image oci -v data:a busybox",
            125,
            "must start with /",
        ),
        (
            "run --image oci -v data:/bin/busybox busybox",
            125,
            "cannot mount",
        ),
        ("run -v data busybox", 125, "--image"),
        ("run --no-cache -v data busybox", 125, "--image"),
        ("audit --random-secrets 2 --size 1", 2, "PROGRAM"),
    ] {
        home.refuses(line, status, words);
    }
    let mut run = home.pageblind("run --image oci busybox", &[]);
    let ended = forbid(&mut run, libc::SYS_unshare).end();
    ended.assert_refused(125, "user.max_user_namespaces");
}
