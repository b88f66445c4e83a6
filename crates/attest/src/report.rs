//! Any hardware's report, in the forms in which tools save it.

use serde_json::Value;

use crate::{
    azure::{self, Paravisor, hcl},
    input::{self, Content, Unusable, unusable},
    snp::{self, Certificate},
    tdx,
    verdict::Verdict,
};

#[derive(Clone, Debug)]
pub enum Report {
    Snp(Box<snp::Report>),
    Tdx(Box<tdx::Quote>),
}

impl Report {
    /// What [`snp::Report::parse`] reads, a TDX quote, or the JSON of Trustee's attesters.
    pub fn parse(bytes: &[u8]) -> Result<Self, Unusable> {
        let content = Content::of(bytes)?;
        if let Content::Text(text) = &content
            && text.contains('{')
        {
            let json =
                serde_json::from_str(text).map_err(|error| unusable!("bad JSON: {error}"))?;
            return from_trustee(&json);
        }
        match content.decode() {
            Ok(bytes) if tdx::Quote::may_be(&bytes) => {
                Ok(Self::Tdx(tdx::Quote::bare(&bytes)?.into()))
            }
            _ => Ok(Self::Snp(snp::Report::parse(bytes)?.into())),
        }
    }

    /// `policy` holds what is asked of any hardware, and of SEV-SNP's alone.
    pub fn verify(&self, policy: &snp::Policy, tdx: &tdx::Policy) -> Result<Verdict, Unusable> {
        match self {
            Self::Tdx(quote) => tdx::verify(quote, tdx, policy),
            Self::Snp(report) => {
                let mut verdict = snp::verify(report, policy)?;
                if let Some(option) = tdx.own_demand() {
                    let expected = format_args!("a TDX quote, for {option}");
                    verdict.check("evidence", false, expected, "an SEV-SNP report");
                }
                Ok(verdict)
            }
        }
    }

    /// What the guest asked the hardware to sign.
    pub fn report_data(&self) -> &[u8; 64] {
        match self {
            Self::Snp(report) => report.report_data(),
            Self::Tdx(quote) => quote.report_data(),
        }
    }
}

/// Trustee's older evidence has other names for two parts.
fn from_trustee(json: &Value) -> Result<Report, Unusable> {
    if json["quote"].is_string() {
        return Ok(Report::Tdx(
            tdx::Quote::bare(&bytes(json, "quote")?)?.into(),
        ));
    }
    let named = |names: [&'static str; 2]| names.into_iter().find(|&name| json.get(name).is_some());
    let Some((wrapper, tpm)) = named(["hcl_report", "report"]).zip(named(["tpm_quote", "quote"]))
    else {
        return Err(match json.get("attestation_report") {
            Some(_) => unusable!("JSON of a report's fields, where the signed bytes are needed"),
            None => unusable!("JSON, so perhaps a bundle, but not a report"),
        });
    };
    let (wrapper, quote) = (bytes(json, wrapper)?, Some(tpm_quote(&json[tpm])?));
    if json.get("td_quote").is_some() {
        let mut report = tdx::Quote::bare(&bytes(json, "td_quote")?)?;
        let claims = Some(hcl::unwrap(&wrapper, hcl::TDX)?.1);
        report.azure = Paravisor { claims, quote };
        return Ok(Report::Tdx(report.into()));
    }
    let mut report = snp::Report::wrapped(&wrapper)?;
    report.azure.quote = quote;
    if let Some(vcek) = json["vcek"].as_str() {
        report.certificates = Certificate::parse_all(vcek.as_bytes())
            .map_err(|error| unusable!("its vcek: {error}"))?;
    }
    Ok(Report::Snp(report.into()))
}

fn tpm_quote(json: &Value) -> Result<azure::Quote, Unusable> {
    let pcrs = json["pcrs"]
        .as_array()
        .and_then(|pcrs| pcrs.iter().map(decode).collect());
    let pcrs: Vec<_> =
        pcrs.ok_or_else(|| unusable!("its pcrs are missing, or not a list of bytes"))?;
    azure::Quote::new(bytes(json, "message")?, bytes(json, "signature")?, &pcrs)
}

fn bytes(json: &Value, name: &str) -> Result<Vec<u8>, Unusable> {
    decode(&json[name]).ok_or_else(|| unusable!("its {name} is missing, or not bytes"))
}

/// Hex, base64, or a list of numbers.
fn decode(value: &Value) -> Option<Vec<u8>> {
    match value {
        Value::String(text) => input::from_hex_or_base64(text).ok(),
        _ => serde::Deserialize::deserialize(value).ok(),
    }
}
