//! Paces uploads to the link. Eight at once on a slow one would share it until none ends in time.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::access::TIMEOUT;

const WIDTH_MAX: usize = 8;
/// After a quick upload one more may run at once, and after a slow one half as many.
const QUICK: Duration = Duration::from_secs(10);
const SLOW: Duration = Duration::from_secs(40);
const LONGEST: Duration = Duration::from_secs(3600);
/// A smaller upload tells nothing of the link, and does not wait for it.
pub const PACED_BYTES: usize = 256 << 10;

struct Pace {
    width: usize,
    running: usize,
    /// What an upload may take. A link that is slow looks like one that hangs, so it doubles after each timeout.
    allowed: Duration,
}

impl Pace {
    /// `took` is `None` after a timeout of `allowed`.
    fn learn(&mut self, took: Option<Duration>, allowed: Duration) {
        self.width = match took {
            None => 1,
            Some(took) if took < QUICK => WIDTH_MAX.min(self.width + 1),
            Some(took) if took > SLOW => self.width.div_ceil(2),
            Some(_) => self.width,
        };
        self.allowed = took.map_or(allowed * 2, |took| took * 3).clamp(TIMEOUT, LONGEST);
    }
}

pub struct Uplink {
    pace: Mutex<Pace>,
    freed: Notify,
}

struct Turn<'a>(&'a Uplink);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.pace.lock().running -= 1;
        self.0.freed.notify_waiters();
    }
}

impl Uplink {
    pub fn new() -> Self {
        Self {
            pace: Mutex::new(Pace { width: WIDTH_MAX, running: 0, allowed: TIMEOUT }),
            freed: Notify::new(),
        }
    }

    /// Runs an upload that has no timeout of its own, when its turn has come.
    pub async fn send<T>(
        &self,
        upload: impl Future<Output = object_store::Result<T>>,
    ) -> object_store::Result<T> {
        let take = || {
            let mut pace = self.pace.lock();
            (pace.running < pace.width).then(|| {
                pace.running += 1;
                (Turn(self), pace.allowed)
            })
        };
        let (_turn, allowed) = loop {
            let freed = self.freed.notified();
            match take() {
                Some(taken) => break taken,
                None => freed.await,
            }
        };
        let began = Instant::now();
        let sent = tokio::time::timeout(allowed, upload).await;
        if !matches!(sent, Ok(Err(_))) {
            self.pace.lock().learn(sent.is_ok().then(|| began.elapsed()), allowed);
        }
        let why = || {
            format!(
                "an upload took over {} s; the next goes alone, and has longer",
                allowed.as_secs()
            )
            .into()
        };
        sent.unwrap_or_else(|_| {
            Err(object_store::Error::Generic { store: "bucket", source: why() })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packs_get_through_a_slow_link_and_a_fast_one_is_filled_again() {
        let mut pace = Pace { width: WIDTH_MAX, running: 0, allowed: TIMEOUT };
        // As many packs of 8 MiB as it allows share the link. True if they end in time.
        let mut round = |megabits: f64| {
            let (took, allowed) =
                (Duration::from_secs_f64(67.0 * pace.width as f64 / megabits), pace.allowed);
            (0..pace.width).for_each(|_| pace.learn((took < allowed).then_some(took), allowed));
            (took < allowed, pace.width)
        };
        assert_eq!([4.0; 3].map(|megabits| round(megabits).0), [false, true, true]);
        assert_eq!([0.2; 5].map(|megabits| round(megabits).0), [false, false, true, true, true]);
        assert_eq!([100.0; 3].map(&mut round)[2], (true, WIDTH_MAX));
    }
}
