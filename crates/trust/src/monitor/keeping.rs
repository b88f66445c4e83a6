//! Enclaves into the [archive](crate::archive), and out of it again for a later monitor.

use alloc::{rc::Rc, vec::Vec};

use abi::{calls::Errno, manifest::Manifest};

use super::{Monitor, Owner, Program, account::Account, enclave::Enclave, unread::Unread};
use crate::{
    archive::{Archive, Desk, Found, LOG, State},
    log::{Extent, Log},
    protocol::End,
    sealing::Key,
};

impl Monitor {
    /// Stores all that is new. The runner calls it before it sends, so that a tenant never hears of
    /// what a kill could take back. Until it succeeds again, an enclave that it failed for waits.
    pub fn save(&mut self) -> Result<(), Errno> {
        let mut desk = Desk {
            store: &mut *self.store,
            random: &mut self.random,
        };
        let mut result = Ok(());
        for enclave in (self.enclaves.values_mut()).filter(|enclave| enclave.has_news) {
            let saved = enclave.save(&mut desk);
            (enclave.has_news, enclave.is_held) = (saved.is_err(), saved.is_err());
            result = result.and(saved);
        }
        result
    }

    /// Gives a new enclave its files.
    pub(super) fn open_archive(&mut self, number: u64, enclave: &mut Enclave) -> Result<(), Errno> {
        let owner = &enclave.program.owner;
        let key = self.accounts.get(owner).ok_or(Errno::ENOKEY)?.archive_key;
        let mut desk = Desk {
            store: &mut *self.store,
            random: &mut self.random,
        };
        enclave.archive = Some(Archive::new(&mut desk, &key, owner, number));
        let saved = enclave.save(&mut desk);
        if let Some(archive) = enclave.archive.take_if(|_| saved.is_err()) {
            archive.remove(&mut desk);
        }
        saved
    }

    /// Drops an enclave and its files.
    pub(super) fn forget(&mut self, number: u64) {
        if let Some(archive) = (self.enclaves.remove(&number)).and_then(|enclave| enclave.archive) {
            archive.remove(&mut Desk {
                store: &mut *self.store,
                random: &mut self.random,
            });
        }
    }

    /// Opens a tenant's account, with the enclaves that earlier monitors have left.
    pub(super) fn resume(&mut self, owner: Owner, key: Key, time: u64) -> Result<(), Errno> {
        let account = (self.accounts.entry(owner)).or_insert_with(|| Account::new(key));
        account.set_time(time);
        let mut desk = Desk {
            store: &mut *self.store,
            random: &mut self.random,
        };
        let earlier = self.earlier.entry(owner).or_default();
        while let Some(first) = earlier.first_entry() {
            let number = *first.key();
            let enclave = load(&mut desk, &account.archive_key, owner, number, first.get())?;
            enclave.marks.iter().for_each(|&mark| account.note(mark));
            self.enclaves.entry(number).or_insert(enclave);
            first.remove();
        }
        Ok(())
    }
}

impl Enclave {
    /// The state goes first: it needs no room, and says how long the streams should be.
    fn save(&mut self, desk: &mut Desk) -> Result<(), Errno> {
        let state = State {
            measurement: self.program.measurement,
            log: self.log.start(),
            read: self.output.each_ref().map(Unread::start),
            end: self.end.map(|end| (end, self.lengths())),
            marks: self.marks.clone(),
        };
        let Some(archive) = &mut self.archive else {
            return Ok(());
        };
        archive.update(desk, state, self.is_held)?;
        self.log.save(|piece| archive.append(desk, LOG, piece))?;
        (self.output.iter_mut().enumerate())
            .try_for_each(|(place, own)| own.save(|piece| archive.append(desk, place, piece)))
    }

    /// Of its streams.
    fn lengths(&self) -> [u64; 3] {
        let [out, err] = self.output.each_ref().map(Unread::end);
        [out, err, self.log.range().end]
    }
}

/// Whatever is missing or damaged, its owner gets what comes before that, and hears that it is cut.
fn load(
    desk: &mut Desk,
    key: &Key,
    owner: Owner,
    number: u64,
    found: &Found,
) -> Result<Enclave, Errno> {
    let mut archive = Archive::new(desk, key, &owner, number);
    let state = archive.load_state(desk)?.unwrap_or_default();
    let program = Program {
        owner,
        measurement: state.measurement,
        manifest: Manifest::default(),
        marks: Vec::new(),
    };
    let mut enclave = Enclave::new(number, Rc::new(program), None);
    enclave.log = Log::resume(owner, number, state.log);
    enclave.output = state.read.map(Unread::resume);
    archive.load_streams(desk, found, |place, piece| match place {
        LOG => enclave.log.restore(piece),
        _ => enclave.output[place].restore(piece),
    })?;
    let (end, lengths) = state.end.unwrap_or((End::Cut, [0; 3]));
    let is_whole = lengths == enclave.lengths();
    enclave.end = Some(if is_whole { end } else { End::Cut });
    let has_last_record = end != End::Cut && lengths[LOG] == enclave.log.range().end;
    enclave.log.close(match has_last_record {
        true => Extent::Ended,
        false => Extent::Cut,
    });
    (enclave.archive, enclave.marks, enclave.has_news) = (Some(archive), state.marks, false);
    Ok(enclave)
}
