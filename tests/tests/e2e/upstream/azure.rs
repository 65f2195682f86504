//! Azure's protocol, and the keys that MinIO itself refuses.

use std::sync::Arc;

use ramet_tests::{Azurite, Fate, Outcome, Proxy, Ramet};

use super::listed;

#[test]
fn keys_that_a_tree_cannot_hold_are_named_and_left_alone() {
    let (azurite, ramet) = (Azurite::start(), Ramet::start());
    let (long_name, long_key) = ("n".repeat(256), vec!["k".repeat(250); 4].join("/"));
    let odd = ["/lead", "a//b", "clash", "data/", &long_name];
    for key in odd.iter().chain(&["clash/in", "plain", "gone", &long_key]) {
        azurite.put(&format!("top/{key}"), "text");
    }
    let mut create = ramet.command("--json create app --from az://team/top");
    let created: serde_json::Value =
        serde_json::from_str(&Outcome::of(azurite.admit(&mut create)).ok()).unwrap();
    let skipped = created["skipped"].as_array().unwrap().iter().map(|key| &key["path"]);
    assert_eq!(skipped.collect::<Vec<_>>(), odd);
    assert_eq!(created["files"], 4);

    let main = ramet.path("app/main");
    ramet.ok("checkpoint app before");
    ramet.sh(
        &main,
        &format!("echo ' more' | tee -a plain {long_key}; rm gone; head -c 17M /dev/urandom > big"),
    );
    let changes = ["A  big", "D  gone", &format!("M  {long_key}"), "M  plain"];
    assert_eq!(listed(ramet.run("push app/main")), changes);
    let pulled = ramet.run("pull app");
    pulled.says(0, &["left out a//b", "left out clash: other keys make it a folder"]);
    assert_eq!(listed(pulled), [""; 0]);
    Outcome::of(azurite.admit(&mut ramet.command("create again --from az://team/top"))).ok();
    ramet.sh(&main, "diff -r . ../../again/main");
    assert_eq!(ramet.ok("cat app/before/plain app/before/gone"), "texttext");

    azurite.put("top/clash/in", "else");
    ramet.restart();
    ramet.fails("cat app/main/clash/in").says(1, &["has been changed"]);
    ramet.sh(&main, "echo ours > clash/in");
    ramet.fails("push app/main").says(3, &["clash/in"]);
}

#[test]
fn a_write_that_races_a_large_push_or_a_delete_is_not_lost() {
    let (azurite, ramet) = (Arc::new(Azurite::start()), Ramet::start());
    let proxy = Proxy::start(azurite.address);
    let create = |name: &str| {
        let mut create = ramet.command(format!("create {name} --from az://team"));
        Outcome::of(Azurite::admit_through(&proxy.endpoint, &mut create)).ok();
    };
    ["changed", "removed"].into_iter().for_each(|key| azurite.put(key, "old"));
    create("app");
    let large = "head -c 17M /dev/zero >";
    for (key, edit, last) in [
        ("changed", large, "comp=blocklist"),
        ("added", large, "comp=blocklist"),
        ("removed", "rm", "delete /"),
    ] {
        let other = Arc::downgrade(&azurite);
        proxy.set_rule(move |request| {
            if request.contains(last) {
                other.upgrade().unwrap().put(key, "theirs");
            }
            Fate::Pass
        });
        ramet.sh("", &format!("ramet branch app {key}; cd store.mnt/app/{key}; {edit} {key}"));
        ramet.fails(format!("push app/{key}")).says(3, &[key]);
    }
    create("again");
    assert_eq!(ramet.sh(ramet.path("again/main"), "cat *"), "theirs".repeat(3));
}
