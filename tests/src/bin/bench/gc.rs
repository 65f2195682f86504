//! What gc gives back, and what it costs.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;
use peak_alloc::PeakAlloc;
use ramet_store::Store;
use ramet_tests::Ramet;

use crate::measure::{create_tree, file_path, medians, start, time, time_command};
use crate::report::{Figure, Report, Target};

const BLOCK_BYTES: u64 = 4096;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

/// A file that is written in random blocks.
struct Image {
    file: File,
    blocks: u64,
    rng: Rng,
}

impl Image {
    fn create(path: &Path, mebibytes: u64) -> Self {
        let (file, mut rng, mut chunk) =
            (File::create(path).unwrap(), Rng::with_seed(1), vec![0; 1 << 20]);
        for index in 0..mebibytes {
            rng.fill(&mut chunk);
            file.write_all_at(&chunk, index << 20).unwrap();
        }
        file.sync_all().unwrap();
        Self { file, blocks: (mebibytes << 20) / BLOCK_BYTES, rng }
    }

    fn overwrite_one(&mut self) -> Duration {
        let (mut block, offset) = ([0; 4096], self.rng.u64(..self.blocks) * BLOCK_BYTES);
        self.rng.fill(&mut block);
        time(|| self.file.write_all_at(&block, offset).unwrap())
    }
}

/// By the local disk's own account, without the ballast, which is the fixed overhead.
fn stored(ramet: &Ramet) -> Figure {
    Figure::bytes(stored_bytes(ramet))
}

fn stored_bytes(ramet: &Ramet) -> u64 {
    let du = ramet.try_sh("", "du -sB1 --exclude=ballast store | cut -f1");
    du.stdout.trim().parse().unwrap()
}

pub fn space(report: &mut Report) {
    branches(report);
    let ramet = start();
    ramet.ok("create app");
    let mut image = Image::create(&ramet.path("app/main/image"), 1024);
    let (is_over, began) = (AtomicBool::new(false), std::time::Instant::now());
    let peak = std::thread::scope(|scope| {
        let sample = || {
            std::thread::sleep(Duration::from_millis(250));
            (!is_over.load(Ordering::Relaxed)).then(|| stored_bytes(&ramet))
        };
        let peak = scope.spawn(move || std::iter::from_fn(sample).max().unwrap());
        (0..10 * image.blocks).for_each(|_| _ = image.overwrite_one());
        image.file.sync_all().unwrap();
        is_over.store(true, Ordering::Relaxed);
        peak.join().unwrap()
    });
    println!("  the overwrites took {:.0?}", began.elapsed());
    let live = Figure::bytes(1 << 30);
    report.row(
        "1 GiB overwritten 10 times, at the peak",
        Figure::bytes(peak),
        "the file",
        live,
        Target::Ratio(2.0),
    );
    ramet.ok("gc");
    report.row("the same, after gc", stored(&ramet), "the file", live, Target::Ratio(1.2));
    ramet.ok("verify");
}

fn branches(report: &mut Report) {
    let ramet = start();
    ramet.ok("create app");
    let main = ramet.path("app/main");
    ramet.sh(&main, "head -c 64M /dev/urandom | split -b 16K -d -a 4");
    let (mut rng, mut content) = (Rng::with_seed(1), vec![0; 16 << 10]);
    // In rounds, with main moving on, so that what stays lies between what goes.
    for _ in 0..100 {
        let made = ramet.ok("branch app/main try --count 100");
        for address in made.lines().chain(["app/main"]) {
            rng.fill(&mut content);
            fs::write(ramet.path(address).join(format!("x{:04}", rng.u32(..4096))), &content)
                .unwrap();
        }
        ramet.ok(format!("delete {made}"));
    }
    ramet.ok("gc");
    let what = "10,000 branches made, written, deleted; gc";
    report.row(
        what,
        stored(&ramet),
        "the files of main",
        Figure::bytes(64 << 20),
        Target::Ratio(1.2),
    );
}

/// The daemon's peak cannot show this, since a small gc fits in memory that it has freed before.
fn heap_of_gc(ramet: &Ramet) -> Figure {
    ramet.ok("stop");
    let store = Store::open_dir(&ramet.store()).unwrap();
    let volume = store.volume("app").unwrap();
    HEAP.reset_peak_usage();
    let before = HEAP.current_usage();
    volume.collect().unwrap();
    let added = HEAP.peak_usage() - before;
    drop((volume, store));
    ramet.serve("");
    Figure::bytes(added as u64)
}

pub fn cost(report: &mut Report) {
    let sizes = [1_000_000, 100_000];
    let stores = sizes.map(|files| {
        let ramet = start();
        create_tree(&ramet, "app", files);
        ramet
    });
    let [large, small] = stores.each_ref().map(heap_of_gc);
    report.row(
        "peak heap of a gc, 1,000,000 files",
        large,
        "100,000 files",
        small,
        Target::Ratio(10.0),
    );
    let mut rng = Rng::with_seed(1);
    let [large, small] = medians(5, |contestant, round| {
        let (ramet, files) = (&stores[contestant], sizes[contestant]);
        for _ in 0..files / 1000 {
            fs::write(
                ramet.path("app/main").join(file_path(rng.usize(..files))),
                round.to_string(),
            )
            .unwrap();
        }
        time_command(ramet, "gc")
    });
    report.row(
        "gc after 0.1% changed, 1,000,000 files",
        large,
        "100,000 files",
        small,
        Target::Ratio(10.0),
    );
    write_latency(report, &stores[0]);
}

/// Each round overwrites too little for gc to start by itself, then goes on while a gc runs.
fn write_latency(report: &mut Report, ramet: &Ramet) {
    let mut image = Image::create(&ramet.path("app/main/image"), 256);
    let (mut without, mut during) = (Vec::new(), Vec::new());
    for _ in 0..8 {
        ramet.ok("gc");
        without.extend((0..12_000).map(|_| image.overwrite_one()));
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let outcome = ramet.run("gc");
                is_over.store(true, Ordering::Relaxed);
                outcome.ok();
            });
            while !is_over.load(Ordering::Relaxed) {
                during.push(image.overwrite_one());
            }
        });
    }
    without.sort();
    during.sort();
    for (centile, target) in [(50, Target::None), (99, Target::Ratio(2.0))] {
        let [during, without] = [&during, &without].map(|times| times[times.len() * centile / 100]);
        report.row(
            &format!("4 KiB write during gc, {centile}th centile"),
            during,
            "with no gc",
            without,
            target,
        );
    }
}
