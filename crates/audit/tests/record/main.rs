//! Recordings of real programs.

mod behaviour;
mod determinism;
mod lackey;
mod production;
mod replay;
mod sieve;
mod support;
