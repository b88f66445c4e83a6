//! Addresses at AMD's key distribution service. pageblind prints them and never fetches them.

use super::{
    Product, Report, Tcb,
    report::{SigningKey, is_zero},
};

/// The address of `crl`, or of a chip's VCEK.
pub fn address(key: SigningKey, product: Product, resource: &str) -> String {
    format!("https://kdsintf.amd.com/{key}/v1/{product}/{resource}")
}

/// Where the certificate of the key that signed `report` is to be had.
pub fn directions(report: &Report) -> String {
    let chip_id = match (report.signing_key(), report.chip_id()) {
        (SigningKey::Vcek, Some(chip_id)) => chip_id,
        (SigningKey::Vcek, None) => {
            return "the host has masked the chip's ID, so only the host can supply its VCEK"
                .into();
        }
        (SigningKey::Vlek, _) => {
            return "a VLEK signed the report, and only the cloud provider can supply it: \
                    the guest finds it in configfs-tsm's auxblob"
                .into();
        }
        (SigningKey::None, _) => return "the report says that no key signed it".into(),
    };
    let vcek = |product: Product| {
        let Tcb(levels) = Tcb::decode(report.fields.reported_tcb, product);
        let query = levels.iter();
        let query: Vec<_> = query
            .map(|(part, level)| format!("{}SPL={level}", part.short_name()))
            .collect();
        let chip = hex::encode(&chip_id[..product.chip_id_size()]);
        address(
            SigningKey::Vcek,
            product,
            &format!("{chip}?{}", query.join("&")),
        )
    };
    match (report.product(), report.cpuid()) {
        (Some(product), _) => format!("get it from {}", vcek(product)),
        (None, Some(_)) => "the report is not from Milan, Genoa or Turin".into(),
        (None, None) if is_zero(&chip_id[Product::Turin.chip_id_size()..]) => {
            format!("get it from {}", vcek(Product::Turin))
        }
        (None, None) => format!(
            "the report does not name its processor, so get it from {} or {}",
            vcek(Product::Milan),
            vcek(Product::Genoa)
        ),
    }
}
