//! Two hosts on one remote.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use ramet_tests::{Ramet, eventually};
use rustix::process::{Pid, Signal, kill_process};

use super::{Directory, host_id, read, write};

/// Two hosts that have `app`, whose `main` is the first one's and has the file `note`.
fn pair(remote: &Directory) -> (Ramet, Ramet) {
    let first = remote.host();
    first.ok("create app");
    write(&first, "app/main/note", "one");
    first.ok("sync");
    (first, remote.host())
}

fn signal(ramet: &Ramet, signal: Signal) {
    kill_process(Pid::from_raw(ramet.pid().cast_signed()).unwrap(), signal).unwrap();
}

/// Keeps a host from the remote without stopping it, until its next `remote set`.
fn cut_off(ramet: &Ramet, remote: &Directory) {
    ramet.ok("stop");
    let (url, settings) = (remote.url(), ramet.store().join("settings.json"));
    let saved = std::fs::read_to_string(&settings).unwrap();
    std::fs::write(&settings, saved.replace(&url, &format!("{url}-gone"))).unwrap();
    ramet.serve("");
}

fn reconnect(ramet: &Ramet) {
    ramet.ok("stop");
    ramet.sh(".", "sed -i 's/remote-gone/remote/' store/settings.json");
    ramet.serve("");
}

#[test]
fn a_second_host_follows_a_branch_read_only_and_forks_it() {
    let remote = Directory::new();
    let (a, b) = pair(&remote);
    assert_eq!(read(&b, "app/main/note"), "one");
    let refused = std::fs::write(b.path("app/main/note"), "no").unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::ReadOnlyFilesystem);
    b.fails("checkpoint app/main").says(1, &[&host_id(&a), "ramet takeover app/main"]);
    b.sh("", "echo no > local");
    b.fails("cp ./local app/main").says(1, &[&host_id(&a), "ramet takeover app/main"]);
    assert!(b.ok("log app").contains(&format!("from host {}", host_id(&a))));

    let over_s3 = |request: &str| {
        let sign =
            r#"--aws-sigv4 aws:amz:us-east-1:s3 -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY""#;
        let unsigned = "-H 'x-amz-content-sha256: UNSIGNED-PAYLOAD'";
        let curl =
            format!("curl -s --noproxy '*' -w ' %{{http_code}}' {sign} {unsigned} {request}");
        b.sh("", &format!(r#"eval "$(ramet env)"; {curl} "$AWS_ENDPOINT_URL/app/note""#))
    };
    assert_eq!(over_s3(""), "one 200");
    assert!(over_s3("-X DELETE").ends_with(" 403"));

    write(&a, "app/main/note", "two, unaided");
    eventually("the second host shows the change", || read(&b, "app/main/note") == "two, unaided");
    assert_eq!(over_s3(""), "two, unaided 200");
    b.ok("branch app/main try");
    write(&b, "app/try/b", "b");
    write(&a, "app/main/a", "a");
    eventually("the first host shows the fork", || read(&a, "app/try/b") == "b");
    let number = |address| std::fs::metadata(a.path(address)).unwrap().ino();
    assert_ne!(number("app/try/b"), number("app/main/a"));
    a.fails("delete app/try").says(1, &["belongs to host"]);
    b.ok("delete app/try");
    eventually("the fork is gone there too", || !a.path("app/try").exists());
}

#[test]
fn a_host_that_has_lost_a_branch_cannot_publish_over_it_and_keeps_its_work() {
    let remote = Directory::new();
    let (a, b) = pair(&remote);
    cut_off(&a, &remote);
    write(&a, "app/main/note", "from a");
    assert!(b.ok("takeover app/main").contains(&host_id(&a)));
    write(&b, "app/main/note", "from b");
    b.ok("gc app");
    reconnect(&a);

    let synced = a.run("sync");
    synced.says(0, &["took it over", "kept as app/main-"]);
    b.ok("sync");
    let kept = format!("app/main-{}/note", &host_id(&a)[..6]);
    for host in [&a, &b] {
        assert_eq!([read(host, "app/main/note"), read(host, &kept)], ["from b", "from a"]);
    }
    assert!(std::fs::write(a.path("app/main/note"), "again").is_err());
}

#[test]
fn gc_waits_for_a_frozen_host_until_it_is_forgotten() {
    let remote = Directory::new();
    let (a, b) = pair(&remote);
    a.sh(a.path("app/main"), "head -c 4M /dev/urandom > big; ramet sync");
    let frozen = host_id(&b);
    signal(&b, Signal::STOP);
    a.sh(a.path("app/main"), "rm big");
    eventually("gc has condemned the file's pack", || {
        a.json("gc app")[0]["remote"]["condemned_bytes"].as_u64().unwrap() > 4 << 20
    });
    assert!(remote.bytes(&a) > 4 << 20 && a.ok("host list").contains("MiB"));
    a.fails(format!("host forget {}", host_id(&a))).says(1, &["is this host"]);
    a.ok(format!("host forget {frozen}"));
    assert!(remote.bytes(&a) < 1 << 20);
    signal(&b, Signal::CONT);

    b.fails("sync").says(1, &["forgotten", "ramet delete app --yes"]);
    b.ok("delete app --yes");
    b.ok("sync");
    assert_eq!(read(&b, "app/main/note"), "one");
}

#[test]
fn hosts_that_chose_one_name_both_keep_their_work() {
    let remote = Directory::new();
    let (a, b) = pair(&remote);
    cut_off(&b, &remote);
    for (host, text) in [(&a, "a"), (&b, "b")] {
        host.ok("create docs");
        write(host, "docs/main/who", text);
    }
    a.ok("branch app/main try");
    a.ok("sync");
    b.ok("branch app/main try");
    reconnect(&b);
    b.ok("sync");
    a.ok("sync");
    assert_eq!(
        a.names("list app --branches"),
        ["main", "try", &format!("try-{}", &host_id(&b)[..6])]
    );
    let volumes = b.names("list");
    assert_eq!(
        [read(&b, "docs/main/who"), read(&b, &format!("{}/main/who", volumes[2]))],
        ["b", "a"]
    );
}

#[test]
fn a_store_restored_from_an_old_copy_does_not_publish_over_newer_work() {
    let remote = Directory::new();
    let (a, b) = pair(&remote);
    a.ok("stop");
    a.sh(".", "cp -a store copy");
    a.serve("");
    write(&a, "app/main/note", "newer");
    a.ok("sync");
    a.ok("stop");
    a.sh(".", "rm -r store; mv copy store");
    a.serve("");
    a.fails("sync").says(1, &["a copy of this store"]);
    assert!(a.fails("doctor").stdout.contains("FAIL  remote  cannot publish app"));
    b.ok("sync");
    assert_eq!(read(&b, "app/main/note"), "newer");
}

#[test]
fn deleting_a_volume_empties_the_bucket_unless_another_host_has_refs_in_it() {
    let remote = Directory::new();
    let (a, b) = pair(&remote);
    b.ok("branch app/main try");
    b.ok("sync");
    a.fails("delete app --yes").says(1, &["belongs to host", &host_id(&b)]);
    b.ok("delete app/try");
    b.ok("sync");
    a.ok("delete app --yes");
    eventually("the other host has dropped it", || b.names("list").is_empty());
    eventually("only the probe is left", || remote.bytes(&a) < 100);
    assert!(a.names("list").is_empty() && !b.path("app").exists());
}

#[test]
fn promotes_between_hosts_measure_from_where_the_two_last_met() {
    let remote = Directory::new();
    let (a, b) = pair(&remote);
    b.ok("branch app/main try");
    for round in ["two", "three", "four"] {
        write(&a, "app/main/note", round);
        a.ok("sync");
        b.sh("", "ramet sync; ramet promote app/main --into try; ramet gc app --drop-auto");
        assert_eq!(read(&b, "app/try/note"), round);
    }
    b.sh("", "ramet delete app/try; ramet branch app/main next");
    for round in ["two", "three", "four"] {
        write(&b, "app/next/own", round);
        b.ok("sync");
        a.sh("", "ramet sync; ramet promote app/next; ramet sync; ramet gc app --drop-auto");
        assert_eq!(read(&a, "app/main/own"), round);
    }
}
