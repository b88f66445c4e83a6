//! Reading clocks through the vDSO, which the runtime has and the program does not.
//!
//! Servers ask the time at every request, and a real system call would often cost a refill too.

use core::ops::Range;

use abi::calls::Sysno;
use linux_raw_sys::auxvec::AT_SYSINFO_EHDR;
use object::{LittleEndian as LE, Object, ObjectSymbol, elf::FileHeader64, read::elf::ElfFile64};

use crate::gate;

type Function = unsafe extern "C" fn(u64, u64) -> i32;

/// The vDSO and its data lie within this distance of its start.
const REACH: u64 = 1 << 20;

#[derive(Default)]
pub struct Clocks {
    base: u64,
    clock_gettime: Option<Function>,
    gettimeofday: Option<Function>,
}

impl Clocks {
    /// # Safety
    /// `auxv` must be the one that Linux gave this process.
    pub unsafe fn find(auxv: &[[u64; 2]]) -> Option<Self> {
        let &[_, base] = auxv
            .iter()
            .find(|[key, _]| *key == u64::from(AT_SYSINFO_EHDR))?;
        // SAFETY: Linux maps a whole ELF file there for good, linked at zero. Its section
        // headers come last.
        let image = unsafe {
            let header = (base as *const FileHeader64<LE>).as_ref()?;
            let sections =
                usize::from(header.e_shnum.get(LE)) * usize::from(header.e_shentsize.get(LE));
            core::slice::from_raw_parts(
                base as *const u8,
                header.e_shoff.get(LE) as usize + sections,
            )
        };
        let file = ElfFile64::<LE>::parse(image).ok()?;
        let function = |name: &str| {
            let symbol = file
                .dynamic_symbols()
                .find(|symbol| symbol.name() == Ok(name))?;
            // SAFETY: both of them take two words and give an `int`.
            Some(unsafe { core::mem::transmute::<u64, Function>(base + symbol.address()) })
        };
        Some(Self {
            base,
            clock_gettime: function("__vdso_clock_gettime"),
            gettimeofday: function("__vdso_gettimeofday"),
        })
    }

    /// Linux may have put the vDSO among the program's addresses, which is about to replace `range`.
    pub fn give_way(&mut self, range: &Range<u64>) {
        if (range.start.saturating_sub(REACH)..range.end + REACH).contains(&self.base) {
            *self = Self::default();
            self.open_gate(false);
        }
    }

    /// Whether the program reads the usual clocks without a stop.
    pub fn open_gate(&self, is_open: bool) {
        let function = self.clock_gettime.filter(|_| is_open);
        // SAFETY: the vDSO stays until `give_way`, which comes while no core runs the program.
        unsafe { gate::read_clocks_by(function.map_or(0, |function| function as usize as u64)) };
    }

    /// The reply to a call, if it is one that needs no kernel.
    ///
    /// # Safety
    /// As for [`linux::sys::raw`].
    #[inline]
    pub unsafe fn answer(&self, &[number, first, second, ..]: &[u64; 7]) -> Option<i64> {
        let function = if number == Sysno::gettimeofday as u64 {
            self.gettimeofday
        } else {
            // Linux gives an error for a null pointer, where the vDSO would fault.
            self.clock_gettime
                .filter(|_| number == Sysno::clock_gettime as u64 && second != 0)
        }?;
        // SAFETY: the caller's promise.
        Some(unsafe { function(first, second) }.into())
    }
}
