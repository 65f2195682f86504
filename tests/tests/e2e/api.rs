//! The HTTP API, as `curl` sees it.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use ramet_tests::Ramet;
use serde_json::json;

#[test]
fn a_harness_can_work_with_curl_alone() {
    let ramet = Ramet::start();
    ramet.sh("", "echo hello > file && tar -czf tree.tgz file");
    assert_eq!(ramet.api("PUT", "/v1/volumes/app", "@tree.tgz").1["files"], 1);
    let (status, checkpoint) = ramet.api("POST", "/v1/volumes/app/refs/main/checkpoint", "");
    assert_eq!((status, &checkpoint["origin"]), (200, &json!("main")));
    let fork = || {
        ramet.api(
            "POST",
            "/v1/volumes/app/refs/main/branch",
            r#"{"name": "try", "request_id": "1"}"#,
        )
    };
    assert_eq!(fork(), fork());
    ramet.sh("", "rm store.mnt/app/try/file");
    assert_eq!(ramet.api("POST", "/v1/volumes/app/refs/try/rollback", "").0, 200);
    assert_eq!(ramet.sh("", "cat store.mnt/app/try/file"), "hello\n");
    assert_eq!(
        ramet.api("DELETE", "/v1/volumes/app/refs/try", ""),
        (200, json!({"deleted": ["app/try"], "kept": []}))
    );
    assert_eq!(ramet.api("DELETE", "/v1/volumes/app", "").0, 200);
    assert_eq!(ramet.api("GET", "/v1/volumes", ""), (200, json!([])));
}

#[test]
fn every_failure_has_a_status_and_a_stable_code() {
    let ramet = Ramet::start();
    ramet.ok("create app");
    let branch = "/v1/volumes/app/refs/main/branch";
    let cases = [
        ("GET", "/v2/status", "", 404, "no_route"),
        ("DELETE", "/v1/status", "", 405, "bad_method"),
        ("GET", "/v1/volumes/web", "", 404, "no_volume"),
        ("GET", "/v1/volumes/app/refs/try", "", 404, "no_ref"),
        ("GET", "/v1/volumes/%ff", "", 400, "bad_request"),
        ("GET", "/v1/volumes/app/refs?kind=tag", "", 400, "bad_request"),
        ("PUT", "/v1/volumes/web", "notes", 422, "bad_archive"),
        ("POST", "/v1/mounts", r#"{"path": "relative"}"#, 400, "bad_request"),
        ("POST", branch, "{", 400, "bad_request"),
        ("POST", branch, r#"{"name": "try", "ttl": 5}"#, 400, "bad_request"),
        (
            "POST",
            branch,
            r#"{"name": "try", "ttl_seconds": 18446744073709551615}"#,
            400,
            "bad_request",
        ),
        ("POST", branch, r#"{"name": "Try"}"#, 400, "bad_name"),
        ("POST", branch, r#"{"name": "main"}"#, 409, "name_in_use"),
    ];
    for (method, url, body, status, code) in cases {
        let (got, answer) = ramet.api(method, url, body);
        assert_eq!(
            (got, answer["error"]["code"].as_str()),
            (status, Some(code)),
            "{method} {url} {body}"
        );
    }
}

/// Sends a request for `app/main` whose chunked body stops making sense after a few bytes, and returns the answer.
pub fn with_broken_body(ramet: &Ramet, method: &str, route: &str) -> String {
    let mut stream = UnixStream::connect(ramet.store().join("api.sock")).unwrap();
    let head = format!("{method} /v1/volumes/app/refs/main/{route} HTTP/1.1\r\nhost: localhost");
    write!(stream, "{head}\r\ntransfer-encoding: chunked\r\n\r\n3\r\nnew\r\nno size\r\n").unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn a_broken_body_is_the_callers_failure_and_changes_nothing() {
    let ramet = Ramet::start();
    ramet.sh("", "ramet create app; echo old | ramet cp - app/main/note");
    for (method, route) in [
        ("PUT", "file?path=note"),
        ("PUT", "file?path=note&sparse=true"),
        ("PUT", "archive?path=folder"),
        ("POST", "disks?path=disk"),
        ("POST", "checkpoint"),
        ("PUT", "machine"),
        ("POST", "machine/exec"),
        ("POST", "machine/attach"),
    ] {
        let answer = with_broken_body(&ramet, method, route);
        let names_the_cause = ["body", "broken", "breaks off"].iter().any(|it| answer.contains(it));
        assert!(answer.starts_with("HTTP/1.1 4") && names_the_cause, "{route}: {answer}");
    }
    let left = "ramet ls app/main; ramet cat app/main/note; sed -n /ERROR/p store/daemon.log";
    assert_eq!(ramet.sh("", left), "note\nold\n");
}

#[test]
fn the_openapi_document_is_whole() {
    let ramet = Ramet::start();
    let (_, document) = ramet.api("GET", "/v1/openapi.json", "");
    assert_eq!(document, ramet.json("openapi"));
    for schema in document.to_string().split("#/components/schemas/").skip(1) {
        let name = schema.split('"').next().unwrap();
        assert!(document["components"]["schemas"][name].is_object(), "no schema {name}");
    }
    let mut ids = BTreeSet::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        let in_path: BTreeSet<_> =
            path.split(['{', '}']).skip(1).step_by(2).map(|name| name.trim_matches('*')).collect();
        for operation in item.as_object().unwrap().values() {
            assert!(
                ids.insert(operation["operationId"].as_str().unwrap()),
                "{path} repeats an operation id"
            );
            assert!(
                operation["summary"].is_string() && operation["responses"]["default"].is_object(),
                "{path}"
            );
            let parameters = operation["parameters"].as_array().into_iter().flatten();
            let declared = parameters
                .filter(|one| one["in"] == "path")
                .map(|one| one["name"].as_str().unwrap());
            assert_eq!(declared.collect::<BTreeSet<_>>(), in_path, "{path}");
        }
    }
    assert!(ids.contains("branch"));
}
