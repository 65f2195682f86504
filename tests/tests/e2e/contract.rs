//! The commands, their JSON and the API may grow, and may lose nothing.
//!
//! `fixtures/contract.txt` holds one promise a line. `RAMET_PIN=1` adds the new ones to it, and never removes one.

use std::collections::BTreeSet;
use std::fs;

use ramet_tests::{Ramet, repository};
use serde_json::Value;

type Promises = BTreeSet<String>;

/// Commands whose JSON is pinned, in an order in which each succeeds.
const SESSION: &[&str] = &[
    "create app --from tree",
    "checkpoint app v1 -m note",
    "branch app try --count 2 --ttl 1h",
    "rollback app/try-1",
    "cp ./tree/file app/try-1/added",
    "ls app/try-1",
    "diff app/try-1 --stat",
    "promote app/try-1",
    "disk create app/main/disk --size 1M",
    "vm list",
    "set app quota=1G",
    "gc",
    "verify",
    "egress allow app example.com",
    "egress list app",
    "ledger list app",
    "secret list",
    "list",
    "list app",
    "log app",
    "mount app work",
    "status",
    "doctor",
    "unmount work",
    "env",
    "key create --scope app --expires 1h",
    "key list",
    "share app/main/file",
    "delete app/try-2",
    "stop",
];

#[test]
fn nothing_that_was_promised_is_gone() {
    let ramet = Ramet::start();
    let mut promises = Promises::new();
    add_command(&ramet, "", &mut promises);
    add_api(&ramet.json("openapi"), &mut promises);
    ramet.sh("", "mkdir tree && echo text > tree/file");
    for command in SESSION {
        add_shape(&format!("json `{command}` "), &ramet.json(*command), &mut promises);
    }

    let path = repository().join("fixtures/contract.txt");
    let pinned: Promises = fs::read_to_string(&path).unwrap().lines().map(str::to_owned).collect();
    if std::env::var_os("RAMET_PIN").is_some() {
        fs::write(
            path,
            pinned.union(&promises).map(|line| format!("{line}\n")).collect::<String>(),
        )
        .unwrap();
    }
    let broken: Vec<_> = pinned.difference(&promises).collect();
    assert!(broken.is_empty(), "these promises are broken: {broken:#?}");
    assert!(pinned.contains("command ramet branch --count"), "the contract is empty");
}

/// A command's flags and the places of its arguments, and the same for the commands under it.
fn add_command(ramet: &Ramet, command: &str, promises: &mut Promises) {
    let help = ramet.ok(format!("{command} -h"));
    let section = |title: &'static str| {
        let lines = help.lines().skip_while(move |line| *line != title).skip(1);
        let entries = lines.take_while(|line| !line.is_empty());
        let entries = entries.filter(|line| !line.starts_with("       "));
        entries.map(|line| line.trim_start().split("  ").next().unwrap())
    };
    promises.insert(format!("command ramet{command}"));
    for (index, _) in section("Arguments:").enumerate() {
        promises.insert(format!("command ramet{command} argument {}", index + 1));
    }
    let flags = section("Options:").flat_map(|entry| entry.split([' ', ',']));
    for flag in flags.filter(|word| word.starts_with('-')) {
        if command.is_empty() || !["-h", "--help", "--json", "--store"].contains(&flag) {
            promises.insert(format!("command ramet{command} {flag}"));
        }
    }
    for name in section("Commands:").filter(|name| *name != "help") {
        add_command(ramet, &format!("{command} {name}"), promises);
    }
}

/// The path and type of every value that is not null.
fn add_shape(path: &str, value: &Value, promises: &mut Promises) {
    let kind = match value {
        Value::Object(fields) => {
            return fields
                .iter()
                .for_each(|(name, value)| add_shape(&format!("{path}.{name}"), value, promises));
        }
        Value::Array(items) => {
            return items.iter().for_each(|item| add_shape(&format!("{path}[]"), item, promises));
        }
        Value::Null => return,
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
    };
    promises.insert(format!("{path}: {kind}"));
}

fn add_api(document: &Value, promises: &mut Promises) {
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let route = format!("route {path} {method}");
            let body = |of: &Value| type_of(&of["content"]["application/json"]["schema"]);
            let (takes, gives) =
                (body(&operation["requestBody"]), body(&operation["responses"]["200"]));
            promises.insert(format!("{route}: {takes} -> {gives}"));
            for parameter in items(&operation["parameters"]).filter(|one| one["in"] == "query") {
                promises.insert(format!("{route} ?{}", parameter["name"].as_str().unwrap()));
            }
        }
    }
    for (name, schema) in document["components"]["schemas"].as_object().unwrap() {
        for (field, value) in schema["properties"].as_object().into_iter().flatten() {
            promises.insert(format!("schema {name}.{field}: {}", type_of(value)));
        }
        promises
            .extend(items(&schema["enum"]).map(|value| format!("schema {name} may be {value}")));
        // An answer may gain a field that is always there. A request may not.
        if name.ends_with("Request") {
            promises.insert(format!("schema {name} requires only {}", schema["required"]));
        }
    }
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn type_of(schema: &Value) -> String {
    match (&schema["$ref"], &schema["oneOf"], &schema["type"]) {
        (Value::String(target), ..) => target.rsplit('/').next().unwrap().to_owned(),
        (_, Value::Array(choices), _) => choices.iter().map(type_of).collect::<Vec<_>>().join("|"),
        (.., kind) if kind == "array" => format!("[{}]", type_of(&schema["items"])),
        (.., kind) => kind.to_string().replace(['"', '[', ']'], "").replace(',', "|"),
    }
}
