//! Reports, quotes and bundles: from real chips, and from test authorities.

mod authority;
mod azure;
mod bundles;
mod chains;
mod formats;
mod intel;
mod paravisor;
mod policies;
mod real;
mod samples;
mod support;
mod tdx;
