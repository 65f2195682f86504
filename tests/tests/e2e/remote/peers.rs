//! Hosts that are advertised, and ask each other.

use std::io::Write;
use std::time::Duration;

use ramet_tests::{Bucket, Fate, Outcome, Proxy, Ramet, eventually, free_address};

use super::{DEADLINE, Directory, host_id, read, write};
use crate::api::with_broken_body;
use crate::network::{Remote, request};

const CERTIFY: &str = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=ramet -keyout key.pem -out cert.pem 2>/dev/null";
const S3: &str = r#"s3() { curl -s --noproxy '*' -w ' %{http_code}\n' --aws-sigv4 aws:amz:us-east-1:s3 -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' \
    -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY" "${@:2}" "$AWS_ENDPOINT_URL/$1" | tail -1 | sed 's/<.*<Code>//; s/<.*>//'; }"#;

fn advertised() -> Ramet {
    let (ramet, address) = (Ramet::unstarted(), free_address());
    ramet.serve(format!("--listen {address} --advertise http://{address}"));
    ramet
}

/// Gives the first host `app`, with the file `note`, and attaches both.
fn share(a: &Ramet, b: &Ramet, attach: impl Fn(&Ramet)) {
    attach(a);
    a.sh("", "ramet create app; echo one | ramet cp - app/main/note; ramet sync");
    attach(b);
}

/// Only the first is advertised.
fn pair(remote: &Directory) -> (Ramet, Ramet) {
    let (a, b) = (advertised(), Ramet::start());
    share(&a, &b, |host| drop(host.ok(format!("remote set {}", remote.url()))));
    (a, b)
}

/// The first host has a way of its own to the bucket, on which its packs are refused until the rule changes.
fn pair_with_a_backlog(bucket: &Bucket) -> (Ramet, Ramet, Proxy) {
    let (a, b, way) = (advertised(), Ramet::start(), Proxy::start(bucket.minio.address));
    share(&a, &b, |host| {
        let endpoint = if host.dir() == a.dir() { &way.endpoint } else { &bucket.proxy.endpoint };
        Outcome::of(bucket.minio.admit(&mut host.command("remote set s3://team/peers"), endpoint))
            .ok();
    });
    way.set_rule(|head| {
        if head.starts_with("put") && head.contains("/packs/") {
            Fate::Answer(403)
        } else {
            Fate::Pass
        }
    });
    a.sh("", "head -c 80M /dev/urandom > random; cp random store.mnt/app/main; echo two > store.mnt/app/main/note");
    (a, b, way)
}

#[test]
fn requests_for_another_hosts_branch_go_to_it_with_the_callers_rights() {
    let remote = Directory::new();
    let (a, b) = pair(&remote);
    assert!(b.ok("host list").contains("http://127.0.0.1:"));
    write(&a, "app/main/note", "unpublished\n");
    let script = "ramet cat app/main/note; ramet checkpoint app/main before >/dev/null; cat store.mnt/app/before/note
        echo sent | ramet cp - app/main/sent >/dev/null; ramet branch app/main try >/dev/null; echo mine > store.mnt/app/try/mine
        ramet promote app/try >/dev/null; ramet ls app/main";
    assert_eq!(b.sh("", script), "unpublished\nunpublished\nmine\nnote\nsent\n");
    assert_eq!([read(&a, "app/main/mine"), read(&a, "app/main/sent")], ["mine\n", "sent\n"]);
    b.ok("rollback app/main before");
    assert!(!a.path("app/main/mine").exists() && !b.path("app/main/mine").exists());
    assert!(a.ok("audit app").contains(&host_id(&b)));

    let reader = Remote::new(&b, "--scope app/main --read-only");
    assert_eq!(reader.sh("ramet cat app/main/note"), "unpublished\n");
    for refused in [
        "checkpoint app/main",
        "cp store/format app/main/format",
        "branch app/main other",
        "vm stop app/main",
        "takeover app/main",
    ] {
        reader.fails(refused).says(1, &["key"]);
    }
    let narrow = Remote::new(&b, "--scope app/main/out");
    narrow.sh("echo in | ramet cp - app/main/out/file; ! ramet cat app/main/note; ! ramet cp store/format app/main/format");
    assert!(a.path("app/main/out/file").exists() && !a.path("app/main/format").exists());

    let over_s3 = |flags: &str, script: &str| {
        b.sh("", &format!(r#"{S3}; eval "$(ramet env {flags})"; {script}"#))
    };
    assert_eq!(
        over_s3("", "s3 app/put -X PUT -d bytes; s3 app/put; s3 app/note -X DELETE"),
        " 200\nbytes 200\n 204\n"
    );
    assert_eq!(
        over_s3("--read-only", "s3 app/put -X DELETE; s3 app/put"),
        "AccessDenied 403\nbytes 200\n"
    );
    assert_eq!(
        over_s3("", "AWS_SECRET_ACCESS_KEY=wrong; s3 app/put -X DELETE"),
        "SignatureDoesNotMatch 403\n"
    );
    assert!(read(&a, "app/main/put") == "bytes" && !a.path("app/main/note").exists());

    let post = |flags: &str, name: &str, bytes: u32| {
        let script = format!(
            r#"head -c {bytes} /dev/urandom >sent
               form=$(python3 -c 'import boto3, botocore.config as c; s3 = boto3.client("s3", config=c.Config(signature_version="s3v4"))
for field in s3.generate_presigned_post("app", "{name}")["fields"].items(): print("--form-string", "=".join(field))')
               curl -s --noproxy '*' -o /dev/null -w '%{{http_code}}' $form -F file=@sent "$AWS_ENDPOINT_URL/app"
               ! cmp -s sent {:?} || echo ' stored'"#,
            a.path(&format!("app/main/{name}"))
        );
        over_s3(flags, &script)
    };
    assert_eq!([post("", "small", 9), post("", "large", 3 << 20)], ["204 stored\n"; 2]);
    assert_eq!(post("--read-only", "refused", 9), "403");

    let answer = with_broken_body(&b, "PUT", "file?path=put");
    assert!(answer.starts_with("HTTP/1.1 400") && answer.contains("body is broken"), "{answer}");
    assert_eq!(read(&a, "app/main/put"), "bytes");

    let door = format!("{}/peer", a.json("status")["api"]["url"].as_str().unwrap());
    assert_eq!(
        request(&a, &door, "", &["-H", &format!("ramet-host: {}.guess", host_id(&b))]).0,
        401
    );

    a.ok("sync");
    b.ok("sync");
    let lost = host_id(&a);
    a.kill();
    b.fails("checkpoint app/main").says(1, &[&lost, "does not answer", "ramet takeover app/main"]);
    b.fails("branch app/main late").says(1, &[&lost, "--published"]);
    assert_eq!(
        over_s3("", "s3 app/put -X DELETE; s3 app/put"),
        "ServiceUnavailable 503\nbytes 200\n"
    );
    b.ok("branch app/main late --published");
    b.run("takeover app/main").says(0, &["does not answer"]);
    write(&b, "app/main/put", "here");
}

#[test]
fn a_host_is_known_by_the_certificate_that_the_bucket_names() {
    let (remote, a, b, address) =
        (Directory::new(), Ramet::unstarted(), Ramet::start(), free_address());
    let flags = format!("--listen {address} --tls-cert cert.pem --tls-key key.pem");
    a.sh("", CERTIFY);
    a.fails(format!("serve --detach {flags} --advertise http://{address}"))
        .says(1, &["write https://"]);
    a.serve(format!("{flags} --advertise https://{address}"));
    share(&a, &b, |host| drop(host.ok(format!("remote set {}", remote.url()))));
    b.ok("checkpoint app/main");

    a.ok("stop");
    let impostor = Ramet::unstarted();
    impostor.sh("", CERTIFY);
    impostor.serve(&*flags);
    b.fails("checkpoint app/main").says(1, &["not the one that the bucket names"]);
    impostor.ok("stop");
    a.sh("", CERTIFY);
    a.serve(&*flags);
    eventually("the new certificate is known", || b.run("checkpoint app/main").status == 0);
}

#[test]
fn a_takeover_from_a_live_host_leaves_nothing_behind() {
    let remote = Directory::new();
    let (a, b) = pair(&remote);
    write(&a, "app/main/note", "just now");
    a.sh("", "ramet mount app/main tree --shared; flock tree/note true");
    let mut log = std::fs::File::create(a.path("app/main/log")).unwrap();
    let writer = std::thread::spawn(move || {
        let append = |_: &u64| {
            std::thread::sleep(Duration::from_millis(1));
            log.write_all(b".").is_ok()
        };
        (0..).take_while(append).count()
    });
    b.ok("takeover app/main");
    assert_eq!(read(&b, "app/main/note"), "just now");
    assert_eq!(read(&b, "app/main/log").len(), writer.join().unwrap());
    a.try_sh("", "exec 9<tree/note; flock 9 || exit 1").says(1, &["Read-only"]);
    assert!(std::fs::write(a.path("app/main/note"), "no").is_err());
    a.ok("sync");
    assert_eq!(a.names("list app --branches"), ["main"]);
}

#[test]
fn a_direct_fork_does_not_wait_for_the_bucket_and_is_published_after_its_source() {
    let bucket = Bucket::start(DEADLINE);
    let (a, b, way) = pair_with_a_backlog(&bucket);
    let same = format!(
        "cmp {}/random store.mnt/app/try/random; cat store.mnt/app/try/{{note,own}}",
        a.dir().display()
    );
    b.sh("", "ramet branch app/main try; echo own > store.mnt/app/try/own");
    b.restart();
    // These reads reach the next daemon before its listeners are up.
    let reads = "for at in $(seq 0 79); do dd if=store.mnt/app/try/random bs=1M skip=$at count=1 status=none; sleep 0.02; done";
    b.sh(
        "",
        &format!("({reads}) >copy & ramet restart; wait $!; cmp copy {}/random", a.dir().display()),
    );
    assert_eq!(b.sh("", &same), "two\nown\n");

    way.set_rule(|_| Fate::Pass);
    eventually("the fork is published", || b.run("sync").status == 0);
    let lost = host_id(&b);
    a.kill();
    b.kill();
    let new = Ramet::start();
    bucket.run(&new, "remote set s3://team/peers").ok();
    assert_eq!(new.sh("", &same), "two\nown\n");
    assert!(new.ok("log app/try").contains(&lost));
}

#[test]
fn a_direct_fork_whose_source_is_lost_gives_errors_and_holds_up_no_other_ref() {
    let bucket = Bucket::start(DEADLINE);
    let (a, b, way) = pair_with_a_backlog(&bucket);
    b.sh("", "ramet branch app/main try; ramet branch app/main other --published; head -c 1M store.mnt/app/try/random >/dev/null");
    let (source, url) = (host_id(&a), a.json("status")["api"]["url"].as_str().unwrap().to_owned());
    a.kill();
    b.try_sh("", "cat store.mnt/app/try/random > part").says(1, &["Input/output error"]);
    b.sh("", &format!("cmp -n $(stat -c %s part) part {}/random", a.dir().display()));
    eventually("status says why", || b.run("status").stdout.contains(&source));
    write(&b, "app/other/note", "goes on");
    b.fails("sync").says(1, &[&source, "try"]);
    let third = Ramet::start();
    bucket.run(&third, "remote set s3://team/peers").ok();
    assert_eq!(read(&third, "app/other/note"), "goes on");
    assert!(!third.path("app/try").exists());

    way.set_rule(|_| Fate::Pass);
    a.serve(["--listen", url.trim_start_matches("http://")]);
    eventually("the fork is published", || b.run("sync").status == 0);
    b.sh("", &format!("cmp {}/random store.mnt/app/try/random", a.dir().display()));
}

#[test]
fn a_shared_mount_of_another_hosts_branch_writes_to_it_and_follows_a_takeover() {
    let remote = Directory::new();
    let (a, b) = pair(&remote);
    b.sh("", "ramet mount app/main tree --shared; echo from b > tree/note");
    assert_eq!(read(&a, "app/main/note"), "from b\n");
    b.ok("takeover app/main");
    eventually("the mount writes here", || {
        std::fs::write(b.dir().join("tree/note"), "moved").is_ok()
    });
    assert_eq!(read(&b, "app/main/note"), "moved");
    b.ok("unmount tree");
}
