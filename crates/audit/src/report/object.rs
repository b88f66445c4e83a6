//! The data in which the secret chooses an address.

use std::fmt;

use serde::Serialize;

use super::{Place, short::short_name};

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Home {
    /// A symbol, or else a section, with its address in the module's file.
    Module {
        module: String,
        name: String,
        address: u64,
    },
    File {
        path: String,
        offset: u64,
    },
    /// Anonymous memory. An allocator may hand it out in parts.
    Mapping {
        made_by: Option<Place>,
    },
    Heap,
    Stack,
}

#[derive(Clone, Debug, Serialize)]
pub struct Object {
    #[serde(flatten)]
    pub home: Home,
    pub size: Option<u64>,
    /// The pages that the given secrets chose, and the bytes from the lowest address to the highest.
    pub pages: usize,
    pub span: u64,
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.home {
            Home::Module { module, name, .. } => {
                let module = module.rsplit('/').next().unwrap_or_default();
                write!(f, "{} of {module}", short_name(name))?;
            }
            Home::File { path, offset } => write!(f, "{path} from offset {offset:#x}")?,
            Home::Mapping {
                made_by: Some(place),
            } => write!(f, "memory mapped for {place}")?,
            Home::Mapping { made_by: None } => f.write_str("mapped memory")?,
            Home::Heap => f.write_str("the heap")?,
            Home::Stack => f.write_str("the stack")?,
        }
        if let Some(size) = self.size {
            write!(f, ", {}", amount(size))?;
        }
        let pages = if self.pages == 1 { "page" } else { "pages" };
        write!(
            f,
            ": reached {} {pages}, across {}",
            self.pages,
            amount(self.span)
        )
    }
}

pub fn amount(bytes: u64) -> String {
    match bytes {
        1 => "1 byte".into(),
        0 | 2..0x1000 => format!("{bytes} bytes"),
        0x1000..0x10_0000 => format!("{:.1} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.1} MiB", bytes as f64 / 1024.0 / 1024.0),
    }
}
