//! From the kernel's first stack to the shield.

use abi::launch;
use linux::{
    first_stack::FirstStack,
    spawn,
    sys::{self, abort},
};
use shield::Boot;

use crate::{clocks::Clocks, entropy, process::Process};

/// Runs the program that the launcher asked for.
///
/// # Safety
/// `stack` must be the stack pointer that the process started with.
pub unsafe extern "C" fn start(stack: *const u64) -> ! {
    sys::scatter_own(entropy::word());
    // SAFETY: the caller's promise.
    let boot = into_boot(unsafe { FirstStack::read(stack, 1) });
    let Some(boot) = boot else {
        abort(format_args!(
            "this is pageblind's runtime; use `pageblind run`"
        ))
    };
    // SAFETY: it came from the first stack.
    let clocks = unsafe { Clocks::find(&boot.auxv) };
    match Process::new(
        clocks.unwrap_or_default(),
        boot.launch.link,
        boot.launch.tlb,
    ) {
        Ok(process) => spawn::end(shield::run_on_cores(process, boot)),
        Err(errno) => abort(format_args!("cannot start: {errno}")),
    }
}

fn into_boot(mut first: FirstStack) -> Option<Boot> {
    let ours = first.environment.pop()?;
    Some(Boot {
        launch: serde_json::from_slice(ours.strip_prefix(launch::PREFIX)?).ok()?,
        arguments: first.arguments,
        environment: first.environment,
        auxv: first.auxv,
    })
}
