//! What one tenant may have of the kernel's memory and processes.

use pageblind::tenant::{Client, Provisions, Tenant};

use super::assert_fails;
use crate::support::{
    Folder, Launch, PAGEBLIND,
    monitor::{Monitor, manifest},
};

#[test]
fn each_tenant_has_its_own_quotas_of_memory_and_processes() {
    let quotas = ["--max-memory=24MiB", "--max-processes=4"];
    let monitor = Monitor::start(
        "kernel",
        &[quotas[0], quotas[1], "--insecure-shared-tenants"],
    );
    let flags = ["-static", "-nostdlib", "-fno-stack-protector"];
    let manifest = manifest(
        monitor.folder.compile("hoarder.c", &flags),
        &[],
        &["./hoarder"],
    );
    let hoard = |client: &mut Client| {
        let program = client.provision(&manifest, &Provisions::new()).unwrap();
        let (enclave, mut text) = (client.create(program).unwrap(), String::new());
        while !text.ends_with("done\n") {
            let output = client.watch(enclave).unwrap();
            text += str::from_utf8(&output.stdout).unwrap();
            assert_eq!(output.end, None, "{text}");
        }
        let words = "granted refused granted refused forked forked forked done ";
        assert_eq!(text.replace('\n', " "), words);
        program
    };
    let mut first = monitor.client();
    let program = hoard(&mut first);
    assert_fails(first.create(program), "no room for another enclave");
    hoard(&mut monitor.client_of(&Tenant::generate().unwrap()));

    let words = [PAGEBLIND, "serve", "--insecure-dev-attestation", quotas[0]];
    (Folder::new().native(&words).end()).assert_refused(125, "need --platform kernel");
}
