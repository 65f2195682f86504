//! What a key may do, on every route of the API.

use ramet_tests::{Outcome, Ramet, eventually};
use serde_json::{Value, json};

use crate::network::{Remote, request};

const RIGHTS: [&str; 6] = ["read", "write", "fork", "exec", "promote", "admin"];

/// A value for each field that names something, so that a request is one that would succeed.
fn example(field: &str) -> Option<Value> {
    Some(match field {
        "program" => json!("/absent"),
        "volume" | "scope" => json!("app"),
        "ref" => json!("try"),
        "name" => json!("new"),
        "path" | "from_path" => json!("planted"),
        "address" => json!("app/try/planted"),
        "addresses" => json!(["app/try"]),
        "from" => json!("app/main"),
        "hosts" => json!(["example.com"]),
        "host" => json!("example.com"),
        "verdict" => json!("allow"),
        "method" | "value" => json!("POST-it-a-long-one"),
        "command" => json!(["true"]),
        "ttl_seconds" | "memory_mib" => json!(256),
        "cpus" | "job" | "port" => json!(1),
        "can" => json!(["read"]),
        "url" => json!("file:///nowhere"),
        "access" => json!({"url": "file:///nowhere"}),
        _ => return None,
    })
}

struct Route {
    method: String,
    url: String,
    body: String,
    /// `None` for the owner alone.
    needs: Option<Vec<String>>,
    names_the_volume: bool,
}

fn routes(document: &Value, key: &str) -> Vec<Route> {
    let mut routes = Vec::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let security = &operation["security"][0];
            assert!(
                security["key"].is_array() != security["owner"].is_array(),
                "{method} {path} declares no right"
            );
            let mut url = path.replace("{id}", key) + "?";
            for parameter in operation["parameters"].as_array().into_iter().flatten() {
                let name = parameter["name"].as_str().unwrap();
                let value = example(name)
                    .map(|value| value.to_string().replace('"', ""))
                    .unwrap_or_default();
                url = url.replace(&format!("{{{name}}}"), &value);
                if parameter["in"] == "query" && ["path", "volume", "port"].contains(&name) {
                    url += &format!("{name}={value}");
                }
            }
            let content = operation["requestBody"]["content"]
                .as_object()
                .and_then(|content| content.values().next());
            let schema = content
                .and_then(|content| document.pointer(&content["schema"]["$ref"].as_str()?[1..]));
            let body = schema.map_or(String::new(), |schema| {
                let is_required = |field: &str| {
                    schema["required"].as_array().is_some_and(|all| all.contains(&json!(field)))
                };
                let fields = schema["properties"].as_object().unwrap().keys();
                let fields = fields.filter(|field| {
                    is_required(field)
                        || ["volume", "scope", "command", "can"].contains(&field.as_str())
                });
                format!(
                    "{}\n",
                    Value::from_iter(
                        fields.map(|field| (field.clone(), example(field).expect(field)))
                    )
                )
            });
            let needs = security["key"]
                .as_array()
                .map(|all| all.iter().map(|right| right.as_str().unwrap().into()).collect());
            let names_the_volume =
                url.contains("app") || body.contains("\"app") || path.contains('{');
            routes.push(Route {
                method: method.to_uppercase(),
                url,
                body,
                needs,
                names_the_volume,
            });
        }
    }
    routes
}

fn fill(ramet: &Ramet) -> String {
    ramet.sh("", "ramet create app; echo x | ramet cp - app/main/planted; ramet branch app try; ramet egress allow app planted.example");
    ramet.sh("", "echo a-planted-value | ramet secret set new --host planted.example --scope app");
    ramet.json("key create --scope app --label planted")["id"].as_str().unwrap().to_owned()
}

/// All that a request could change.
fn state(ramet: &Ramet) -> String {
    let script = "ramet --json list app --all; ramet --json list | jq -c 'map(.name)'; ramet --json ls -R app/try; ramet egress list app
                  ramet --json key list | jq -c 'map(.id)'; ramet secret list; ramet --json set app | jq .quota_bytes
                  ramet ledger list app; ramet --json status | jq -c '[.pid, .mounts, .remote]'";
    ramet.sh("", script)
}

#[test]
fn every_route_refuses_every_key_that_falls_short_and_changes_nothing() {
    let ramet = Ramet::start();
    ramet.ok("create other");
    let routes = routes(&ramet.json("openapi"), &fill(&ramet));
    assert!(routes.len() > 60);
    let token = |flags: String| Remote::new(&ramet, &flags).token;
    let all = RIGHTS.join(",");
    let [expired, of_other, mighty] =
        ["--expires 1s", "--scope other", ""].map(|flags| token(format!("--can {all} {flags}")));
    // `exec` includes `write`, and `fork` includes reading one's own forks.
    let without = RIGHTS.map(|right| {
        let gives_it = |other: &&str| {
            [(right, right), ("write", "exec"), ("read", "fork")].contains(&(right, other))
        };
        token(format!(
            "--can {}",
            RIGHTS.into_iter().filter(|other| !gives_it(other)).collect::<Vec<_>>().join(",")
        ))
    });
    let url = ramet.json("status")["api"]["url"].as_str().unwrap().to_owned();
    let call = |route: &Route, token: &str| {
        request(
            &ramet,
            &format!("{url}{}", route.url),
            token,
            &["-X", &route.method, "--data-binary", &route.body],
        )
    };
    eventually("the key expires", || {
        request(&ramet, &format!("{url}/v1/volumes"), &expired, &[]).0 == 401
    });

    let before = state(&ramet);
    for route in &routes {
        let expect = |token: &str, statuses: &[u16]| {
            let (status, answer) = call(route, token);
            assert!(
                statuses.contains(&status),
                "{} {} gave {status}: {answer}",
                route.method,
                route.url
            );
            answer
        };
        expect("", &[401]);
        expect(&expired, &[401]);
        let answer =
            expect(&of_other, if route.names_the_volume { &[403, 404] } else { &[200, 403] });
        assert!(
            route.names_the_volume || !(answer.contains("\"app\"") || answer.contains("planted")),
            "{answer}"
        );
        match &route.needs {
            None => drop(expect(&mighty, &[403])),
            Some(needs) => needs.iter().for_each(|need| {
                drop(expect(
                    &without[RIGHTS.iter().position(|right| right == need).unwrap()],
                    &[403],
                ))
            }),
        }
    }
    assert_eq!(state(&ramet), before);

    // The requests were sound, and the declared right is all that each takes, beside reading its source.
    let mut keys = std::collections::HashMap::new();
    for (route, needs) in routes.iter().filter_map(|route| Some((route, route.needs.as_ref()?))) {
        let can = [&needs[..], &["read".into()]].concat().join(",");
        let (status, answer) =
            call(route, keys.entry(can.clone()).or_insert_with(|| token(format!("--can {can}"))));
        let is_absent = answer.contains("\"no_volume\"") || answer.contains("\"no_ref\"");
        assert!(
            ![401, 403].contains(&status) && !is_absent,
            "{} {} gave {answer}",
            route.method,
            route.url
        );
        if route.method == "DELETE" || route.url.starts_with("/v1/delete") {
            ramet.run("delete app --yes");
            fill(&ramet);
        }
    }
}

#[test]
fn what_is_out_of_scope_looks_absent() {
    let ramet = Ramet::start();
    ramet.sh("", "ramet create app; ramet create other; ramet checkpoint app hidden-1; ramet branch app/hidden-1 mine; ramet branch app hidden-2");
    let key = Remote::new(&ramet, "--scope app/mine --can read,write,fork,exec,promote,admin");
    let commands = [
        "ls other",
        "list other",
        "ls app/hidden-2",
        "diff app/mine hidden-2",
        "diff app/mine --into hidden-2",
        "log app/hidden-2",
        "promote app/hidden-2 --into mine",
        "promote app/mine --into hidden-2",
        "rollback app/mine hidden-1",
        "delete app/hidden-2",
        "cp app/hidden-2/. app/mine/x",
        "branch app/hidden-2 new",
        "key create --scope app/hidden-2",
        "ledger list app/hidden-2",
    ];
    let errors = || commands.map(|command| key.fails(command).stderr);
    let listed = key.sh("ramet --json list; ramet --json list app --all; ramet --json log app; ramet --json vm list");
    assert!(
        listed.contains("mine")
            && !["hidden", "other", "main"].iter().any(|name| listed.contains(name)),
        "{listed}"
    );
    let before = errors();
    ramet.sh("", "ramet delete other --yes; ramet rollback app/mine; ramet delete app/hidden-2");
    assert_eq!(errors(), before);
    assert_eq!(
        before[8],
        before[2].replace("hidden-2", "hidden-1").split("\nhint").next().unwrap().to_owned()
            + "\nhint: `ramet list app` shows its refs\n"
    );
}

#[test]
fn a_key_makes_nothing_stronger_or_longer_lived_than_itself() {
    let ramet = Ramet::start();
    ramet.sh("", "ramet create app; ramet create other; ramet branch app brief --ttl 1h; echo x | ramet cp - app/main/f");
    let key = Remote::new(&ramet, "--scope app --can read,admin --expires 1h");
    for (flags, why) in [
        ("--scope app --can write", "the right write"),
        ("--can read", "wider scope"),
        ("--scope app --can read --expires 2h", "longer life"),
        ("--scope app --can read --root-disk", "root disks"),
    ] {
        key.fails(format!("key create {flags}")).says(1, &[why]);
    }
    key.fails("share app/main/f --expires 2h").says(1, &["longer life"]);
    let child: Value = serde_json::from_str(&key.sh(
        "ramet share app/main/f >/dev/null; ramet --json key create --scope app/main --can read",
    ))
    .unwrap();
    assert!(child["expires"].is_string() && child["made_by"] == key.id);
    ramet.ok(["key", "revoke", &key.id]);
    assert_eq!(ramet.json("key list").as_array().unwrap().len(), 1, "only the owner key is left");

    let key = Remote::new(&ramet, "--scope app/brief --can read,write,fork");
    key.fails("set app/brief ttl=none").says(1, &["admin"]);
    key.fails("branch app/brief long --ttl 2h").says(1, &["outlive"]);
    key.sh("ramet branch app/brief a --ttl 1m; ramet set app/a ttl=30m; ramet checkpoint app/brief kept; ramet branch app/kept b
            ramet branch app/a c; ramet checkpoint app/a last; ramet delete app/a; ramet branch app/last d");
    for fork in ["b", "c", "d"] {
        key.fails(format!("set app/{fork} ttl=2h")).says(1, &["outlive"]);
        key.fails(format!("set app/{fork} ttl=none")).says(1, &["outlive"]);
    }
}

#[test]
fn a_key_for_a_path_stays_within_it() {
    let ramet = Ramet::start();
    ramet.sh("", "ramet create app; echo secret | ramet cp - app/main/outside");
    let key = Remote::new(&ramet, "--scope app/main/out");
    assert_eq!(
        key.sh(
            "echo x | ramet cp - app/main/out/f >/dev/null; ramet cat app/main/out/f; ramet ls app/main/out"
        ),
        "x\nf\n"
    );
    for command in [
        "cat app/main/outside",
        "ls app/main",
        "cp app/main/outside app/main/out/g",
        "cp app/main/out/f app/main/g",
        "checkpoint app",
        "diff app",
    ] {
        key.fails(command).says(1, &["held to app/main/out"]);
    }
    let url = format!("{}/v1/volumes/app/refs/main/file?path=out&name=../outside", key.url);
    assert_ne!(request(&ramet, &url, &key.token, &["-X", "PUT", "-d", "gone"]).0, 200);
    assert_eq!(ramet.ok("cat app/main/outside"), "secret\n");
    ramet.fails("key create --scope app/main/out --can fork").says(2, &["only read and write"]);
}

/// Makes a signed S3 request, and gives its status.
fn s3(ramet: &Ramet, key: &Value, method: &str, path: &str) -> String {
    let text = |field: &str| key[field].as_str().unwrap();
    let mut curl = ramet.program("curl");
    curl.args([
        "-s",
        "--noproxy",
        "*",
        "--aws-sigv4",
        "aws:amz:us-east-1:s3",
        "-H",
        "x-amz-content-sha256:UNSIGNED-PAYLOAD",
    ]);
    curl.args([
        "-o",
        "/dev/null",
        "-w",
        "%{http_code}",
        "-d",
        "",
        "-X",
        method,
        "-u",
        &format!("{}:{}", text("id"), text("secret")),
    ]);
    Outcome::of(curl.arg(format!("{}/{path}", text("endpoint")))).ok()
}

#[test]
fn s3_follows_the_same_rules() {
    let ramet = Ramet::start();
    ramet.sh("", "ramet create app; ramet branch app sibling; ramet branch app shown; ramet mount app/shown here");
    let key = ramet.json("key create --scope app/main --can read,fork");
    let steps = [
        ("PUT", "app/f", "403"),
        ("PUT", "app--own", "200"),
        ("PUT", "app--own/f", "200"),
        ("PUT", "app--sibling/f", "403"),
        ("DELETE", "app--sibling", "403"),
        ("PUT", "new", "403"),
        ("DELETE", "app--own/f", "204"),
        ("DELETE", "app--own", "204"),
    ];
    for (method, path, status) in steps {
        assert_eq!(s3(&ramet, &key, method, path), status, "{method} {path}");
    }
    assert_eq!(
        s3(&ramet, &ramet.json("env"), "DELETE", "app--shown"),
        "409",
        "a mounted branch stays"
    );
    let audit = ramet.ok("audit app");
    assert!(
        audit
            .lines()
            .any(|line| ["s3", "delete", "app/own"].iter().all(|word| line.contains(word))),
        "{audit}"
    );
}

#[test]
fn a_key_of_the_first_format_gains_no_right() {
    let ramet = Ramet::start();
    ramet.sh("", "ramet create app; ramet stop");
    let key = |id: &str, owner: bool, read_only: bool| {
        json!({
            "id": format!("RK{}", id.repeat(18)), "secret": id.repeat(40), "owner": owner,
            "created": {"secs_since_epoch": 1, "nanos_since_epoch": 0}, "grant": {"scope": null, "read_only": read_only, "expires": null},
        })
    };
    let mut keys = [key("1", true, false), key("2", false, false), key("3", false, true)];
    std::fs::write(ramet.store().join("keys.json"), json!({"format": 1, "keys": keys}).to_string())
        .unwrap();
    for round in 0..2 {
        ramet.serve("");
        let status = ramet.json("status");
        for (key, (digit, made)) in keys.iter_mut().zip([("1", "200"), ("2", "200"), ("3", "403")])
        {
            key["endpoint"] = status["s3"]["url"].clone();
            assert_eq!(s3(&ramet, key, "PUT", &format!("new-{round}-{digit}")), made);
            let url = format!("{}/v1/volumes", status["api"]["url"].as_str().unwrap());
            let (status, answer) =
                request(&ramet, &url, &format!("ramet_{}", digit.repeat(58)), &[]);
            assert!(status == 401 && answer.contains("only for S3"), "{answer}");
        }
        assert_eq!(s3(&ramet, &keys[1], "PUT", &format!("app--own{round}")), "200");
        assert_eq!(
            s3(&ramet, &keys[1], "GET", &format!("app--own{round}--root/etc/shadow")),
            "403"
        );
        // This saves them in the present format.
        ramet.sh("", "ramet key create; ramet stop");
    }
}
