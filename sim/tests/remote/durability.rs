//! What a host confirms, and what it publishes.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use ramet_fs::{NewBranches, NewCheckpoint};
use ramet_store::remote::Options;
use ramet_store::waiting::{fetching_nodes_first, without_waiting};

use super::{Host, Memory, machine, noise, start};

/// Two hosts that wait for the bucket. The first has `main` and `try`, and has yet to learn that
/// the second has taken both over.
fn after_a_takeover() -> (Host, Host) {
    let (bucket, old) = start();
    old.fork("main", "try");
    old.sync();
    let new = Host::attach(&bucket, 2);
    for host in [&old, &new] {
        host.volume().set_waits_for_remote(true).unwrap();
    }
    for name in ["main", "try"] {
        new.files(name).reference().take_over().unwrap();
    }
    (old, new)
}

#[test]
fn a_host_confirms_no_write_to_a_ref_that_it_has_lost() {
    for learns_first in [false, true] {
        let (old, new) = after_a_takeover();
        old.put("main/note", b"late");
        if learns_first {
            old.sync();
        }
        for _ in 0..2 {
            assert_eq!(old.files("main").sync().unwrap_err().code(), "read_only");
        }
        // Nothing of this one was lost.
        old.files("try").sync().unwrap();
        new.sync();
        assert_eq!(new.read("main/note"), None);
        old.files("main").reference().take_over().unwrap();
        old.put("main/note", b"again");
        old.files("main").sync().unwrap();
    }
}

#[test]
fn a_host_confirms_no_deletion_of_a_ref_that_it_has_lost_and_no_name_that_another_has() {
    let (old, _new) = after_a_takeover();
    assert_eq!(old.0.delete_refs(&old.volume(), &["try".into()]).unwrap_err().code(), "read_only");

    let (old, new) = after_a_takeover();
    new.fork("main", "fork");
    let fork = NewBranches { names: vec!["fork".into()], ..NewBranches::default() };
    assert_eq!(old.0.branch(&old.files("main"), &fork).unwrap_err().code(), "name_in_use");

    let (old, new) = after_a_takeover();
    let saved = NewCheckpoint { name: Some("saved".into()), ..NewCheckpoint::default() };
    new.0.checkpoint(&new.files("main"), &saved).unwrap();
    assert_eq!(old.0.checkpoint(&old.files("try"), &saved).unwrap_err().code(), "name_in_use");
}

#[test]
fn whatever_bit_has_flipped_all_that_is_published_can_be_read() {
    let mut refusals = 0;
    for seed in 0..40 {
        let (bucket, machine) = (Arc::<Memory>::default(), machine(seed));
        let options =
            Options { parallel: 1, pack_bytes: 100_000, batch_packs: 2, ..Options::default() };
        let writer = Host::on(&machine, &bucket, options);
        writer.0.create_volume("app").unwrap();
        let content = noise(seed, 700_000);
        writer.put("main/file", &content);
        writer.volume().flush().unwrap();
        machine.disk.flip_bit(|path| path.ends_with(".log"));
        match writer.volume().publish() {
            Ok(()) => assert_eq!(Host::attach(&bucket, 99).read("main/file").unwrap(), content),
            Err(error) if error.to_string().contains("cannot be published") => {
                refusals += 1;
                assert!(writer.volume().publication().problem.is_some());
                assert_eq!(bucket.requests_of(|| drop(writer.volume().publish().unwrap_err())), 0);
                writer.remove("main/file");
                writer.sync();
            }
            Err(error) => assert_eq!(error.code(), "damaged"),
        }
    }
    assert!(refusals >= 10, "{refusals}");
}

#[test]
fn a_change_fetches_its_nodes_while_it_holds_no_lock() {
    let (bucket, first) = start();
    first.put("main/file", b"x");
    first.sync();
    let second = Host::attach(&bucket, 2);
    second
        .volume()
        .get("main")
        .unwrap()
        .fork(&NewBranches { names: vec!["try".into()], ..NewBranches::default() })
        .unwrap();
    let files = without_waiting(|| second.files("try"));
    let remove = || files.edit_freeing(|edit| edit.unlink(ramet_fs::Ino::ROOT, b"file"));
    assert_eq!(
        bucket.requests_of(|| assert!(without_waiting(remove).unwrap_err().would_wait())),
        0
    );

    let other = files.clone();
    bucket.before("get", move || drop(without_waiting(|| other.reference().lock()).unwrap()));
    let before = bucket.requests.load(Ordering::SeqCst);
    fetching_nodes_first(remove, ramet_fs::Error::would_wait).unwrap();
    assert!(bucket.requests.load(Ordering::SeqCst) > before);
    assert_eq!(second.read("try/file"), None);
}
