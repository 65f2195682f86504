//! The gateway of a store whose writes wait for its remote.

use std::time::Duration;

use ramet_tests::{Bucket, Ramet, eventually};

use crate::wire::{Reply, Wire};

fn host(bucket: &Bucket) -> Ramet {
    let ramet = Ramet::start();
    bucket.run(&ramet, "remote set s3://team").ok();
    ramet
}

#[test]
fn hundreds_of_puts_that_wait_for_the_bucket_hold_up_nothing_else() {
    let bucket = Bucket::start(Duration::from_secs(240));
    let ramet = host(&bucket);
    ramet.sh(
        "",
        "ramet create safe; ramet create local; ramet set safe durability=remote; ramet sync",
    );
    let wire = Wire::new(&ramet, "");
    bucket.proxy.set_hung(true);
    let waiting: Vec<_> =
        (0..520).map(|n| wire.request(&format!("PUT /safe/{n}")).open()).collect();
    eventually("all of them wait", || ramet.threads("ramet-net") >= 520);
    ramet.ok("status");
    wire.put("/local/key", "local");
    assert_eq!(wire.get("/local/key").text(), "local");
    bucket.proxy.set_hung(false);
    waiting.into_iter().for_each(|stream| drop(Reply::read(stream).ok()));
}

#[test]
fn after_a_takeover_only_the_new_host_confirms_a_write() {
    let bucket = Bucket::start(Duration::from_secs(240));
    let old = host(&bucket);
    old.sh("", "ramet create app; ramet set app durability=remote; ramet sync");
    let new = host(&bucket);
    new.ok("set app durability=remote");
    let wires = [&new, &old].map(|ramet| Wire::new(ramet, ""));
    new.ok("takeover app/main");
    let [won, lost] = wires
        .map(|wire| wire.request("PUT /app/lock").header("if-none-match", "*").body("x").send());
    won.ok();
    lost.is(403, "AccessDenied");
}
