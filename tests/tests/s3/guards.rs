//! Requests that are wrong, cut, slow or oversized: each gets its error and leaves the old object whole.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use ramet_tests::{Ramet, eventually};

use crate::hasty::Hasty;
use crate::wire::{Reply, Wire, connect, escape, sha256};
use crate::{logged_bytes, noise, start};

const HELLO_CRC32: &str = "NhCmhg==";

/// A daemon whose `app/k` holds "old", and must still when the test ends.
struct Guarded(Ramet, Wire);

impl Guarded {
    fn new() -> Self {
        let (ramet, s3) = start();
        s3.put("/app/k", "old");
        Self(ramet, s3)
    }

    fn put(&self) -> crate::wire::Request {
        self.1.request("PUT /app/k")
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(std::fs::read(self.0.path("app/main/k")).unwrap(), b"old");
        }
    }
}

#[test]
fn every_checksum_is_verified_before_the_object_appears() {
    let app = Guarded::new();
    let checksums = [
        ("content-md5", "XUFAKrxLKna5cZ2REBfFkg=="),
        ("x-amz-checksum-crc32", HELLO_CRC32),
        ("x-amz-checksum-crc32c", "mnG7TA=="),
        ("x-amz-checksum-crc64nvme", "M3eFcAZSQlc="),
        ("x-amz-checksum-sha1", "qvTGHdzF6KLavt4PO0gs2a6pQ00="),
        ("x-amz-checksum-sha256", "LPJNul+wow4m6DsqxbninhsWHlwfp0JecwQzYpOLmCQ="),
    ];
    for (name, value) in checksums {
        app.1.request("PUT /app/right").body("hello").header(name, value).send().ok();
        app.put().body("jello").header(name, value).send().is(400, "BadDigest");
        app.put().body(noise(1, 100_000)).header(name, value).send().is(400, "BadDigest");
    }
    app.put().body("hello").header("content-md5", "short").send().is(400, "InvalidDigest");
    app.put()
        .body("hello")
        .header("x-amz-checksum-xxhash3", "AAAA")
        .send()
        .is(501, "NotImplemented");
    app.put()
        .body("jello")
        .header("x-amz-content-sha256", sha256(b"hello"))
        .send()
        .is(400, "XAmzContentSHA256Mismatch");
    app.put()
        .body("")
        .header("x-amz-content-sha256", sha256(b"hello"))
        .send()
        .is(400, "XAmzContentSHA256Mismatch");
}

#[test]
fn a_checksum_in_a_presigned_url_is_verified_unless_it_is_that_of_no_body() {
    let app = Guarded::new();
    let put = |key: &str, checksum: &str, body: &str| {
        let line = format!("PUT /app/{key}?x-amz-checksum-crc32={}", escape(checksum));
        app.1.request(&line).body(body).presigned(60).send()
    };
    put("right", HELLO_CRC32, "hello").ok();
    put("right", "AAAAAA==", "hello").ok();
    put("k", HELLO_CRC32, "jello").is(400, "BadDigest");
}

#[test]
fn a_damaged_list_of_keys_deletes_nothing() {
    let app = Guarded::new();
    let delete =
        || app.1.request("POST /app?delete").body("<Delete><Object><Key>k</Key></Object></Delete>");
    delete().header("content-md5", "XUFAKrxLKna5cZ2REBfFkg==").send().is(400, "BadDigest");
    delete().header("x-amz-checksum-crc32", HELLO_CRC32).send().is(400, "BadDigest");
    delete()
        .header("x-amz-content-sha256", sha256(b"other"))
        .send()
        .is(400, "XAmzContentSHA256Mismatch");
}

#[test]
fn a_list_of_keys_in_chunks_is_refused_rather_than_left_unverified() {
    let app = Guarded::new();
    let list = "<Delete><Object><Key>k</Key></Object></Delete>";
    let framed =
        format!("{:x}\r\n{list}\r\n0\r\nx-amz-checksum-crc32:{HELLO_CRC32}\r\n\r\n", list.len());
    let delete = || app.1.request("POST /app?delete");
    for request in [
        delete().unsigned_chunks(list.len(), framed),
        delete().signed_chunks(&[list.as_bytes()], |_| {}),
    ] {
        // The head alone gets the answer.
        Reply::read(request.open()).is(501, "NotImplemented");
    }
}

#[test]
fn a_chunked_body_must_be_whole_and_bring_its_trailer() {
    let app = Guarded::new();
    let whole = format!("3\r\nhel\r\n2\r\nlo\r\n0\r\nx-amz-checksum-crc32:{HELLO_CRC32}\r\n\r\n");
    app.1.request("PUT /app/right").unsigned_chunks(5, &whole).send().ok();
    assert_eq!(app.1.get("/app/right").text(), "hello");
    app.put().unsigned_chunks(5, whole.replace("hel", "jel")).send().is(400, "BadDigest");
    app.put().unsigned_chunks(5, "5\r\nhello\r\n0\r\n\r\n").send().is(400, "MalformedTrailerError");
    for cut in ["", "3\r\nhel\r\n", "5\r\nhello\r\n", "5\r\nhe"] {
        app.put().unsigned_chunks(5, cut).send().is(400, "IncompleteBody");
    }
    for declared in [4, 6, 1 << 20] {
        app.put().unsigned_chunks(declared, &whole).send().is(400, "IncompleteBody");
    }
    // Framing that the signature does not announce must not end up in the file.
    let unannounced = app.put().body(&whole).header("x-amz-decoded-content-length", 5);
    unannounced.send().is(400, "IncompleteBody");
}

#[test]
fn signed_chunks_are_verified_and_bounded() {
    let app = Guarded::new();
    let (first, second) = (noise(1, 70_000), noise(2, 500));
    let chunks = [&first[..], &second];
    app.1.request("PUT /app/right").signed_chunks(&chunks, |_| {}).send().ok();
    assert!(app.1.get("/app/right").body == chunks.concat());
    app.put()
        .signed_chunks(&chunks, |body| body[70_400] ^= 1)
        .send()
        .is(403, "SignatureDoesNotMatch");
    app.put()
        .signed_chunks(&chunks, |body| body.truncate(body.len() - 86))
        .send()
        .is(400, "IncompleteBody");
    app.put().signed_chunks(&[&noise(3, 2 << 20)], |_| {}).send().is(400, "InvalidRequest");
}

#[test]
fn one_long_unsigned_chunk_is_not_held_in_memory() {
    let app = Guarded::new();
    let stored = || logged_bytes(&app.0);
    let before = stored();
    let mut stream =
        app.put().unsigned_chunks(1 << 30, "").header("content-length", (1 << 30) + 60).open();
    stream.write_all(b"40000000\r\n").unwrap();
    stream.write_all(&noise(1, 24 << 20)).unwrap();
    eventually("the start of the chunk is in the store", || stored() > before + (16 << 20));
}

#[test]
fn oversized_requests_are_refused_before_their_bodies_are_read() {
    let app = Guarded::new();
    Reply::read(app.put().header("content-length", (5u64 << 30) + 1).open())
        .is(400, "EntityTooLarge");
    app.put().unsigned_chunks(6 << 30, "0\r\n\r\n").send().is(400, "EntityTooLarge");
    let form = "POST /app HTTP/1.1\r\nhost: x\r\ncontent-type: multipart/form-data; boundary=b\r\ncontent-length: 9999999999\r\n";
    Reply::read(connect(&app.1.address, form)).is(400, "EntityTooLarge");
    app.1
        .request("POST /app?delete")
        .body(vec![b' '; 5 << 20])
        .send()
        .is(400, "MaxMessageLengthExceeded");
    app.put()
        .body("new")
        .header("x-amz-meta-big", "x".repeat(3000))
        .send()
        .is(400, "MetadataTooLarge");
}

#[test]
fn a_header_outside_the_signature_is_refused() {
    let app = Guarded::new();
    app.1.put("/app/secret", "secret");
    app.put()
        .presigned(60)
        .unsigned("x-amz-copy-source", "app/secret")
        .send()
        .is(403, "AccessDenied");
    app.put().unsigned("x-amz-copy-source", "app/secret").send().is(403, "AccessDenied");
    app.1.request("PUT /app--fork").unsigned("x-ramet-from", "main").send().is(403, "AccessDenied");
    app.1.request("PUT /app/right?x-amz-meta-from=query").body("new").presigned(60).send().ok();
    assert_eq!(app.1.get("/app/right").header("x-amz-meta-from"), Some("query"));
}

#[test]
fn only_a_fresh_version_4_signature_opens_anything() {
    let app = Guarded::new();
    let raw = |line: &str, headers: &str| {
        Reply::read(connect(&app.1.address, &format!("{line} HTTP/1.1\r\nhost: x\r\n{headers}")))
    };
    for line in [
        "GET /",
        "GET /app",
        "GET /app/k",
        "DELETE /app/k",
        "PUT /other",
        "GET /app/k?X-Amz-Expires=1",
    ] {
        raw(line, "").is(403, "AccessDenied");
    }
    raw("GET /app/k", &format!("authorization: AWS {}:AAAA\r\ndate: now\r\n", app.1.id))
        .is(400, "InvalidRequest");
    let version_2 =
        format!("GET /app/k?AWSAccessKeyId={}&Expires=9999999999&Signature=AAAA", app.1.id);
    raw(&version_2, "").is(400, "InvalidRequest");
    app.1.request("GET /app/k").presigned(604_800).send().ok();
    app.1
        .request("GET /app/k")
        .presigned(604_801)
        .send()
        .is(400, "AuthorizationQueryParametersError");
    app.1.request("GET /app/k").presigned(0).send().is(403, "AccessDenied");
    Wire { secret: "wrong".into(), ..app.1.clone() }
        .send("DELETE /app/k")
        .is(403, "SignatureDoesNotMatch");
    Wire { id: "nobody".into(), ..app.1.clone() }
        .send("DELETE /app/k")
        .is(403, "InvalidAccessKeyId");
}

#[test]
fn no_secret_or_signature_reaches_the_log() {
    let ramet = Ramet::unstarted();
    ramet.sh(
        "",
        "RAMET_LOG=trace,s3s=trace,s3s::ops::signature=trace ramet serve --detach --s3 127.0.0.1:0",
    );
    let s3 = Wire::new(&ramet, "--expires 1h");
    let (right, refused) = (s3.request("GET /"), s3.request("GET /?prefix=a"));
    right.send().ok();
    // The daemon computes the true signature for this request, and finds that another was sent.
    refused.forged().send().is(403, "SignatureDoesNotMatch");
    ramet.ok("stop");
    let log = std::fs::read_to_string(ramet.store().join("daemon.log")).unwrap();
    assert!(log.contains("S3 request"));
    for hidden in [&s3.secret, &right.signature(), &refused.signature()] {
        assert!(!log.contains(hidden));
    }
}

#[test]
fn what_the_gateway_lacks_is_never_a_success() {
    let app = Guarded::new();
    let headers = [
        ("x-amz-acl", "public-read"),
        ("x-amz-grant-read", "id=other"),
        ("x-amz-server-side-encryption", "AES256"),
        ("x-amz-object-lock-mode", "COMPLIANCE"),
        ("x-amz-storage-class", "GLACIER"),
        ("x-amz-write-offset-bytes", "3"),
    ];
    for (name, value) in headers {
        app.put().body("new").header(name, value).send().is(501, "NotImplemented");
    }
    let lines = [
        "PUT /app/k?renameObject",
        "PUT /app/k?partNumber=1",
        "DELETE /app?tagging",
        "DELETE /app?novelty",
    ];
    for line in
        lines.into_iter().chain(["GET /app?lifecycle", "GET /app?novelty", "DELETE /app?policy"])
    {
        app.1.send(line).is(501, "NotImplemented");
    }
    app.1.send("DELETE /app/k?versionId=3").is(404, "NoSuchVersion");
}

#[test]
fn a_write_that_depends_on_a_date_is_refused_rather_than_done_regardless() {
    let app = Guarded::new();
    for request in [app.put().body("new"), app.1.request("DELETE /app/k")] {
        let request = request.header("if-unmodified-since", "Sat, 01 Jan 2000 00:00:00 GMT");
        request.send().is(501, "NotImplemented");
    }
}

#[test]
fn a_cut_stalled_or_trickling_request_ends_and_frees_what_it_staged() {
    let hasty = Hasty::new();
    hasty.s3.put("/app/k", "old");
    let (before, half) = (hasty.data_bytes(), noise(1, 3 << 20));
    let put = || hasty.s3.request("PUT /app/k").body(&half).header("content-length", 6 << 20);
    put().send().is(400, "IncompleteBody");

    let mut silent = TcpStream::connect(&hasty.s3.address).unwrap();
    let (mut stalled, trickling) = (put().open(), put().open());
    stalled.write_all(&half).unwrap();
    eventually("half the body is staged", || hasty.data_bytes() > before);
    let mut dripping = trickling.try_clone().unwrap();
    std::thread::spawn(move || {
        while dripping.write_all(b"x").is_ok() {
            std::thread::sleep(Duration::from_millis(200));
        }
    });
    Reply::read(stalled).is(400, "RequestTimeout");
    Reply::read(trickling).is(400, "RequestTimeout");
    silent.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    silent.read_to_end(&mut Vec::new()).expect("a connection that says nothing is closed");

    eventually("what was staged is freed", || hasty.data_bytes() == before);
    assert_eq!(hasty.s3.get("/app/k").text(), "old");
}
