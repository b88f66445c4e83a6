//! The user that a container names, by its own `/etc/passwd` and `/etc/group`.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use serde::{Deserialize, Serialize};

use crate::{error::invalid, tree::resolve};

const LONGEST_TABLE: u64 = 4 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct User {
    pub id: u32,
    pub group: u32,
    pub home: String,
}

impl User {
    /// `USER` or `USER:GROUP`, each a name or a number. None is root.
    pub fn find(root: &Path, text: &str) -> io::Result<Self> {
        let (user, group) = text.split_once(':').unwrap_or((text, ""));
        let user = if user.is_empty() { "0" } else { user };
        let (id, fields) = look_up(root, "/etc/passwd", user)?;
        let group = match group {
            "" => fields.get(3).and_then(|own| own.parse().ok()).unwrap_or(0),
            group => look_up(root, "/etc/group", group)?.0,
        };
        let home = fields.into_iter().nth(5);
        let home = home.filter(|home| home.starts_with('/') && !home.contains('\0'));
        let home = home.unwrap_or("/".into());
        Ok(Self { id, group, home })
    }
}

/// The id, and the fields of its line. A number and root need no line.
fn look_up(root: &Path, table: &str, name: &str) -> io::Result<(u32, Vec<String>)> {
    let (path, mut bytes) = (resolve(root, table.as_ref())?, Vec::new());
    if path.is_file() {
        _ = File::open(path).and_then(|file| file.take(LONGEST_TABLE).read_to_end(&mut bytes));
    }
    let number = name.parse().ok().or((name == "root").then_some(0));
    for line in String::from_utf8_lossy(&bytes).lines() {
        let fields = Vec::from_iter(line.split(':').map(String::from));
        if let Some(id) = fields.get(2).and_then(|own| own.parse().ok())
            && number.map_or(fields[0] == name, |number| number == id)
        {
            return Ok((id, fields));
        }
    }
    match number {
        Some(id) => Ok((id, Vec::new())),
        None => invalid(format_args!("it runs as {name:?}, which its {table} lacks")),
    }
}
