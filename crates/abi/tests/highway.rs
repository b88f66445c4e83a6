//! The Highway's rings, between real threads.

use std::{
    sync::{
        Condvar, Mutex,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use pageblind_abi::highway::{Entry, Highway, Ring, SLOTS, TICKET_BITS};

fn entry(ticket: u64) -> Entry {
    Entry {
        ticket,
        kind: ticket as u16,
        words: [1, 2, 3, 4, 5, 6].map(|factor| ticket * factor),
    }
}

/// A ring whose readers never spin, so that each wake-up that is lost shows.
struct Sleepy<'a>(&'a Ring, Mutex<()>, Condvar);

impl Sleepy<'_> {
    fn notify(&self) {
        self.0.notify(|_| {
            let _held = self.1.lock();
            self.2.notify_one();
        });
    }

    fn send(&self, entry: &Entry) {
        while !self.0.push(entry) {
            thread::yield_now();
        }
        self.notify();
    }

    fn receive(&self) -> Entry {
        let sleep = |word: &AtomicU32, seen| {
            let held = self.1.lock().unwrap();
            if word.load(SeqCst) == seen {
                let woken = self.2.wait_timeout(held, Duration::from_secs(120)).unwrap();
                assert!(!woken.1.timed_out(), "a wake-up was lost");
            }
        };
        loop {
            if let Some(entry) = self.0.pop() {
                self.notify();
                return entry;
            }
            self.0.wait(|| false, sleep);
        }
    }
}

#[test]
fn a_ring_keeps_order_and_knows_its_size() {
    let ring = Highway::new().orders;
    for first in [0, 1000, (1 << TICKET_BITS) - SLOTS] {
        assert!((first..first + SLOTS).all(|ticket| ring.push(&entry(ticket))));
        assert!(!ring.push(&entry(0)));
        assert!((first..first + SLOTS).all(|ticket| ring.pop() == Some(entry(ticket))));
        assert_eq!(ring.pop(), None);
    }
}

#[test]
fn a_batch_costs_one_wake_up_and_a_spinner_none() {
    let (ring, mut wakes) = (Highway::new().orders, 0);
    let mut batch = || {
        for ticket in 0..10 {
            ring.push(&entry(ticket));
            ring.notify(|_| wakes += 1);
        }
    };
    assert!(!ring.wait(|| false, |_, _| batch()));
    while ring.pop().is_some() {}
    let spin = || {
        batch();
        true
    };
    assert!(ring.wait(spin, |_, _| unreachable!()));
    assert_eq!(wakes, 1);
}

/// Each worker holds its order until all have one, as calls that wait for each other do.
#[test]
fn every_order_finds_a_worker_and_every_answer_comes_back() {
    const WORKERS: u64 = 5;
    const ROUNDS: u64 = 1000;
    let highway = Highway::new();
    let [orders, answers] = [&highway.orders, &highway.answers]
        .map(|ring| Sleepy(ring, Mutex::new(()), Condvar::new()));
    let together = std::sync::Barrier::new(WORKERS as usize);
    thread::scope(|scope| {
        for _ in 0..WORKERS {
            scope.spawn(|| {
                for _ in 0..ROUNDS {
                    let order = orders.receive();
                    together.wait();
                    answers.send(&order);
                }
            });
        }
        for round in 0..ROUNDS {
            let sent = Vec::from_iter((0..WORKERS).map(|index| entry(round * WORKERS + index)));
            sent.iter().for_each(|order| orders.send(order));
            let mut back = Vec::from_iter(sent.iter().map(|_| answers.receive()));
            back.sort_by_key(|answer| answer.ticket);
            assert_eq!(back, sent);
        }
    });
}
