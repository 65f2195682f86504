//! The ledger's rule: no branch acts on a host while it has not seen what was done there.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Barrier};
use std::thread;

use ramet_egress::{Action, Outcome, Verdict};
use ramet_fs::{Files, Ino};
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

/// A bucket that cannot be reached.
struct Down;

impl Bucket for Down {
    fn get(&self, _: &str, _: Option<Range<u64>>) -> io::Result<Option<Vec<u8>>> {
        Err(io::ErrorKind::TimedOut.into())
    }

    fn put(&self, _: &str, _: Vec<u8>) -> io::Result<()> {
        Err(io::ErrorKind::TimedOut.into())
    }

    fn create(&self, _: &str, _: Vec<u8>) -> io::Result<bool> {
        Err(io::ErrorKind::TimedOut.into())
    }

    fn list(&self, _: &str) -> io::Result<Vec<String>> {
        Err(io::ErrorKind::TimedOut.into())
    }

    fn delete(&self, _: &[String]) -> io::Result<()> {
        Err(io::ErrorKind::TimedOut.into())
    }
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
    rig.workspaces.connect(Arc::new(Down), Options::default()).unwrap();
    volume.set_waits_for_remote(true).unwrap();
    assert!(guest.expect(PAY, 503).contains("nothing was sent"));
    record("pay.test", false).unwrap_err();
    record("api.test", true).unwrap_err();

    volume.set_waits_for_remote(false).unwrap();
    assert_eq!(ledger.list(volume).unwrap().len(), 1);
    guest.expect("-d x https://api.test:PORT/", 409);
    guest.expect(PAY, 201);
    assert_eq!(rig.web.requests("/pay").len(), 1);
}
