//! The SVSM's core protocol: what Linux cannot do for itself below VMPL0.

use abi::layout::PAGE_SIZE;
use ring0::{
    cpus,
    lower::{self, Page},
};
use snp::{
    rights::failure::SIZE_MISMATCH,
    svsm::{
        CORE, CREATE_CPU, DELETE_CPU, MOVE_CALLING_AREA, QUERY_PROTOCOL, Refusal, VALIDATE,
        entry::{IS_LARGE, MAY_BE_UNCHANGED, VALIDATES},
    },
};

use super::{
    callers::{CALLERS, Caller, Words},
    owners::{OWNERS, Owner, Owners},
};

pub const VERSION: u32 = 1;

pub fn serve(number: u32, mut words: Words) -> Result<Words, Refusal> {
    let (owners, [first, second, third, _]) = (&mut *OWNERS.get(), words);
    match number {
        MOVE_CALLING_AREA => move_calling_area(owners, first)?,
        VALIDATE => validate_list(owners, first)?,
        CREATE_CPU => create_cpu(owners, first, second, third as u32 as usize)?,
        DELETE_CPU => delete_cpu(owners, first)?,
        QUERY_PROTOCOL => {
            let is_served = [(first >> 32) as u32, first as u32] == [CORE, VERSION];
            words[0] = u64::from(is_served) * (u64::from(VERSION) << 32 | u64::from(VERSION));
        }
        _ => return Err(Refusal::CALL),
    }
    Ok(words)
}

fn move_calling_area(owners: &Owners, page: u64) -> Result<(), Refusal> {
    owners.demand(page, Owner::Linux)?;
    if let Some(caller) = &mut CALLERS.get().all[cpus::index()] {
        caller.calling_area = page;
    }
    owners.write(page, 0_u8)
}

/// The list starts with its length and the number of the next entry, and lies in one page.
fn validate_list(owners: &mut Owners, list: u64) -> Result<(), Refusal> {
    let [count, next, ..] = owners
        .read::<u64>(list)
        .map(|head| [head as u16, (head >> 16) as u16])?;
    let fits = list % PAGE_SIZE + 8 + 8 * u64::from(count) <= PAGE_SIZE;
    (fits && next < count)
        .then_some(())
        .ok_or(Refusal::PARAMETER)?;
    (next..count).try_for_each(|index| {
        validate(owners, owners.read(list + 8 + 8 * u64::from(index))?)?;
        owners.write(list + 2, index + 1)
    })
}

/// The table decides what is validated, and not the RMP. If one page had two validated frames, the
/// host could have the one wiped and the other granted.
fn validate(owners: &mut Owners, entry: u64) -> Result<(), Refusal> {
    let page = Page {
        address: entry - entry % PAGE_SIZE,
        is_large: entry & IS_LARGE != 0,
    };
    if (entry % PAGE_SIZE) & !(IS_LARGE | VALIDATES | MAY_BE_UNCHANGED) != 0
        || !page.address.is_multiple_of(page.bytes())
    {
        return Err(Refusal::PARAMETER);
    }
    let (before, after) = match entry & VALIDATES {
        0 => (Owner::Linux, Owner::Host),
        _ => (Owner::Host, Owner::Linux),
    };
    let may_change = |address| [before, after].contains(&owners.of(address));
    // The first test keeps the parts from wrapping around.
    if !may_change(page.address) || !page.parts().all(may_change) {
        return Err(Refusal::ADDRESS);
    }
    let is_all = |owner| page.parts().all(|part| owners.of(part) == owner);
    if is_all(after) {
        return (entry & MAY_BE_UNCHANGED != 0)
            .then_some(())
            .ok_or(Refusal::UNCHANGED);
    }
    // SAFETY: the page is Linux's, and the table says whether it is validated.
    let outcome = unsafe {
        match after {
            // Linux then asks for each part.
            _ if !is_all(before) => Err(SIZE_MISMATCH),
            Owner::Linux => lower::validate(page),
            _ => lower::invalidate(page),
        }
    };
    outcome.map_err(Refusal::of_instruction)?;
    owners.set(page, after);
    Ok(())
}

/// Linux then has the host start it.
fn create_cpu(
    owners: &mut Owners,
    save_area: u64,
    calling_area: u64,
    cpu: usize,
) -> Result<(), Refusal> {
    owners.demand(save_area, Owner::Linux)?;
    owners.demand(calling_area, Owner::Linux)?;
    let mut callers = CALLERS.get();
    let is_possible = cpu < callers.count && save_area != calling_area;
    // SAFETY: it is Linux's, and from now on `Owners` writes nothing there.
    if !is_possible || !unsafe { lower::make_save_area(save_area) } {
        return Err(Refusal::PARAMETER);
    }
    owners.set(Page::small(save_area), Owner::Cpu);
    callers.all[cpu] = Some(Caller {
        save_area,
        calling_area,
    });
    Ok(())
}

fn delete_cpu(owners: &mut Owners, save_area: u64) -> Result<(), Refusal> {
    owners.demand(save_area, Owner::Cpu)?;
    // SAFETY: `create_cpu` has made it.
    unsafe { lower::unmake_save_area(save_area) }.map_err(Refusal::of_instruction)?;
    owners.set(Page::small(save_area), Owner::Linux);
    for caller in &mut CALLERS.get().all {
        caller.take_if(|caller| caller.save_area == save_area);
    }
    Ok(())
}
