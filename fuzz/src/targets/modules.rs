//! The signature of a Linux module. Nothing else of a module is parsed before that is found good.

use std::sync::LazyLock;

use integrity::Keys;

macro_rules! data {
    ($name:literal) => {
        include_bytes!(concat!("../../../crates/integrity/tests/data/", $name))
    };
}

static KEYS: LazyLock<Keys> = LazyLock::new(|| {
    let mut keys = Keys::default();
    assert!(keys.add(data!("p384.public")) && keys.add(data!("rsa.public")));
    keys
});

pub fn module_signature(input: &[u8]) -> bool {
    let part = KEYS.signed_part(input);
    assert!(part.is_none_or(|part| part == b"The text of a module.\n"));
    part.is_some()
}

pub fn signed_modules() -> Vec<Vec<u8>> {
    vec![data!("p384.signed").into(), data!("rsa.signed").into()]
}
