//! Objects as files: their keys, directories, headers, ranges, conditions and copies.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use crate::{logged_bytes, noise, start};

#[test]
fn a_directory_lives_as_long_as_its_marker_or_a_key_under_it() {
    let (ramet, s3) = start();
    for key in ["d/", "d/f", "e/", "e/f", "i/j/f"] {
        s3.put(&format!("/app/{key}"), "");
    }
    assert_eq!(s3.keys("app"), ["d/", "d/f", "e/", "e/f", "i/j/f"]);
    for key in ["d/", "e/f", "i/j/f", "never/there", "d/f/below"] {
        s3.send(&format!("DELETE /app/{key}")).ok();
    }
    assert_eq!(s3.keys("app"), ["d/f", "e/"]);
    assert_eq!(ramet.sh(ramet.path("app/main"), "find . | sort | xargs"), ". ./d ./d/f ./e\n");
    s3.get("/app/e/");
    s3.send("GET /app/d/").is(404, "NoSuchKey");
    s3.send("GET /app/e").is(404, "NoSuchKey");
    s3.send("DELETE /app/d/f").ok();
    assert!(!ramet.path("app/main/d").exists());
}

#[test]
fn a_marker_keeps_a_small_body_through_copies_both_ways() {
    let (ramet, s3) = start();
    let etag = s3.put("/app/d/", "body").etag();
    for (from, to) in [("d/", "file"), ("file", "e/")] {
        s3.request(&format!("PUT /app/{to}"))
            .header("x-amz-copy-source", format!("app/{from}"))
            .send()
            .ok();
    }
    assert_eq!([s3.get("/app/e/").text(), s3.get("/app/e/").etag()], ["body", &etag]);
    assert_eq!(s3.request("GET /app/d/").header("range", "bytes=1-2").send().text(), "od");
    assert_eq!(ramet.sh(ramet.path("app/main"), "test -d d -a -d e; cat file"), "body");
}

#[test]
fn a_merge_and_cp_bring_markers_and_headers_along() {
    let (ramet, s3) = start();
    s3.put("/app/d/old", "1");
    ramet.ok("branch app try");
    s3.put("/app/meanwhile", "1");
    s3.put("/app--try/d/", "body");
    let put = s3.request("PUT /app--try/d/new").body("2").header("content-type", "text/x-mine");
    let etag = put.send().ok().etag();
    ramet.sh("", "ramet promote app/try; ramet cp app/main/d app/main/copy");
    for folder in ["d", "copy"] {
        assert_eq!(s3.get(&format!("/app/{folder}/")).text(), "body");
        let new = s3.get(&format!("/app/{folder}/new"));
        assert_eq!((&new.etag(), new.header("content-type")), (&etag, Some("text/x-mine")));
    }
}

#[test]
fn a_key_that_a_tree_cannot_hold_is_refused_by_name() {
    let (_ramet, s3) = start();
    s3.put("/app/a/f", "1");
    let put = |key: &str| s3.request(&format!("PUT /app/{key}")).body("2").send();
    assert!(put("a").is(409, "PathConflict").text().contains("a/ is a directory"));
    assert!(put("a/f/g/h").is(409, "PathConflict").text().contains("a/f is a file"));
    s3.send("PUT /app/a/f/").is(409, "PathConflict");
    for key in ["/b", "b//c", "b/./c", "b/../c", "..", "b%00"] {
        put(key).is(400, "InvalidArgument");
    }
    s3.request("PUT /app/b/c/").body(noise(1, 1025)).send().is(400, "InvalidArgument");
    put(&format!("b/{}", "x".repeat(256))).is(400, "KeyTooLongError");
    assert_eq!(s3.keys("app"), ["a/f"]);
}

#[test]
fn a_symlink_is_neither_served_nor_followed() {
    let (ramet, s3) = start();
    s3.put("/app/real/f", "1");
    symlink("real/f", ramet.path("app/main/file")).unwrap();
    symlink("real", ramet.path("app/main/dir")).unwrap();
    s3.send("GET /app/file").is(404, "NoSuchKey");
    s3.send("GET /app/dir/f").is(404, "NoSuchKey");
    s3.send("PUT /app/dir/g").is(409, "PathConflict");
    s3.request("PUT /app/file").header("if-none-match", "*").send().is(412, "PreconditionFailed");
    assert_eq!(s3.keys("app"), ["real/f"]);
    s3.put("/app/file", "2");
    assert_eq!([s3.get("/app/file").text(), s3.get("/app/real/f").text()], ["2", "1"]);
}

#[test]
fn a_put_over_a_file_keeps_its_mode() {
    let (ramet, s3) = start();
    ramet.sh(ramet.path("app/main"), "echo old > run.sh; chmod 4750 run.sh");
    s3.put("/app/run.sh", "#!/bin/sh\necho new\n");
    assert_eq!(fs::metadata(ramet.path("app/main/run.sh")).unwrap().mode() & 0o7777, 0o750);
    assert_eq!(ramet.sh(ramet.path("app/main"), "./run.sh"), "new\n");
}

#[test]
fn headers_and_etag_hold_until_the_bytes_change() {
    let (ramet, s3) = start();
    let put = s3.request("PUT /app/page.html").body("hello").header("content-type", "text/x-mine");
    let etag =
        put.header("x-amz-meta-by", "ci").header("cache-control", "no-cache").send().ok().etag();
    assert_eq!(etag, "\"5d41402abc4b2a76b9719d911017c592\"");
    ramet.sh(ramet.path("app/main"), "chmod 600 page.html; mv page.html moved.html");
    let described = |reply: &crate::wire::Reply| {
        ["content-type", "x-amz-meta-by", "cache-control"]
            .map(|name| reply.header(name).unwrap_or("-"))
            .join(" ")
    };
    let head = s3.send("HEAD /app/moved.html").ok();
    assert_eq!((head.etag(), described(&head).as_str()), (etag.clone(), "text/x-mine ci no-cache"));

    let mut seen = vec![etag];
    for content in ["jello", "cello"] {
        fs::write(ramet.path("app/main/moved.html"), content).unwrap();
        let (head, get) = (s3.send("HEAD /app/moved.html").ok(), s3.get("/app/moved.html"));
        assert_eq!(
            [head.etag(), s3.get("/app?list-type=2").all("ETag").concat()],
            [get.etag(), get.etag()]
        );
        assert!(
            get.etag().starts_with('"')
                && get.etag().ends_with("-1\"")
                && !seen.contains(&get.etag())
        );
        assert_eq!(described(&get), "text/html - -");
        seen.push(get.etag());
    }
    let overridden =
        s3.get("/app/moved.html?response-content-type=a%2Fb&response-cache-control=private");
    assert_eq!(described(&overridden), "a/b - private");
    assert_eq!(overridden.header("content-security-policy"), Some("sandbox"));
    assert_eq!(overridden.header("x-content-type-options"), Some("nosniff"));
}

#[test]
fn a_time_that_http_cannot_write_does_not_break_a_listing() {
    let (ramet, s3) = start();
    ramet.sh(ramet.path("app/main"), "touch -d @999999999999999 late; touch -d @-99999 early");
    assert_eq!(
        s3.get("/app").all("LastModified"),
        ["1970-01-01T00:00:00.000Z", "9999-12-31T23:59:59.000Z"]
    );
    s3.get("/app/late");
}

#[test]
fn ranges_give_exactly_their_bytes() {
    let (_ramet, s3) = start();
    let bytes = noise(1, 3_000_000);
    let etag = s3.put("/app/k", &bytes).etag();
    let get = |range: &str| s3.request("GET /app/k").header("range", format!("bytes={range}"));
    for (range, start, end) in
        [("0-0", 0, 1), ("5-2100000", 5, 2_100_001), ("-7", 2_999_993, 3_000_000)]
    {
        let reply = get(range).header("if-range", &etag).send();
        assert_eq!(
            reply.header("content-range").unwrap(),
            format!("bytes {start}-{}/3000000", end - 1)
        );
        assert!(reply.status == 206 && reply.body == bytes[start..end], "{range}");
    }
    assert_eq!(
        get("3000000-").send().is(416, "InvalidRange").header("content-range"),
        Some("bytes */3000000")
    );
    assert!(get("1-2").header("if-range", "\"stale\"").send().body == bytes);
    let head = s3.request("HEAD /app/k").header("range", "bytes=10-19").send();
    assert_eq!((head.status, head.header("content-length")), (206, Some("10")));
}

#[test]
fn conditions_are_judged_as_http_orders_them() {
    let (_ramet, s3) = start();
    let etag = s3.put("/app/k", "1").etag();
    let modified = s3.get("/app/k").header("last-modified").unwrap().to_owned();
    let (past, list, weak) =
        ("Sat, 01 Jan 2000 00:00:00 GMT", format!("\"x\", {etag}"), format!("W/{etag}"));
    let cases: [(&[(&str, &str)], u16); 9] = [
        (&[("if-match", &list)], 200),
        (&[("if-match", &weak)], 412),
        (&[("if-none-match", &list)], 304),
        (&[("if-none-match", &weak)], 304),
        (&[("if-modified-since", &modified)], 304),
        (&[("if-modified-since", past)], 200),
        (&[("if-unmodified-since", past)], 412),
        (&[("if-match", &etag), ("if-unmodified-since", past)], 200),
        (&[("if-none-match", "\"x\""), ("if-modified-since", &modified)], 200),
    ];
    for (headers, status) in cases {
        for line in ["GET /app/k", "HEAD /app/k"] {
            let request = headers
                .iter()
                .fold(s3.request(line), |request, (name, value)| request.header(name, value));
            assert_eq!(request.send().status, status, "{line} {headers:?}");
        }
    }
    s3.request("PUT /app/k").header("if-match", "\"x\"").send().is(412, "PreconditionFailed");
    s3.request("PUT /app/none").header("if-match", &etag).send().is(404, "NoSuchKey");
    s3.request("DELETE /app/k").header("if-match", "\"x\"").send().is(412, "PreconditionFailed");
    s3.request("DELETE /app/k")
        .header("x-amz-if-match-size", 2)
        .send()
        .is(412, "PreconditionFailed");
    s3.request("DELETE /app/k").header("if-match", &etag).send().ok();
    assert!(s3.keys("app").is_empty());
}

#[test]
fn a_copy_shares_extents_across_refs_and_copies_across_volumes() {
    let (ramet, s3) = start();
    ramet.ok("branch app/main try");
    ramet.ok("create other");
    let bytes = noise(1, 4 << 20);
    let etag =
        s3.request("PUT /app/big").body(&bytes).header("x-amz-meta-by", "ci").send().ok().etag();
    let stored = || logged_bytes(&ramet);
    let copy =
        |target: &str| s3.request(&format!("PUT {target}")).header("x-amz-copy-source", "app/big");
    let before = stored();
    for target in ["/app/two", "/app--try/dir/three", "/app--try/four"] {
        assert_eq!(copy(target).send().ok().all("ETag"), [etag.as_str()]);
    }
    assert!(stored() < before + (1 << 20));
    copy("/other/five").send().ok();
    copy("/app/two").header("if-none-match", "*").send().is(412, "PreconditionFailed");
    s3.send("DELETE /app/big").ok();
    for target in ["/app--try/dir/three", "/other/five"] {
        let got = s3.get(target);
        assert!(got.body == bytes && got.header("x-amz-meta-by") == Some("ci"), "{target}");
    }
}

#[test]
fn an_acknowledged_put_or_delete_survives_a_kill() {
    let (ramet, s3) = start();
    let large = noise(1, 3 << 20);
    s3.put("/app/gone", "x");
    s3.put("/app/large", &large);
    s3.put("/app/small", "small");
    s3.send("DELETE /app/gone").ok();
    ramet.kill();
    ramet.serve("");
    let s3 = crate::wire::Wire { address: crate::wire::Wire::new(&ramet, "").address, ..s3 };
    assert_eq!(s3.keys("app"), ["large", "small"]);
    assert!(s3.get("/app/large").body == large);
}
