//! Memory that the other side of a boundary can write.

use abi::{
    highway::{Entry, Highway},
    link::{Amount, Kind, shared::Outbox},
    process::Exit,
    vm::{
        self,
        orders::{Answer, Order},
    },
};

use crate::input::Input;

/// The other side overwrites a word of the shared memory before each use of it.
pub fn highway(input: &[u8]) -> bool {
    let mut highway = Box::new(Highway::new());
    let mut input = Input(input);
    while !input.is_empty() {
        let index = input.number(2) as usize % (size_of::<Highway>() / 8);
        // SAFETY: the word lies within the Highway, which is atomic integers and padding.
        unsafe {
            (&raw mut *highway)
                .cast::<u64>()
                .add(index)
                .write(input.number(8))
        };
        let ring = &highway.orders;
        match input.byte() % 4 {
            0 => {
                _ = ring.push(&Entry {
                    ticket: 1,
                    kind: 2,
                    words: [3; 6],
                })
            }
            1 => _ = ring.pop(),
            2 => ring.notify(|_| {}),
            _ => _ = ring.wait(|| false, |_, _| {}),
        }
    }
    true
}

pub fn rings() -> Vec<Vec<u8>> {
    vec![
        (0..4)
            .flat_map(|action| [0, 1, 0, 0, 0, 0, 0, 0, 0, 0, action])
            .collect(),
    ]
}

/// An entry between the kernel and a proxy. Whatever it means, it can be said again.
pub fn proxy(input: &[u8]) -> bool {
    let mut input = Input(input);
    let (kind, ticket) = (input.number(2) as u16, input.number(6));
    let entry = Entry {
        kind,
        ticket,
        words: [(); 6].map(|()| input.number(8)),
    };
    let again = [
        Answer::decode(&entry)
            .map(|answer| assert_eq!(Answer::decode(&answer.encode()), Some(answer))),
        Order::decode(&entry).map(|order| assert_eq!(Order::decode(&order.encode()), Some(order))),
        Exit::decode(ticket as u32).map(|end| assert_eq!(Exit::decode(end.encode()), Some(end))),
    ];
    again.contains(&Some(()))
}

pub fn entries() -> Vec<Vec<u8>> {
    vec![vec![1; 1], vec![2, 0, 3, 1]]
}

/// The arguments and environment that the host gives the kernel.
pub fn start_strings(input: &[u8]) -> bool {
    let Some([arguments, environment]) = vm::unpack(input) else {
        return false;
    };
    assert_eq!(
        vm::unpack(&vm::pack(&arguments, &environment)),
        Some([arguments, environment])
    );
    true
}

pub fn packed() -> Vec<Vec<u8>> {
    vec![vm::pack(&[b"program".into(), Vec::new()], &[b"A=b".into()])]
}

/// An enclave overwrites the start of the memory through which it reaches the monitor.
pub fn outbox(input: &[u8]) -> bool {
    // SAFETY: an outbox is atomic integers and padding, so any bytes will do.
    let outbox = unsafe {
        let mut outbox = Box::<Outbox>::new(std::mem::zeroed());
        let length = input.len().min(size_of::<Outbox>());
        input.as_ptr().copy_to((&raw mut *outbox).cast(), length);
        outbox
    };
    let made_sense = outbox.drain(|_, _| {});
    outbox.allow(Amount {
        log: 99,
        output: 99,
    });
    outbox.append(Kind::Stdout, b"more");
    made_sense & outbox.drain(|_, _| {})
}

pub fn outboxes() -> Vec<Vec<u8>> {
    // Two words are written, and the ring's first says that they hold a record of five bytes.
    let mut words = [0_u64; 34];
    (words[1], words[32]) = (2, 5 << 8);
    vec![words.map(u64::to_le_bytes).concat()]
}
