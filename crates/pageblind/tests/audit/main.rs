//! `pageblind audit` and `pageblind trace`, on real programs.

mod exponent;
mod findings;
mod harden;
mod oblivious;
mod processes;
mod refusals;
mod reports;
mod sites;
mod stock;
mod support;
mod taint;
mod witness;
