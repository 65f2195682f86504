//! What a fork costs by each way to the API.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::Duration;

use ramet_tests::{Outcome, Ramet};

use crate::measure::{create_tree, medians, start, time};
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

    let Some(released) = std::env::var_os("RAMET_RELEASED") else {
        return println!(
            "not run: the command beside the last release's, since $RAMET_RELEASED does not name that binary"
        );
    };
    let sides = [ramet_tests::binary(), released.into()].map(|binary| (binary, Ramet::unstarted()));
    let command = |contestant: usize, arguments: &str| {
        let (binary, ramet) = &sides[contestant];
        let mut command = ramet.program(binary);
        command.arg("--store").arg(ramet.store()).args(arguments.split(' '));
        command
    };
    for (contestant, arguments) in [0, 1]
        .into_iter()
        .flat_map(|one| [(one, "serve --detach --s3 127.0.0.1:0"), (one, "create app")])
    {
        Outcome::of(&mut command(contestant, arguments)).ok();
    }
    let [ours, theirs] = medians(ROUNDS, |contestant, round| {
        let mut command = command(contestant, &format!("branch app try-{round}"));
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
