//! Reading and writing the program's memory.

use alloc::vec::Vec;

use abi::{
    calls::Errno,
    layout::{PAGE_SIZE, PROGRAM, page_floor},
    trace::Tag,
};
use platform::{Access, Advice};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Backend, Placement, Services, Space, ensure};

const PAGE: usize = PAGE_SIZE as usize;
const PATH_MAX: usize = 4096;

impl<P: Backend, R: Services<P>> Space<P, R> {
    pub fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), R::Error> {
        self.copy(address, bytes.len(), Access::READ, |platform, done| {
            platform.copy_in(address + done as u64, &mut bytes[done..])
        })
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), R::Error> {
        self.copy(address, bytes.len(), Access::WRITE, |platform, done| {
            platform.copy_out(address + done as u64, &bytes[done..])
        })
    }

    pub fn get<T: FromBytes + IntoBytes>(&mut self, address: u64) -> Result<T, R::Error> {
        let mut value = T::new_zeroed();
        self.read(address, value.as_mut_bytes())?;
        Ok(value)
    }

    pub fn get_unless_null<T: FromBytes + IntoBytes>(
        &mut self,
        address: u64,
    ) -> Result<Option<T>, R::Error> {
        (address != 0).then(|| self.get(address)).transpose()
    }

    pub fn put<T: IntoBytes + Immutable>(
        &mut self,
        address: u64,
        value: T,
    ) -> Result<(), R::Error> {
        self.write(address, value.as_bytes())
    }

    pub fn put_unless_null<T: IntoBytes + Immutable>(
        &mut self,
        address: u64,
        value: T,
    ) -> Result<(), R::Error> {
        if address == 0 {
            Ok(())
        } else {
            self.put(address, value)
        }
    }

    /// Gives an aligned word the `new` value if it has the `old` one, with nothing in between. Says
    /// whether it had.
    pub fn exchange(&mut self, address: u64, old: u32, new: u32) -> Result<bool, R::Error> {
        if self
            .area(address)
            .is_some_and(|area| area.placement == Placement::Shared)
        {
            let mut had = false;
            self.copy(address, 4, Access::WRITE, |platform, _| {
                platform
                    .exchange_word(address, old, new)
                    .map(|own| had = own)
            })?;
            return Ok(had);
        }
        self.platform.halt_others();
        let had = self.get::<u32>(address)? == old;
        if had {
            self.put(address, new)?;
        }
        Ok(had)
    }

    /// A string without its NUL, cut at `limit` bytes.
    pub fn string(&mut self, address: u64, limit: usize) -> Result<Vec<u8>, R::Error> {
        let mut string = Vec::new();
        while string.len() < limit {
            let at = address.saturating_add(string.len() as u64);
            let mut buffer = [0; 256];
            let length = buffer
                .len()
                .min(PAGE - at as usize % PAGE)
                .min(limit - string.len());
            self.read(at, &mut buffer[..length])?;
            let end = buffer[..length].iter().position(|&byte| byte == 0);
            string.extend_from_slice(&buffer[..end.unwrap_or(length)]);
            if end.is_some() {
                break;
            }
        }
        Ok(string)
    }

    /// An address at which [`Self::path`] finds `path`, and nothing can change it. It lies below
    /// all memory.
    pub fn check_path(&mut self, path: Vec<u8>) -> u64 {
        self.checked_paths.push(path);
        self.checked_paths.len() as u64
    }

    pub fn path(&mut self, address: u64) -> Result<Vec<u8>, R::Error> {
        if let Some(path) = self.checked_paths.get(address.wrapping_sub(1) as usize) {
            return Ok(path.clone());
        }
        let path = self.string(address, PATH_MAX)?;
        ensure(path.len() < PATH_MAX, Errno::ENAMETOOLONG)?;
        Ok(path)
    }

    /// How many of `length` bytes from `address` allow an access.
    pub fn extent(&mut self, address: u64, length: u64, need: Access) -> u64 {
        let mut end = address;
        while end - address < length {
            match self.areas.get_key_value(&end) {
                Some((range, area)) if area.access.allows(need) && !area.is_guard => {
                    end = range.end
                }
                None if end == address => match self.grow_to(address) {
                    Ok(true) => {}
                    _ => break,
                },
                _ => break,
            }
        }
        length.min(end - address)
    }

    /// Retries `attempt` from the page of each fault that paging can mend.
    #[inline]
    fn copy(
        &mut self,
        address: u64,
        length: usize,
        need: Access,
        mut attempt: impl FnMut(&mut P, usize) -> Result<(), u64>,
    ) -> Result<(), R::Error> {
        if length == 0 {
            return Ok(());
        }
        let end = address.saturating_add(length as u64);
        ensure(
            address >= PROGRAM.start && end <= PROGRAM.end,
            Errno::EFAULT,
        )?;
        self.record(Tag::Copy, &[address, length as u64, need.write.into()]);
        let mut done = 0;
        while let Err(fault) = attempt(&mut self.platform, done) {
            ensure(
                (address..end).contains(&fault) && self.resolve(fault, need)?.is_none(),
                Errno::EFAULT,
            )?;
            done = page_floor(fault).saturating_sub(address) as usize;
        }
        Ok(())
    }

    /// Writes to rewritten code or the lookup table, which the program cannot.
    pub fn patch(&mut self, mut address: u64, mut bytes: &[u8]) -> Result<(), R::Error> {
        self.claim(&(address..address + bytes.len() as u64))?;
        let area = self.areas.get(&address).ok_or(Errno::EFAULT)?.clone();
        if !area.is_hidden() {
            let range =
                page_floor(address)..(address + bytes.len() as u64).next_multiple_of(PAGE_SIZE);
            self.platform.protect(range.clone(), Access::WRITE)?;
            if bytes.len() > PAGE {
                self.platform
                    .advise(range.clone(), Advice::Populate { write: true })?;
            }
            let copied = self.platform.copy_out(address, bytes);
            self.platform.protect(range, area.real_access())?;
            return Ok(copied.map_err(|_| Errno::EFAULT)?);
        }
        while !bytes.is_empty() {
            let offset = address as usize % PAGE;
            let (part, rest) = bytes.split_at(bytes.len().min(PAGE - offset));
            let is_shown = self.load_chunk(address)?.is_some();
            let write = |platform: &mut P, frame| {
                platform.fill(frame, |page| {
                    page[offset..][..part.len()].copy_from_slice(part)
                });
            };
            let (page, region) = (address / PAGE_SIZE, area.region());
            let is_mapped = (self.defence).amend(&mut self.platform, page, region, write)?;
            // It is about to be used, and a fault would cost a refill.
            if is_shown && !is_mapped {
                self.resolve(address, Access::READ)?;
            }
            address += part.len() as u64;
            bytes = rest;
        }
        Ok(())
    }
}
