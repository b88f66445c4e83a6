//! What a mapping shows, if it is not private zeros.

use core::cell::Cell;

use abi::calls::Errno;
use platform::View;

use super::segments;
use crate::{
    layout::LOWER_HALF,
    memory::objects::{Name, Object},
    proxy::{self, Identity},
    task,
};

/// A file's pages, or pages that processes share, or both.
pub struct Source {
    pub view: Cell<Option<View>>,
    /// Of a System V segment, so that Linux counts it. Nothing is copied from it or to it.
    attachment: Option<View>,
    /// Where the view starts in its file.
    pub offset: u64,
    pub object: Option<Object>,
    pub may_write: bool,
}

impl Source {
    pub fn open(
        shared: bool,
        file: Option<(i32, u64)>,
        length: u64,
        write: bool,
    ) -> Result<Self, Errno> {
        let mut source = Self {
            view: Cell::new(None),
            attachment: None,
            offset: file.map_or(0, |(_, offset)| offset),
            object: None,
            may_write: true,
        };
        let mut name = None;
        proxy::with(|proxy| match file {
            None => Ok(()),
            Some((fd, offset)) if !shared => {
                let view = proxy.open_view(fd, offset, length);
                view.map(|view| source.view.set(Some(view)))
            }
            Some((_, offset)) if offset > LOWER_HALF.end - length => Err(Errno::EOVERFLOW),
            Some((fd, offset)) => {
                let (device, inode) = match proxy.identify(fd)? {
                    Identity::Regular { device, inode } => (device, inode),
                    // The old way to share anonymous memory, which the host must not see.
                    Identity::Zeros => return Ok(()),
                    Identity::Other => return Err(Errno::ENODEV),
                };
                let owner = task::owner();
                name = Some(Name {
                    owner,
                    device,
                    inode,
                });
                let mut view = proxy.open_shared_view(fd, offset, length, true);
                if view.is_err() && !write {
                    source.may_write = false;
                    view = proxy.open_shared_view(fd, offset, length, false);
                }
                view.map(|view| source.view.set(Some(view)))
            }
        })?;
        if shared {
            let object = Object::open(name, task::process()).ok_or(Errno::ENOMEM);
            source.object = Some(object.inspect_err(|_| source.close_view())?);
        }
        Ok(source)
    }

    pub fn attach(id: u32, creator: u32, length: u64, write: bool) -> Result<Self, Errno> {
        let mut source = Self {
            view: Cell::new(None),
            attachment: Some(proxy::with(|proxy| proxy.attach_view(id, length, write))?),
            offset: 0,
            object: None,
            may_write: write,
        };
        source.object = Some(segments::open(id, creator).inspect_err(|_| source.close_view())?);
        Ok(source)
    }

    pub fn grow(&self, length: u64) -> Result<(), Errno> {
        if self.object.is_some() && self.offset.saturating_add(length) > LOWER_HALF.end {
            return Err(Errno::ENOMEM);
        }
        if let Some(view) = self.view.get().filter(|view| view.length < length) {
            self.view
                .set(Some(proxy::with(|proxy| proxy.grow_view(view, length))?));
        }
        Ok(())
    }

    pub fn close_view(&self) {
        if let Some(view) = self.view.take().or(self.attachment) {
            proxy::with(|proxy| proxy.close_view(view));
        }
    }
}
