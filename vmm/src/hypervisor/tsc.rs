//! The rate of the host's time-stamp counter.
//!
//! An emulated guest keeps time by that counter, and `microvm` has no timer to calibrate it against.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

const SPAN: Duration = Duration::from_millis(20);
const SAMPLES: usize = 16;

/// Measured once.
pub fn rate_khz() -> u128 {
    static RATE_KHZ: OnceLock<u128> = OnceLock::new();
    *RATE_KHZ.get_or_init(|| {
        let (began, first) = sample();
        std::thread::sleep(SPAN);
        let (ended, last) = sample();
        u128::from(last.saturating_sub(first)) * 1_000_000 / (ended - began).as_nanos().max(1)
    })
}

/// An instant and the counter's value then: of several tries, the one that was least interrupted.
fn sample() -> (Instant, u64) {
    let read = || {
        let (before, ticks) = (Instant::now(), ticks());
        (before.elapsed(), before, ticks)
    };
    let (_, instant, ticks) = (1..SAMPLES).fold(read(), |best, _| best.min(read()));
    (instant, ticks)
}

#[cfg(target_arch = "x86_64")]
fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// No machine runs here.
#[cfg(not(target_arch = "x86_64"))]
fn ticks() -> u64 {
    0
}
