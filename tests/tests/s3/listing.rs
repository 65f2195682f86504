//! Listings, against a plain sorted set of keys.

use std::collections::BTreeSet;

use crate::start;
use crate::wire::{Wire, escape};

/// Every item of a listing, `limit` at a time, by version 1 or 2 of the call.
fn pages(
    s3: &Wire,
    version: u8,
    prefix: &str,
    delimiter: &str,
    after: &str,
    limit: usize,
) -> Vec<String> {
    let (kind, start, resume, next) = match version {
        1 => ("", "marker", "marker", "NextMarker"),
        _ => ("list-type=2", "start-after", "continuation-token", "NextContinuationToken"),
    };
    let query = format!(
        "/app?{kind}&prefix={}&delimiter={}&max-keys={limit}",
        escape(prefix),
        escape(delimiter)
    );
    let (mut items, mut position) = (Vec::new(), format!("{start}={}", escape(after)));
    loop {
        let page = s3.get(&format!("{query}&{position}"));
        let prefixes = page
            .all("CommonPrefixes")
            .into_iter()
            .map(|inner| inner[8..inner.len() - 9].to_owned());
        let mut found: Vec<_> = page.all("Key").into_iter().chain(prefixes).collect();
        assert!(page.all("Key").is_sorted());
        found.sort();
        let is_full = found.len() == limit;
        items.extend(found);
        let Some(token) = page.all(next).pop() else { return items };
        assert!(is_full && page.all("IsTruncated") == ["true"]);
        position = format!("{resume}={}", escape(&token));
    }
}

#[test]
fn keys_come_in_the_byte_order_of_the_whole_key() {
    let (_ramet, s3) = start();
    for key in ["a/x", "a-b", "a.b/x", "a0"] {
        s3.put(&format!("/app/{key}"), "");
    }
    for version in [1, 2] {
        assert_eq!(pages(&s3, version, "", "", "", 1), ["a-b", "a.b/x", "a/x", "a0"]);
        assert_eq!(pages(&s3, version, "", "/", "", 1), ["a-b", "a.b/", "a/", "a0"]);
    }
    let versions = s3.get("/app?versions&key-marker=a-b&max-keys=2");
    assert_eq!(
        [versions.all("Key"), versions.all("VersionId")],
        [["a.b/x", "a/x"], ["null", "null"]]
    );
    assert_eq!(versions.all("NextKeyMarker"), ["a/x"]);
}

#[test]
fn random_puts_deletes_and_listings_match_a_set_of_keys() {
    let (ramet, s3) = start();
    let mut random = fastrand::Rng::with_seed(7);
    let word = |random: &mut fastrand::Rng, longest| -> String {
        (0..random.usize(..=longest))
            .map(|_| ['a', 'a', '/', '/', '-', '0', 'é'][random.usize(..7)])
            .collect()
    };
    let mut model = BTreeSet::<String>::new();
    for round in 0..600 {
        let key = word(&mut random, 6) + ["a", "0", "a/"][random.usize(..3)];
        let path = |key: &str| format!("/app/{}", escape(key).replace("%2F", "/"));
        let under = |file: &str, other: &str| other.starts_with(&format!("{file}/"));
        let clashes = model.iter().any(|other| under(&key, other) || under(other, &key));
        let is_storable = !clashes && !key.starts_with('/') && !key.contains("//");
        assert_eq!(s3.send(&format!("PUT {}", path(&key))).status == 200, is_storable, "{key}");
        model.extend(is_storable.then_some(key));
        if let Some(doomed) = random.choice(&model).cloned().filter(|_| round % 4 == 0) {
            s3.send(&format!("DELETE {}", path(&doomed))).ok();
            model.remove(&doomed);
        }

        let (prefix, after) = (word(&mut random, 2), word(&mut random, 4));
        let delimiter = ["", "/", "/", "-", "a/", "é"][random.usize(..6)];
        let item = |key: &String| {
            let end = key.strip_prefix(&prefix)?.find(delimiter).filter(|_| !delimiter.is_empty());
            Some(
                end.map_or(key.clone(), |at| key[..prefix.len() + at + delimiter.len()].to_owned()),
            )
        };
        let expected: BTreeSet<_> =
            model.iter().filter_map(item).filter(|item| *item > after).collect();
        let listed = pages(&s3, random.u8(1..=2), &prefix, delimiter, &after, random.usize(3..30));
        assert_eq!(
            listed,
            Vec::from_iter(expected),
            "prefix {prefix:?}, delimiter {delimiter:?}, after {after:?}"
        );
    }
    assert!(model.len() > 40);
    for key in &model {
        s3.send(&format!("DELETE /app/{}", escape(key).replace("%2F", "/"))).ok();
    }
    assert_eq!(std::fs::read_dir(ramet.path("app/main")).unwrap().count(), 0);
}

#[test]
fn a_listing_of_a_mounted_tree_shows_files_and_empty_directories() {
    let (ramet, s3) = start();
    s3.put("/app/emptied/f", "");
    let script = r"mkdir -p src/deep empty links $'bad\xff'; touch src/deep/f $'bad\xff/f' $'c\xff' z
                   ln -s z links/l; mkfifo pipe; rm emptied/f";
    ramet.sh(ramet.path("app/main"), script);
    assert_eq!(s3.keys("app"), ["empty/", "src/deep/f", "z"]);
    assert_eq!(pages(&s3, 2, "", "/", "", 1), ["empty/", "src/", "z"]);
    assert!(pages(&s3, 2, &"x".repeat(5000), "/", &"y/".repeat(5000), 1).is_empty());
    s3.put("/app/emptied", "now a file");
}

#[test]
fn a_carriage_return_in_a_key_survives_xml_both_ways() {
    let (_ramet, s3) = start();
    s3.put("/app/Icon%0D", "");
    assert_eq!(s3.keys("app"), ["Icon&#13;"]);
    let delete = "<Delete><Object><Key>Icon&#13;</Key></Object></Delete>";
    assert_eq!(s3.request("POST /app?delete").body(delete).send().ok().all("Key"), ["Icon&#13;"]);
    assert!(s3.keys("app").is_empty());
}
