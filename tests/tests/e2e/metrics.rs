//! Metrics, as Prometheus's own parser reads them.

use std::collections::HashMap;

use ramet_tests::Ramet;

use crate::posix::empty_volume;

/// The samples that `command` prints, by `NAME LABEL-VALUES`.
pub fn samples(ramet: &Ramet, command: &str) -> HashMap<String, f64> {
    let parse = r#"/usr/bin/python3 -c '
import sys
from prometheus_client.parser import text_string_to_metric_families as families
for family in families(sys.stdin.read()):
    assert family.type in ("counter", "gauge", "histogram"), family
    for sample in family.samples:
        print(sample.value, sample.name, *sample.labels.values())'"#;
    let lines = ramet.sh("", &format!("{command} | {parse}"));
    let pairs = lines.lines().map(|line| line.split_once(' ').unwrap());
    pairs.map(|(value, key)| (key.to_owned(), value.parse().unwrap())).collect()
}

#[test]
fn metrics_count_the_work_of_every_layer() {
    let (ramet, main) = empty_volume();
    ramet.sh(&main, "mkdir a b c && head -c 4M /dev/urandom > big && sync big && rm big");
    ramet.sh(
        "",
        r#"ramet branch app one && ramet branch app two && echo x > store.mnt/app/one/x
                    curl -fsS --noproxy '*' "$(ramet share app/one/x)" && ramet gc"#,
    );
    let seen = samples(&ramet, "ramet metrics");
    let count = |labels| seen[&format!("ramet_operation_seconds_count {labels}")];
    assert_eq!(count("mount mknod"), 3.0);
    assert_eq!(count("api POST /v1/volumes/{volume}/refs/{ref}/branch"), 2.0);
    assert_eq!(count("s3 GET"), 1.0);
    assert!(count("store sync") >= 3.0 && count("store gc") >= 1.0);
    assert_eq!(seen["ramet_operation_seconds_bucket mount mknod +Inf"], 3.0);
    assert!(seen["ramet_operation_seconds_sum mount write"] > 0.0);
    assert!(
        seen["ramet_gc_freed_bytes_total"] > 3e6 && seen["ramet_volume_log_bytes_total app"] > 4e6
    );
    assert_eq!((seen["ramet_volume_refs app"], seen["ramet_failures_total mount"]), (4.0, 0.0));

    ramet.restart();
    ramet.sh(&main, "ls ../one ../two");
    let seen = samples(&ramet, "ramet metrics");
    assert!(
        seen["ramet_node_cache_misses_total"] > 0.0 && seen["ramet_node_cache_hits_total"] > 0.0
    );
}

#[test]
fn the_metrics_listener_is_saved_and_offers_nothing_else() {
    let ramet = Ramet::unstarted();
    ramet.serve("--metrics 127.0.0.1:0");
    ramet.restart();
    let url = ramet.json("status")["metrics"].as_str().unwrap().to_owned();
    let get = |url: &str| format!("curl -fsS --noproxy '*' {url}");
    assert!(samples(&ramet, &get(&url))["process_resident_memory_bytes"] > 1e6);
    ramet.try_sh("", &get(&url.replace("metrics", "v1/status"))).says(22, &["404"]);
    ramet.ok("stop");
    ramet.serve("--no-metrics");
    assert!(ramet.json("status")["metrics"].is_null());
}
