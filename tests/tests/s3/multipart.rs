//! Multipart uploads.

use ramet_tests::eventually;

use crate::hasty::Hasty;
use crate::wire::{Request, Wire};
use crate::{logged_bytes, noise, start};

const PART_BYTES: usize = 5 << 20;

fn begin(s3: &Wire, path: &str) -> String {
    format!(
        "{path}?uploadId={}",
        s3.send(&format!("POST {path}?uploads")).ok().all("UploadId").concat()
    )
}

fn complete(s3: &Wire, upload: &str, parts: &[(u16, &str)]) -> Request {
    let part = |(number, etag): &(u16, &str)| {
        format!("<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>")
    };
    let parts: String = parts.iter().map(part).collect();
    s3.request(&format!("POST {upload}"))
        .body(format!("<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>"))
}

#[test]
fn an_upload_survives_a_kill_and_gc_and_completes_without_copying() {
    let (ramet, s3) = start();
    let (first, second) = (noise(1, PART_BYTES + 123), noise(2, 70_000));
    let upload = begin(&s3, "/app/dir/k");
    s3.put(&format!("{upload}&partNumber=1"), noise(3, PART_BYTES));
    let one = s3.put(&format!("{upload}&partNumber=1"), &first).etag();
    ramet.kill();
    let workspaces = ramet_fs::Workspaces::open_dir(&ramet.store()).unwrap();
    workspaces.collect(&workspaces.store().volume("app").unwrap(), true).unwrap();
    workspaces.close().unwrap();
    drop(workspaces);
    ramet.serve("");

    let s3 = Wire::new(&ramet, "");
    let seven = s3.put(&format!("{upload}&partNumber=7"), &second).etag();
    assert_eq!(s3.get(&upload).all("PartNumber"), ["1", "7"]);
    assert!(s3.keys("app").is_empty() && !ramet.path("app/main/dir").exists());
    let stored = || logged_bytes(&ramet);
    let before = stored();
    let finish = complete(&s3, &upload, &[(1, &one), (7, &seven)]).header("if-none-match", "*");
    let etag = finish.send().ok().all("ETag").concat();
    assert!(etag.ends_with("-2\"") && stored() < before + (1 << 20));
    assert_eq!(finish.send().ok().all("ETag").concat(), etag, "a retry gets the same answer");
    assert!(
        std::fs::read(ramet.path("app/main/dir/k")).unwrap() == [first, second.clone()].concat()
    );
    assert!(s3.get("/app/dir/k?partNumber=2").body == second);
    s3.send(&format!("GET {upload}")).is(404, "NoSuchUpload");
}

#[test]
fn a_wrong_list_of_parts_leaves_the_upload_as_it_was() {
    let (_ramet, s3) = start();
    s3.put("/app/k", "old");
    let upload = begin(&s3, "/app/k");
    let [one, two] =
        [1, 2].map(|number| s3.put(&format!("{upload}&partNumber={number}"), [number]).etag());
    complete(&s3, &upload, &[(1, &one), (2, &two)]).send().is(400, "EntityTooSmall");
    complete(&s3, &upload, &[(2, &two), (1, &one)]).send().is(400, "InvalidPartOrder");
    complete(&s3, &upload, &[(1, &two)]).send().is(400, "InvalidPart");
    complete(&s3, &upload, &[(3, &two)]).send().is(400, "InvalidPart");
    complete(&s3, &upload, &[(2, &two)])
        .header("if-none-match", "*")
        .send()
        .is(412, "PreconditionFailed");
    complete(&s3, &upload.replace("/k?", "/other?"), &[(2, &two)]).send().is(404, "NoSuchUpload");
    s3.send(&format!("PUT {upload}&partNumber=10001")).is(400, "InvalidArgument");
    s3.send("DELETE /app/k?uploadId=..%2F..").is(404, "NoSuchUpload");
    assert_eq!(s3.get("/app/k").text(), "old");
    complete(&s3, &upload, &[(2, &two)]).send().ok();
    assert_eq!(s3.get("/app/k").body, [2]);
}

#[test]
fn parts_are_copied_from_any_offset_of_another_ref() {
    let (ramet, s3) = start();
    let source = noise(1, PART_BYTES + 5000);
    std::fs::write(ramet.path("app/main/source"), &source).unwrap();
    ramet.ok("checkpoint app/main v1");
    let upload = begin(&s3, "/app/k");
    let copy = |number: u16, first: usize, last: usize| {
        let request = s3
            .request(&format!("PUT {upload}&partNumber={number}"))
            .header("x-amz-copy-source", "app--v1/source");
        request
            .header("x-amz-copy-source-range", format!("bytes={first}-{last}"))
            .send()
            .ok()
            .all("ETag")
            .concat()
    };
    let (one, two) = (copy(1, 1001, PART_BYTES + 4999), copy(2, 3, 1000));
    complete(&s3, &upload, &[(1, &one), (2, &two)]).send().ok();
    assert!(s3.get("/app/k").body == [&source[1001..], &source[3..1001]].concat());
}

#[test]
fn uploads_are_listed_by_key_within_their_own_ref_and_scope() {
    let (ramet, s3) = start();
    let uploads = ["/app/b", "/app/a/2", "/app/b", "/app/a/1"].map(|path| begin(&s3, path));
    ramet.ok("branch app/main try");
    assert!(s3.get("/app--try?uploads").all("Key").is_empty());
    s3.send(&format!("GET {}", uploads[0].replace("/app", "/app--try"))).is(404, "NoSuchUpload");
    assert_eq!(s3.get("/app?uploads").all("Key"), ["a/1", "a/2", "b", "b"]);
    let page = s3.get("/app?uploads&delimiter=%2F&max-uploads=2");
    assert_eq!(
        [page.all("CommonPrefixes"), page.all("IsTruncated")],
        [["<Prefix>a/</Prefix>"], ["true"]]
    );
    let rest = s3.get(&format!(
        "/app?uploads&key-marker=b&upload-id-marker={}",
        page.all("NextUploadIdMarker")[0]
    ));
    assert_eq!(format!("/app/b?uploadId={}", rest.all("UploadId").concat()), uploads[2]);
    assert_eq!(
        Wire::new(&ramet, "--scope app/main/a").get("/app?uploads").all("Key"),
        ["a/1", "a/2"]
    );
}

#[test]
fn aborted_and_abandoned_uploads_give_their_space_back() {
    let hasty = Hasty::new();
    let s3 = &hasty.s3;
    let aborted = begin(s3, "/app/k");
    s3.put(&format!("{aborted}&partNumber=1"), noise(1, 100_000));
    s3.send(&format!("DELETE {aborted}")).ok();
    assert_eq!(hasty.data_bytes(), 0);
    let abandoned = begin(s3, "/app/k");
    s3.put(&format!("{abandoned}&partNumber=1"), noise(2, 100_000));
    assert!(hasty.data_bytes() >= 100_000);
    eventually("the upload has expired", || hasty.data_bytes() == 0);
    s3.send(&format!("PUT {abandoned}&partNumber=2")).is(404, "NoSuchUpload");
}
