//! How large a hot tier this CPU's TLBs hold.

mod claim;
mod timing;

use std::{fs, io, path::Path, sync::OnceLock};

use abi::tlb::{SETS, TlbRoom};
use timing::Kind;

/// Less would hide next to nothing. Timing finds less only on a CPU that it does not understand.
const LEAST: TlbRoom = TlbRoom {
    code: 2,
    data: 4,
    both: 6,
};

/// Measured once a boot, and kept in this build's `cache` folder if there is one.
pub fn room(cache: Option<&Path>) -> TlbRoom {
    static MEASURED: OnceLock<TlbRoom> = OnceLock::new();
    let boot = crate::machine::boot_id().map(String::from);
    let file = cache.filter(|_| boot.is_some()).map(|at| at.join("tlb"));
    let kept = (file.iter()).find_map(|file| serde_json::from_slice(&fs::read(file).ok()?).ok());
    if let Some((_, room)) = kept.filter(|(then, _): &(Option<String>, _)| *then == boot) {
        return room;
    }
    let room = *MEASURED.get_or_init(|| measure().unwrap_or(LEAST));
    if let (Some(file), Ok(text)) = (file, serde_json::to_vec(&(boot, room))) {
        // A reader that meets half a file measures for itself.
        _ = fs::write(file, text);
    }
    room
}

/// Of what timing finds within CPUID's claim, a quarter is left for Linux and the runtime.
fn measure() -> io::Result<TlbRoom> {
    let claim = claim::claim();
    let ways = |kind, entries: u32| {
        timing::ways(kind, (entries / SETS).max(1) as u8).map(|held| held - held / 4)
    };
    let data = ways(Kind::Data, claim.data)?.max(LEAST.data);
    let code = ways(Kind::Code, claim.code)?.max(LEAST.code);
    Ok(match claim.shared {
        true => TlbRoom {
            code: code.min(data - 2),
            data,
            both: data,
        },
        false => TlbRoom {
            code,
            data,
            both: code + data,
        },
    })
}
