//! Eviction, gc, `verify` and quotas, where the bucket holds the data.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use ramet_fs::{Ino, NewInode};
use ramet_sim::Fault;
use ramet_store::remote::Options;

use super::{Host, Memory, create, machine, noise, start};

const FILE_BYTES: usize = 256 << 10;

/// Changes one byte of a file's data in the bucket.
fn damage(bucket: &Memory, content: &[u8]) {
    let needle = &content[content.len() / 2..][..16];
    let mut objects = bucket.objects.lock();
    let mut found = objects.values_mut().filter_map(|bytes| {
        let at = bytes.windows(needle.len()).position(|window| window == needle)?;
        Some(&mut bytes[at])
    });
    *found.next().unwrap() ^= 1;
}

fn damaged_paths(host: &Host) -> Vec<String> {
    let damage = host.0.verify("app").unwrap().damage;
    damage.into_iter().map(|damage| String::from_utf8(damage.path.unwrap()).unwrap()).collect()
}

#[test]
fn evicted_data_that_is_condemned_while_it_is_being_published_again_is_kept() {
    let (bucket, a) = start();
    let content = noise(1, FILE_BYTES);
    a.put("main/file", &content);
    a.sync();
    let b = Host::attach(&bucket, 2);
    b.fork("main", "holder");
    b.sync();
    let reader = a.files("main").tree().unwrap();
    a.remove("main/file");
    for seed in [2, 3] {
        a.put("main/junk", &noise(seed, 4096));
        a.sync();
    }
    a.volume().evict(u64::MAX).unwrap();
    assert!(b.volume().collect_remote().unwrap().condemned_bytes > 0);

    let old = reader.resolve(Ino::ROOT, b"file").unwrap();
    let main = a.files("main");
    let new = create(&main, b"back");
    let size = reader.inode(old).unwrap().size;
    assert_eq!(main.edit(|edit| edit.copy(&reader, old, 0..size, new, 0)).unwrap(), size);
    drop(reader);
    // The file's pack is condemned just as the first host acknowledges the junk's.
    let collector = b.clone();
    bucket.before("create", move || {
        collector.delete("holder");
        assert!(collector.volume().collect_remote().unwrap().condemned_bytes > FILE_BYTES as u64);
    });
    [&a, &b, &a].into_iter().for_each(Host::sync);
    assert!(Host::attach(&bucket, 3).read("main/back").unwrap() == content);
}

#[test]
fn a_host_that_is_cut_off_evicts_nothing() {
    let (bucket, a) = start();
    let content = noise(1, FILE_BYTES);
    a.put("main/file", &content);
    a.sync();
    let b = Host::attach(&bucket, 2);
    b.0.store().remote().unwrap().forget(a.0.store().remote().unwrap().host()).unwrap();
    b.remove("main/file");
    assert!(b.volume().collect_remote().unwrap().stored_bytes < 4096);
    a.volume().evict(u64::MAX).unwrap();
    assert!(a.read("main/file").unwrap() == content);
}

#[test]
fn verify_names_a_file_that_is_damaged_in_the_bucket_behind_any_local_copy() {
    let (bucket, writer) = start();
    let content = noise(1, FILE_BYTES);
    writer.put("main/bad", &content);
    writer.put("main/good", &noise(2, FILE_BYTES));
    writer.sync();
    writer.put("main/unpublished", b"x");
    let reader = Host::attach(&bucket, 2);
    assert!(damaged_paths(&writer).is_empty() && damaged_paths(&reader).is_empty());
    damage(&bucket, &content);
    assert_eq!([damaged_paths(&writer), damaged_paths(&reader)], [["/bad"], ["/bad"]]);

    writer.put("main/bad", &writer.read("main/bad").unwrap());
    writer.sync();
    writer.volume().evict(u64::MAX).unwrap();
    reader.sync();
    assert!(damaged_paths(&writer).is_empty() && damaged_paths(&reader).is_empty());
}

#[test]
fn a_bucket_that_is_down_is_not_taken_for_damage() {
    let (bucket, a) = start();
    a.put("main/file", &noise(1, FILE_BYTES));
    a.sync();
    let b = Host::attach(&bucket, 2);
    b.read("main/file").unwrap();
    bucket.is_down.store(true, Ordering::SeqCst);
    assert_eq!(b.0.verify("app").unwrap_err().code(), "remote");
    assert!(b.read("main/file").is_some(), "the cache is kept");

    bucket.is_down.store(false, Ordering::SeqCst);
    let failing = bucket.clone();
    bucket.before("get", move || failing.is_down.store(true, Ordering::SeqCst));
    assert_eq!(b.0.verify("app").unwrap_err().code(), "remote");
}

#[test]
fn a_damaged_pack_does_not_stop_gc_in_the_bucket() {
    let (bucket, a) = start();
    let dead = noise(1, 4 * FILE_BYTES);
    a.put("main/dead", &dead);
    a.put("main/kept", b"in a sparse pack");
    a.sync();
    a.put("main/later", &noise(2, FILE_BYTES));
    a.sync();
    damage(&bucket, &dead);
    a.remove("main/dead");
    a.remove("main/later");
    assert!(a.volume().collect_remote().unwrap().freed_bytes > FILE_BYTES as u64 / 2);
    assert_eq!(Host::attach(&bucket, 2).read("main/kept").unwrap(), b"in a sparse pack");
}

#[test]
fn unique_bytes_are_the_same_wherever_the_data_lies() {
    let (bucket, a) = start();
    a.put("main/shared", &noise(1, FILE_BYTES));
    a.fork("main", "try");
    a.put("try/own", &noise(2, FILE_BYTES));
    a.sync();
    let expected = [(a.files("try").reference().id(), FILE_BYTES as u64)].into();
    a.volume().evict(u64::MAX).unwrap();
    assert!(a.volume().stored_bytes() < FILE_BYTES as u64 / 2);
    for host in [a, Host::attach(&bucket, 2)] {
        assert_eq!(host.volume().unique_bytes().unwrap(), expected);
    }
}

#[test]
fn a_quota_bounds_the_local_disk_and_stops_neither_publishing_nor_following() {
    let (bucket, a) = start();
    let b = Host::attach(&bucket, 2);
    b.fork("main", "try");
    b.put("try/file", &noise(1, 4 * FILE_BYTES));
    b.sync();
    a.volume().set_quota(Some(FILE_BYTES as u64)).unwrap();
    a.put("main/file", &noise(2, 2 * FILE_BYTES));
    let main = a.files("main");
    let create = || main.edit(|edit| edit.create(Ino::ROOT, b"more", NewInode::file(0o644)));
    assert_eq!(create().unwrap_err().code(), "quota");
    [&a, &b].into_iter().for_each(Host::sync);
    assert!(a.read("try/file").is_some() && b.read("main/file").is_some());
    a.volume().evict(u64::MAX).unwrap();
    create().unwrap();
}

#[test]
fn a_volume_that_has_stopped_does_not_keep_the_others_from_being_evicted() {
    let options = Options { parallel: 1, cache_bytes: Some(64 << 10), ..Options::default() };
    let machine = machine(1);
    let host = Host::on(&machine, &Arc::default(), options);
    let side = host.0.create_volume("side").unwrap();
    side.write(create(&side, b"file"), 0, &noise(1, 2 * FILE_BYTES)).unwrap();
    host.0.create_volume("app").unwrap();
    host.put("main/larger", &noise(2, 8 * FILE_BYTES));
    machine.disk.schedule(Fault::Sync, 0);
    assert_eq!(host.volume().sync().unwrap_err().code(), "stopped");
    assert!(!host.0.store().remote().unwrap().cycle(1));
    assert!(side.volume().stored_bytes() < FILE_BYTES as u64);
}

#[test]
fn local_gc_does_not_ask_a_bucket_that_is_down_about_each_extent() {
    let (bucket, a) = start();
    let main = a.files("main");
    let ino = create(&main, b"sparse");
    let write = |block: u64| main.write(ino, block * 8192, &noise(block, 4096)).unwrap();
    (0..30).for_each(write);
    a.sync();
    a.volume().evict(u64::MAX).unwrap();
    // The tree's one leaf is on this host again, and `verify` drops the indexes of the packs.
    write(30);
    let failing = bucket.clone();
    bucket.before("get", move || failing.is_down.store(true, Ordering::SeqCst));
    assert_eq!(a.0.verify("app").unwrap_err().code(), "remote");
    let requests = bucket.requests_of(|| _ = a.volume().collect().unwrap());
    assert!(requests < 5, "{requests} requests");
}

#[test]
fn a_writer_on_a_full_disk_does_not_wait_for_a_publisher_that_has_ended() {
    let machine = machine(1);
    let host = Host::on(&machine, &Arc::default(), Options { parallel: 1, ..Options::default() });
    let main = host.0.create_volume("app").unwrap();
    let ino = create(&main, b"file");
    let worker = host.0.store().start_remote().unwrap();
    // Its first cycle is over by then, and it sleeps until the next.
    std::thread::sleep(Duration::from_millis(300));
    drop(worker);
    machine.disk.leave_free(Some(0));
    let (began, content) = (Instant::now(), noise(1, FILE_BYTES));
    let mut offsets = (0..).step_by(FILE_BYTES).take(64);
    let refused = offsets.find_map(|offset| main.write(ino, offset, &content).err());
    assert_eq!(refused.unwrap().code(), "no_space");
    assert!(began.elapsed() < Duration::from_secs(60));
}

#[test]
fn a_damaged_full_manifest_does_not_keep_a_host_from_attaching() {
    let (bucket, options) =
        (Arc::<Memory>::default(), Options { parallel: 1, full_every: 3, ..Options::default() });
    let a = Host::with_options(&bucket, 1, options);
    a.0.create_volume("app").unwrap();
    let mut damaged = Vec::new();
    // The first has only deltas before it, and by the third some of those are deleted.
    for round in 0..12 {
        a.put("main/file", &noise(round, 100));
        a.sync();
        let mut objects = bucket.objects.lock().clone();
        let newest = objects.iter_mut().rfind(|(key, _)| key.ends_with(".full"));
        let Some((key, bytes)) = newest else { continue };
        bytes[40] ^= 1;
        damaged.push(key.clone());
        let copy = Arc::new(Memory { objects: objects.into(), ..Memory::default() });
        assert_eq!(Host::attach(&copy, 2).read("main/file").unwrap(), noise(round, 100));
    }
    damaged.dedup();
    assert!(damaged.len() >= 3, "{damaged:?}");
}

#[test]
fn after_two_minutes_of_failures_the_next_cycle_publishes_all() {
    let (machine, bucket) = (machine(1), Arc::<Memory>::default());
    let a = Host::on(&machine, &bucket, Options { parallel: 1, ..Options::default() });
    a.0.create_volume("app").unwrap();
    a.sync();
    let remote = a.0.store().remote().unwrap();
    bucket.is_down.store(true, Ordering::SeqCst);
    for cycle in 1..=60 {
        a.put(&format!("main/{cycle}"), &noise(cycle, 100));
        a.volume().sync().unwrap();
        assert!(!remote.cycle(cycle));
        machine.wait(Duration::from_secs(2));
    }
    bucket.is_down.store(false, Ordering::SeqCst);
    assert!(remote.cycle(61));
    let b = Host::attach(&bucket, 2);
    assert!((1..=60).all(|cycle| b.read(&format!("main/{cycle}")) == Some(noise(cycle, 100))));
}
