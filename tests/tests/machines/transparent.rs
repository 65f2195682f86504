//! Programs that know of no proxy, and protocols other than HTTP.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;

use ramet_tests::web::{Web, reply};

use crate::egress::attach;
use crate::lab::{Lab, debian, eventually};

const SECRET: &str = "k3y-that-no-guest-may-see";

/// Real servers on loopback, and their clients in the workspace with the libraries that Debian lacks.
const SERVERS: &str = r#"
    tools=store.mnt/app/main/tools; mkdir -p $tools/bin $tools/lib
    for program in CLIENTS/bin/{redis-cli,ssh,psql,wget}; do
        cp $program $tools/bin
        ldd $program | awk '$3 ~ /^\// && $3 !~ /^\/(usr\/)?lib/ {print $3}' | xargs -r cp -t $tools/lib
    done
    ssh-keygen() { CLIENTS/bin/ssh-keygen "$@"; }
    ssh-keygen -qt ed25519 -N '' -f host; ssh-keygen -qt ed25519 -N '' -f $tools/key
    # PostgreSQL refuses root, and sshd wants a user of its own from root. In a namespace neither is root.
    plain="unshare --map-user=65534 --map-group=65534"
    $plain CLIENTS/bin/initdb -U app -A trust --no-sync database >/dev/null
    exec >servers.log 2>&1
    $plain CLIENTS/bin/postgres -D database -h 127.0.0.1 -p POSTGRES -k '' &
    $plain CLIENTS/bin/sshd -De -f /dev/null -h $PWD/host -o ListenAddress=127.0.0.1:SSH -o PidFile=$PWD/sshd.pid &
    CLIENTS/bin/redis-server --bind 127.0.0.1 --port REDIS --save '' --set-proc-title no &"#;

/// Has the server send one frame, sends a request of its own through the socket, and prints both answers.
const WEBSOCKET: &str = r#"
import socket, ssl
s = ssl.create_default_context().wrap_socket(socket.create_connection(("api.test", PORT)), server_hostname="api.test").makefile("rwb")
s.write(b"GET /ws HTTP/1.1\r\nHost: api.test:PORT\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"); s.flush()
assert s.readline().split()[1] == b"101"
while s.readline().strip(): pass
print(s.read(s.read(2)[1]).decode())
s.write(b"GET /inside HTTP/1.1\r\n\r\n"); s.flush()
print(s.read(s.read(2)[1]).decode())"#;

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn unseen(lab: &Lab, branch: &str) -> usize {
    lab.json(format!("ledger list app/{branch} --unseen")).as_array().unwrap().len()
}

#[test]
fn usual_clients_need_a_rule_and_no_setting() {
    let lab = Lab::new("");
    let web = Web::start(|request, out| {
        let frame =
            |text: &str| [&[0x81, u8::try_from(text.len()).unwrap()], text.as_bytes()].concat();
        match &*request.path {
            "/ws" => {
                out.write_all(
                    b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
                )?;
                out.write_all(&frame(request.header("authorization").unwrap()))
            }
            "/inside" => out.write_all(&frame("heard")),
            _ => reply(out, "200 OK", format!("{}\n", request.method).as_bytes()),
        }
    });
    let clients = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../target/tools/clients");
    let clients = clients.canonicalize().expect("the clients are missing: run tests/run");
    let ports = [
        ("PORT", web.port),
        ("POSTGRES", free_port()),
        ("SSH", free_port()),
        ("REDIS", free_port()),
    ];
    let fill = |text: &str| {
        let text = text.replace("CLIENTS", clients.to_str().unwrap());
        ports.iter().fold(text, |text, (name, port)| text.replace(name, &port.to_string()))
    };
    lab.sh("", &fill(SERVERS));
    std::fs::write(lab.path("app/main/socket_client.py"), fill(WEBSOCKET)).unwrap();
    attach(&lab, &web);
    lab.ok(format!("vm create app --image {}", debian().display()));
    eventually("the servers listen", || {
        ports.iter().all(|(_, port)| TcpStream::connect(("127.0.0.1", *port)).is_ok())
    });

    // As under `sudo`, no variable reaches them.
    let run = |command: &str| {
        lab.try_in("main", &fill(&format!("env -i PATH=/workspace/tools/bin:/usr/bin {command}")))
    };
    let masked = format!("Bearer {}\nheard", "*".repeat(SECRET.len()));
    let tools = [
        ("curl -sSf https://api.test:PORT/", "GET"),
        (
            "wget -qO- --ca-certificate /etc/ssl/certs/ca-certificates.crt https://api.test:PORT/",
            "GET",
        ),
        ("busybox wget -qO- --post-data x https://pay.test:PORT/", "POST"),
        ("python3 socket_client.py", &masked),
        ("redis-cli -h files.test -p REDIS incr count", "1"),
        ("psql -h files.test -p POSTGRES -U app postgres -Atc 'select 6 * 7'", "42"),
        (
            "ssh -o BatchMode=yes -o StrictHostKeyChecking=no -p SSH files.test true 2>&1 | grep -o 'Permission denied'",
            "Permission denied",
        ),
    ];
    lab.sh("", &fill("ramet egress allow app '*.test'"));
    assert!(
        tools.iter().all(|(command, _)| run(command).status != 0) && web.requests("").is_empty()
    );
    assert!(lab.ok("egress log app").contains(&fill("files.test:REDIS")));
    lab.sh("", &fill("ramet egress allow app {'*.test',127.0.0.1}:{PORT,POSTGRES,SSH,REDIS}; ramet checkpoint app before"));
    lab.sh("", &fill(&format!("echo {SECRET} | ramet secret set key --host api.test:PORT")));
    for (command, expected) in tools {
        assert_eq!(run(command).ok().trim(), expected, "{command}");
    }
    eventually("the guest has seen its effects", || unseen(&lab, "main") == 0);

    lab.ok("rollback app/main before");
    assert_eq!(unseen(&lab, "main"), 5);
    for (command, expected) in &tools[2..] {
        let outcome = run(command);
        assert!(outcome.status != 0 && !outcome.stdout.contains(expected), "{outcome:#?}");
    }
    lab.ok("ledger ack app/main");
    assert_eq!(run(tools[4].0).ok(), "2\n");
}

#[test]
fn a_watcher_in_the_guest_hears_of_edits_on_the_host_and_over_s3() {
    const WATCHER: &str = "import ctypes, os
libc = ctypes.CDLL(None); fd = libc.inotify_init(); libc.inotify_add_watch(fd, b'src', 0x302)
print('ready', open('src/old').read(), flush=True)
while events := os.read(fd, 4096):
    while events:
        end = 16 + events[12]; print('changed /' + events[16:end].decode().strip('\\0') + ';', flush=True); events = events[end:]";
    let lab = Lab::new("");
    lab.sh(lab.path("app/main"), "mkdir src; touch src/old src/doomed");
    lab.ok(format!("vm create app --image {}", debian().display()));
    let job = lab.ok(["vm", "exec", "app", "-d", "--", "python3", "-c", WATCHER]);
    let await_line =
        |line: &str| eventually(line, || lab.ok(["vm", "logs", "app", job.trim()]).contains(line));
    await_line("ready");
    lab.sh(lab.path("app/main/src"), "echo more >>old; touch -d @1000000000 old");
    await_line("changed /old;");
    lab.s3("-X PUT -d text app/src/uploaded");
    await_line("changed /uploaded;");
    lab.sh(lab.path("app/main/src"), "rm doomed");
    await_line("changed /;");
    assert_eq!(lab.sh(lab.path("app/main/src"), "stat -c %Y old"), "1000000000\n");
}

#[test]
fn a_companys_proxy_carries_a_guests_connections_when_the_daemon_is_told() {
    let lab = Lab::new("");
    let (listener, (tell, told)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        let stream = listener.accept().unwrap().0;
        let mut lines = BufReader::new(&stream).lines().map(Result::unwrap);
        for answer in
            ["HTTP/1.1 200 OK\r\n\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nbehind"]
        {
            tell.send(
                lines.by_ref().take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"),
            )
            .unwrap();
            (&stream).write_all(answer.as_bytes()).unwrap();
        }
    });
    let start = |flag: &str| {
        let variables = format!(
            "RAMET_EGRESS_HOSTS=/dev/null HTTPS_PROXY=http://me:pw@{address} NO_PROXY= no_proxy="
        );
        lab.sh(
            ".",
            &format!("ramet stop; {variables} ramet --store $PWD/store serve --detach {flag}"),
        );
    };
    lab.create("--disk-size 32M");
    lab.ok("egress allow app inside.test");
    start("");
    lab.try_in("main", "wget -O- http://inside.test/").says(1, &["no address"]);
    start("--use-proxy");
    lab.try_in("main", "wget -O- http://other.test/").says(1, &["not allowed"]);
    assert_eq!(lab.inside("main", "wget -qO- http://inside.test/"), "behind");
    let connect = told.recv().unwrap();
    assert!(
        connect.starts_with("CONNECT inside.test:80 ") && connect.contains("Basic bWU6cHc="),
        "{connect}"
    );
}
