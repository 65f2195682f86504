//! The entry points of `fuzz/`, on seeded mutations of valid inputs.

#![allow(clippy::unwrap_used)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use ramet_store::fuzz::{self, Format};

const MUTATIONS: usize = 10_000;

static LARGEST_ALLOCATION: AtomicUsize = AtomicUsize::new(0);

struct Watched;

// SAFETY: each call is passed on to the system's allocator as it is.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST_ALLOCATION.fetch_max(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller keeps the contract of `alloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the contract of `dealloc`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watched = Watched;

/// Changes a byte, plants a huge length, or cuts. Fields lie near either end of each format.
fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let near = rng.usize(..=bytes.len().min(200));
    let at = if rng.bool() { near } else { bytes.len() - near };
    let replaced = at..bytes.len().min(at + 1);
    match rng.u8(..8) {
        0 => bytes.truncate(at),
        1 => drop(bytes.drain(replaced)),
        2 => drop(bytes.splice(replaced, (0..rng.u8(2..10)).map(|_| 0xff).chain([0x01]))),
        3 => bytes.iter_mut().skip(at).take(4).for_each(|byte| *byte = 0xff),
        4 => bytes[replaced].fill(rng.u8(..)),
        _ => bytes[replaced].iter_mut().for_each(|byte| *byte ^= 1 << rng.u8(..8)),
    }
}

#[test]
fn damaged_input_causes_no_panic_and_no_huge_allocation() {
    let formats: [(&str, Format); 7] = [
        ("record", fuzz::RECORD),
        ("group", fuzz::GROUP),
        ("node", fuzz::NODE),
        ("anchor", fuzz::ANCHOR),
        ("container", fuzz::CONTAINER),
        ("inode", ramet_fs::fuzz::INODE),
        ("manifest", fuzz::MANIFEST),
    ];
    let mut rng = Rng::with_seed(1);
    for (name, format) in formats {
        for sample in (format.samples)().unwrap() {
            (format.parse)(&sample).unwrap();
            let parses = |_: &usize| {
                let mut input = sample.clone();
                (0..rng.u8(1..4)).for_each(|_| mutate(&mut input, &mut rng));
                (format.parse)(&input).is_ok()
            };
            // Both outcomes show that mutations get past the checksums and reach the checks.
            let parsed = (0..MUTATIONS).filter(parses).count();
            assert!((100..MUTATIONS - 100).contains(&parsed), "{name}: {parsed} parsed");
        }
        let largest = LARGEST_ALLOCATION.load(Ordering::Relaxed);
        assert!(largest <= 1 << 20, "{name}: an allocation of {largest} bytes");
    }
}
