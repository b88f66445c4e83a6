//! What a monitor keeps of each enclave on the host's disk, under a key that only its owner has.
//!
//! An enclave has a small [`State`] file, which is overwritten in place, and three streams: its log,
//! its output and its errors. A stream is a row of files that grow at one end and are removed at the
//! other. So dropping what the owner has taken needs no room, and gives some back.

mod stream;

use alloc::{collections::BTreeMap, format, string::String, vec::Vec};

use abi::calls::Errno;
use rand_chacha::ChaCha20Rng;
use rand_core::Rng;
use serde::{Deserialize, Serialize};
use stream::Stream;

use crate::{
    log::Start,
    piece::Piece,
    protocol::{self, End, Mark, Offsets},
    sealing::{Key, frame::Cipher},
};

/// A state file begins with this, which has the version of the whole format.
const LABEL: &[u8] = b"pageblind enclave 1\0";
/// The places of the streams. Those of [`Offsets`] come first.
pub const LOG: usize = 2;
const STREAMS: [&str; 3] = ["out", "err", "log"];

/// One folder of the host's.
pub trait Store {
    fn list(&mut self) -> Result<Vec<String>, Errno>;
    /// All of a file, or its first `most` bytes.
    fn read(&mut self, name: &str, most: usize) -> Result<Vec<u8>, Errno>;
    /// Makes the file if need be.
    fn write(&mut self, name: &str, at: u64, bytes: &[u8]) -> Result<(), Errno>;
    fn sync(&mut self, name: &str) -> Result<(), Errno>;
    fn remove(&mut self, name: &str) -> Result<(), Errno>;
}

/// A store, and the randomness for what goes there.
pub struct Desk<'a> {
    pub store: &'a mut dyn Store,
    pub random: &'a mut ChaCha20Rng,
}

/// All that is not in a stream.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub measurement: [u8; 32],
    pub log: Start,
    pub read: Offsets,
    /// Its end, and how long each stream was then.
    pub end: Option<(End, [u64; 3])>,
    pub marks: Vec<Mark>,
}

/// The files of one enclave.
pub struct Archive {
    files: Files,
    streams: [Stream; 3],
    /// As it is on the disk.
    state: Option<State>,
}

/// What a stream needs to name and seal its files.
struct Files {
    name: String,
    cipher: Cipher,
    /// Random, so that no other enclave's files can stand in.
    id: [u8; 16],
}

/// An enclave's files as a new monitor finds them: for each stream, their numbers.
#[derive(Default)]
pub struct Found([Vec<u64>; 3]);

/// By owner, and then by enclave.
pub fn survey(store: &mut dyn Store) -> Result<BTreeMap<[u8; 32], BTreeMap<u64, Found>>, Errno> {
    let mut all = BTreeMap::<_, BTreeMap<_, Found>>::new();
    for name in store.list()? {
        let mut note = || {
            let mut parts = name.split('.');
            let owner = hex::FromHex::from_hex(parts.next()?).ok()?;
            let enclave = parts.next()?.parse::<u32>().ok()?.into();
            let found = all.entry(owner).or_default().entry(enclave).or_default();
            let stream = (parts.next()).and_then(|own| STREAMS.iter().position(|&is| is == own))?;
            found.0[stream].push(parts.next()?.parse().ok()?);
            Some(())
        };
        _ = note();
    }
    Ok(all)
}

impl Archive {
    pub fn new(desk: &mut Desk, key: &Key, owner: &[u8; 32], enclave: u64) -> Self {
        Self {
            files: Files {
                name: format!("{}.{enclave}", hex::encode(owner)),
                cipher: Cipher::new(key, b""),
                id: desk.entropy().as_chunks().0[0],
            },
            streams: STREAMS.map(Stream::new),
            state: None,
        }
    }

    /// `None` if the host has damaged it.
    pub fn load_state(&mut self, desk: &mut Desk) -> Result<Option<State>, Errno> {
        let Files { name, cipher, id } = &mut self.files;
        let mut bytes = match desk.store.read(name, 1 << 16) {
            Err(Errno::ENOENT) => Vec::new(),
            read => read?,
        };
        let mut open = || {
            let frame = bytes.get_mut(LABEL.len()..)?;
            let size = crate::sealing::frame::size(frame)?;
            let context = [LABEL, name.as_bytes()].concat();
            let (payload, _) = cipher.open(&context, frame.get_mut(..size)?)?;
            postcard::from_bytes(payload).ok()
        };
        if let Some((own_id, state)) = open() {
            (*id, self.state) = (own_id, Some(state));
        }
        Ok(self.state.clone())
    }

    /// After the state: hands over each piece that is sound, with its stream, in order.
    pub fn load_streams(
        &mut self,
        desk: &mut Desk,
        found: &Found,
        mut take: impl FnMut(usize, Piece),
    ) -> Result<(), Errno> {
        for (place, stream) in self.streams.iter_mut().enumerate() {
            stream.load(desk, &self.files, &found.0[place], |piece| {
                take(place, piece)
            })?;
        }
        Ok(())
    }

    pub fn append(&mut self, desk: &mut Desk, stream: usize, piece: Piece) -> Result<(), Errno> {
        self.streams[stream].append(desk, &self.files, piece)
    }

    /// Stores the state, and removes the files that it leaves no use for. If the disk `is_full`,
    /// that includes those that could still grow.
    pub fn update(&mut self, desk: &mut Desk, state: State, is_full: bool) -> Result<(), Errno> {
        let (Files { name, cipher, id }, [out, err]) = (&self.files, state.read);
        let starts = [out, err, state.log.0];
        if self.state.as_ref() != Some(&state) {
            let (context, payload) = ([LABEL, name.as_bytes()].concat(), (id, &state));
            let frame = cipher.seal(&context, &protocol::encode(&payload), desk.entropy());
            (desk.store).write(name, 0, &[LABEL, &frame.ok_or(Errno::EFBIG)?].concat())?;
            self.state = Some(state);
        }
        for (stream, start) in self.streams.iter_mut().zip(starts) {
            stream.drop_before(desk, &self.files, start, is_full)?;
        }
        Ok(())
    }

    /// What cannot be removed comes back with the next monitor.
    pub fn remove(mut self, desk: &mut Desk) {
        (self.streams.iter_mut()).for_each(|stream| stream.remove(desk, &self.files));
        _ = desk.store.remove(&self.files.name);
    }
}

impl Desk<'_> {
    fn entropy(&mut self) -> [u8; 32] {
        let mut bytes = [0; 32];
        self.random.fill_bytes(&mut bytes);
        bytes
    }
}
