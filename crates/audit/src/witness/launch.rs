//! QEMU's command line for the witness.

use std::{
    io,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStringExt, net::UnixStream},
    },
    path::{self, Path},
};

use abi::vm::machine::{HANDLER_BYTES, INTERRUPTS, WINDOW};
use launcher::{KERNEL, WITNESS, memory_file, vm};
use object::{Object, ObjectSymbol, read::elf::ElfFile64};
use observe::witness::{Brief, Entries};

use super::Witness;

/// The VM, and the socket on which its witness reports.
pub fn vm(witness: &Witness) -> io::Result<(vm::Vm, UnixStream)> {
    let brief = Brief {
        cue: witness.cue.clone(),
        phases: witness.phases.clone(),
        tlb: witness.tlb,
        tells_truth: witness.tells_truth,
        kernel: entries().ok_or_else(|| io::Error::other("the kernel has no symbols"))?,
    };
    let (ours, theirs) = UnixStream::pair()?;
    let files = vec![
        memory_file(WITNESS)?,
        memory_file(&serde_json::to_vec(&brief)?)?,
        OwnedFd::from(theirs).into(),
    ];
    let [plugin, brief] = [0, 1].map(vm::Witness::path);
    let (reports, seed) = (vm::Witness::descriptor(2), witness.seed);
    // The timer keeps real time, in which this VM is hundreds of times too slow.
    let line =
        format!("-plugin {plugin},brief={brief},reports={reports} -seed {seed} -machine pit=off");
    let vm = vm::Vm {
        memory: witness.vm.memory,
        allowance: witness.vm.balloon,
        insecure_no_colours: witness.vm.insecure_no_colours,
        witness: Some(vm::Witness {
            files,
            arguments: line.split(' ').map(String::from).collect(),
        }),
        ..vm::Vm::default()
    };
    Ok((vm, ours))
}

pub fn absolute(path: &Path) -> io::Result<Vec<u8>> {
    Ok(path::absolute(path)?.into_os_string().into_vec())
}

fn entries() -> Option<Entries> {
    let image: ElfFile64 = ElfFile64::parse(KERNEL).ok()?;
    let address = |name| Some(image.symbol_by_name(name)?.address());
    let handlers = address("pageblind_stubs")?;
    let handler = |vector| handlers + vector * HANDLER_BYTES;
    Some(Entries {
        ring3: address("pageblind_enter")?,
        interrupts: handler(INTERRUPTS.start)..handler(INTERRUPTS.end),
        refill: WINDOW + (address("pageblind_refill")? - address("pageblind_window")?),
    })
}
