//! How many requests the common jobs take.

use ramet_fs::{Ino, NewInode};
use ramet_store::remote::Options;

use super::{Host, noise, start};

#[test]
fn ten_thousand_small_files_are_published_and_forked_in_a_few_requests() {
    let (bucket, a) = start();
    let main = a.files("main");
    for batch in 0..100 {
        let create = |edit: &mut ramet_fs::Edit, number: u64| {
            let name = number.to_string();
            let (ino, _) = edit.create(Ino::ROOT, name.as_bytes(), NewInode::file(0o644))?;
            edit.write(ino, 0, &noise(number, 1000))
        };
        main.edit(|edit| (0..100).try_for_each(|index| create(edit, batch * 100 + index))).unwrap();
    }
    assert!(bucket.requests_of(|| a.sync()) < 50);
    let first_read = bucket.requests_of(|| {
        let b = Host::attach(&bucket, 2);
        b.fork("main", "try");
        assert_eq!(b.read("try/4711").unwrap(), noise(4711, 1000));
    });
    assert!(first_read <= 15, "{first_read} requests");
}

#[test]
fn a_sequential_reader_is_fetched_ahead_of_in_merged_ranges() {
    const PIECE_BYTES: usize = 16 << 10;
    let (bucket, a) = start();
    let content = noise(1, 1024 * PIECE_BYTES);
    a.put("main/file", &content);
    a.sync();
    let b = Host::with_options(&bucket, 2, Options { chunk_bytes: 64 << 10, ..Options::default() });
    let tree = b.files("main").tree().unwrap();
    let ino = tree.resolve(Ino::ROOT, b"file").unwrap();
    let requests = bucket.requests_of(|| {
        for (offset, piece) in (0..).step_by(PIECE_BYTES).zip(content.chunks(PIECE_BYTES)) {
            assert!(tree.read(ino, offset, PIECE_BYTES).unwrap() == piece);
        }
    });
    assert!(requests < 256 / 3, "{requests} requests for 256 chunks");
}

#[test]
fn a_thousand_idle_volumes_take_few_requests_and_a_change_is_still_heard_at_once() {
    let (bucket, a) = start();
    for number in 1..1000 {
        a.0.create_volume(&format!("idle-{number}")).unwrap();
    }
    let cycle = |host: &Host, number| assert!(host.0.store().remote().unwrap().cycle(number));
    cycle(&a, 1);
    let b = Host::attach(&bucket, 2);
    (2..10).for_each(|number| [&b, &a].into_iter().for_each(|host| cycle(host, number)));
    assert!(a.0.store().open_volumes().iter().all(|volume| volume.is_shared()));
    // A cycle takes two seconds.
    let requests = bucket.requests_of(|| (10..70).for_each(|number| cycle(&b, number)));
    assert!(requests < 2 * 120, "{requests}");

    a.put("main/file", b"told");
    cycle(&a, 70);
    cycle(&b, 70);
    assert_eq!(b.read("main/file").unwrap(), b"told");

    // Another host writes over the news with what it had read before.
    let stale = bucket.objects.lock()["news"].clone();
    a.put("main/file", b"told again");
    cycle(&a, 71);
    bucket.objects.lock().insert("news".into(), stale);
    cycle(&a, 72);
    cycle(&b, 72);
    assert_eq!(b.read("main/file").unwrap(), b"told again");

    // A host that dies before it has told is heard in the volume's turn.
    a.put("main/file", b"untold");
    a.sync();
    (73..573).for_each(|number| cycle(&b, number));
    assert_eq!(b.read("main/file").unwrap(), b"untold");
}
