//! Tenants' sealed folders.

use std::fs;

use pageblind::tenant::{Client, End, Manifest, Provisions, Result, Tenant};

use super::{assert_fails, follow, wait};
use crate::support::{
    Folder, Launch, fixture_path,
    monitor::{Monitor, PLATFORMS, create, manifest},
};

const SCRIPT: &str =
    "echo confidential >> data/notes; while read line; do echo $line; done < data/notes";

/// How many lines the folder then has.
fn run(client: &mut Client, manifest: &Manifest, key: u8, prepare: bool) -> Result<usize> {
    let program = client.provision(
        manifest,
        Provisions::new().sealing_key([key; 32]).prepare(prepare),
    )?;
    let enclave = client.create(program)?;
    Ok(wait(client, enclave).1.matches("confidential\n").count())
}

#[test]
fn a_sealed_folder_is_its_tenants_own_and_opens_with_its_key_alone() {
    for platform in PLATFORMS {
        let monitor = Monitor::start(platform, &["--insecure-shared-tenants"]);
        let (folder, mut owner) = (&monitor.folder, monitor.client());
        let shared = manifest(folder, &["--sealed", "data"], &["bash", "-c", SCRIPT]);
        assert_fails(
            owner.provision(&shared, &Provisions::new()),
            "needs a sealing key",
        );
        assert_eq!(run(&mut owner, &shared, 1, false).unwrap(), 1);
        assert_fails(run(&mut owner, &shared, 2, false), "key is wrong");
        for key in [1, 2] {
            let mut other = monitor.client_of(&Tenant::generate().unwrap());
            assert_eq!(run(&mut other, &shared, key, false).unwrap(), 1);
        }
        assert_eq!(run(&mut owner, &shared, 1, true).unwrap(), 2);

        // Another tenant's manifest allows changing the whole folder, and the monitor's own.
        let script = "echo > a; ln -s $PWD/a b; rm a b";
        let mut sweeping = manifest(folder, &[], &["bash", "-c", script]);
        sweeping.host.write.insert(sweeping.directory.clone());
        sweeping.arguments[2] = format!(
            "store=$PWD/data/pageblind-tenants/{}; ln -s $store b; echo > b; ln $store c; echo > c
             echo > $store; rm $store; rm -r data .local",
            hex::encode(monitor.tenant.public_key())
        );
        let mut other = monitor.client_of(&Tenant::generate().unwrap());
        let enclave = create(&mut other, &sweeping);
        assert_eq!(wait(&mut other, enclave).0, End::Exit(1));
        assert_eq!(run(&mut owner, &shared, 1, false).unwrap(), 3);
        let found = folder
            .native(&["grep", "-r", "confidential", "data", ".local"])
            .end();
        assert_eq!(found.status.code(), Some(1));
    }
}

#[test]
fn a_tenant_takes_over_a_store_of_version_1_that_its_key_opens() {
    let monitor = Monitor::start("process", &[]);
    let (folder, mut client) = (&monitor.folder, monitor.client());
    let mut manifest = manifest(folder, &["--sealed", "vault"], &["cat", "/dev/null"]);
    manifest.arguments[1] = "vault/b".into();
    fs::create_dir(folder.path("vault")).unwrap();
    fs::copy(
        fixture_path("version-1/vault/sealed"),
        folder.path("vault/sealed"),
    )
    .unwrap();
    let program = client.provision(&manifest, Provisions::new().sealing_key([0xa5; 32]));
    for program in [program.unwrap(); 2] {
        let enclave = client.create(program).unwrap();
        assert_eq!(wait(&mut client, enclave).1, "one\ntwo\n");
    }
}

#[test]
fn a_sealed_folder_serves_one_enclave_at_a_time() {
    let monitor = Monitor::start("process", &[]);
    let mut manifest = manifest(&monitor.folder, &["--sealed", "data"], &["sleep", "0"]);
    manifest.arguments[1] = "1000".into();
    let mut client = monitor.client();
    let program = client.provision(&manifest, Provisions::new().sealing_key([1; 32]));
    let program = program.unwrap();
    let first = client.create(program).unwrap();
    assert_fails(client.create(program), "enclave 1 has this one");
    client.destroy(first).unwrap();
    client.create(program).unwrap();
}

#[test]
fn a_tenant_notices_a_rollback_even_by_way_of_a_new_monitor() {
    let session = r#"
        $ job() { n=$(pageblind enclave create app.toml) && pageblind enclave wait $n; }
        $ head -c 32 /dev/urandom > key
        $ init --sealed data -- bash -c 'echo -n x >> data/a; read line < data/a; echo $line'
        $ serve; provision --key-file key; job; cp -r data older; job; cp -r data newer
        x
        xx
        $ rm -r data; cp -r older data; job
        pageblind: ...rolled back, deleted or replaced...
        $ stop KILL; rm -r .local; serve; provision --key-file key --prepare; job
        pageblind: ...rolled back, deleted or replaced...
        $ rm -r data; job
        pageblind: ...rolled back, deleted or replaced...
        $ rm -r data; cp -r newer data; job
        xxx
        $ rm -r data; cp -r older data; provision --key-file key --accept-rollback; job; job
        xx
        xxx
        $ rm -r data; cp -r older data; job
        pageblind: ...rolled back, deleted or replaced...
    "#;
    for platform in PLATFORMS {
        follow(&Folder::new(), platform, session);
    }
}
