//! What a fork costs by each way to the API.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;

use crate::measure::{Releases, create_tree, medians, start, time};
use crate::report::{Report, Target};

const ROUNDS: usize = 401;

pub fn run(report: &mut Report) {
    let ramet = start();
    create_tree(&ramet, "app", 1000);
    let key = ramet.json("key create --scope app/main --can read,fork");
    let token = key["token"].as_str().unwrap();
    let tcp =
        TcpStream::connect(key["url"].as_str().unwrap().trim_start_matches("http://")).unwrap();
    tcp.set_nodelay(true).unwrap();
    let (mut tcp, mut socket) = (
        BufReader::new(tcp),
        BufReader::new(UnixStream::connect(ramet.store().join("api.sock")).unwrap()),
    );
    let [over_tcp, over_socket] = medians(ROUNDS, |contestant, round| match contestant {
        0 => fork(&mut tcp, token, &format!("tcp-{round}")),
        _ => fork(&mut socket, token, &format!("socket-{round}")),
    });
    report.row(
        "a fork over a kept TCP connection, with a key",
        over_tcp,
        "over the socket",
        over_socket,
        Target::Ratio(1.3),
    );

    let Some(sides) = Releases::start() else { return };
    let [ours, theirs] = medians(ROUNDS, |contestant, round| {
        let mut command = sides.command(contestant, &format!("branch app try-{round}"));
        time(|| assert!(command.stdout(Stdio::null()).status().unwrap().success()))
    });
    report.row("ramet branch, whole command", ours, "the last release", theirs, Target::Ratio(1.0));
}

fn fork(connection: &mut BufReader<impl Read + Write>, token: &str, name: &str) -> Duration {
    let body = format!(r#"{{"name": "{name}"}}"#);
    let head = format!(
        "Host: localhost\r\nAuthorization: Bearer {token}\r\nContent-Length: {}",
        body.len()
    );
    let request = format!("POST /v1/volumes/app/refs/main/branch HTTP/1.1\r\n{head}\r\n\r\n{body}");
    time(|| {
        connection.get_mut().write_all(request.as_bytes()).unwrap();
        let head: Vec<String> =
            connection.lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        assert!(head[0].contains("200"), "{head:?}");
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        connection.read_exact(&mut vec![0; length.parse().unwrap()]).unwrap();
    })
}
