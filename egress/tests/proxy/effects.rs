//! The ledger's rule: no branch acts on a host while it has not seen what was done there.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::net::Shutdown;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier, Mutex, MutexGuard};
use std::thread;

use ramet_egress::{Action, Outcome, Verdict};
use ramet_fs::{Files, Ino, NewBranches};
use ramet_store::remote::{Bucket, Options};
use ramet_tests::eventually;
use ramet_tests::web::reply;

use crate::rig::Rig;

const PAY: &str = "-H X-Card:1234 -d amount=5 https://pay.test:PORT/pay?token=abc";

fn paying() -> Rig {
    Rig::new(|_, out| reply(out, "201 Created", b"paid"))
}

#[track_caller]
fn await_seen(rig: &Rig, branch: &Files) {
    eventually("the reply is seen", || rig.egress.ledger.unseen(branch).unwrap().is_empty());
}

#[test]
fn an_independent_fork_is_stopped_only_by_its_own_lineage() {
    let rig = paying();
    rig.checkpoint("template");
    let new = NewBranches {
        names: vec!["a".into(), "b".into()],
        independent: true,
        ..Default::default()
    };
    rig.workspaces.branch(&rig.main, &new).unwrap();
    let ([a, b], child) =
        (["a", "b"].map(|name| rig.workspaces.files("app", name).unwrap()), rig.fork("a", "child"));
    for branch in [&rig.main, &a, &b] {
        let guest = rig.guest(branch);
        guest.expect(PAY, 201);
        await_seen(&rig, branch);
    }
    rig.guest(&child).expect(PAY, 409);
    rig.workspaces.rollback(&a, Some("template")).unwrap();
    rig.guest(&a).expect(PAY, 409);
    rig.guest(&rig.fork("a", "late")).expect(PAY, 409);
    rig.guest(&b).expect(PAY, 201);
}

#[test]
fn a_git_push_is_recorded_and_stops_nothing() {
    const PUSH: &str = "-H Content-Type:application/x-git-receive-pack-request -d x https://pay.test:PORT/r/git-receive-pack";
    let rig = paying();
    let sibling = rig.fork("main", "sibling");
    rig.guest(&rig.main).expect(PUSH, 201);
    rig.guest(&sibling).expect(PAY, 201);
    rig.guest(&rig.main).expect(PUSH, 201);
    assert_eq!(rig.egress.ledger.list(rig.main.volume()).unwrap().len(), 3);
}

#[test]
fn a_rollback_stops_effects_on_that_host_alone_until_they_are_acknowledged() {
    let rig = paying();
    rig.checkpoint("before");
    let guest = rig.guest(&rig.main);
    guest.expect(PAY, 201);
    guest.expect(PAY, 201);
    await_seen(&rig, &rig.main);
    rig.checkpoint("after");
    drop(guest);
    assert!(rig.main.tree().unwrap().is_empty(Ino::MACHINE).unwrap());
    assert!(rig.main.tree().unwrap().is_empty(Ino::ROOT).unwrap());
    assert!(rig.egress.ledger.unseen(&rig.fork("after", "late")).unwrap().is_empty());

    rig.workspaces.rollback(&rig.main, Some("before")).unwrap();
    let guest = rig.guest(&rig.main);
    assert!(guest.expect(PAY, 409).contains("ramet ledger ack app/main"));
    guest.expect("-X DELETE http://PAY.test.:PORT/other", 409);
    guest.expect("https://pay.test:PORT/balance", 201);
    guest.expect("-d x https://api.test:PORT/elsewhere", 201);
    assert_eq!(rig.web.requests("/pay").len(), 2);

    let host = "pay.test".parse().unwrap();
    let acknowledged = rig.egress.ledger.acknowledge(&rig.main, Some(&host)).unwrap();
    assert_eq!(acknowledged.len(), 2);
    let entry = format!("{:?}", acknowledged[0]);
    assert!(entry.contains("\"/pay\"") && entry.contains("Some(201)"), "{entry}");
    assert!(["X-Card", "token", "amount"].iter().all(|private| !entry.contains(private)));
    guest.expect(PAY, 201);
}

#[test]
fn of_forks_that_act_at_once_one_gets_through_and_its_deletion_changes_nothing() {
    let rig = paying();
    let forks: Vec<_> = (0..8).map(|number| rig.fork("main", &format!("try-{number}"))).collect();
    let guests: Vec<_> = forks.iter().map(|fork| rig.guest(fork)).collect();
    let answers = thread::scope(|scope| {
        let racing: Vec<_> = guests.iter().map(|guest| scope.spawn(|| guest.curl(PAY))).collect();
        racing.into_iter().map(|racer| racer.join().unwrap()).collect::<Vec<_>>()
    });
    assert_eq!(answers.iter().filter(|answer| answer.ends_with(" 409")).count(), 7);
    drop(guests);
    let winner = answers.iter().position(|answer| answer == "paid 201").unwrap();
    rig.workspaces.delete_refs(rig.main.volume(), &[format!("try-{winner}")]).unwrap();
    rig.guest(&rig.main).expect(PAY, 409);
    assert_eq!(rig.web.requests("/pay").len(), 1);
}

#[test]
fn a_guests_own_effects_overlap_but_a_checkpoint_among_them_has_seen_none() {
    let turn = Arc::new(Barrier::new(3));
    let server_turn = turn.clone();
    let rig = Rig::new(move |_, out| {
        write!(out, "HTTP/1.1 201 Created\r\nContent-Length: 4\r\n\r\npa")?;
        out.flush()?;
        server_turn.wait();
        write!(out, "id")
    });
    let guest = rig.guest(&rig.main);
    thread::scope(|scope| {
        (0..2).for_each(|_| _ = scope.spawn(|| guest.expect(PAY, 201)));
        eventually("both have begun to be answered", || {
            let effects = rig.egress.ledger.list(rig.main.volume()).unwrap();
            effects.iter().filter(|effect| effect.status.is_some()).count() == 2
        });
        rig.checkpoint("between");
        turn.wait();
    });
    await_seen(&rig, &rig.main);
    rig.guest(&rig.fork("between", "restored")).expect(PAY, 409);
}

#[test]
fn a_reply_that_comes_after_its_guest_has_stopped_is_recorded_and_not_seen() {
    let turn = Arc::new(Barrier::new(2));
    let server_turn = turn.clone();
    let rig = Rig::new(move |_, out| {
        server_turn.wait();
        reply(out, "201 Created", b"")
    });
    let guest = rig.guest(&rig.main);
    let _waiting = guest.connect("POST http://pay.test:PORT/pay HTTP/1.1\r\n\r\n");
    eventually("it arrives", || rig.web.requests("/pay").len() == 1);
    let outcome = || rig.egress.ledger.unseen(&rig.main).unwrap()[0].outcome;
    assert_eq!(outcome(), Outcome::Unknown);
    drop(guest);
    turn.wait();
    eventually("the outcome is known", || outcome() == Outcome::Answered);
    rig.guest(&rig.main).expect(PAY, 409);
}

#[test]
fn a_lost_reply_stops_a_retry_and_a_server_that_was_never_reached_does_not() {
    let rig = Rig::new(|_, _| Err(io::ErrorKind::Other.into()));
    let guest = rig.guest(&rig.main);
    guest.expect("-d x https://impostor.test:PORT/", 502);
    assert!(rig.egress.ledger.list(rig.main.volume()).unwrap().is_empty());
    assert!(guest.expect(PAY, 502).contains("may have acted"));
    assert!(guest.expect(PAY, 409).contains("outcome unknown"));
    assert_eq!(rig.web.requests("/pay").len(), 1);
}

#[test]
fn safe_hosts_and_git_fetches_are_not_effects_and_a_push_is() {
    let rig = paying();
    rig.rule(Verdict::Safe, "api.test:PORT");
    let guest = rig.guest(&rig.main);
    guest.expect("-d prompt https://api.test:PORT/v1/messages", 201);
    for service in ["git-upload-pack", "git-receive-pack"] {
        let kind = format!("Content-Type:application/x-{service}-request");
        guest.expect(&format!("-H {kind} -d 0000 https://files.test:PORT/a.git/{service}"), 201);
    }
    let effects = rig.egress.ledger.list(rig.main.volume()).unwrap();
    let effects: Vec<_> = effects.iter().map(|effect| effect.action.to_string()).collect();
    assert_eq!(effects, ["POST files.test/a.git/git-receive-pack"]);
}

#[test]
fn an_effect_that_cannot_be_entered_is_not_sent() {
    let rig = paying();
    let guest = rig.guest(&rig.main);
    rig.workspaces.delete_volume("app").unwrap();
    guest.expect(PAY, 503);
    assert!(rig.web.requests("").is_empty());
}

#[test]
fn an_entry_holds_no_token_of_its_path_and_no_hash_that_another_store_can_test() {
    let hashes = [paying(), paying()].map(|rig| {
        let guest = rig.guest(&rig.main);
        for body in ["yes", "yes", "no"] {
            guest.expect(
                &format!("-d {body} https://api.test:PORT/hook/abcdefghijklmnopqrstuvwx"),
                201,
            );
        }
        assert_eq!(rig.web.requests("/hook/abcdefghijklmnopqrstuvwx").len(), 3);
        let effects = rig.egress.ledger.list(rig.main.volume()).unwrap();
        assert!(effects.iter().all(|effect| effect.action.path == "/hook/abcd..."));
        let hashes: Vec<_> = effects.into_iter().map(|e| e.action.body_hash.unwrap()).collect();
        assert!(hashes[0] == hashes[1] && hashes[1] != hashes[2]);
        hashes
    });
    assert_ne!(hashes[0][0], hashes[1][0]);
}

/// A bucket in memory. It fails while it is down, and hangs while its objects are locked.
#[derive(Default)]
struct Unsteady {
    is_down: AtomicBool,
    objects: Mutex<BTreeMap<String, Vec<u8>>>,
}

impl Unsteady {
    fn reach(&self) -> io::Result<MutexGuard<'_, BTreeMap<String, Vec<u8>>>> {
        match self.is_down.load(Ordering::SeqCst) {
            true => Err(io::ErrorKind::TimedOut.into()),
            false => Ok(self.objects.lock().unwrap()),
        }
    }
}

impl Bucket for Unsteady {
    fn get(&self, key: &str, range: Option<Range<u64>>) -> io::Result<Option<Vec<u8>>> {
        let wanted = |(at, _): &(u64, _)| range.as_ref().is_none_or(|range| range.contains(at));
        let part = |all: &Vec<u8>| (0..).zip(all.clone()).filter(wanted).map(|at| at.1).collect();
        Ok(self.reach()?.get(key).map(part))
    }

    fn put(&self, key: &str, bytes: Vec<u8>) -> io::Result<()> {
        self.reach().map(|mut objects| drop(objects.insert(key.into(), bytes)))
    }

    fn create(&self, key: &str, bytes: Vec<u8>) -> io::Result<bool> {
        let mut objects = self.reach()?;
        Ok(!objects.contains_key(key) && objects.insert(key.into(), bytes).is_none())
    }

    fn list(&self, directory: &str) -> io::Result<Vec<String>> {
        let name = |key: &String| Some(key.strip_prefix(directory)?.strip_prefix('/')?.into());
        Ok(self.reach()?.keys().filter_map(name).collect())
    }

    fn delete(&self, keys: &[String]) -> io::Result<()> {
        self.reach().map(|mut objects| objects.retain(|key, _| !keys.contains(key)))
    }
}

#[test]
fn an_effect_waits_for_the_bucket_and_a_guest_that_gives_up_meanwhile_may_try_again() {
    let (rig, bucket) = (paying(), Arc::<Unsteady>::default());
    rig.workspaces.connect(bucket.clone(), Options::default()).unwrap();
    let (guest, hung) = (rig.guest(&rig.main), bucket.reach().unwrap());
    let entries = || rig.egress.ledger.list(rig.main.volume()).unwrap().len();
    let mut waiting = guest.connect("POST http://pay.test:PORT/pay HTTP/1.1\r\n\r\n");
    eventually("it is entered", || entries() == 1);
    waiting.shutdown(Shutdown::Write).unwrap();
    assert_eq!(waiting.read(&mut [0]).unwrap(), 0);
    drop(hung);
    eventually("it is withdrawn", || entries() == 0);
    assert!(rig.web.requests("/pay").is_empty());
    guest.expect(PAY, 201);
}

#[test]
fn an_entry_that_cannot_be_synced_stops_nobody_unless_its_action_was_done() {
    let rig = paying();
    let (guest, ledger, volume) = (rig.guest(&rig.main), &rig.egress.ledger, rig.main.volume());
    let fork = rig.fork("main", "try");
    let record = |host: &str, done| {
        let (method, host) = ("SEND".into(), host.into());
        ledger.record(&fork, Action { method, host, path: String::new(), body_hash: None }, done)
    };
    let bucket = Arc::new(Unsteady { is_down: true.into(), ..Unsteady::default() });
    rig.workspaces.connect(bucket.clone(), Options::default()).unwrap();
    assert!(guest.expect(PAY, 503).contains("nothing was sent"));
    record("pay.test", false).unwrap_err();
    record("api.test", true).unwrap();

    bucket.is_down.store(false, Ordering::SeqCst);
    assert_eq!(ledger.list(volume).unwrap().len(), 1);
    guest.expect("-d x https://api.test:PORT/", 409);
    guest.expect(PAY, 201);
    assert_eq!(rig.web.requests("/pay").len(), 1);
}
