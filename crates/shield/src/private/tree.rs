//! The state that a journal's changes add up to.

use alloc::{collections::BTreeMap, vec::Vec};

use linux_raw_sys::general::{S_IFDIR, S_IFMT};
use platform::Platform;
use trust::sealing::{Change, Damage, Description, Times};

use super::pages::{Content, PAGE, Pool};
use crate::{error::Result, memory::Space};

/// More than a change takes in a record, beside its name or data.
const CHANGE_SIZE: u64 = 64;

#[derive(Default)]
pub struct Tree {
    pub nodes: BTreeMap<u64, Node>,
    pub descriptions: BTreeMap<u64, Description>,
    /// Of contents.
    stored: u64,
    /// Of names.
    named: u64,
    /// Of contents, without what their last pages leave empty.
    filled: u64,
}

#[derive(Default)]
pub struct Node {
    pub mode: u32,
    pub times: Times,
    pub links: u32,
    pub content: Content,
    /// Names and nodes, by the names' [`cookie`]s, which stay put while a folder is read.
    pub entries: BTreeMap<u64, (Vec<u8>, u64)>,
    /// The folder that named it last, and the cookie there.
    pub parent: (u64, u64),
}

/// Leaves 0 and 1 to `.` and `..`, and fits an `off_t`.
pub fn cookie(name: &[u8]) -> u64 {
    let hash = blake3::hash(name);
    2 + (u64::from_le_bytes(hash.as_bytes().as_chunks().0[0]) >> 2)
}

impl Node {
    pub fn is_folder(&self) -> bool {
        self.mode & S_IFMT == S_IFDIR
    }

    pub fn find(&self, name: &[u8]) -> Option<u64> {
        let (own, node) = self.entries.get(&cookie(name))?;
        (own == name).then_some(*node)
    }
}

impl Tree {
    /// With empty folders numbered from 1.
    pub fn new(roots: u64) -> Self {
        let root = |node| {
            let folder = Node {
                mode: S_IFDIR | 0o700,
                links: 1,
                parent: (node, 0),
                ..Node::default()
            };
            (node, folder)
        };
        Self {
            nodes: (1..=roots).map(root).collect(),
            ..Self::default()
        }
    }

    /// More than the changes of [`Self::describe`] take.
    pub fn weight(&self) -> u64 {
        let changes = 2 * self.nodes.len() + self.descriptions.len();
        let stored = self.stored + self.named;
        stored + stored / 64 + changes as u64 * CHANGE_SIZE
    }

    /// No less than the changes of [`Self::describe_nodes`] take.
    pub fn outline_size(&self) -> u64 {
        self.named + 2 * self.nodes.len() as u64 * CHANGE_SIZE
    }

    /// Closer to what a sealed folder's shortest journal takes than its weight is.
    pub fn lean_size(&self) -> u64 {
        self.outline_size() + self.filled + self.filled / 128
    }

    pub fn release(self, pool: &mut Pool) {
        (self.nodes.into_values()).for_each(|node| node.content.release(pool));
    }

    pub fn apply<P: Platform>(
        &mut self,
        pool: &mut Pool,
        space: &mut Space<P>,
        change: Change,
    ) -> Result<()> {
        match change {
            Change::Node { node, mode, times } => {
                let node = self.nodes.entry(node).or_default();
                (node.mode, node.times) = (mode, times);
            }
            Change::Name { folder, name, node } => self.name(folder, name, node)?,
            Change::Write {
                node,
                offset,
                bytes,
            } => self.edit(node, |content| content.write(pool, space, offset, bytes))?,
            Change::Resize { node, size } => {
                self.edit(node, |content| content.resize(pool, space, size))?;
            }
            Change::Drop { node } => {
                self.edit(node, |content| content.resize(pool, space, 0))?;
                self.nodes.remove(&node);
            }
            Change::Open { id, description } => _ = self.descriptions.insert(id, description),
            Change::Close { id } => _ = self.descriptions.remove(&id),
        }
        Ok(())
    }

    /// Takes from a leftover record what it says of contents. A description follows later.
    pub fn salvage<P: Platform>(
        &mut self,
        pool: &mut Pool,
        space: &mut Space<P>,
        change: Change,
    ) -> Result<()> {
        if let Change::Write { node, .. } | Change::Resize { node, .. } | Change::Drop { node } =
            change
        {
            self.nodes.entry(node).or_default();
            self.apply(pool, space, change)?;
        }
        Ok(())
    }

    /// The changes that make this tree's nodes and names, without contents.
    pub fn describe_nodes(&self) -> impl Iterator<Item = Change<'_>> {
        let nodes = self.nodes.iter().flat_map(|(&node, own)| {
            let (mode, times, size) = (own.mode, own.times, own.content.size);
            [
                Change::Node { node, mode, times },
                Change::Resize { node, size },
            ]
        });
        let names = self.nodes.iter().flat_map(|(&folder, own)| {
            own.entries.values().map(move |(name, child)| {
                let node = Some(*child);
                Change::Name { folder, name, node }
            })
        });
        nodes.chain(names)
    }

    /// Tells `put` the changes that make this tree out of a new one.
    pub fn describe<P: Platform>(
        &self,
        space: &mut Space<P>,
        mut put: impl FnMut(&mut P, Change) -> Result<()>,
    ) -> Result<()> {
        (self.describe_nodes()).try_for_each(|change| put(&mut space.platform, change))?;
        let mut page = [0; PAGE];
        for (&node, own) in &self.nodes {
            for offset in own.content.offsets() {
                let length = own.content.read(space, offset, &mut page)?;
                let write = Change::Write {
                    node,
                    offset,
                    bytes: &page[..length],
                };
                put(&mut space.platform, write)?;
            }
        }
        self.descriptions
            .iter()
            .try_for_each(|(&id, &description)| {
                put(&mut space.platform, Change::Open { id, description })
            })
    }

    fn node(&mut self, node: u64) -> Result<&mut Node> {
        Ok(self.nodes.get_mut(&node).ok_or(Damage::Content)?)
    }

    fn edit(&mut self, node: u64, edit: impl FnOnce(&mut Content) -> Result<()>) -> Result<()> {
        let content = &mut self.node(node)?.content;
        let sizes = |own: &Content| [own.allocated(), own.allocated().min(own.size)];
        let before = sizes(content);
        let edited = edit(content);
        let after = sizes(content);
        self.stored = self.stored + after[0] - before[0];
        self.filled = self.filled + after[1] - before[1];
        edited
    }

    fn name(&mut self, folder: u64, name: &[u8], node: Option<u64>) -> Result<()> {
        let (cookie, size) = (cookie(name), name.len() as u64 + CHANGE_SIZE);
        if let Some((old_name, old)) = self.node(folder)?.entries.remove(&cookie) {
            let old = self.node(old)?;
            old.links = old.links.saturating_sub(1);
            self.named -= old_name.len() as u64 + CHANGE_SIZE;
        }
        if let Some(node) = node {
            let named = self.node(node)?;
            (named.links, named.parent) = (named.links + 1, (folder, cookie));
            let entries = &mut self.node(folder)?.entries;
            entries.insert(cookie, (name.into(), node));
            self.named += size;
        }
        Ok(())
    }
}
