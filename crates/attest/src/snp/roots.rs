//! The roots of trust.

use super::{Certificate, Product, report::SigningKey};

/// By default AMD's, which are built in.
#[derive(Clone, Debug, Default)]
pub struct Roots(Option<Box<Certificate>>);

macro_rules! built_in {
    ($product:expr, $key:literal) => {{
        let pem: &[u8] = match $product {
            Product::Milan => include_bytes!(concat!("../../amd/milan-", $key, ".pem")),
            Product::Genoa => include_bytes!(concat!("../../amd/genoa-", $key, ".pem")),
            Product::Turin => include_bytes!(concat!("../../amd/turin-", $key, ".pem")),
        };
        Certificate::parse_all(pem)
            .expect("AMD's certificates parse")
            .remove(0)
    }};
}

impl Roots {
    /// Trusts `root` in AMD's place, for tests. The command line cannot ask for this.
    pub fn insecure_test_root(root: Certificate) -> Self {
        Self(Some(root.into()))
    }

    pub fn root(&self, product: Product) -> Certificate {
        match &self.0 {
            Some(root) => (**root).clone(),
            None => built_in!(product, "ark"),
        }
    }
}

/// AMD's, for a kind of key. It saves a download, and is checked like any other.
pub fn intermediate(product: Product, key: SigningKey) -> Certificate {
    match key {
        SigningKey::Vlek => built_in!(product, "asvk"),
        _ => built_in!(product, "ask"),
    }
}
