//! What Google's servers do that MinIO and Azurite do not, on a mock.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use ramet_tests::{Outcome, Ramet};

const LISTING: &str = "<ListBucketResult><Contents><Key>page.html</Key><Size>6</Size><ETag>\"tag\"</ETag>\
                       <LastModified>2026-01-01T00:00:00Z</LastModified></Contents></ListBucketResult>";

/// Its one object is stored as gzip. For a client that does not accept that, it is unpacked and the range is ignored.
fn serve(mut client: &TcpStream) {
    let lines = BufReader::new(client).lines().map_while(Result::ok);
    let request = lines.take_while(|line| !line.is_empty()).collect::<String>().to_lowercase();
    let (status, headers, body) = match () {
        () if request.contains("list-type") => (200, "", LISTING),
        () if request.contains("accept-encoding: gzip") => {
            (206, "Content-Encoding: gzip\r\nContent-Range: bytes 0-5/6\r\n", "stored")
        }
        () => (200, "", "the unpacked bytes"),
    };
    let reply = format!(
        "HTTP/1.1 {status} OK\r\n{headers}Content-Length: {}\r\nETag: \"tag\"\r\nLast-Modified: Thu, 01 Jan 2026 00:00:00 GMT\r\n\
         Content-Disposition: attachment; filename=résumé\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    client.write_all(reply.as_bytes()).unwrap();
}

#[test]
fn an_object_that_is_stored_as_gzip_or_has_an_odd_header_reads_as_it_is_listed() {
    let (listener, ramet) = (TcpListener::bind("127.0.0.1:0").unwrap(), Ramet::start());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.incoming().flatten().for_each(|client| serve(&client)));
    let key = serde_json::json!({"gcs_base_url": url, "disable_oauth": true, "client_email": "", "private_key": "", "private_key_id": ""});
    let mut create = ramet.command(format!("create app --from gs://team --endpoint {url}"));
    Outcome::of(create.env_clear().env("GOOGLE_SERVICE_ACCOUNT_KEY", key.to_string())).ok();
    assert_eq!(ramet.ok("cat app/main/page.html"), "stored");
}
