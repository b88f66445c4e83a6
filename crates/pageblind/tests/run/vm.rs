//! On `kernel`: how the VM starts, rests and ends.

use std::{os::unix::process::ExitStatusExt, thread::sleep, time::Duration};

use crate::support::{
    Folder, Launch, PAGEBLIND, Running, platform,
    vm::{self, Vm},
};

/// A shell that waits for two children.
fn family(folder: &Folder) -> (Running, Vm) {
    let script = "sleep 1000 | (echo started; sleep 1000)";
    vm::start(folder, "", &[], &["busybox", "sh", "-c", script])
}

fn kill(id: i32) {
    // SAFETY: it takes no pointer, and the process belongs to this test's VM.
    assert_eq!(unsafe { libc::kill(id, libc::SIGKILL) }, 0);
}

#[test]
fn killing_qemu_gives_a_status_and_leaves_nothing() {
    let folder = Folder::new();
    let (running, vm) = family(&folder);
    let proxies = running.id();
    kill(vm.qemu);
    running
        .end()
        .assert_refused(125, "QEMU was killed by signal 9");
    vm.assert_ends_with(proxies);
}

#[test]
fn killing_the_relay_gives_a_status_and_leaves_nothing() {
    let folder = Folder::new();
    let (running, vm) = vm::start(
        &folder,
        "",
        &[],
        &["busybox", "sh", "-c", "echo; sleep 1000"],
    );
    let proxies = running.id();
    kill(vm.relay);
    let ended = running.end();
    assert!(ended.status.code() == Some(125) && ended.stderr.contains("QEMU has ended"));
    vm.assert_ends_with(proxies);
}

#[test]
fn killing_pageblind_leaves_nothing() {
    let folder = Folder::new();
    let (running, vm) = family(&folder);
    let proxies = running.id();
    running.signal(libc::SIGKILL);
    assert_eq!(running.end().status.signal(), Some(libc::SIGKILL));
    vm.assert_ends_with(proxies);
}

#[test]
fn the_vm_lasts_as_long_as_its_last_process() {
    let folder = Folder::new();
    folder.native(&["mkfifo", "pipe"]).end().success();
    let script = "(read line < pipe; echo $line > copy) & echo; read line < pipe2; exit 3";
    folder.native(&["mkfifo", "pipe2"]).end().success();
    let (running, vm) = vm::start(&folder, "", &[], &["busybox", "sh", "-c", script]);
    let proxies = running.id();
    folder.write("pipe2", "\n");
    assert_eq!(running.end().status.code(), Some(3));
    folder.write("pipe", "late\n");
    vm.assert_ends_with(proxies);
    assert_eq!(std::fs::read(folder.path("copy")).unwrap(), b"late\n");
}

#[test]
fn an_idle_vm_sleeps() {
    let folder = Folder::new();
    let (mut running, vm) = family(&folder);
    running.wait_until("rest", |_| {
        let before = vm.cpu_nanoseconds();
        sleep(Duration::from_millis(500));
        before > 0 && vm.cpu_nanoseconds() == before
    });
}

/// The first proxy waits to write its notice, while the VM boots.
#[test]
fn a_vm_that_is_ready_before_its_proxy_waits_for_that() {
    let script = "mkfifo errors; exec 3<>errors; dd if=/dev/zero of=errors oflag=nonblock
        $0 run --platform kernel busybox echo started 2>&3 &
        sleep 2; dd if=errors of=/dev/null bs=1M count=1; wait $!";
    let ended = Folder::new().native(&["sh", "-c", script, PAGEBLIND]).end();
    assert_eq!(ended.text(), "started\n");
}

#[test]
fn it_says_what_it_does_not_protect() {
    platform::use_kernel();
    let folder = Folder::new();
    let stderr = |options: &[&str]| folder.shielded(options, &["busybox", "true"]).end().stderr;
    assert!(stderr(&[]).contains("host can read this VM's memory, and there is no exit sensor"));
    assert_eq!(stderr(&["--quiet"]), "");
}

#[test]
fn what_cannot_boot_is_refused_with_its_cause() {
    let folder = Folder::new();
    let run = |options: &[&str]| folder.shielded(options, &["/bin/true"]);
    run(&["--memory", "1G"])
        .end()
        .assert_refused(125, "--memory needs --platform kernel");
    platform::use_kernel();
    run(&["--memory", "1M"])
        .end()
        .assert_refused(125, "from 128MiB to 256GiB");
    let with_own_qemu = || run(&[]).env("PATH", folder.path("")).end();
    with_own_qemu().assert_refused(125, "apt-get install qemu-system-x86");
    for (arguments, cause) in [
        (
            "-nonsense",
            "QEMU ended with status 1: qemu-system-x86_64: -nonsense",
        ),
        ("-cpu max,-smap", "the VM's CPU lacks SMAP"),
    ] {
        let script = format!("#!/bin/sh\nexec /usr/bin/${{0##*/}} \"$@\" {arguments}");
        folder.write_executable("qemu-system-x86_64", script);
        with_own_qemu().assert_refused(125, cause);
    }
}

#[test]
fn the_emulated_cpu_offers_no_aes_that_it_gets_wrong() {
    crate::support::platform::use_kernel();
    let folder = Folder::new();
    folder
        .compile("vaes.c", &["-maes"])
        .compare(&["--defence", "none"], &["./vaes"]);
}
