//! Requests that are malformed, too large, endless or too many.

use std::io::Write;
use std::time::Duration;

use ramet_egress::{Limits, Verdict};
use ramet_tests::eventually;
use ramet_tests::web::reply;

use crate::rig::{Rig, status_line};

const POST: &str = "POST http://api.test:PORT/ HTTP/1.1\r\n";

fn rig(limits: Limits) -> Rig {
    let rig = Rig::closed(limits, |request, out| {
        if request.path == "/silent" { Ok(()) } else { reply(out, "200 OK", b"") }
    });
    rig.rule(Verdict::Safe, &rig.web.hosts());
    rig
}

#[test]
fn malformed_and_oversized_requests_are_refused() {
    let rig = rig(Limits::default());
    let guest = rig.guest(&rig.main);
    for (request, status) in [
        ("\0\u{1}\u{2}\r\n\r\n".into(), 400),
        ("GET / HTTP/1.1\r\n\r\n".into(), 400),
        ("GET ftp://api.test:PORT/ HTTP/1.1\r\n\r\n".into(), 400),
        ("GET http://files.test@api.test:PORT/ HTTP/1.1\r\n\r\n".into(), 400),
        ("CONNECT api.test:99999 HTTP/1.1\r\n\r\n".into(), 400),
        (format!("{POST}Content-Length: 1\r\nContent-Length: 2\r\n\r\n"), 400),
        (format!("{POST}Transfer-Encoding: chunked\r\n\r\nzz\r\n"), 400),
        (format!("{POST}Host: api.test\r\nHost: files.test\r\n\r\n"), 421),
        (format!("{POST}Content-Length: 999999999999\r\n\r\n"), 413),
        (format!("{POST}{}\r\n", "A: b\r\n".repeat(1000)), 431),
    ] {
        let line = status_line(&guest.connect(&request));
        assert!(line.starts_with(&format!("HTTP/1.1 {status}")), "{request:.80}: {line}");
    }
    assert!(rig.web.requests("").is_empty());
}

#[test]
fn endless_requests_are_cut_off() {
    let rig = rig(Limits { body_bytes: 1 << 20, ..Limits::default() });
    let guest = rig.guest(&rig.main);
    let filler = "a".repeat(0x1000);
    for (start, more, status) in [
        (format!("{POST}A: "), filler.clone(), "431"),
        (
            format!("{POST}Transfer-Encoding: chunked\r\n\r\n"),
            format!("1000\r\n{filler}\r\n"),
            "413",
        ),
    ] {
        let stream = guest.connect(&start);
        std::thread::scope(|scope| {
            scope.spawn(|| while (&stream).write_all(more.as_bytes()).is_ok() {});
            let line = status_line(&stream);
            assert!(line.contains(status), "{line}");
            let _ = stream.shutdown(std::net::Shutdown::Both);
        });
    }
    assert!(rig.web.requests("").is_empty());
}

#[test]
fn whoever_stalls_is_given_up_on() {
    let wait = Duration::from_secs(1);
    let rig = rig(Limits { request_wait: wait, reply_wait: wait, ..Limits::default() });
    let guest = rig.guest(&rig.main);
    let tunnel = guest.connect("CONNECT api.test:PORT HTTP/1.1\r\n\r\n\u{16}");
    let head = guest.connect(POST);
    let body = guest.connect(&format!("{POST}Content-Length: 2\r\n\r\na"));
    let server = guest.connect("GET http://api.test:PORT/silent HTTP/1.1\r\n\r\n");
    assert!(status_line(&tunnel).contains("200"));
    assert_eq!([status_line(&tunnel), status_line(&head)], ["", ""]);
    assert!(status_line(&body).contains("408"));
    assert!(status_line(&server).contains("does not answer"));
}

#[test]
fn a_guest_has_so_many_connections_and_takes_none_from_another() {
    let rig = rig(Limits { connections: 2, ..Limits::default() });
    let (greedy, other) = (rig.guest(&rig.main), rig.guest(&rig.fork("main", "other")));
    let request = format!("{POST}\r\n");
    let held = [greedy.connect(""), greedy.connect("")];
    assert_eq!(status_line(&greedy.connect("")), "");
    assert!(status_line(&other.connect(&request)).contains("200"));
    drop(held);
    eventually("its slots are free", || status_line(&greedy.connect(&request)).contains("200"));
}
