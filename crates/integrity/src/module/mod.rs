//! Makes a signed module's code, as Linux's loader must have made it.

mod elf;
mod rewrites;
mod text;

pub use elf::Module;
pub use rewrites::Rewriter;
pub use text::Text;
