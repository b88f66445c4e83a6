use abi::settings::Preset;
use trust::measurement::measure;

use super::*;

const SAMPLE: &str = r#"version = 1
program = "bin/tool"
arguments = ["tool", """two
lines"""]
directory = "/srv/"
entry_points = ["b", "a"]

[environment]
"odd name" = 'quote " and \ slash'

[defence]
preset = "shuffle"
resident = "32M"
exit_budget = "100k,64"
alpha = 2

[host]
read = ["/etc//hosts", "../usr/./share/"]
listen = [80]

[private]
sealed = ["data"]

[log]
calls = ["default", "kill"]
size = 1_000_000
when_full = "block"

[files]
"/srv/bin/tool" = "00112233445566778899aabbccddeeff00112233445566778899aabbccddeeff"
"#;

fn with(old: &str, new: &str) -> Result<Manifest, Invalid> {
    assert!(SAMPLE.contains(old), "{old}");
    parse(SAMPLE.replace(old, new).as_bytes())
}

fn sample() -> Manifest {
    parse(SAMPLE.as_bytes()).unwrap()
}

#[test]
fn values_come_out_canonical_and_are_written_back_whole() {
    let own = sample();
    assert_eq!(own.program, "/srv/bin/tool");
    assert_eq!(Vec::from_iter(&own.host.read), ["/etc/hosts", "/usr/share"]);
    assert_eq!(Vec::from_iter(&own.private.sealed), ["/srv/data"]);
    assert_eq!(own.settings.preset, Preset::Shuffle);
    assert_eq!(own.settings.resident, Some(32 << 20));
    let calls = Log::DEFAULT_CALLS.len() + 1;
    assert_eq!((own.log.calls.len(), own.log.size), (calls, 1_000_000));
    assert_eq!(parse(to_toml(&own).as_bytes()), Ok(own));
}

#[test]
fn a_container_is_measured_only_where_there_is_one() {
    let with = |id: &str| parse(format!("image = {id:?}\n{SAMPLE}").as_bytes());
    let digits = "ab".repeat(32);
    let own = with(&format!("sha256:{digits}")).unwrap();
    assert_eq!(own.container, Some(Digest([0xab; 32])));
    assert_eq!(with(&digits.to_uppercase()).as_ref(), Ok(&own));
    assert_eq!(parse(to_toml(&own).as_bytes()).as_ref(), Ok(&own));
    assert!(with("redis:7").unwrap_err().why.contains("64 hexadecimal"));
    // The text that is measured.
    let [new, old] = [own, sample()].map(|own| serde_json::to_string(&own).unwrap());
    assert_eq!(
        new.replace(&format!(",\"container\":\"{digits}\""), ""),
        old
    );
    assert!(new != old && !old.contains("container"));
}

#[test]
fn spelling_does_not_matter() {
    for (old, new) in [
        ("\n", "\r\n"),
        ("version", "\u{feff}version"),
        ("\"32M\"", "\"32 MiB\""),
        ("\"32M\"", "\"32mib\""),
        ("\"32M\"", "\"32\u{a0}MiB\""),
        ("\"32M\"", "33554432"),
        ("\"32M\"", "0x200_0000"),
        ("[defence]", "[defense] # remark"),
        ("\"b\", \"a\"", "'a', 'b', 'a',"),
        ("aabbccddeeff", "AABBCCDDEEFF"),
        ("tool\" = ", "tool\".sha256 = "),
        ("alpha = 2", "alpha = 2.0\nhot = 16384"),
        ("[80]", "[\"80\"]"),
    ] {
        assert_eq!(with(old, new), Ok(sample()), "{new}");
    }
}

#[test]
fn each_value_and_the_runtime_are_measured() {
    let mut seen = vec![measure(&sample(), &[0; 32]), measure(&sample(), &[1; 32])];
    let rewritten = format!(
        "tool\".rewritten = ['{}']\n'/srv/bin/tool'.sha256 = ",
        "0".repeat(64)
    );
    for (old, new) in [
        ("\"tool\",", "\"too\", \"l\","),
        ("quote", "other"),
        ("\"b\", ", ""),
        ("shuffle", "full"),
        ("alpha = 2", "alpha = 2.001"),
        ("read =", "write ="),
        ("listen", "connect"),
        ("sealed", "memory"),
        ("block", "stop"),
        (", \"kill\"", ""),
        ("\"0011", "\"0012"),
        ("tool\" = ", &rewritten),
        ("[log]", "[insecure]\ngenerated_code = true\n[log]"),
    ] {
        let measured = measure(&with(old, new).unwrap(), &[0; 32]);
        assert!(!seen.contains(&measured), "{new}");
        seen.push(measured);
    }
}

#[test]
fn errors_name_their_line_and_a_way_out() {
    for (old, new, line, words) in [
        ("program", "progam", 2, "did you mean `program`?"),
        ("[defence]", "[defnce]", 11, "did you mean `defence`?"),
        (
            "exit_budget",
            "exit-budget",
            14,
            "did you mean `exit_budget`?",
        ),
        ("listen", "ports", 19, "expected one of: list, read"),
        ("shuffle", "shufle", 12, "did you mean `shuffle`?"),
        ("\"kill\"", "\"opneat\"", 25, "did you mean `openat`?"),
        ("\"32M\"", "\"32 apples\"", 13, "expected a size"),
        ("\"32M\"", "4096", 13, "at least 256KiB"),
        ("\"32M\"", "32M", 13, ""),
        ("[80]", "[65536]", 19, "out of range"),
        ("[80]", "80", 19, "expected a list"),
        ("\"0011", "\"11", 30, "64 hexadecimal digits"),
        ("version = 1", "version = 2", 1, "reads version 1"),
        ("\"bin/tool\"", "\"other\"", 2, "not in [files]"),
        ("\"/srv/\"", "\"srv\"", 5, "starts with /"),
        ("/etc//hosts", "~/x", 18, "not expanded"),
        ("/etc//hosts", "/etc/*.conf", 18, "no pattern"),
        ("[\"data\"]", "['a', 'a/b']", 21, "lie in"),
        ("[\"data\"]", "['a/x', 'b/x']", 21, "same last name"),
        ("[\"data\"]", "['bin']", 30, "cannot be pinned"),
    ] {
        let invalid = with(old, new).unwrap_err();
        assert!(
            invalid.line == Some(line) && invalid.why.contains(words),
            "{new}: {invalid}"
        );
    }
}

#[test]
fn oversized_input_is_refused() {
    assert!(
        load("/dev/zero")
            .unwrap_err()
            .why
            .contains("at most 16 MiB")
    );
    let many = String::from_iter((0..9_000).map(|index| format!("'/{index:01000}',")));
    let invalid = with("\"/etc//hosts\",", &many).unwrap_err();
    assert!(invalid.why.contains("lists too much"), "{invalid}");
    assert!(with("[80]", &"[".repeat(100_000)).is_err());
}
