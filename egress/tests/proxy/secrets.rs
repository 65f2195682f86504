//! A secret reaches its host, and never comes back.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::{Arc, Barrier};

use ramet_egress::{Audience, Placement};
use ramet_tests::web::reply;

use crate::rig::Rig;

const VALUE: &str = "s3cret/value+1";
/// `me:VALUE` in base64.
const BASIC: &str = "bWU6czNjcmV0L3ZhbHVlKzE=";

fn set(rig: &Rig, placement: Placement, audience: Audience) {
    let hosts = vec![format!("api.test:{}", rig.web.port).parse().unwrap()];
    let value = format!("{VALUE}\r\n");
    rig.egress.secrets.set("key".into(), hosts, placement, audience, &value).unwrap();
}

#[test]
fn a_secret_replaces_its_header_and_is_scrubbed_from_an_echo() {
    let rig = Rig::new(|request, out| {
        let sent = request.header("x-key").or(request.header("authorization")).unwrap();
        let body = format!("{}{} s3cret%2Fvalue%2B1", request.head, sent.replace('/', r"\/"));
        reply(out, &format!("200 {sent}\r\nX-Echo: {sent}"), body.as_bytes())
    });
    let guest = rig.guest(&rig.main);
    for (placement, name, sent) in [
        (Placement::Bearer, "authorization", format!("Bearer {VALUE}")),
        (Placement::Basic("me".into()), "authorization", format!("Basic {BASIC}")),
        (Placement::Header("X-Key".into()), "x-key", VALUE.into()),
    ] {
        set(&rig, placement, Audience::AllVolumes);
        let arguments = format!("-i --compressed -H {name}:dummy https://api.test:PORT/");
        let echo = guest.expect(&arguments, 200);
        let request = rig.web.requests("").pop().unwrap();
        assert_eq!(request.header(name), Some(&*sent));
        assert_eq!(request.header("accept-encoding"), Some("identity"));
        assert!(echo.contains("********") && !echo.contains("s3cret") && !echo.contains(BASIC));
    }
}

#[test]
fn a_secret_goes_to_no_other_host_or_volume_and_never_in_the_clear() {
    let rig = Rig::new(|request, out| match request.header("x-to") {
        Some(to) if request.path == "/moved" => reply(out, &format!("302 \r\nLocation: {to}"), b""),
        _ => reply(out, "200 OK", b""),
    });
    set(&rig, Placement::Bearer, Audience::Volume(rig.main.volume().id()));
    let guest = rig.guest(&rig.main);
    guest.expect("-H X-To:https://files.test:PORT/other https://api.test:PORT/moved", 302);
    assert!(rig.web.requests("/other").is_empty());
    guest.expect("-L -H X-To:https://files.test:PORT/other https://api.test:PORT/moved", 200);
    guest.expect("http://api.test:PORT/other", 200);
    rig.egress.secrets.delete("key").unwrap();
    let other = rig.workspaces.create_volume("other").unwrap();
    set(&rig, Placement::Bearer, Audience::Volume(other.volume().id()));
    guest.expect("https://api.test:PORT/other", 200);
    set(&rig, Placement::Bearer, Audience::AllVolumes);
    rig.egress.secrets.delete("key").unwrap();
    guest.expect("https://api.test:PORT/other", 200);
    let has_it = rig.web.requests("").into_iter().map(|request| request.head.contains(VALUE));
    assert_eq!(has_it.collect::<Vec<_>>(), [true, true, false, false, false, false]);
}

#[test]
fn a_reply_that_cannot_be_searched_is_withheld() {
    let rig = Rig::new(|_, out| reply(out, "200 OK\r\nContent-Encoding: gzip", b"packed"));
    set(&rig, Placement::Bearer, Audience::AllVolumes);
    let guest = rig.guest(&rig.main);
    assert!(!guest.expect("https://api.test:PORT/", 502).contains("packed"));
    assert_eq!(guest.curl("https://files.test:PORT/"), "packed 200");
}

#[test]
fn each_event_of_a_stream_arrives_before_the_next_is_sent() {
    let turn = Arc::new(Barrier::new(2));
    let server_turn = turn.clone();
    let rig = Rig::new(move |_, out| {
        write!(out, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")?;
        for part in ["data: one\ndata: s3cr", "et/value+1\n", ""] {
            write!(out, "{:x}\r\n{part}\r\n", part.len())?;
            out.flush()?;
            server_turn.wait();
        }
        Ok(())
    });
    set(&rig, Placement::Bearer, Audience::AllVolumes);
    let guest = rig.guest(&rig.main);
    let mut curl =
        guest.command("-N https://api.test:PORT/").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(curl.stdout.take().unwrap()).lines();
    for expected in ["data: one", "data: **************"] {
        assert_eq!(lines.next().unwrap().unwrap(), expected);
        turn.wait();
    }
    assert!(curl.wait().unwrap().success());
}
