//! The API on TCP, and commands that use it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use ramet_tests::{Arguments, Outcome, Ramet, binary, eventually};

/// Someone with a key, and no store.
pub struct Remote<'a> {
    ramet: &'a Ramet,
    pub id: String,
    pub url: String,
    pub token: String,
}

impl<'a> Remote<'a> {
    pub fn new(ramet: &'a Ramet, flags: &str) -> Self {
        let key = ramet.json(format!("key create {flags}"));
        let [id, url, token] =
            ["id", "url", "token"].map(|field| key[field].as_str().unwrap().to_owned());
        Self { ramet, id, url, token }
    }

    fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = self.ramet.program(program);
        command.env("RAMET_URL", &self.url).env("RAMET_TOKEN", &self.token);
        command.env("RAMET_STORE", self.ramet.dir().join("no-store"));
        command
    }

    #[track_caller]
    pub fn fails(&self, arguments: impl Arguments) -> Outcome {
        let outcome = Outcome::of(self.program(binary()).args(arguments.words()));
        assert_ne!(outcome.status, 0, "{outcome:#?}");
        outcome
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        Outcome::of(self.program("bash").args(["-euo", "pipefail", "-c", script])).ok()
    }
}

/// The status and the body of an answer. An empty token is none.
pub fn request(ramet: &Ramet, url: &str, token: &str, flags: &[&str]) -> (u16, String) {
    let mut curl = ramet.program("curl");
    curl.args(["-sS", "--noproxy", "*", "-w", "%{http_code}", url]).args(flags);
    curl.args([
        "-H",
        &if token.is_empty() {
            "Authorization:".into()
        } else {
            format!("Authorization: Bearer {token}")
        },
    ]);
    let mut body = Outcome::of(&mut curl).ok();
    (body.split_off(body.len() - 3).parse().unwrap(), body)
}

#[test]
fn commands_give_the_same_output_from_another_machine() {
    let script = r#"rm -rf tree back; mkdir -p tree/bin; echo 1 > tree/bin/run; chmod 750 tree/bin/run; ln -s bin/run tree/link
        ramet create app --from tree | cut -d, -f1; ramet checkpoint app start -m note; ramet branch app try --count 2
        echo 2 | ramet cp - app/try-1/bin/run; head -c 3M /dev/zero | tr '\0' x > tree/large; ramet cp ./tree app/try-1/copy
        ramet diff app/try-1 --stat; ramet diff app/try-1 --patch | wc; ramet promote app/try-1 -n; ramet promote app/try-1
        ramet cp app/main/copy ./back; diff -r --no-dereference tree back; stat -c %a back/bin/run; ramet ls -R app/main
        ramet rollback app/main start; ramet egress allow app example.com; ramet ledger list app; ramet verify app | wc -l
        ramet cat app/main/nothing 2>&1 || echo $?; ramet create app --from tree 2>&1 || echo $?
        ramet delete app --prefix try-; ramet delete app --yes"#;
    let ramet = Ramet::start();
    let local = ramet.sh("", script);
    assert!(local.contains("750") && local.contains("already exists"), "{local}");
    let remote = ramet.sh(
        "",
        &format!("eval \"$(ramet env --for api)\"; export RAMET_STORE=$PWD/no-store\n{script}"),
    );
    assert_eq!(remote, local);
    assert!(!ramet.dir().join("no-store").exists());
    assert!(
        ramet.json("key list")[1]["last_used"].is_string()
            && ramet.json("key list")[0]["last_used"].is_null()
    );
}

#[test]
fn a_command_with_a_url_never_starts_a_daemon_and_says_what_is_wrong() {
    let ramet = Ramet::start();
    let mut key = Remote::new(&ramet, "--can read,write,fork,exec,promote,admin");
    key.sh("ramet create app; ramet status");
    for command in ["serve --detach", "stop", "doctor"] {
        key.fails(command).says(2, &["only on the daemon's host"]);
    }
    key.fails("run app -- true").says(125, &["only on the daemon's host"]);
    for command in ["remote set file:///nowhere", "push app/main", "env"] {
        key.fails(command).says(1, &["only for the store's owner"]);
    }
    let api =
        std::mem::replace(&mut key.url, ramet.json("status")["s3"]["url"].as_str().unwrap().into());
    key.fails("list").says(1, &["not that of S3"]);
    for (url, why) in [("", "RAMET_URL is not"), ("localhost:1", "not of the form")] {
        key.url = url.into();
        key.fails("list").says(2, &[why]);
    }
    key.url = api;
    ramet.ok("stop");
    key.fails("list").says(1, &["cannot reach the daemon"]);
    assert!(!ramet.dir().join("no-store").exists());
    // The port is kept, and E2B's spelling of a token works too.
    ramet.serve("");
    key.token = key.token.replace("ramet_", "e2b_");
    assert!(key.sh("ramet list").contains("app"));
    key.token.replace_range(30..31, "x");
    key.fails("list").says(1, &["unknown, revoked or expired"]);
}

#[test]
fn a_page_in_a_browser_and_a_huge_body_are_refused() {
    let ramet = Ramet::unstarted();
    ramet.serve("--listen 127.0.0.1:0 --api-url http://ramet.test:8000");
    let key = Remote::new(&ramet, "--can read,admin");
    assert_eq!(key.url, "http://ramet.test:8000");
    let url =
        format!("http://{}/v1/volumes", ramet.json("status")["api"]["address"].as_str().unwrap());
    for (headers, expected) in [
        (["Host: ramet.test:8000", "Origin: http://ramet.test:8000"], 200),
        (["Host: localhost", "Accept: */*"], 200),
        (["Host: rebound.test", "Origin: http://rebound.test"], 403),
        (["Host: localhost:1", "Origin: http://localhost:2"], 403),
        (["Host: localhost", "Origin: null"], 403),
    ] {
        assert_eq!(
            request(&ramet, &url, &key.token, &["-H", headers[0], "-H", headers[1]]).0,
            expected,
            "{headers:?}"
        );
    }
    ramet.sh("", "head -c 9M /dev/zero | tr '\\0' ' ' > spaces");
    let (status, answer) = request(&ramet, &url, &key.token, &["--data-binary", "@spaces"]);
    assert!(status == 400 && answer.contains("limit"), "{answer}");
}

#[test]
fn another_address_needs_tls_or_leave_to_go_without_as_root() {
    let ramet = Ramet::unstarted();
    let script = r#"ip link set lo up; serve() { ramet --store $PWD/store serve --detach "$@" 2>&1; }
        serve --listen 0.0.0.0:7000 && exit 1
        serve --listen 0.0.0.0:7000 --no-tls; ramet stop; serve; ramet stop
        serve --listen 0.0.0.0:7001 && exit 1
        serve --no-listen; ramet env --for api 2>&1 || true; ramet --json key list | jq length; ramet stop"#;
    let told = Outcome::of(ramet.program("unshare").args(["-n", "bash", "-ec", script])).ok();
    assert_eq!(told.matches("the network could read every token").count(), 2, "{told}");
    assert_eq!(
        told.matches("warning: the API listens on 0.0.0.0 without TLS").count(),
        2,
        "{told}"
    );
    assert!(told.contains("is not being served") && told.ends_with("\n1\nstopped\n"), "{told}");
}

#[test]
fn revoking_a_key_ends_its_open_streams() {
    let ramet = Ramet::start();
    ramet.sh("", "ramet create app; truncate -s 1T store.mnt/app/main/vast");
    let key = Remote::new(&ramet, "--scope app");
    let link = key.sh("ramet share app/main/vast");
    let (host, target) = link.trim().trim_start_matches("http://").split_once('/').unwrap();
    let mut download = TcpStream::connect(host).unwrap();
    write!(download, "GET /{target} HTTP/1.1\r\nHost: {host}\r\n\r\n").unwrap();
    let mut reading = key
        .program(binary())
        .args(["cat", "app/main/vast"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut writing = key
        .program(binary())
        .args(["cp", "-", "app/main/late"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut output, mut input) = (reading.stdout.take().unwrap(), writing.stdin.take().unwrap());
    let mut some = vec![1; 16 << 20];
    input.write_all(&some).unwrap();
    download.read_exact(&mut some).unwrap();
    output.read_exact(&mut some).unwrap();

    ramet.ok(["key", "revoke", &key.id]);
    drop(input);
    for stream in [&mut download as &mut dyn Read, &mut output] {
        let rest = std::io::copy(&mut stream.take(1 << 30), &mut std::io::sink());
        assert!(!rest.is_ok_and(|bytes| bytes == 1 << 30));
    }
    eventually("both commands fail", || {
        [&mut reading, &mut writing].iter_mut().all(|child| child.try_wait().unwrap().is_some())
    });
    assert!(!reading.wait().unwrap().success() && !writing.wait().unwrap().success());
    assert_eq!(ramet.ok("ls app/main"), "vast\n");
}

#[test]
fn the_audit_log_says_who_did_what_and_holds_no_secret() {
    let ramet = Ramet::start();
    ramet.sh("", "ramet create app; ramet create other; echo hunter2-hunter2 | ramet secret set token --host example.com --scope app");
    let key = Remote::new(&ramet, "--scope app --can read,fork,promote --label ci");
    key.sh("ramet branch app try; echo 1 | ramet cp - app/try/f; ramet checkpoint app/try done; ramet promote app/try");
    let (by, log) = (format!("{} (ci)", key.id), ramet.ok("log app"));
    for made in ["done (", "main before try was promoted"] {
        assert!(
            log.lines().any(|line| line.contains(made) && line.contains(&format!("by {by}"))),
            "{log}"
        );
    }
    ramet.restart();
    key.sh("ramet rollback app/try; ramet delete app/try");
    key.fails("egress allow app example.com").says(1, &["admin"]);
    key.fails("audit").says(1, &["admin"]);
    request(&ramet, &format!("{}/v1/volumes", key.url), "ramet_mistyped-hunter2", &[]);
    ramet.sh("", "ramet run app -- true hunter2; ramet delete app --yes; ramet stop; ramet serve --detach >/dev/null");

    let brief = ramet.sh("", r#"ramet --json audit app | jq -r '.[] | [.by, .door, .action, .target, .refused] | join(" ")'"#);
    let expected = "owner socket create app false\nowner socket secret set app false\nowner socket key create app false\n\
        KEY api branch app/try false\nKEY api write app/try false\nKEY api checkpoint app/try false\nKEY api promote app/main false\n\
        KEY api rollback app/try false\nKEY api delete app/try false\nKEY api egress app true\nKEY api audit app true\n\
        owner socket run app/main false\nowner socket delete app false\n";
    assert_eq!(brief.replace(&by, "KEY"), expected);
    assert!(ramet.ok("audit -n 3").lines().nth(1).unwrap().contains("nobody"));
    let stored = ramet.sh("", "cat store/audit/*");
    assert!(!stored.contains("hunter2") && !stored.contains(&key.token[30..]));
    // A later volume of the same name has none of that past.
    ramet.ok("create app");
    assert_eq!(
        Remote::new(&ramet, "--scope app --can admin").sh("ramet --json audit | jq length"),
        "2\n"
    );
}

#[test]
fn many_refs_are_deleted_by_prefix_or_age() {
    let ramet = Ramet::start();
    ramet.sh("", "ramet create app; ramet branch app try --count 2; ramet checkpoint app try-kept; ramet branch app maintain");
    let dry = "would delete app/try-1\nwould delete app/try-2\nwould delete app/try-kept\n";
    assert_eq!(ramet.ok("delete app --prefix try- --dry-run"), dry);
    assert_eq!(ramet.ok("delete app --prefix try- --older-than 1h"), "no ref fits\n");
    ramet.fails(["delete", "app", "--prefix", ""]).says(2, &["empty"]);
    ramet.fails("delete app/try-1 --prefix t").says(2, &["one ref"]);
    let key = Remote::new(&ramet, "--scope app --can read,fork");
    assert_eq!(
        key.sh("ramet branch app try-own >/dev/null; ramet delete app --prefix try-"),
        "deleted app/try-own\n"
    );
    assert_eq!(
        ramet.ok("delete app --prefix try- --branches"),
        "deleted app/try-1\ndeleted app/try-2\n"
    );
    eventually("both are old", || ramet.ok("delete app --older-than 1s -n").lines().count() == 2);
    ramet.ok("delete app --older-than 1s");
    assert_eq!(ramet.names("list app"), ["main"]);
}

#[test]
fn schemathesis_finds_no_failure_of_the_server() {
    let ramet = Ramet::with_deadline(std::time::Duration::from_secs(1200));
    ramet.serve("");
    ramet.sh("", "ramet create app; echo x | ramet cp - app/main/f; ramet branch app try; ramet openapi > openapi.json");
    let key = Remote::new(&ramet, "--can read,write,fork,exec,promote,admin");
    let examples = std::env::var("RAMET_API_EXAMPLES").unwrap_or("5".into());
    // The first run draws every name. The second keeps to a ref that exists, and so leaves out what ends it or fills it.
    // Keys are revoked last, since it finds its own.
    let script = format!(
        r#"export NO_PROXY=127.0.0.1 no_proxy=127.0.0.1
           # It has no writer for these two types. A line of JSON is the one, and any bytes can stand for the other.
           sed -i 's,application/jsonl,application/json,; s,application/x-tar,application/octet-stream,' openapi.json
           run() {{ schemathesis "${{@:2}}" run openapi.json --url $RAMET_URL -H "Authorization: Bearer $RAMET_TOKEN" $1 \
               --checks not_a_server_error --phases fuzzing --max-examples {examples} --seed 1 --no-shrink --suppress-health-check all; }}
           run '--exclude-operation-id revoke_key'
           printf '[parameters]\n"path.volume" = "app"\n"path.ref" = "try"\n' > named.toml
           run '--exclude-method DELETE --exclude-operation-id set_settings --exclude-operation-id set_ttl' --config-file named.toml
           ramet status >/dev/null
           run '--include-operation-id revoke_key'"#
    );
    println!("{}", key.sh(&script));
    assert!(ramet.ok("audit app").lines().count() > 4, "no request got through");
}

#[test]
fn the_script_in_the_guide_runs() {
    let told = Ramet::start().sh("", &ramet_tests::example("docs/access.md", "sh"));
    assert!(
        ["A  input.json", "that is for a reviewer", "REFUSED promote"]
            .iter()
            .all(|line| told.contains(line)),
        "{told}"
    );
}
