//! Work in parts, on as many cores as there are. No result depends on how many that is.

use alloc::vec::Vec;
use core::ops::Range;

use spin::Mutex;

/// Calls a job at once on this core and on any others, and returns when all those calls have.
pub type Team<'a> = &'a dyn Fn(&(dyn Fn() + Sync));

pub const ALONE: Team = &|job| job();

/// Gives the result of `work` for each part, in their order.
pub fn share<P: Send, T: Send>(
    team: Team,
    parts: impl IntoIterator<Item = P>,
    work: impl Fn(P) -> T + Sync,
) -> Vec<T> {
    let parts = Vec::from_iter(parts);
    if parts.len() < 2 {
        return parts.into_iter().map(work).collect();
    }
    let done = Mutex::new(Vec::from_iter(parts.iter().map(|_| None)));
    let parts = Mutex::new(parts.into_iter().enumerate());
    let take = || parts.lock().next();
    team(&|| {
        while let Some((index, part)) = take() {
            let result = work(part);
            done.lock()[index] = Some(result);
        }
    });
    done.into_inner().into_iter().flatten().collect()
}

/// The same for `parts` of `items`, which cover them in order. `work` also gets the first's index.
pub fn share_out<I: Send, T: Send>(
    team: Team,
    mut items: &mut [I],
    parts: &[Range<usize>],
    work: impl Fn(usize, &mut [I]) -> T + Sync,
) -> Vec<T> {
    let parts =
        (parts.iter()).map_while(|part| Some((part.start, items.split_off_mut(..part.len())?)));
    share(team, parts, |(start, items)| work(start, items))
}
