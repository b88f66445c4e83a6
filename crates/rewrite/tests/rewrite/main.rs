//! Runs code natively and rewritten, and feeds the rewriter real and damaged files.

mod cpu;
mod elf;
mod files;
mod generate;
mod generated;
mod machine;
mod returns;
mod special;
