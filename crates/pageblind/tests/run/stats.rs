//! `--stats-every`.

use std::fs;

use serde_json::Value;

use crate::support::{Folder, Launch, group};

#[test]
fn each_idle_process_keeps_its_own_file_current() {
    let folder = Folder::new();
    folder.native(&["mkfifo", "gate"]).end().success();
    let script = "for ((i = 0; i < 5000; i++)); do :; done; cat gate; echo over";
    let options = ["--stats", "run.json", "--stats-every", "1"];
    let mut running = folder.shielded(&options, &["bash", "-c", script]).start();
    let first = running.id();
    running.wait_until("child", |_| group::members(first).len() == 2);
    let child = group::members(first).into_iter().sum::<i32>() - first;
    let files = ["run.json".into(), format!("run.{child}.json")].map(|name| folder.path(&name));
    running.wait_until("file", |_| files[1].exists());

    // A file that was seen half written would not parse.
    let read = || {
        let parse = |file| serde_json::from_slice::<Value>(&fs::read(file).unwrap()).unwrap();
        files.each_ref().map(parse)
    };
    let before = read();
    running.wait_until("newer figures", |_| {
        let later = |(now, then): (&Value, &Value)| now["time"].as_u64() > then["time"].as_u64();
        read().iter().zip(&before).all(later)
    });
    let [parent, own] = read();
    assert_eq!(
        [&parent["pid"], &own["pid"], &own["version"]],
        [first, child, 1]
    );
    let instructions = [parent, own].map(|stats| stats["instructions"].as_u64().unwrap());
    assert!(instructions[0] > instructions[1] && instructions[0] % 1_000_000 == 0);

    folder.write("gate", "");
    assert_eq!(running.end().success(), "over\n");
    assert_eq!(files.map(|file| file.exists()), [true, false]);
}

#[test]
fn reports_leave_timeouts_alone_and_can_be_prometheus_text() {
    let folder = Folder::new();
    let script = "import select
print(select.select([], [], [], 1.5), select.epoll().poll(1.5))";
    let options = ["--stats", "run.prom", "--stats-every", "1"];
    folder
        .compare(&options, &["python3", "-Sc", script])
        .success();
    let text = fs::read_to_string(folder.path("run.prom")).unwrap();
    assert!(text.contains("pageblind_system_calls_total") && text.contains("format_version"));
    for pair in Vec::from_iter(text.lines()).chunks(2) {
        let (name, rest) = pair[1].split_once("{pid=\"").unwrap();
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        assert_eq!(pair[0], format!("# TYPE {name} {kind}"));
        let (_, value) = rest.split_once("\",defence=\"full\"} ").unwrap();
        value.parse::<f64>().unwrap();
    }
}

#[test]
fn only_a_regular_file_is_replaced() {
    let folder = Folder::new();
    std::os::unix::fs::symlink("elsewhere", folder.path("link")).unwrap();
    folder
        .shielded(&["--stats", "link", "--stats-every", "1"], &["true"])
        .end()
        .assert_refused(125, "not a regular file");
}
