//! Google Cloud Storage, as a mock of its XML API on loopback.

use std::collections::BTreeMap;
use std::sync::Mutex;

use ramet_tests::web::{Request, Web, reply};
use ramet_tests::{Outcome, Ramet};

use super::outlives_its_host;

/// With `disable_oauth` the client asks nobody for a token.
const KEY: &str =
    r#"{"private_key":"fake","private_key_id":"fake","client_email":"fake","disable_oauth":true}"#;
const FOUND: &str = "ETag: \"0\"\r\nLast-Modified: Wed, 01 Jan 2020 00:00:00 GMT";

fn unescape(text: &str) -> String {
    let mut pieces = text.split('%');
    let first = pieces.next().unwrap().to_owned();
    pieces.fold(first, |done, piece| {
        let byte = u8::from_str_radix(&piece[..2], 16).unwrap();
        format!("{done}{}{}", char::from(byte), &piece[2..])
    })
}

/// The status with its header lines, and the body.
fn answer(objects: &mut BTreeMap<String, Vec<u8>>, request: &Request) -> (String, Vec<u8>) {
    if let Some(query) = request.path.strip_prefix("/team?") {
        let prefix = query.split('&').find_map(|pair| pair.strip_prefix("prefix="));
        let (prefix, mut xml) = (unescape(prefix.unwrap()), String::from("<ListBucketResult>"));
        for (key, bytes) in objects.iter().filter(|(key, _)| key.starts_with(&prefix)) {
            xml += &format!("<Contents><Key>{key}</Key><Size>{}</Size>", bytes.len());
            xml += "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>";
        }
        return ("200 OK".into(), (xml + "</ListBucketResult>").into());
    }
    let key = unescape(request.path.strip_prefix("/team/").unwrap());
    let must_be_new = request.header("x-goog-if-generation-match") == Some("0");
    match (request.method.as_str(), objects.get(&key), request.header("range")) {
        ("PUT", Some(_), _) if must_be_new => ("412 Precondition Failed".into(), Vec::new()),
        ("PUT", ..) => {
            objects.insert(key, request.body.clone());
            (format!("200 OK\r\n{FOUND}"), Vec::new())
        }
        (_, None, _) => ("404 Not Found".into(), Vec::new()),
        ("DELETE", ..) => {
            objects.remove(&key);
            ("204 No Content".into(), Vec::new())
        }
        (_, Some(bytes), None) => (format!("200 OK\r\n{FOUND}"), bytes.clone()),
        (_, Some(bytes), Some(range)) => {
            let (first, last) = range.strip_prefix("bytes=").unwrap().split_once('-').unwrap();
            let [first, last] = [first, last].map(|number| number.parse::<usize>().unwrap());
            let (last, size) = (last.min(bytes.len() - 1), bytes.len());
            let range = format!("Content-Range: bytes {first}-{last}/{size}");
            (format!("206 Partial Content\r\n{FOUND}\r\n{range}"), bytes[first..=last].into())
        }
    }
}

#[test]
fn every_ref_outlives_its_host_in_a_mock_of_gcs() {
    let objects = Mutex::new(BTreeMap::new());
    let web = Web::start(move |request, out| {
        let (head, body) = answer(&mut objects.lock().unwrap(), request);
        reply(out, &head, &body)
    });
    let set = format!("remote set gs://team/prefix --endpoint http://127.0.0.1:{}", web.port);
    outlives_its_host(|ramet| {
        let mut command = ramet.command(&*set);
        command.env_clear().env("HOME", ramet.dir()).env("GOOGLE_SERVICE_ACCOUNT_KEY", KEY);
        Outcome::of(&mut command).ok();
    });
}

#[test]
fn an_external_account_is_exchanged_for_a_token() {
    let objects = Mutex::new(BTreeMap::new());
    let web = Web::start(move |request, out| {
        if request.path == "/token"
            && String::from_utf8_lossy(&request.body).contains("subject_token=from-ci")
        {
            let token = r#"{"access_token": "exchanged", "token_type": "Bearer", "expires_in": 3600, "issued_token_type": "urn:ietf:params:oauth:token-type:access_token"}"#;
            return reply(out, "200 OK\r\nContent-Type: application/json", token.as_bytes());
        }
        if request.header("authorization") != Some("Bearer exchanged") {
            return reply(out, "403 Forbidden", b"");
        }
        let (head, body) = answer(&mut objects.lock().unwrap(), request);
        reply(out, &head, &body)
    });
    let (ramet, endpoint) = (Ramet::start(), format!("http://127.0.0.1:{}", web.port));
    let account = serde_json::json!({
        "type": "external_account", "audience": "pool", "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("{endpoint}/token"), "credential_source": {"file": ramet.dir().join("subject")},
    });
    std::fs::write(ramet.dir().join("account.json"), account.to_string()).unwrap();
    let set = format!(
        "GOOGLE_APPLICATION_CREDENTIALS=account.json HOME=$PWD ramet remote set gs://team/prefix --endpoint {endpoint}"
    );
    assert_eq!(ramet.try_sh("", &format!("printf wrong > subject; {set}")).status, 1);
    ramet.sh("", &format!("printf from-ci > subject; {set}; ramet create app; ramet sync"));
    assert!(!web.requests("/team/prefix").is_empty());
}
