//! What gets out, and in what shape.

use std::io;

use ramet_egress::{Limits, Scope, Verdict};
use ramet_tests::web::{IMPOSTOR, reply};

use crate::rig::{Rig, status_line};

#[test]
fn nothing_gets_out_until_the_command_in_the_refusal_is_run() {
    let rig = Rig::closed(Limits::default(), |_, out| reply(out, "200 OK", b"hello"));
    let (guest, port) = (rig.guest(&rig.main), rig.web.port);
    let urls = ["http://api.test:PORT/", "https://api.test:PORT/", "-p http://API.test.:PORT?a"];
    for needed in [format!("api.test:{port}"), format!("127.0.0.1:{port}")] {
        for url in urls {
            let command = format!("ramet egress allow app/main {needed}\n");
            assert!(guest.expect(url, 403).contains(&command));
        }
        assert!(rig.web.requests("").is_empty());
        rig.rule(Verdict::Allow, &needed);
    }
    urls.iter().for_each(|url| assert_eq!(guest.curl(url), "hello 200"));
    guest.expect("https://files.test:PORT/", 403);

    let log = rig.egress.log.list(Scope::Volume(rig.main.volume()));
    let log =
        log.iter().map(|row| (row.host.split(':').next().unwrap(), row.allowed, row.requests));
    let expected = [
        ("api.test", false, 3),
        ("127.0.0.1", false, 3),
        ("api.test", true, 3),
        ("files.test", false, 1),
    ];
    assert_eq!(log.collect::<Vec<_>>(), expected);
}

#[test]
fn a_denial_reaches_a_tunnel_that_is_open() {
    let rig = Rig::new(|_, out| reply(out, "200 OK", b""));
    let guest = rig.guest(&rig.main);
    let tunnel = guest.connect("CONNECT api.test:PORT HTTP/1.1\r\n\r\n");
    assert!(status_line(&tunnel).contains("200"));
    for (verdict, status) in [(Verdict::Allow, "200"), (Verdict::Deny, "403")] {
        rig.rule(verdict, "api.test:PORT");
        io::Write::write_all(&mut &tunnel, b"GET / HTTP/1.1\r\nHost: api.test\r\n\r\n").unwrap();
        assert!(status_line(&tunnel).contains(status));
    }
}

#[test]
fn a_server_with_the_wrong_certificate_or_a_request_with_the_wrong_host_gets_nothing() {
    let rig = Rig::new(|_, out| reply(out, "200 OK", b""));
    let guest = rig.guest(&rig.main);
    assert!(guest.expect(&format!("https://{IMPOSTOR}:PORT/"), 502).contains("certificate"));
    guest.expect("-H Host:files.test:PORT https://api.test:PORT/", 421);
    guest.expect("--request-target https://files.test:PORT/ https://api.test:PORT/", 421);
    assert!(rig.web.requests("").is_empty());
}

#[test]
fn bodies_arrive_whole_in_both_directions() {
    let rig = Rig::new(|request, out| reply(out, "200 OK", &request.body));
    let guest = rig.guest(&rig.main);
    let data: Vec<u8> = (0..600_000_u32).flat_map(u32::to_le_bytes).collect();
    std::fs::write(rig.directory.path().join("up"), &data).unwrap();
    for framing in ["Accept:*/*", "Transfer-Encoding:chunked"] {
        guest
            .expect(&format!("-H {framing} --data-binary @up -o down https://api.test:PORT/"), 200);
        assert!(std::fs::read(rig.directory.path().join("down")).unwrap() == data);
    }
    let hashes = rig.egress.ledger.list(rig.main.volume()).unwrap().into_iter();
    let hashes: Vec<_> = hashes.map(|effect| effect.action.body_hash.unwrap()).collect();
    assert!(hashes.len() == 2 && hashes[0] == hashes[1]);
}

#[test]
fn an_upload_that_got_no_continue_is_the_last_on_its_connection() {
    let rig = Rig::new(|_, out| reply(out, "200 OK", b""));
    let guest = rig.guest(&rig.main);
    for (body, goes_on) in [("1", true), ("@/dev/null", false)] {
        let head =
            guest.curl(&format!("-i -H Expect:100-continue -d {body} https://api.test:PORT/"));
        assert_eq!(head.contains("100 Continue"), goes_on, "{head}");
        assert_eq!(head.contains("connection: close"), !goes_on, "{head}");
    }
}

#[test]
fn a_read_survives_a_server_that_hangs_up_between_requests() {
    let rig = Rig::new(|_, out| reply(out, "200 OK", b"a").and(Err(io::ErrorKind::Other.into())));
    assert_eq!(rig.guest(&rig.main).curl("http://api.test:PORT/[1-3]"), "a 200".repeat(3));
}

#[test]
fn a_deleted_volume_leaves_the_saved_rules_and_log() {
    let rig = Rig::new(|_, out| reply(out, "200 OK", b""));
    let mention_it = || {
        rig.egress.log.save().unwrap();
        ["egress/rules.json", "egress/log.json"].map(|name| {
            std::fs::read_to_string(rig.directory.path().join(name)).unwrap().contains(".test")
        })
    };
    rig.guest(&rig.main).expect("https://pay.test:PORT/", 200);
    assert_eq!(mention_it(), [true; 2]);
    rig.workspaces.delete_volume("app").unwrap();
    let other = rig.workspaces.create_volume("other").unwrap();
    rig.egress.rules.set(Scope::Volume(other.volume()), &[], Verdict::Allow).unwrap();
    assert_eq!(mention_it(), [false; 2]);
}
