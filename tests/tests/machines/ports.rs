//! A user's server in a guest, from outside.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::Stdio;

use crate::lab::{Lab, eventually};

/// Sends one request to a link, whose name leads to loopback.
fn open(link: &str, headers: &str) -> TcpStream {
    let host = link.trim().trim_start_matches("http://").trim_end_matches('/');
    let mut stream =
        TcpStream::connect(format!("127.0.0.1:{}", host.rsplit(':').next().unwrap())).unwrap();
    write!(stream, "GET / HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n\r\n").unwrap();
    stream
}

fn page(link: &str) -> String {
    std::io::read_to_string(open(link, "Connection: close")).unwrap()
}

pub fn four_forks_of_a_users_server_give_four_pages(lab: &Lab) {
    lab.fails("vm create app --user stranger").says(1, &["no user \"stranger\"", "1000"]);
    lab.create("--disk-size 32M --user 1000:100 --at /home/me/project");
    let script =
        "echo base >index.html; echo $(id -u) $(stat -c %u:%g . index.html) $PWD >/dev/stdout";
    assert_eq!(lab.inside("main", script), "1000 1000:100 1000:100 /home/me/project");
    lab.ok("vm exec app -u root -- touch roots");
    lab.inside("main", "echo mine >roots");
    lab.ok("vm exec app -d -- httpd -f -p 127.0.0.1:8080");
    let link = |branch: &str, port: u16| lab.ok(format!("vm url app/{branch} {port}"));
    let main = link("main", 8080);
    eventually("the server answers", || page(&main).contains("\nbase\n"));
    assert!(page(&link("main", 81)).contains("connect to port 81: Connection refused"));

    lab.ok("branch app try --count 4");
    let links = [1, 2, 3, 4].map(|number| link(&format!("try-{number}"), 8080));
    for (number, link) in (1..).zip(&links) {
        lab.inside(&format!("try-{number}"), &format!("echo page {number} >index.html"));
        lab.ok(format!("vm suspend app/try-{number}"));
        assert!(page(link).contains(&format!("\npage {number}\n")));
        lab.ok(format!("vm suspend app/try-{number}"));
    }
    let changes = lab.json("diff app/try-1")["changes"].clone();
    assert!(changes[0]["path"] == "index.html" && changes[1].is_null(), "{changes}");
    assert_eq!(
        lab.sh(lab.path("app/try-1"), "echo host >>index.html; stat -c %u index.html roots | uniq"),
        lab.sh(".", "id -u")
    );
    lab.ok("rollback app/try-2");
    assert!(page(&links[1]).contains("\nbase\n"));
    lab.sh(".", "ramet vm url app/try-3 --revoke; ramet delete app/try-4; ramet branch app try-4");
    assert!(links[2..].iter().all(|link| page(link).starts_with("HTTP/1.1 404")));
    let brief = lab.ok("vm url app 8080 --expires 1s");
    eventually("a link expires", || page(&brief).starts_with("HTTP/1.1 404"));

    // A server that switches protocols, and then echoes.
    let switch = r"while read line && [ ${#line} -gt 1 ]; do :; done
        printf 'HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n'; exec cat";
    lab.ok("vm exec app -d -- nc -ll -p 9000 -e cat");
    lab.ok(["vm", "exec", "app", "-d", "--", "nc", "-ll", "-p", "9001", "-e", "sh", "-c", switch]);
    eventually("both listen", || lab.inside("main", "netstat -ltn").matches(":900").count() == 2);
    let mut socket =
        BufReader::new(open(&link("main", 9001), "Connection: Upgrade\r\nUpgrade: websocket"));
    let head: Vec<_> =
        socket.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    assert!(head[0].contains("101"), "{head:?}");
    socket.get_mut().write_all(b"ping\n").unwrap();
    assert_eq!(socket.by_ref().lines().next().unwrap().unwrap(), "ping");
    lab.ok("vm url app --revoke");
    assert!(socket.lines().next().is_none_or(|line| line.is_err()));

    let mut forward = lab.command("vm forward app 0:9000").stdout(Stdio::piped()).spawn().unwrap();
    let told = BufReader::new(forward.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let (stream, sent) = (
        TcpStream::connect(told.split(' ').next().unwrap()).unwrap(),
        "0123456789".repeat(200_000),
    );
    let echoed = std::thread::scope(|scope| {
        scope.spawn(|| {
            (&stream).write_all(sent.as_bytes()).and_then(|()| stream.shutdown(Shutdown::Write))
        });
        std::io::read_to_string(&stream).unwrap()
    });
    forward.kill().and_then(|()| forward.wait()).unwrap();
    assert!(echoed == sent, "{} bytes came back", echoed.len());
}
