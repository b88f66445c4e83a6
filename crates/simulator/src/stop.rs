//! Why the simulator stops a guest. Hardware would stall, or hand the fault to the host.

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stop {
    #[error("the RMP refuses a private access to the shared page at {0:#x}")]
    NotPrivate(u64),
    #[error("the RMP refuses a shared access to the private page at {0:#x}")]
    NotShared(u64),
    #[error("the RMP refuses the page at {0:#x}, whose frame belongs at another address")]
    Misplaced(u64),
    #[error("the RMP does not let VMPL{vmpl} {verb} the page at {page:#x}")]
    Forbidden {
        vmpl: u8,
        verb: &'static str,
        page: u64,
    },
    #[error("the page at {0:#x} is not validated, and no #VC can say so")]
    NotValidated(u64),
    #[error("there is no memory at {0:#x}")]
    NoMemory(u64),
    #[error("{0:#x} is not mapped")]
    NotMapped(u64),
    #[error("PVALIDATE or RMPADJUST of {0:#x}, which is mapped without the C-bit")]
    NoCBit(u64),
    #[error("a #VC with code {0:#x} finds no 64-bit handler")]
    NoHandler(u64),
    #[error("the GHCB at {0:#x} is not the one that this CPU registered")]
    NotRegistered(u64),
    #[error("a request to the host {0}")]
    BadRequest(&'static str),
    #[error("restricted injection refuses the vector {0}")]
    Restricted(u64),
    #[error("the host has read the secret at {0:#x}")]
    Leaked(u64),
    #[error("the save area {0}")]
    BadSaveArea(&'static str),
    #[error("the launch {0}")]
    BadLaunch(&'static str),
    #[error("the guest asked to be ended, for reason {reason} of set {set}")]
    Terminated { set: u64, reason: u64 },
    #[error("the kernel asked to be ended, since {0}")]
    Refused(&'static str),
    #[error("the guest shut down by a triple fault")]
    Shutdown,
    #[error("{0} {1:#x} is not modelled")]
    NotModelled(&'static str, u64),
}

pub type Result<T = ()> = core::result::Result<T, Stop>;

pub(crate) fn ensure(holds: bool, otherwise: Stop) -> Result {
    holds.then_some(()).ok_or(otherwise)
}
