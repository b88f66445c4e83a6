//! An enclave's end of the post.

use alloc::{vec, vec::Vec};

use abi::link::{Amount, Kind, MOST_MESSAGE, Unsent};

use super::{ANSWER_END, ANSWER_PART, HEAD, POST, TRAY_BYTES};
use crate::{
    memory::space,
    proxy,
    task::{self, enclave},
};

pub struct Sender {
    welcome: Vec<u8>,
    /// The desk that it had last time.
    desk: usize,
}

impl Sender {
    /// `None` unless this process belongs to an enclave of the monitor's.
    pub fn new(welcome: &[u8]) -> Option<Self> {
        (enclave::of(task::line()) != 0).then(|| Self {
            welcome: welcome.into(),
            desk: 0,
        })
    }

    fn desk(&mut self) -> Result<usize, Unsent> {
        let (enclave, post) = (enclave::of(task::line()), POST.get());
        if post.desks[self.desk].enclave != enclave {
            let found = post.desks.iter().position(|desk| desk.enclave == enclave);
            self.desk = found.ok_or(Unsent::Closed)?;
        }
        Ok(self.desk)
    }

    fn post(&mut self, mark: u8, bytes: &[u8], cost: Amount) -> Result<(), Unsent> {
        loop {
            let (desk, mut post) = (self.desk()?, POST.get());
            let (spent, allowance) = (
                post.desks[desk].spent.plus(cost),
                post.desks[desk].allowance,
            );
            if allowance.holds_back(cost) {
                drop(post);
                proxy::with(|proxy| proxy.sleep());
                continue;
            }
            if allowance.log > 0 && !spent.is_within(allowance) {
                return Err(Unsent::Full);
            }
            let (start, end) = (post.used, post.used + HEAD + bytes.len());
            let fits = end <= TRAY_BYTES;
            if fits {
                let ([a, b], [c, d]) = (
                    (desk as u16).to_le_bytes(),
                    (bytes.len() as u16).to_le_bytes(),
                );
                post.tray[start..start + HEAD].copy_from_slice(&[a, b, c, d, mark]);
                post.tray[start + HEAD..end].copy_from_slice(bytes);
                (post.used, post.desks[desk].spent) = (end, spent);
            }
            post.is_urgent |=
                mark != Kind::Record as u8 || !post.is_watched || end > TRAY_BYTES / 2;
            if post.is_urgent {
                enclave::wake_monitor();
            }
            drop(post);
            if fits {
                return Ok(());
            }
            task::let_others_work();
            task::ensure_alive();
        }
    }

    fn take_order(&mut self) -> Option<Vec<u8>> {
        let desk = self.desk().ok()?;
        let (monitor, address, length) = POST.get().desks[desk].order.take()?;
        let mut order = vec![0; length];
        space::read(monitor, address, &mut order);
        Some(order)
    }
}

impl platform::Link for Sender {
    fn welcome(&mut self) -> Vec<u8> {
        core::mem::take(&mut self.welcome)
    }

    fn send(&mut self, kind: Kind, bytes: &[u8], patient: bool) -> Result<(), Unsent> {
        loop {
            match self.post(kind as u8, bytes, kind.cost(bytes.len())) {
                Err(Unsent::Full) if patient => proxy::with(|proxy| proxy.sleep()),
                result => return result,
            }
        }
    }

    fn receive(&mut self, patient: bool) -> Option<Vec<u8>> {
        self.take_order().or_else(|| {
            patient.then(|| proxy::with(|proxy| proxy.wait(None)))?;
            self.take_order()
        })
    }

    fn answer(&mut self, answer: &[u8]) {
        let parts = answer.chunks(MOST_MESSAGE).map(|part| (ANSWER_PART, part));
        for (mark, part) in parts.chain([(ANSWER_END, &[][..])]) {
            _ = self.post(mark, part, Amount::default());
        }
    }
}
