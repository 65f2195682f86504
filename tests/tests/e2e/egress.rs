//! The commands and routes for rules, secrets and the ledger. `machines/egress.rs` has the guests.

use std::os::unix::fs::PermissionsExt;

use ramet_tests::Ramet;

fn rules(ramet: &Ramet, address: &str) -> Vec<String> {
    let rules = ramet.json(format!("egress list {address}"));
    let line = |rule: &serde_json::Value| {
        ["scope", "host", "verdict"].map(|field| rule[field].as_str().unwrap()).join(" ")
    };
    rules.as_array().unwrap().iter().map(line).collect()
}

#[test]
fn rules_are_inherited_survive_a_crash_and_come_from_a_list_all_or_none() {
    let ramet = Ramet::start();
    ramet.sh(
        "",
        r"ramet create app
          printf '# Ours\r\nHTTPS://A.test/simple/\r\n*.b.test  # all\r\n' >good
          printf 'c.test\nAllowed hosts\n' >bad
          ramet egress allow app --from good
          ramet egress allow app/main --safe model.test old.test
          ramet checkpoint app before
          ramet egress deny app old.test x.b.test
          ramet rollback app/main
          ramet branch app/before try",
    );
    ramet.fails("egress allow app d.test --from bad").says(2, &["line 2", "Allowed"]);
    ramet.fails("egress allow app ssh://a.test").says(2, &["only HTTP"]);
    ramet.fails("egress allow app/before a.test").says(1, &["checkpoint"]);
    ramet.kill();
    ramet.serve("");
    let expected =
        ["app *.b.test allow", "app a.test allow", "app x.b.test deny", "app/try model.test safe"];
    assert_eq!(rules(&ramet, "app/try"), expected);
    ramet.sh("", "ramet delete app --yes; ramet create app");
    assert!(rules(&ramet, "app").is_empty());
    ramet.restart();
    assert_eq!(std::fs::read_to_string(ramet.store().join("egress/rules.json")).unwrap(), "{}");
}

#[test]
fn a_secret_is_stored_privately_and_never_shown() {
    let ramet = Ramet::start();
    let set = |value: &str, arguments: &str| {
        ramet.try_sh("", &format!("printf '{value}' | ramet secret set {arguments}"))
    };
    ramet.ok("create app");
    let shown = set(r"value-of-the-key\n", "key --host a.test --header X-Key").ok();
    ramet.restart();
    let shown = shown + &ramet.ok("secret list") + &ramet.ok("--json secret list");
    assert!(shown.contains("X-Key") && !shown.contains("value-of"), "{shown}");
    let mode = ramet.store().join("egress/secrets.json").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o077, 0);

    set("", "new --host a.test").says(2, &["from 8"]);
    set(r"two lines\nof text", "new --host a.test").says(2, &["line break"]);
    set("Bearer long-token", "new --host a.test").says(2, &["without `Bearer`"]);
    set("long-enough", "new --host a.test --header Host").says(2, &["not a header"]);
    set("long-enough", "new --host '*.test' --header x-key").says(2, &["secret key fills"]);
    set("long-enough", "new --host a.test --scope none").says(1, &["none"]);
    assert_eq!(ramet.names("secret list"), ["key"]);
    ramet.ok("secret delete key");
    ramet.fails("secret delete key").says(1, &["no secret"]);
}

#[test]
fn a_secret_is_one_volumes_unless_all_are_asked_for_and_goes_with_it() {
    let ramet = Ramet::start();
    let set = |name: &str, flags: &str| {
        let set = format!("ramet --json secret set {name} --host {name}.test {flags}");
        ramet.try_sh("", &format!("echo value-of-{name} | {set} | jq -j .scope"))
    };
    let on_disk = || std::fs::read_to_string(ramet.store().join("egress/secrets.json")).unwrap();
    assert_eq!(set("a", "").status, 2);
    ramet.ok("create app");
    assert_eq!(set("a", "").ok(), "app");
    ramet.ok("create web");
    set("b", "").says(2, &["the store has 2", "--scope VOLUME", "--all-volumes"]);
    assert_eq!([set("b", "--scope web").ok(), set("c", "--all-volumes").ok()], ["web", "null"]);
    assert_eq!(["a", "b", "c"].map(|name| set(name, "").ok()), ["app", "web", "null"]);
    set("a", "--scope web").says(2, &["another volume's"]);

    ramet.sh("", "ramet delete app --yes; ramet create app");
    assert!(!on_disk().contains("value-of-a"));
    assert_eq!(ramet.names("secret list"), ["c", "b"]);
    ramet.sh("", r#"eval "$(ramet env)"; aws s3 rb s3://web"#);
    assert_eq!(ramet.names("secret list"), ["c"]);
    ramet_tests::eventually("it has left the disk", || !on_disk().contains("value-of-b"));
}

#[test]
fn a_harness_enters_its_own_actions_and_what_is_seen_follows_the_tree() {
    let ramet = Ramet::start();
    let record = |branch: &str, host: &str, done: bool| {
        let body = format!(r#"{{"method": "SEND", "host": "{host}", "done": {done}}}"#);
        ramet.api("POST", &format!("/v1/volumes/app/refs/{branch}/ledger"), &body).0
    };
    let unseen = |branch: &str| {
        ramet.json(format!("ledger list app/{branch} --unseen")).as_array().unwrap().len()
    };
    ramet.sh("", "ramet create app; ramet checkpoint app start; ramet branch app try --count 2");
    assert_eq!(
        [record("try-1", "mail.test", false), record("try-1", "mail.test", false)],
        [200; 2]
    );
    assert_eq!([record("try-2", "MAIL.test", false), record("start", "a.test", true)], [409, 403]);
    assert_eq!(record("main", "other.test", false), 200);
    assert_eq!([unseen("main"), unseen("try-1"), unseen("try-2")], [2, 1, 3]);
    assert_eq!(ramet.sh(ramet.path("app/try-1"), "ls -A; ramet diff app/try-1 --exit-code"), "");

    // Both sides have marks of their own, so this is a merge.
    ramet.sh("", "echo sent >store.mnt/app/try-1/log; ramet promote app/try-1");
    ramet.ok("delete app/try-1");
    ramet.kill();
    ramet.serve("");
    assert_eq!(unseen("main"), 0);
    assert_eq!(ramet.run("branch app next").stderr, "");
    ramet.run("branch app/start again").says(0, &["SEND mail.test by app/try-1", "ledger ack"]);
    ramet.run("rollback app/main start").says(0, &["app/main has not seen SEND other.test"]);

    ramet.run("promote app/try-2 --into next --replace").says(0, &["app/next has not seen SEND"]);

    assert_eq!(record("try-2", "mail.test", true), 200);
    ramet.fails("ledger ack app").says(2, &["app/main"]);
    ramet.ok("ledger ack app/main --host mail.test");
    assert_eq!(
        [record("main", "mail.test", false), record("main", "other.test", false)],
        [200, 409]
    );
    ramet.ok("verify app");
}

#[test]
fn the_ledger_outlives_its_host() {
    let (old, new) = (Ramet::start(), Ramet::start());
    let record = |host: &Ramet, branch: &str| {
        let body = r#"{"method": "SEND", "host": "mail.test"}"#;
        host.api("POST", &format!("/v1/volumes/app/refs/{branch}/ledger"), body).0
    };
    let set = format!("remote set file://{}/remote", new.dir().display());
    old.sh("", &format!("ramet {set}; ramet create app; ramet branch app try"));
    let lost = old.json("remote show")["host"].as_str().unwrap().to_owned();
    assert_eq!(record(&old, "try"), 200);
    old.ok("sync");
    assert_eq!(pay(&old, "try", "last"), 200);
    old.kill();
    drop(old);

    new.ok(set);
    new.run("branch app next").says(0, &["SEND mail.test by app/try"]);
    assert_eq!([record(&new, "next"), pay(&new, "next", "last")], [409, 409]);
    new.sh("", &format!("ramet host forget {lost}; ramet gc; ramet sync"));
    new.restart();
    assert_eq!([record(&new, "main"), record(&new, "try")], [409, 200]);
    new.ok("ledger ack app/main");
    assert_eq!(record(&new, "main"), 200);
    assert_eq!(new.json("ledger list app").as_array().unwrap().len(), 4);
}

/// Hosts that share `app`, each with a branch `try-N` of its own.
fn hosts<const N: usize>() -> [Ramet; N] {
    let hosts = [(); N].map(|()| Ramet::start());
    let set = format!("remote set file://{}/remote", hosts[0].dir().display());
    hosts[0].ok("create app");
    for (index, host) in hosts.iter().enumerate() {
        host.sh("", &format!("ramet {set}; ramet branch app try-{index}; ramet sync"));
    }
    hosts
}

fn pay(host: &Ramet, branch: &str, shop: &str) -> u16 {
    let body = format!(r#"{{"method": "PAY", "host": "{shop}.test"}}"#);
    host.api("POST", &format!("/v1/volumes/app/refs/{branch}/ledger"), &body).0
}

#[test]
fn of_forks_that_act_at_once_on_three_hosts_one_gets_through() {
    let hosts = hosts::<3>();
    for round in 0..12 {
        let mut answers = std::thread::scope(|scope| {
            let racing = [0, 1, 2].map(|index| {
                let host = &hosts[index];
                scope.spawn(move || pay(host, &format!("try-{index}"), &format!("shop-{round}")))
            });
            racing.map(|racer| racer.join().unwrap())
        });
        answers.sort_unstable();
        assert_eq!(answers, [200, 409, 409], "round {round}");
    }
    hosts[0].ok("sync");
    assert_eq!(hosts[0].json("ledger list app").as_array().unwrap().len(), 12);
}

#[test]
fn a_host_that_has_lost_a_branch_does_not_repeat_what_the_new_host_did() {
    let [old, new] = hosts();
    new.ok("takeover app/try-0");
    assert_eq!(pay(&new, "try-0", "shop"), 200);
    assert_ne!(pay(&old, "try-0", "shop"), 200);
}

#[test]
fn a_branch_that_is_kept_aside_keeps_its_rules() {
    let [old, new] = hosts();
    old.sh("", "ramet egress allow app a.test; ramet egress deny app/try-0 a.test");
    // While the bucket is out of its reach, the old host writes to a branch that is taken, and reuses a name.
    old.sh("", "ramet stop; mv remote away");
    old.serve("");
    let work = "echo new > store.mnt/app/try-0/file; ramet branch app twin; ramet egress deny app/twin a.test";
    old.sh("", &format!("{work}; ramet stop; rm -rf remote; mv away remote"));
    new.sh("", "ramet takeover app/try-0; ramet branch app twin; ramet sync");
    old.serve("");
    old.run("sync");
    let names = old.names("list app --branches");
    for lost in ["try-0-", "twin-"] {
        let aside = names.iter().find(|name| name.starts_with(lost)).expect(lost);
        old.ok(format!("branch app/{aside} of-{aside}"));
        for branch in [format!("app/{aside}"), format!("app/of-{aside}")] {
            assert_eq!(
                rules(&old, &branch),
                ["app a.test allow", &format!("{branch} a.test deny")]
            );
        }
    }
}
