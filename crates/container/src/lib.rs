//! Containers: an OCI layout or a `docker save` archive is unpacked into the cache, and entered
//! through namespaces. `docs/images.md` says what a program sees there.

mod catalogue;
mod config;
mod container;
mod error;
mod layer;
mod mounts;
mod namespaces;
mod source;
mod store;
mod stream;
mod tree;
mod user;
mod volume;

pub use container::{Container, OWN};
pub use source::Reference;
pub use store::Unpacking;
pub use volume::Volume;
