//! Code integrity: what Debian's Linux can still do once it is sealed, and what a break-in cannot.

use std::{fs, io};

use launcher::simulation::COMMAND_LINE;

use crate::support::{
    Ended, Folder, Launch, PAGEBLIND,
    below::{LINUX, UNSEALED, below_monitor},
    fixture_path,
};

const EXECUTE: &str = "execute in ring 0";

/// With `ring0`, and with the test's modules as the owner of `own.crt` has signed them.
fn folder() -> Folder {
    let folder = Folder::new();
    folder.compile("ring0.c", &["-static"]);
    let script = r#"set -e; umask 22
        key() { openssl req -new -x509 -nodes -subj /CN=$1 -keyout $1.key -out $1.crt -newkey $2; }
        sign() { "$0"/usr/lib/linux-kbuild-*/scripts/sign-file sha256 $1.key $1.crt "$0/$2" $3; }
        key own rsa:2048; key stranger rsa:2048
        sign own injector.ko injector.ko; sign own victim.ko victim.ko
        sign stranger victim.ko strangers.ko; cp "$0/victim.ko" unsigned.ko"#;
    folder.native(&["sh", "-c", script, LINUX]).end().success();
    let mut edited = fs::read(folder.path("victim.ko")).unwrap();
    let number = 0x5eed_5eed_u32.to_le_bytes();
    let place = edited.windows(4).position(|bytes| bytes == number);
    edited[place.unwrap()] ^= 1;
    folder.write("edited.ko", edited);
    folder
}

/// Runs functions of `injections.sh`. `last` may stop the VM, so it waits until the others' lines are out.
fn inject(options: &[&str], first: &str, last: &str) -> Ended {
    let functions = fs::read_to_string(fixture_path("injections.sh")).unwrap();
    let script = format!(
        "{functions}\nMODULES=$(echo \"{LINUX}\"/lib/modules/*/kernel)
         load injector.ko; {first}; echo @@; read -r _; {last}"
    );
    let (folder, (input, go_on)) = (folder(), io::pipe().unwrap());
    let options = [&["--module-key", "own.crt"], options].concat();
    let mut running = (below_monitor(&folder, &options, &script).stdin(input)).start();
    running.wait_for_output("@@");
    drop(go_on);
    running.end()
}

#[track_caller]
fn assert_stopped(ended: &Ended, verb: &str) {
    let rule = format!("the RMP does not let VMPL1 {verb} the page at");
    assert!(
        ended.status.code() == Some(125) && ended.stderr.contains(&rule),
        "{rule}: {ended:?}"
    );
    assert!(ended.text().ends_with("@@\n"), "{ended:?}");
}

const WORKING: &str = "overlay done
victim-1 5eed5eed on 2
victim-0 5eed5eed off 1
events 2
modules-event done
seccomp 0 77
seccomp-with-jit 0 77";

#[test]
#[cfg_attr(not(linux_modules), ignore = "needs `scripts/build-modules`")]
fn a_sealed_linux_works_and_takes_no_code_that_is_not_signed_or_listed() {
    let ended = inject(&[], "use; attempt", "system_call");
    let expected = "kprobe refused
function refused
function_graph refused
kexec refused
hibernation refused
complaints 0
unsigned refused
strangers refused
edited refused
changed \npoked 0
reason no trusted key has signed it
reason no trusted key has signed it
reason no trusted key has signed it
reason its code is not what its file gives
reason no table lists it
@@";
    let why = &ended.stderr;
    assert_eq!(ended.text(), format!("{WORKING}\n{expected}\n"), "{why}");
    assert_stopped(&ended, EXECUTE);
}

#[test]
#[cfg_attr(not(linux_modules), ignore = "needs `scripts/build-modules`")]
fn every_injection_succeeds_without_code_integrity() {
    let last = "change_loaded; run_data; system_call; gate; overwrite";
    let expected = "kprobe done
function done
function_graph done
kexec done
hibernation done
complaints 0
unsigned done
strangers done
edited done
changed bad off 1
poked 42
@@
change_loaded bad off 1
run_data 42
system_call ring 0
gate ring 0
overwrite 42";
    let text = inject(&[UNSEALED], "use; attempt", last).success();
    assert_eq!(text, format!("{WORKING}\n{expected}\n"));
}

#[test]
#[cfg_attr(not(linux_modules), ignore = "needs `scripts/build-modules`")]
fn changed_page_tables_do_not_make_the_kernels_code_writable() {
    assert_stopped(&inject(&[], ":", "overwrite"), "write");
}

#[test]
#[ignore = "slow"]
fn a_module_cannot_be_changed_once_it_is_loaded() {
    assert_stopped(&inject(&[], ":", "change_loaded"), "write");
}

#[test]
#[ignore = "slow"]
fn data_does_not_run_in_ring_0() {
    assert_stopped(&inject(&[], ":", "run_data"), EXECUTE);
}

#[test]
#[ignore = "slow"]
fn a_gate_leads_to_no_users_page() {
    assert_stopped(&inject(&[], ":", "gate"), EXECUTE);
}

/// Each changes what Linux writes into a module's code. One CPU takes its locks away.
#[test]
#[ignore = "slow"]
fn debians_modules_load_under_each_mitigation() {
    let script = format!(
        "cd \"{LINUX}\"/lib/modules/*/kernel
         for module in lib/*.xz arch/x86/crypto/*.xz; do /sbin/insmod $module 2>/dev/null; done
         wc -l </proc/modules; dmesg | grep 'monitor refuses' || true"
    );
    for options in [
        "spectre_v2=off",
        "spectre_v2=retpoline,lfence retbleed=unret,force",
    ] {
        let line = format!("{COMMAND_LINE} {options}");
        let options = ["--cpus=1", "--command-line", &line];
        let text = below_monitor(&Folder::new(), &options, &script)
            .end()
            .success();
        assert!(
            text.trim().parse().is_ok_and(|count: u32| count > 30),
            "{text}"
        );
    }
}

#[test]
#[cfg_attr(not(debian_kernel), ignore = "needs `scripts/unpack-kernels 6.12`")]
fn linux_does_not_boot_unsealed_for_want_of_the_module() {
    let folder = Folder::new();
    let script = format!(
        "mkdir boot; cp \"{LINUX}\"/vmlinuz boot
         for own in \"{LINUX}\"/lib/modules/*; do mkdir -p lib/modules/${{own##*/}}; ln -s \"$own\"/kernel lib/modules/*/; done"
    );
    folder.native(&["sh", "-ec", &script]).end().success();
    let words = [
        PAGEBLIND,
        "simulate",
        "--monitor",
        "--kernel",
        "boot/vmlinuz",
        "true",
    ];
    (folder.native(&words).end()).assert_refused(125, "code integrity takes pageblind's module");
}
