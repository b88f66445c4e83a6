//! Databases and other services that need System V IPC, AIO, a JIT or a sandbox of their own.

use crate::support::{Folder, Launch, PAGEBLIND, Running, group, is_thorough, platform};

const POSTGRES: &str = "/usr/lib/postgresql/15/bin";
/// They refuse to run as root, and their segments must not outlive the test.
const AS_USER: &str = "unshare --map-user=1 --map-group=1 --ipc";

fn shield() -> String {
    let (platform, accelerator) = (platform::option(), platform::accelerator().concat());
    format!("{PAGEBLIND} run {platform} {accelerator} --")
}

impl Folder {
    fn start_line(&self, line: &str) -> Running {
        self.native(&["bash", "-ec", &format!("exec {line}")])
            .start()
    }

    #[track_caller]
    fn run_line(&self, line: &str) -> String {
        self.start_line(line).end().success()
    }
}

/// Gives its stderr, in which pageblind must have refused nothing.
#[track_caller]
fn stop(server: Running, signal: i32) -> String {
    let id = server.id();
    server.signal(signal);
    let ended = server.end();
    ended.success();
    assert_eq!(group::members(id), [0; 0]);
    let lines = ended.steady_stderr().join("\n");
    assert!(!lines.contains("pageblind:"), "{lines}");
    lines
}

pub fn postgres_keeps_its_books_under_pgbench() {
    let (folder, shield) = (Folder::new(), shield());
    let maker = if is_thorough() { &shield } else { "" };
    folder.run_line(&format!(
        "{AS_USER} {maker} {POSTGRES}/initdb -N -A trust -U test --wal-segsize 1 -D data"
    ));
    let mut server = folder.start_line(&format!(
        "{AS_USER} {shield} {POSTGRES}/postgres -D data -k $PWD -c listen_addresses= -c fsync=off \
         -c shared_buffers=4MB -c shared_memory_type=sysv"
    ));
    server.wait_until("start", |server| {
        server.stderr().contains("ready to accept")
    });
    let client = |name: &str, options: &str| {
        folder.run_line(&format!(
            "{POSTGRES}/{name} -h $PWD -U test {options} postgres"
        ))
    };
    client("pgbench", "-qi");
    let length = if is_thorough() { "-T 60" } else { "-t 25" };
    let report = client("pgbench", &format!("-nc 4 {length}"));
    assert!(report.contains("failed transactions: 0 "), "{report}");
    let sums = "SELECT count(*) >= 100, sum(delta) = (SELECT sum(abalance) FROM pgbench_accounts), \
                sum(delta) = (SELECT bbalance FROM pgbench_branches) FROM pgbench_history";
    assert_eq!(client("psql", &format!("-XAtc '{sums}'")), "t|t|t\n");
    stop(server, libc::SIGINT);
}

pub fn mariadb_writes_and_reads_with_aio() {
    let folder = Folder::new();
    let program = "mariadbd --no-defaults --datadir=$PWD/data --innodb-log-file-size=4M \
                   --innodb-buffer-pool-size=8M";
    folder.run_line("mkdir data");
    folder.run_line(&format!(
        "{AS_USER} {program} --bootstrap <<< 'CREATE DATABASE mysql;'"
    ));
    let mut server = folder.start_line(&format!(
        "{AS_USER} {} {program} --socket=$PWD/socket --skip-networking --skip-grant-tables",
        shield()
    ));
    server.wait_until("start", |server| server.stderr().contains("ready for conn"));
    // The table is larger than the pool.
    let work = "CREATE TABLE t(n INT PRIMARY KEY, text VARCHAR(4000));
        INSERT INTO t SELECT seq, repeat(md5(seq), 100) FROM seq_1_to_3000;
        SELECT sum(n), sum(text = repeat(md5(n), 100)) FROM t";
    let client = format!("mariadb --no-defaults -S socket -Ne '{work}' mysql");
    assert_eq!(folder.run_line(&client), "4501500\t3000\n");
    assert!(stop(server, libc::SIGTERM).contains("Using Linux native AIO"));
}

pub fn php_workers_share_what_their_jit_makes() {
    let folder = Folder::new();
    let settings =
        "[global]\nerror_log = log\n[pool]\nlisten = socket\npm = static\npm.max_children = 2";
    let page = "<?php function unused() { return opcache_get_status()['jit']['buffer_free']; }
        for ($before = unused(), $x = 1, $i = 0; $i < 3000000; $i++) $x = ($x * 31 + $i) % 1000003;
        echo $x, unused() < $before ? ' compiled' : '';";
    folder.write("settings", settings).write("page.php", page);
    let mut server = folder.start_line(&format!(
        "{AS_USER} {} php-fpm8.2 -FOn -y settings -p $PWD -d zend_extension=opcache \
         -d opcache.jit_buffer_size=8M -d opcache.file_update_protection=0 \
         -d opcache.lockfile_path=$PWD",
        shield()
    ));
    server.wait_until("start", |server| {
        server.stderr().contains("ready to handle")
    });
    let request =
        "env SCRIPT_FILENAME=$PWD/page.php REQUEST_METHOD=GET cgi-fcgi -bind -connect socket";
    let sum = (0..3_000_000).fold(1, |x, i| (x * 31 + i) % 1_000_003);
    assert!((folder.run_line(request)).ends_with(&format!("\n{sum} compiled")));
    for _ in 0..4 {
        assert!(folder.run_line(request).contains(&format!("\n{sum}")));
    }
    stop(server, libc::SIGQUIT);
}

/// The client starts the server and talks to it over pipes.
pub fn sshd_takes_a_login_in_its_sandbox() {
    let folder = Folder::new();
    let setup = r#"ssh-keygen -qt ed25519 -N '' -f key; echo "test $(cat key.pub)" > known
        echo "test:x:1:1::$PWD:/bin/sh" > passwd; mount --bind passwd /etc/passwd
        printf '%s\n' "HostKey $PWD/key" 'AuthorizedKeysFile key.pub' 'StrictModes no' \
            'LogLevel DEBUG3' > settings"#;
    let login = format!(
        "{AS_USER} ssh -F none -i key -o BatchMode=yes -o UserKnownHostsFile=known \
         -o ProxyCommand='{} /usr/sbin/sshd -i -f settings -E log' test 'echo $((6 * 7)) $USER'",
        shield()
    );
    let mut command = folder.in_namespace(setup, &["sh", "-c", &login]);
    assert_eq!(command.end().success(), "42 test\n");
    let log = std::fs::read_to_string(folder.path("log")).unwrap();
    // It goes on without a filter that does not load, and only logs the failure.
    assert!(
        log.contains("attaching seccomp filter") && !log.contains("prctl("),
        "{log}"
    );
}

pub fn java_lists_its_network_interfaces() {
    let source = "class Names { public static void main(String[] words) throws Exception {
        for (var each : java.net.NetworkInterface.networkInterfaces().toList())
            if (each.isLoopback()) System.out.println(each.getName() + ' ' + each.isUp()); } }";
    let folder = Folder::new();
    folder
        .write("Names.java", source)
        .run_line("javac Names.java");
    let shown = folder.compare(&[], &["java", "-XX:-UsePerfData", "Names"]);
    assert_eq!(shown.success(), "lo true\n");
}
