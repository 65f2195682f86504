//! Promotes and bases, between refs of different hosts.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use ramet_fs::NewCheckpoint;
use ramet_fs::merge::{Method, Promote};

use super::{Host, Memory, start};

/// The first host has `main` with the file `note`, and the second has its fork `try`.
fn pair() -> (Arc<Memory>, Host, Host) {
    let (bucket, a) = start();
    a.put("main/note", b"0");
    a.sync();
    let b = Host::attach(&bucket, 2);
    assert_eq!(b.volume().refs().len(), 1);
    b.fork("main", "try");
    settle(&a, &b);
    (bucket, a, b)
}

fn settle(a: &Host, b: &Host) {
    [a, b, a, b, a].into_iter().for_each(Host::sync);
}

#[track_caller]
fn promote(host: &Host, source: &str, target: &str) -> Method {
    let done = host.0.promote(&host.files(source), &host.files(target), &Promote::default());
    let done = done.unwrap();
    assert_eq!(done.conflicts, []);
    done.method
}

#[test]
fn each_promote_of_another_hosts_branch_takes_what_changed_since_the_last() {
    let (_bucket, a, b) = pair();
    b.put("try/unwanted", b"x");
    for round in [b"1", b"2", b"3"] {
        b.put("try/note", round);
        settle(&a, &b);
        promote(&a, "try", "main");
        assert_eq!(a.read("main/note").unwrap(), round);
        assert_eq!(a.read("main/unwanted").is_some(), round == b"1");
        if round == b"1" {
            a.remove("main/unwanted");
        }
        a.0.collect(&a.volume(), true).unwrap();
    }
    assert_eq!(promote(&a, "try", "main"), Method::UpToDate);
    // Two branches, the base, and the last promote.
    assert_eq!(a.volume().refs().len(), 4, "{:#?}", a.volume().refs());

    a.files("try").reference().take_over().unwrap();
    settle(&a, &b);
    a.put("try/note", b"4");
    promote(&a, "try", "main");
    a.delete("try");
    a.0.collect(&a.volume(), true).unwrap();
    settle(&a, &b);
    assert_eq!((a.read("main/note").unwrap(), a.volume().refs().len()), (b"4".into(), 1));
}

#[test]
fn a_fork_and_another_hosts_main_are_promoted_into_each_other_in_turn() {
    let (_bucket, a, b) = pair();
    for round in [b'1', b'2', b'3'] {
        a.put("main/note", &[round]);
        b.put("try/other", &[round]);
        settle(&a, &b);
        promote(&b, "main", "try");
        assert_eq!(b.read("try/note").unwrap(), [round]);
        b.put("try/note", &[round, round]);
        settle(&a, &b);
        promote(&a, "try", "main");
        assert_eq!(a.read("main/note").unwrap(), [round, round]);
        assert_eq!(a.read("main/other").unwrap(), [round]);
    }
    let refused = b.0.promote(&b.files("try"), &b.files("main"), &Promote::default());
    assert_eq!(refused.err().unwrap().code(), "read_only");
}

#[test]
fn a_change_that_arrives_from_another_host_during_a_promote_is_there_for_the_next() {
    let (bucket, a, b) = pair();
    a.put("main/own", b"a");
    b.put("try/first", b"b");
    settle(&a, &b);
    b.put("try/second", b"b");
    b.sync();
    let (follower, (followed, has_followed)) = (a.clone(), mpsc::channel());
    let (kept, outcome) = mpsc::channel();
    // The merge is the first to read the fork's nodes.
    bucket.before("get", move || {
        let follow = move || {
            follower.sync();
            let _ = followed.send(());
        };
        kept.send(std::thread::spawn(follow)).unwrap();
        // This times out if the follower waits for the promote, as it should.
        let _ = has_followed.recv_timeout(Duration::from_millis(500));
    });
    assert_eq!(promote(&a, "try", "main"), Method::Merge);
    outcome.try_recv().unwrap().join().unwrap();
    promote(&a, "try", "main");
    assert!(["main/own", "main/first", "main/second"].iter().all(|file| a.read(file).is_some()));
}

#[test]
fn a_fork_keeps_its_base_when_another_host_deletes_that_and_its_own_host_is_lost() {
    let (bucket, a) = start();
    a.put("main/note", b"0");
    let new = NewCheckpoint { name: Some("start".into()), ..NewCheckpoint::default() };
    a.0.checkpoint(&a.files("main"), &new).unwrap();
    a.sync();
    let b = Host::attach(&bucket, 2);
    b.fork("start", "try");
    b.put("try/note", b"1");
    settle(&a, &b);
    a.delete("start");
    for text in [b"a", b"b"] {
        a.put("main/own", text);
        a.sync();
    }
    a.0.store().remote().unwrap().forget(b.0.store().remote().unwrap().host()).unwrap();
    a.sync();
    assert_eq!(promote(&a, "try", "main"), Method::Merge);
    assert_eq!([a.read("main/note").unwrap(), a.read("main/own").unwrap()], [b"1", b"b"]);
}

#[test]
fn a_fork_keeps_an_automatic_base_that_its_maker_drops_before_it_has_seen_the_fork() {
    let (bucket, a) = start();
    a.put("main/note", b"0");
    a.fork("main", "brief");
    a.sync();
    let b = Host::attach(&bucket, 2);
    b.fork("main", "try");
    a.delete("brief");
    a.put("main/note", b"1");
    a.sync();
    a.volume().collect_remote().unwrap();
    settle(&a, &b);
    promote(&b, "main", "try");
    assert_eq!(b.read("try/note").unwrap(), b"1");
    b.delete("try");
    b.0.collect(&b.volume(), true).unwrap();
    settle(&a, &b);
    assert_eq!([a.volume().refs().len(), b.volume().refs().len()], [1, 1]);
}

#[test]
fn a_fork_is_brought_up_to_date_with_a_main_that_was_inherited_from_a_lost_host() {
    let (_bucket, a, b) = pair();
    a.put("main/note", b"1");
    a.sync();
    b.0.store().remote().unwrap().forget(a.0.store().remote().unwrap().host()).unwrap();
    promote(&b, "main", "try");
    assert_eq!(b.read("try/note").unwrap(), b"1");
}
