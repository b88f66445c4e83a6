//! A certificate authority and chips in AMD's likeness. OpenSSL makes the certificates, and reports
//! are laid out here by their offsets, so that neither shares code with the verifier.

use std::{
    fs,
    path::Path,
    process::Command,
    sync::LazyLock,
    thread::{self, JoinHandle},
};

use ring::{
    rand::SystemRandom,
    signature::{ECDSA_P384_SHA384_FIXED_SIGNING as P384, EcdsaKeyPair},
};

pub const POLICY: usize = 0x08;
pub const VMPL: usize = 0x30;
pub const PLATFORM_INFO: usize = 0x40;
pub const REPORT_DATA: usize = 0x50;
pub const MEASUREMENT: usize = 0x90;
pub const HOST_DATA: usize = 0xc0;
pub const ID_KEY: usize = 0xe0;
pub const AUTHOR_KEY: usize = 0x110;
pub const REPORTED_TCB: usize = 0x180;
pub const CPUID: usize = 0x188;
pub const CHIP_ID: usize = 0x1a0;
pub const LAUNCH_TCB: usize = 0x1f0;
pub const SIGNATURE: usize = 0x2a0;

pub const ALIAS_CHECK: u8 = 1 << 5;

const PSS: &str = "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:48";
const AUTHORITY: &str = "basicConstraints=critical,CA:TRUE";
const AMD: &str = "1.3.6.1.4.1.3704.1";

/// Of a root, an intermediate and a stranger. They are slow to make, so all tests share them.
pub static KEYS: LazyLock<[Vec<u8>; 3]> =
    LazyLock::new(|| [(); 3].map(|()| openssl("genpkey -quiet -algorithm RSA", &[])));

pub fn openssl(arguments: &str, files: &[(&str, &[u8])]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        fs::write(folder.path().join(name), contents).unwrap();
    }
    let mut command = Command::new("openssl");
    command
        .args(arguments.split_whitespace())
        .current_dir(&folder);
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

/// A private key and its certificate, in PEM.
#[derive(Clone)]
pub struct Holder {
    key: Vec<u8>,
    pub pem: Vec<u8>,
}

impl Holder {
    pub fn root(name: &str, key: &[u8]) -> Self {
        Self::new(
            key,
            &format!("-subj /CN={name} -days 300 -addext {AUTHORITY}"),
            &[],
        )
    }

    /// Its serial number is 0x42.
    pub fn intermediate(&self, name: &str, key: &[u8], days: u32) -> Self {
        self.issue(
            key,
            &format!("-subj /CN={name} -days {days} -set_serial 0x42 -addext {AUTHORITY}"),
        )
    }

    fn issue(&self, key: &[u8], options: &str) -> Self {
        let files = [("issuer", &*self.pem), ("issuer-key", &*self.key)];
        Self::new(
            key,
            &format!("-CA issuer -CAkey issuer-key {options}"),
            &files,
        )
    }

    fn new(key: &[u8], options: &str, files: &[(&str, &[u8])]) -> Self {
        let arguments = format!("req -x509 -config /dev/null -key key -sha384 {PSS} {options}");
        let pem = openssl(&arguments, &[files, &[("key", key)]].concat());
        Self {
            key: key.into(),
            pem,
        }
    }

    /// A list that is good for ten days.
    pub fn revoke(&self, serials: &[u8]) -> Vec<u8> {
        let entry = |serial| {
            format!("R\t490101000000Z\t240101000000Z\t{serial:02X}\tunknown\t/CN={serial}\n")
        };
        let index: String = serials.iter().map(entry).collect();
        let config = "[ca]\ndefault_ca=ca\ndatabase=index\ncrl_extensions=list\n\
                      [list]\nauthorityKeyIdentifier=issuer:always\n";
        let files = [
            ("config", config.as_bytes()),
            ("index", index.as_bytes()),
            ("issuer", &self.pem),
            ("key", &self.key),
        ];
        let options = "-config config -cert issuer -keyfile key -md sha384 -crldays 10";
        openssl(&format!("ca -gencrl {options} {PSS}"), &files)
    }

    pub fn der(&self) -> Vec<u8> {
        openssl("x509 -in pem -outform DER", &[("pem", &self.pem)])
    }
}

/// A chip at levels bootloader=4, tee=1, snp=31, microcode=222, and on Turin fmc=2.
pub struct Chip {
    pub root: Holder,
    pub intermediate: Holder,
    /// Good for 100 days, with serial number 0.
    pub leaf: Holder,
    /// Unsigned, of version 3, without debugging or SMT, and checked for aliases.
    draft: Vec<u8>,
}

impl Chip {
    pub fn milan() -> Self {
        Self::new("Milan", &[0x5a; 64])
    }

    pub fn new(product: &str, id: &[u8]) -> Self {
        Self::endorsed(
            product,
            id,
            &format!("4=DER:{}", hex::encode(id)),
            &format!("SEV-{product}"),
        )
    }

    /// `holder` is the extension that says whose key it is.
    pub fn endorsed(product: &str, id: &[u8], holder: &str, issuer: &str) -> Self {
        let root = Holder::root(&format!("ARK-{product}"), &KEYS[0]);
        let intermediate = root.intermediate(issuer, &KEYS[1], 200);
        let mut options = format!(
            "-subj /CN=SEV-VCEK -days 100 -set_serial 0 -addext {AMD}.{holder} \
             -addext {AMD}.2=ASN1:IA5STRING:{product}-B0"
        );
        for (arc, level) in [(1, 4), (2, 1), (3, 31), (8, 222), (9, 2)] {
            options += &format!(" -addext {AMD}.3.{arc}=ASN1:INTEGER:{level}");
        }
        let key = EcdsaKeyPair::generate_pkcs8(&P384, &SystemRandom::new()).unwrap();
        let leaf = intermediate.issue(key.as_ref(), &options);

        let (cpuid, tcb) = match product {
            "Milan" => ([0x19, 0x01, 1], [4, 1, 0, 0, 0, 0, 31, 222]),
            "Genoa" => ([0x19, 0x11, 1], [4, 1, 0, 0, 0, 0, 31, 222]),
            _ => ([0x1a, 0x02, 1], [2, 4, 1, 31, 0, 0, 0, 222]),
        };
        let mut draft = vec![0; 1184];
        put(&mut draft, &[(0, &[3]), (POLICY, &[0, 0, 2]), (0x34, &[1])]);
        put(&mut draft, &[(PLATFORM_INFO, &[ALIAS_CHECK])]);
        put(
            &mut draft,
            &[(MEASUREMENT, &[0xab; 48]), (CPUID, &cpuid), (CHIP_ID, id)],
        );
        put(
            &mut draft,
            &[0x38, REPORTED_TCB, 0x1e0, LAUNCH_TCB].map(|offset| (offset, &tcb[..])),
        );
        Self {
            root,
            intermediate,
            leaf,
            draft,
        }
    }

    /// A report that is signed after `edits`, each an offset and its bytes.
    pub fn report(&self, edits: &[(usize, &[u8])]) -> Vec<u8> {
        let mut report = self.draft.clone();
        put(&mut report, edits);
        let random = SystemRandom::new();
        let key = EcdsaKeyPair::from_pkcs8(&P384, &self.leaf.key, &random).unwrap();
        let mut signature = key
            .sign(&random, &report[..SIGNATURE])
            .unwrap()
            .as_ref()
            .to_vec();
        signature.reverse();
        let (s, r) = signature.split_at(48);
        put(&mut report, &[(SIGNATURE, r), (SIGNATURE + 72, s)]);
        report
    }

    /// The chain as a host sends it.
    pub fn table(&self) -> Vec<u8> {
        let entries = [
            (0x63da758d_e664_4564_adc5_f4b93be8accd_u128, &self.leaf),
            (0x4ab7b379_bbac_4fe4_a02f_05aef327c782, &self.intermediate),
            (0xc0b406a4_a803_4952_9743_3fb6014cd0ae, &self.root),
        ];
        let mut table = vec![0; 4 * 24];
        for (index, (guid, holder)) in entries.into_iter().enumerate() {
            let der = holder.der();
            let place = [table.len(), der.len()].map(|number| (number as u32).to_le_bytes());
            put(
                &mut table,
                &[
                    (24 * index, &guid.to_be_bytes()),
                    (24 * index + 16, place.as_flattened()),
                ],
            );
            table.extend(der);
        }
        table
    }
}

pub fn put(bytes: &mut [u8], edits: &[(usize, &[u8])]) {
    for &(offset, value) in edits {
        bytes[offset..][..value.len()].copy_from_slice(value);
    }
}

/// Makes `entry` a mock of configfs-tsm that answers one request with `answer`'s report.
pub fn mock_tsm(
    entry: &Path,
    table: &[u8],
    answer: impl FnOnce(&[u8]) -> Vec<u8> + Send + 'static,
) -> JoinHandle<()> {
    let attributes: [(_, &[u8]); 4] = [
        ("provider", b"sev_guest\n"),
        ("privlevel_floor", b"2\n"),
        ("privlevel", b""),
        ("auxblob", table),
    ];
    fs::create_dir_all(entry).unwrap();
    for (name, contents) in attributes {
        fs::write(entry.join(name), contents).unwrap();
    }
    let [inblob, outblob] = ["inblob", "outblob"].map(|name| entry.join(name));
    assert!(
        Command::new("mkfifo")
            .args([&inblob, &outblob])
            .status()
            .unwrap()
            .success()
    );
    thread::spawn(move || fs::write(outblob, answer(&fs::read(inblob).unwrap())).unwrap())
}
