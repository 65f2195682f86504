//! Reads at fork depth 1,000 against depth 1.
//!
//! Both branches get the same 1,000 changes: one in a single generation, the other with a fork before each.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Advice, fadvise};

use crate::measure::{create_tree, file_path, medians, start, time};
use crate::report::{Report, Target};

const DEPTH: usize = 1000;
const FILES: usize = 2000;
const BLOCK: usize = 4096;
const BLOCKS: u64 = 16_384;

pub fn run(report: &mut Report) {
    let ramet = start();
    create_tree(&ramet, "app", FILES);
    ramet.sh(
        ramet.path("app/main"),
        &format!("head -c {} /dev/urandom > data", BLOCKS * BLOCK as u64),
    );
    ramet.ok("branch app/main shallow");
    let mut parent = "main".to_owned();
    for level in 1..=DEPTH {
        let name = format!("level-{level}");
        ramet.ok(format!("branch app/{parent} {name}"));
        for branch in ["shallow", &name] {
            change(&ramet.path("app").join(branch), level);
        }
        parent = name;
    }
    ramet.sh(
        "",
        &format!("cp -a store.mnt/app/shallow local && diff -r local store.mnt/app/{parent}"),
    );
    let roots =
        [ramet.path("app").join(parent), ramet.path("app/shallow"), ramet.dir().join("local")];

    for (what, read) in [
        ("4 KiB random reads, each", random_reads as fn(&Path) -> _),
        ("small files, each", small_files),
    ] {
        let [deep, shallow, local] = medians(15, |contestant, _| {
            // A new daemon and a new mount have nothing cached.
            ramet.restart();
            read(&roots[contestant])
        });
        report.row(
            &format!("{what}, at depth 1,000"),
            deep,
            "depth 1",
            shallow,
            Target::Ratio(1.2),
        );
        report.row(
            &format!("{what}, at depth 1,000"),
            deep,
            "local disk, cached",
            local,
            Target::None,
        );
    }
}

fn change(root: &Path, level: usize) {
    let mut random = fastrand::Rng::with_seed(level as u64);
    let mut block = [0; BLOCK];
    random.fill(&mut block);
    let data = File::options().write(true).open(root.join("data")).unwrap();
    data.write_all_at(&block, random.u64(..BLOCKS) * BLOCK as u64).unwrap();
    fs::write(root.join(file_path(random.usize(..FILES))), &block[..100]).unwrap();
}

fn random_reads(root: &Path) -> Duration {
    const READS: u32 = 4000;
    let data = File::open(root.join("data")).unwrap();
    fadvise(&data, 0, None, Advice::Random).unwrap();
    let mut blocks: Vec<u64> = (0..BLOCKS).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut blocks);
    let mut buffer = [0; BLOCK];
    let read = |&block: &u64| data.read_exact_at(&mut buffer, block * BLOCK as u64).unwrap();
    time(|| blocks[..READS as usize].iter().for_each(read)) / READS
}

fn small_files(root: &Path) -> Duration {
    let read = |number| assert_eq!(fs::read(root.join(file_path(number))).unwrap().len(), 100);
    time(|| (0..FILES).for_each(read)).div_f64(FILES as f64)
}
