//! What a key opens, and what it does not.

use std::os::unix::fs::MetadataExt;

use ramet_tests::eventually;

use crate::start;
use crate::wire::Wire;

#[test]
fn a_prefix_binds_reads_writes_copies_and_listings() {
    let (ramet, owner) = start();
    for key in ["out/a/x", "out/y", "out-other", "outside/z", "secret"] {
        owner.put(&format!("/app/{key}"), key);
    }
    ramet.ok("branch app/main try");
    let s3 = Wire::new(&ramet, "--scope app/main/out");
    s3.put("/app/out/new", "1");
    let outside = [
        "GET /app/secret",
        "GET /app/missing",
        "GET /app/outside/z",
        "PUT /app/out-other",
        "GET /app--try/out/y",
    ];
    let others = [
        "DELETE /app/secret",
        "POST /app/k?uploads",
        "GET /app--try",
        "GET /none",
        "PUT /app--b",
        "DELETE /app",
    ];
    for line in outside.into_iter().chain(others) {
        s3.send(line).is(403, "AccessDenied");
    }
    s3.send("GET /app/out/../secret").is(404, "NoSuchKey");

    let upload = s3.send("POST /app/out/copy?uploads").ok().all("UploadId").concat();
    for line in [
        "PUT /app/out/copy".to_owned(),
        format!("PUT /app/out/copy?partNumber=1&uploadId={upload}"),
    ] {
        for source in ["app/secret", "app--try/out/y"] {
            s3.request(&line).header("x-amz-copy-source", source).send().is(403, "AccessDenied");
        }
        s3.request(&line).header("x-amz-copy-source", "app/out/y").send().ok();
    }
    let both =
        "<Delete><Object><Key>secret</Key></Object><Object><Key>out/new</Key></Object></Delete>";
    assert_eq!(s3.request("POST /app?delete").body(both).send().ok().all("Code"), ["AccessDenied"]);
    owner.get("/app/secret");

    assert_eq!(s3.keys("app"), ["out/a/x", "out/copy", "out/y"]);
    let top = s3.get("/app?delimiter=%2F");
    assert!(top.all("Key").is_empty() && top.all("CommonPrefixes") == ["<Prefix>out/</Prefix>"]);
    assert!(s3.get("/app?versions&prefix=outs").all("Key").is_empty());
    assert_eq!(s3.get("/").all("Name"), ["app"]);
    assert_eq!(Wire::new(&ramet, "--scope app/main/out-other").keys("app"), ["out-other"]);
}

#[test]
fn a_volumes_key_forks_it_and_a_refs_key_does_not_open_its_successor() {
    let (ramet, _) = start();
    ramet.ok("create other");
    let volume = Wire::new(&ramet, "--scope app");
    volume.send("PUT /app--try").ok();
    volume.send("GET /app--none").is(404, "NoSuchBucket");
    for line in ["PUT /other--try", "PUT /fresh", "GET /other", "DELETE /app"] {
        volume.send(line).is(403, "AccessDenied");
    }
    let branch = Wire::new(&ramet, "--scope app/try");
    branch.put("/app--try/k", "1");
    branch.send("DELETE /app--try").is(403, "AccessDenied");
    ramet.ok("delete app/try --yes");
    ramet.ok("branch app/main try");
    branch.send("PUT /app--try/k").is(403, "AccessDenied");
    ramet.ok("delete app --yes");
    ramet.ok("create app");
    volume.send("GET /app").is(403, "InvalidAccessKeyId");
}

#[test]
fn a_key_may_be_read_only_expire_or_be_revoked() {
    let (ramet, owner) = start();
    owner.put("/app/k", "1");
    let reader = Wire::new(&ramet, "--read-only");
    reader.get("/app/k");
    for line in
        ["PUT /app/k", "DELETE /app/k", "POST /app/k?uploads", "POST /app?delete", "PUT /app--try"]
    {
        reader.send(line).is(403, "AccessDenied");
    }
    let brief = Wire::new(&ramet, "--expires 1s");
    eventually("the key has expired", || brief.send("GET /app/k").status == 403);
    let listed = ramet.ok("key list");
    assert!(
        listed.contains(&reader.id)
            && !listed.contains(&brief.id)
            && !listed.contains(&reader.secret)
    );
    assert!(!ramet.ok("key list --json").contains(&reader.secret));

    let kept = ramet.json("key create --scope app");
    ramet.ok(format!("key revoke {}", reader.id));
    ramet.ok(format!("key revoke {}", owner.id));
    reader.send("GET /app/k").is(403, "InvalidAccessKeyId");
    ramet.kill();
    ramet.serve("");
    let next = Wire::new(&ramet, "");
    next.get("/app/k");
    Wire { address: next.address.clone(), ..owner }
        .send("GET /app/k")
        .is(403, "InvalidAccessKeyId");
    let [id, secret] = ["id", "secret"].map(|field| kept[field].as_str().unwrap().to_owned());
    Wire { id, secret, ..next }.get("/app/k");
    assert_eq!(std::fs::metadata(ramet.store().join("keys.json")).unwrap().mode() & 0o777, 0o600);
}

#[test]
fn a_bad_scope_makes_no_key() {
    let (ramet, _) = start();
    for scope in ["", "app/", "app/main/", "app//x", "app/main/a//b", "app/main/.."] {
        ramet.fails(["env", "--scope", scope]).says(2, &["empty component"]);
    }
    ramet.fails("key create --scope app/none").says(1, &["none"]);
    ramet.fails("key create --scope app/main/out/*").says(2, &["leave out the /*"]);
    ramet.fails("key revoke RKNONE").says(1, &["RKNONE", "key list"]);
    assert_eq!(ramet.json("key list").as_array().unwrap().len(), 1);
}

#[test]
fn a_shared_link_opens_one_file_until_it_is_revoked() {
    let (ramet, _) = start();
    ramet.sh(ramet.path("app/main"), "mkdir é; echo report > 'é/a b+100%'; echo secret > other");
    let link = ramet.json(["share", "app/main/é/a b+100%", "--expires", "5m"]);
    let url = link["url"].as_str().unwrap();
    let fetch = |url: &str| ramet.sh("", &format!("curl -sS --noproxy '*' '{url}'"));
    assert_eq!(fetch(url), "report\n");
    let ranges = format!("for r in 0-1 0-1,3-4; do curl -sS --noproxy '*' -r $r '{url}'; done");
    assert_eq!(ramet.sh("", &ranges), "rereport\n");
    assert!(
        fetch(&url.replace("%C3%A9/a%20b%2B100%25", "other")).contains("SignatureDoesNotMatch")
    );
    ramet.ok(["key", "revoke", link["key"]["id"].as_str().unwrap()]);
    assert!(fetch(url).contains("InvalidAccessKeyId"));
    ramet.fails("share app/main/é").says(1, &["not a regular file"]);
    ramet.fails("share app/main/none").says(1, &["app/main has no none"]);
    ramet.fails("share app/main").says(2, &["VOLUME/REF/PATH"]);
    ramet.fails("share app/main/other --expires 8d").says(2, &["7d"]);
}
