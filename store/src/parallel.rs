//! Doing several requests to a bucket at once.

use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::waiting::Patience;

/// Does `work` for each item on up to `threads` threads, the caller's among them, and starts no more after a
/// failure. Returns what was done, in order and with its index, and the first failure.
pub fn each<T: Sync, R: Send, E: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<R, E> + Sync,
) -> (Vec<(usize, R)>, Result<(), E>) {
    let (next, results) = (AtomicUsize::new(0), Mutex::new((Vec::new(), Ok(()))));
    let worker = || {
        while results.lock().1.is_ok() {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(result) = items.get(index).map(&work) else { break };
            match (result, &mut *results.lock()) {
                (Ok(result), (done, _)) => done.push((index, result)),
                (Err(error), (_, outcome @ Ok(()))) => *outcome = Err(error),
                (Err(_), _) => {}
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..threads.min(items.len()) {
            let patience = Patience::current();
            // With fewer threads it only takes longer.
            let _ = std::thread::Builder::new().spawn_scoped(scope, || patience.during(worker));
        }
        worker();
    });
    let (mut done, outcome) = results.into_inner();
    done.sort_by_key(|(index, _)| *index);
    (done, outcome)
}

/// As [`each`], for a caller that needs every result.
pub fn all<T: Sync, R: Send, E: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<R, E> + Sync,
) -> Result<Vec<R>, E> {
    let (done, outcome) = each(items, threads, work);
    outcome.map(|()| done.into_iter().map(|(_, result)| result).collect())
}
