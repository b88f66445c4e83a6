//! A certificate authority and a TDX machine in Intel's likeness. OpenSSL makes the certificates,
//! and quotes are laid out here by their offsets.

use std::{fs, path::Path, sync::LazyLock};

use ring::{
    digest::{SHA256, digest},
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING as P256, EcdsaKeyPair, KeyPair},
};
use serde_json::{Value, json};

use super::authority::{mock_tsm, openssl, put};

/// In a quote's body.
pub const ATTRIBUTES: usize = 120;
pub const MRTD: usize = 136;
pub const CONFIG_ID: usize = 184;
pub const RTMR1: usize = 376;
pub const DATA: usize = 520;
pub const SERVICE_TD: usize = 600;

pub const SEPT_VE_DISABLE: u64 = 1 << 28;
pub const PCK_SERIAL: u8 = 0x77;
const VENDOR: &str = "939a7233f79c4ca9940a0db3957f0607";
const AUTHORITY: &str = "-addext basicConstraints=critical,CA:TRUE";

pub static INTEL: LazyLock<Intel> = LazyLock::new(Intel::new);

struct Signer {
    key: Vec<u8>,
    pair: EcdsaKeyPair,
    pem: String,
}

impl Signer {
    fn new(name: &str, issuer: Option<&Self>, options: &str) -> Self {
        let random = SystemRandom::new();
        let der = EcdsaKeyPair::generate_pkcs8(&P256, &random).unwrap();
        let key = openssl("pkey -inform DER -in key", &[("key", der.as_ref())]);
        let mut files = vec![("key", &key[..])];
        let mut arguments =
            format!("req -x509 -config /dev/null -key key -days 300 -subj /CN={name} {options}");
        if let Some(issuer) = issuer {
            files.extend([
                ("issuer", issuer.pem.as_bytes()),
                ("issuer-key", &issuer.key),
            ]);
            arguments += " -CA issuer -CAkey issuer-key";
        }
        Self {
            pem: String::from_utf8(openssl(&arguments, &files)).unwrap(),
            pair: EcdsaKeyPair::from_pkcs8(&P256, der.as_ref(), &random).unwrap(),
            key,
        }
    }

    fn sign(&self, message: &[u8]) -> Vec<u8> {
        let signature = self.pair.sign(&SystemRandom::new(), message);
        signature.unwrap().as_ref().into()
    }

    /// A list that is good for 30 days, in hex.
    fn revoke(&self, serial: u8) -> String {
        let index = format!("R\t490101000000Z\t240101000000Z\t{serial:02X}\tunknown\t/CN=x\n");
        let files = [
            (
                "config",
                &b"[ca]\ndefault_ca=ca\ndatabase=index\ncrlnumber=number\n"[..],
            ),
            ("index", index.as_bytes()),
            ("number", b"01\n"),
            ("issuer", self.pem.as_bytes()),
            ("key", &self.key),
        ];
        let list = openssl(
            "ca -gencrl -config config -cert issuer -keyfile key -md sha256 -crldays 30",
            &files,
        );
        hex::encode(openssl("crl -in list -outform DER", &[("list", &list)]))
    }
}

pub struct Intel {
    root: Signer,
    platforms: Signer,
    levels: Signer,
    /// The machine's own key, which is at level 5 in all parts and has SMT on.
    pck: Signer,
}

impl Intel {
    fn new() -> Self {
        let root = Signer::new("Root", None, AUTHORITY);
        let platforms = Signer::new("Platforms", Some(&root), AUTHORITY);
        let machine = format!(
            "-set_serial {PCK_SERIAL} -addext 1.2.840.113741.1.13.1=DER:{}",
            hex::encode(machine())
        );
        Self {
            levels: Signer::new("Levels", Some(&root), "-addext basicConstraints=CA:FALSE"),
            pck: Signer::new("PCK", Some(&platforms), &machine),
            root,
            platforms,
        }
    }

    pub fn root(&self) -> Vec<u8> {
        openssl(
            "x509 -in pem -outform DER",
            &[("pem", self.root.pem.as_bytes())],
        )
    }

    /// Of a guest whose measurement is all `0xab`, with `edits` to its body.
    pub fn quote(&self, version: u8, edits: &[(usize, &[u8])]) -> Vec<u8> {
        let mut body = vec![0; if version == 4 { 584 } else { 648 }];
        put(
            &mut body,
            &[
                (ATTRIBUTES, &SEPT_VE_DISABLE.to_le_bytes()),
                (MRTD, &[0xab; 48]),
            ],
        );
        put(&mut body, edits);
        let header = [
            &[version, 0, 2, 0, 0x81, 0, 0, 0, 0, 0, 0, 0][..],
            &hex::decode(VENDOR).unwrap(),
            &[0; 20],
        ];
        let body = if version == 4 { body } else { typed(3, &body) };
        let signed = [header.concat(), body].concat();

        // Any key will do for the quoting enclave's.
        let (key, secret) = (&self.levels.pair.public_key().as_ref()[1..], [9; 32]);
        let mut enclave = [0; 384];
        put(
            &mut enclave,
            &[(320, digest(&SHA256, &[key, &secret].concat()).as_ref())],
        );
        let chain = [&self.pck, &self.platforms, &self.root]
            .map(|signer| &*signer.pem)
            .concat();
        let certification = [
            &enclave[..],
            &self.pck.sign(&enclave),
            &[32, 0],
            &secret,
            &typed(5, chain.as_bytes()),
        ];
        let proof = [
            &self.levels.sign(&signed),
            key,
            &typed(6, &certification.concat()),
        ]
        .concat();
        [signed, (proof.len() as u32).to_le_bytes().into(), proof].concat()
    }

    /// Calls the levels from `current` on up to date, and revokes a machine's serial number.
    pub fn collateral(&self, current: u8, revoked: u8) -> Value {
        let (issued, due) = ("2020-01-01T00:00:00Z", "2099-01-01T00:00:00Z");
        let level = |svn: u8, status: &str, advisories: &[&str]| {
            let parts = |svn: u8| vec![json!({ "svn": svn }); 16];
            let tcb = json!({ "sgxtcbcomponents": parts(svn), "pcesvn": svn, "tdxtcbcomponents": parts(0) });
            json!({ "tcb": tcb, "tcbDate": issued, "tcbStatus": status, "advisoryIDs": advisories })
        };
        let zeros = |bytes| "00".repeat(bytes);
        let levels = json!({
            "id": "TDX", "version": 3, "issueDate": issued, "nextUpdate": due,
            "fmspc": "112233445566", "pceId": "0000", "tcbType": 0, "tcbEvaluationDataNumber": 20,
            "tdxModule": { "mrsigner": zeros(48), "attributes": zeros(8), "attributesMask": "FF".repeat(8) },
            "tcbLevels": [level(current, "UpToDate", &[]), level(0, "OutOfDate", &["INTEL-SA-00001"])],
        })
        .to_string();
        let enclave = json!({
            "id": "TD_QE", "version": 2, "issueDate": issued, "nextUpdate": due, "tcbEvaluationDataNumber": 20,
            "miscselect": zeros(4), "miscselectMask": zeros(4), "attributes": zeros(16),
            "attributesMask": zeros(16), "mrsigner": zeros(32), "isvprodid": 0,
            "tcbLevels": [{ "tcb": { "isvsvn": 0 }, "tcbDate": issued, "tcbStatus": "UpToDate" }],
        })
        .to_string();
        let chain = |signer: &Signer| [&*signer.pem, &self.root.pem].concat();
        json!({
            "pck_crl_issuer_chain": chain(&self.platforms),
            "root_ca_crl": self.root.revoke(1),
            "pck_crl": self.platforms.revoke(revoked),
            "tcb_info_issuer_chain": chain(&self.levels),
            "tcb_info_signature": hex::encode(self.levels.sign(levels.as_bytes())),
            "tcb_info": levels,
            "qe_identity_issuer_chain": chain(&self.levels),
            "qe_identity_signature": hex::encode(self.levels.sign(enclave.as_bytes())),
            "qe_identity": enclave,
        })
    }
}

/// Makes `entry` a mock of a TDX guest's configfs-tsm, which answers one request.
pub fn mock_tdx(entry: &Path) {
    mock_tsm(entry, b"", |data| INTEL.quote(4, &[(DATA, data)]));
    fs::write(entry.join("provider"), "tdx_guest\n").unwrap();
    for absent in ["privlevel", "privlevel_floor", "auxblob"] {
        fs::remove_file(entry.join(absent)).unwrap();
    }
}

fn typed(kind: u8, bytes: &[u8]) -> Vec<u8> {
    [&[kind, 0][..], &(bytes.len() as u32).to_le_bytes(), bytes].concat()
}

/// The extension in which Intel describes a machine.
fn machine() -> Vec<u8> {
    let der = |tag: u8, bytes: &[u8]| match bytes.len() {
        length @ ..128 => [&[tag, length as u8], bytes].concat(),
        length => [&[tag, 0x82][..], &(length as u16).to_be_bytes(), bytes].concat(),
    };
    let field = |arcs: &[u8], tag: u8, value: &[u8]| {
        let id = [b"\x2a\x86\x48\x86\xf8\x4d\x01\x0d\x01", arcs].concat();
        der(0x30, &[der(6, &id), der(tag, value)].concat())
    };
    let levels = (1..=17).flat_map(|part| field(&[2, part], 2, &[5]));
    let levels = Vec::from_iter(levels.chain(field(&[2, 18], 4, &[5; 16])));
    let fields = [
        field(&[1], 4, &[1; 16]),
        field(&[2], 0x30, &levels),
        field(&[3], 4, &[0; 2]),
        field(&[4], 4, b"\x11\x22\x33\x44\x55\x66"),
        field(&[5], 10, &[1]),
        field(&[7], 0x30, &field(&[7, 3], 1, &[0xff])),
    ];
    der(0x30, &fields.concat())
}
