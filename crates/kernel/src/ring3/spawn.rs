//! Starting processes, and copying them.

use alloc::vec::Vec;

use abi::{
    calls::Errno,
    launch::{self, Launch, Program},
    status, vm,
};
use linux_raw_sys::{auxvec::*, general::SIGKILL};
use platform::Exit;
use rand_chacha::ChaCha12Rng;
use rand_core::SeedableRng;
use ring0::{features, tlb};
use shield::Boot;

use super::{
    Ring3,
    areas::Kind,
    pages::{self, Pages},
    window::Window,
};
use crate::{
    heap::out_of_memory,
    memory::{
        space,
        tables::{FORKED, FRAME, Slot, WRITABLE},
    },
    post::Sender,
    proxy::{self, Proxy},
    task::{self, enclave},
};

const HWCAP2_FSGSBASE: u64 = 2;
/// Room for a signal's frame, with AVX-512.
const SIGNAL_STACK: u64 = 3632;

/// Runs the program that the host's first message asks for, in this process.
pub fn first(message: &[u8]) -> ! {
    // What one process tells the next at an `execve` is taken on trust.
    let is_the_hosts = |boot: &Boot| {
        matches!(boot.launch.program, Program::Named(_)) && boot.launch.link.is_none()
    };
    run(read_boot(message).filter(is_the_hosts), &[])
}

fn executed(message: &[u8]) -> ! {
    proxy::start();
    run(read_boot(message), &[])
}

/// Runs a program in this process. `welcome` is the monitor's, if it has one.
pub fn run(boot: Option<Boot>, welcome: &[u8]) -> ! {
    match boot {
        Some(boot) => {
            let platform = Ring3::new(Sender::new(welcome));
            end(match task::has_several_cpus() {
                true => shield::run_on_cores(platform, boot),
                false => shield::run(platform, boot),
            })
        }
        None => task::stop(
            status::MALFORMED_REPLY,
            format_args!("stopped: the host asked for no program that can be understood"),
        ),
    }
}

fn read_boot(message: &[u8]) -> Option<Boot> {
    let [arguments, mut environment] = vm::unpack(message)?;
    let ours = environment.pop()?;
    let launch = serde_json::from_slice(ours.strip_prefix(launch::PREFIX)?).ok()?;
    boot(launch, arguments, environment)
}

pub fn boot(launch: Launch, arguments: Vec<Vec<u8>>, environment: Vec<Vec<u8>>) -> Option<Boot> {
    let ([user, effective_user, group, effective_group], _) =
        proxy::with(|proxy| proxy.inheritance());
    let auxv = [
        (AT_UID, user.into()),
        (AT_EUID, effective_user.into()),
        (AT_GID, group.into()),
        (AT_EGID, effective_group.into()),
        (AT_HWCAP, features::cpuid(1, 0).edx.into()),
        (AT_HWCAP2, HWCAP2_FSGSBASE),
        (AT_CLKTCK, 100),
        (AT_MINSIGSTKSZ, SIGNAL_STACK),
    ];
    // Programs are recorded on the other platform. Here a witness watches.
    launch.record.is_none().then(|| Boot {
        launch,
        arguments,
        environment,
        auxv: auxv.map(|(key, value)| [key.into(), value]).into(),
    })
}

/// Once the shield is done.
pub(super) fn end(exit: Exit) -> ! {
    pages::with(Pages::wind_up);
    task::end(exit)
}

impl Ring3 {
    pub(super) fn fork_process(
        &mut self,
        flags: u32,
        new_enclave: Option<u64>,
    ) -> Result<u32, Errno> {
        self.halt();
        let id = pages::with(|pages| pages.fork(&mut self.core.window, flags, new_enclave))?;
        if id == 0 {
            self.forget_cores();
        }
        Ok(id)
    }

    pub(super) fn exec_process(&mut self, arguments: &[Vec<u8>], environment: &[Vec<u8>]) -> Errno {
        self.change(Pages::wind_up);
        if let Err(errno) = proxy::with(Proxy::exec) {
            return errno;
        }
        let message = vm::pack(arguments, environment);
        if task::spawn(task::owner(), task::line(), executed, &message).is_err() {
            out_of_memory();
        }
        drop(message);
        task::leave()
    }
}

impl Pages {
    /// Plain pages are shared until written. The pager's frames are copied at once, since a copy
    /// on a write would show the write.
    fn fork(
        &mut self,
        window: &mut Window,
        flags: u32,
        new_enclave: Option<u64>,
    ) -> Result<u32, Errno> {
        let (line, id) = proxy::with(|proxy| proxy.fork(task::owner(), flags))?;
        new_enclave.inspect(|&number| enclave::found(number, line));
        // Until the child has them, only this list keeps the shares, so nothing may end this task.
        let mut pages = Vec::with_capacity(self.unseal_plain_pages());
        let release = |pages: &[(u64, u64)]| pages.iter().for_each(|page| space::release(page.1));
        match self
            .share_plain_pages(&mut pages)
            .and_then(|()| task::fork(line))
        {
            Ok(Some(_)) => Ok(id),
            Ok(None) => {
                self.lower.forget();
                for (done, &(page, entry)) in pages.iter().enumerate() {
                    let Some(slot) = self.lower.try_slot(page) else {
                        release(&pages[done..]);
                        out_of_memory()
                    };
                    slot.set(entry);
                }
                window.expose(&mut self.lower);
                proxy::restart();
                pages::RESIDENT.forget_loans();
                self.rng = ChaCha12Rng::from_seed(features::entropy());
                Ok(0)
            }
            Err(errno) => {
                release(&pages);
                line.close(Exit::Signal(SIGKILL as u8));
                Err(errno)
            }
        }
    }

    fn for_each_plain_page(&self, mut visit: impl FnMut(u64, Slot)) {
        for (range, area) in self.areas.iter() {
            if area.kind != Kind::Hidden && !area.is_shared() {
                space::current().for_each(range.clone(), &mut visit);
            }
        }
    }

    /// Gives the count of private plain pages, which are then all in frames.
    fn unseal_plain_pages(&self) -> usize {
        let mut count = 0;
        self.for_each_plain_page(|page, slot| {
            self.unseal(page, slot);
            count += 1;
        });
        count
    }

    /// Gives each of them one more owner, and lists its entry.
    fn share_plain_pages(&self, pages: &mut Vec<(u64, u64)>) -> Result<(), Errno> {
        let mut result = Ok(());
        tlb::withdraw();
        self.for_each_plain_page(|page, slot| match space::share(slot.get() & FRAME) {
            Some(()) => {
                slot.set(slot.get() & !WRITABLE | FORKED);
                pages.push((page, slot.get()));
            }
            None => result = Err(Errno::ENOMEM),
        });
        result
    }
}

pub fn vfork(flags: u32, child: &mut dyn FnMut() -> Exit) -> Result<u32, Errno> {
    if !task::can_lend() {
        return Err(Errno::EAGAIN);
    }
    let (line, id) = proxy::with(|proxy| proxy.fork(task::owner(), flags))?;
    pages::RESIDENT.lend(|| proxy::lend(line, || task::lend(line, child)));
    Ok(id)
}
