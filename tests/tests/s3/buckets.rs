//! Buckets as volumes and refs, and the ways to reach them.

use ramet_tests::Ramet;

use crate::start;
use crate::wire::Wire;

#[test]
fn creating_a_bucket_makes_a_volume_or_forks_a_ref() {
    let (ramet, s3) = start();
    s3.put("/app/k", "1");
    ramet.ok("checkpoint app/main v1");
    s3.put("/app/k", "2");
    s3.send("PUT /fresh").ok();
    s3.send("PUT /app").ok();
    s3.send("PUT /app--now").ok();
    s3.request("PUT /app--then").header("x-ramet-from", "v1").send().ok();
    s3.put("/app/k", "3");
    assert_eq!(
        ["/app--then/k", "/app--now/k", "/app--main/k"].map(|path| s3.get(path).text()),
        ["1", "2", "3"]
    );

    s3.send("PUT /app--now").is(409, "BucketAlreadyOwnedByYou");
    s3.send("PUT /none--try").is(404, "NoSuchBucket");
    s3.request("PUT /app--try").header("x-ramet-from", "none").send().is(404, "NoSuchBucket");
    s3.request("PUT /other").header("x-ramet-from", "v1").send().is(400, "InvalidArgument");
    for name in ["a.b.c", "app--a--b", "app--auto-1"] {
        s3.send(&format!("PUT /{name}")).is(400, "InvalidBucketName");
    }
    assert_eq!(s3.get("/").all("Name"), ["app", "app--now", "app--then", "app--v1", "fresh"]);
    assert_eq!(
        s3.get("/?prefix=app--&max-buckets=1&continuation-token=app--now").all("Name"),
        ["app--then"]
    );
    assert_eq!([s3.send("HEAD /fresh").status, s3.send("HEAD /app--none").status], [200, 404]);
    s3.get("/fresh?location");
}

#[test]
fn a_fork_of_a_deleted_fork_has_the_egress_rules_of_main() {
    let (ramet, s3) = start();
    ramet.ok("egress deny app/main closed.test");
    s3.send("PUT /app--a").ok();
    s3.request("PUT /app--b").header("x-ramet-from", "a").send().ok();
    s3.send("DELETE /app--a").ok();
    let rule = serde_json::json!({"scope": "app/b", "host": "closed.test", "verdict": "deny"});
    assert_eq!(ramet.json("egress list app/b")[0], rule);
}

#[test]
fn a_checkpoints_bucket_is_read_only() {
    let (ramet, s3) = start();
    s3.put("/app/k", "1");
    ramet.ok("checkpoint app/main v1");
    for line in
        ["PUT /app--v1/k", "DELETE /app--v1/k", "POST /app--v1/k?uploads", "DELETE /app--v1"]
    {
        s3.send(line).is(403, "AccessDenied");
    }
    assert_eq!(s3.get("/app--v1/k").text(), "1");
}

#[test]
fn deleting_a_bucket_destroys_no_file_and_no_other_ref() {
    let (ramet, s3) = start();
    s3.send("PUT /app--try").ok();
    ramet.sh(ramet.path("app/try"), "mkdir -p a/b; ln -s anywhere a/b/link");
    assert!(s3.keys("app--try").is_empty());
    s3.send("DELETE /app--try").is(409, "BucketNotEmpty");
    s3.send("DELETE /app").is(409, "BucketNotEmpty");
    ramet.sh(ramet.path("app/try"), "rm a/b/link");
    s3.send("DELETE /app--try").ok();
    s3.put("/app/k", "1");
    s3.send("DELETE /app").is(409, "BucketNotEmpty");
    s3.send("DELETE /app/k").ok();
    s3.send("DELETE /app").ok();
    assert!(ramet.names("list").is_empty());
}

#[test]
fn a_put_that_races_the_deletion_of_its_bucket_is_refused_or_kept() {
    let (_ramet, s3) = start();
    for bucket in ["app--try", "other"].repeat(25) {
        s3.send(&format!("PUT /{bucket}")).ok();
        let (put, delete) = std::thread::scope(|scope| {
            let put = scope.spawn(|| s3.send(&format!("PUT /{bucket}/k")));
            let delete = s3.send(&format!("DELETE /{bucket}"));
            (put.join().unwrap(), delete)
        });
        assert_ne!(put.status == 200, delete.status == 204, "{} {}", put.text(), delete.text());
        s3.send(&format!("DELETE /{bucket}/k"));
        s3.send(&format!("DELETE /{bucket}"));
    }
}

#[test]
fn a_domain_names_buckets_and_a_public_url_is_given_out() {
    let ramet = Ramet::unstarted();
    ramet.serve("--domain s3.example.test --public-url https://s3.example.test");
    ramet.ok("create app");
    ramet.restart();
    let s3 = Wire::new(&ramet, "");
    s3.request("PUT /dir/k").body("1").header("host", "app.s3.example.test:9000").send().ok();
    for host in ["s3.example.test", "localhost:9000", "proxy.example.test"] {
        assert_eq!(s3.request("GET /app/dir/k").header("host", host).send().ok().text(), "1");
    }
    assert!(ramet.ok("env").contains("export AWS_ENDPOINT_URL=https://s3.example.test\n"));
    // As a proxy in front would pass it on.
    let link = ramet.ok("share app/main/dir/k");
    let target = link.trim().strip_prefix("https://s3.example.test").unwrap();
    let request = format!("GET {target} HTTP/1.1\r\nhost: s3.example.test\r\n");
    assert_eq!(
        crate::wire::Reply::read(crate::wire::connect(&s3.address, &request)).ok().text(),
        "1"
    );
}

#[test]
fn bad_flags_stop_a_start_but_a_taken_port_does_not() {
    let ramet = Ramet::unstarted();
    let holder = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = holder.local_addr().unwrap();
    ramet.fails(format!("serve --detach --s3 {address}")).says(1, &["cannot listen on", "--s3"]);
    ramet.fails("serve --detach --s3 nonsense").says(2, &["HOST:PORT"]);
    ramet
        .fails("serve --detach --s3 127.0.0.1:0 --public-url example.test")
        .says(1, &["public URL"]);
    ramet
        .fails("serve --detach --s3 127.0.0.1:0 --tls-cert none.pem --tls-key none.pem")
        .says(1, &["none.pem", "PEM"]);
    drop(holder);
    ramet.serve(format!("--s3 {address}"));
    ramet.ok("stop");
    let _holder = std::net::TcpListener::bind(address).unwrap();
    ramet.ok("create app");
    assert!(ramet.ok("status").contains("cannot listen on"));
    ramet.fails("env").says(1, &["S3 is not being served", "--s3"]);
}
