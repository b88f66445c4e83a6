//! A fuzz target for each parser of bytes that pageblind does not trust.

// As the tests whose layouts it borrows know it.
extern crate container as pageblind_container;

mod input;
mod machine;
mod programs;
mod targets;

use targets::*;

pub struct Target {
    pub name: &'static str,
    /// Panics on a finding. True if the parser accepted the input.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that it accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

macro_rules! targets {
    ($($module:ident :: { $($name:ident: $seeds:ident),* $(,)? },)*) => {
        pub static TARGETS: &[Target] = &[$($(
            Target { name: stringify!($name), run: $module::$name, seeds: $module::$seeds },
        )*)*];
    };
}

targets! {
    evidence::{
        snp_report: reports,
        azure_wrapper: wrapped_reports,
        certificates: chains,
        revocation_list: revocation_lists,
        bundle: bundles,
        evidence: wire_evidence,
        tdx_quote: quotes,
        collateral: collaterals,
        trustee: trustees,
    },
    settings::{ manifest: manifests, launch: launches, option: options },
    containers::{ layer: layers, archive: archives },
    code::{ segment: libraries, fragment: instructions, cached_image: images },
    shielded::{ loader: executables, system_calls: conversations, guarded_calls: file_work, enclave: entries },
    sealed::{ sealed_store: stores, sealed_changes: changes },
    shared::{ highway: rings, proxy: entries, start_strings: packed, outbox: outboxes },
    monitor::{ connection: openings, requests: sessions, replies: answers },
    modules::{ module_signature: signed_modules },
    log::{ log_records: records, log_file: log_files },
    auditor::{ trace: traces, baseline: baselines, picture: pictures, symbols: binaries },
}
