//! The daemon's metrics in Prometheus's text format.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use prometheus::TextEncoder;
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};
use ramet_protocol::{Error, Result};
use ramet_store::Volume;
use ramet_store::metrics::{self, BOUNDS_MICROS, Latency};
use ramet_store::remote::{Publication, Remote};

use super::Daemon;

type Labels = Vec<LabelPair>;

fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    let pair = |(name, value): (&str, &str)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value.into());
        pair
    };
    pairs.map(pair).into()
}

/// A page of metrics. One whose name ends in `_total` is a counter, and any other a gauge.
#[derive(Default)]
struct Page(Vec<MetricFamily>);

impl Page {
    fn add(&mut self, name: &str, help: &str, kind: MetricType, metrics: Vec<Metric>) {
        let mut family = MetricFamily::default();
        family.set_name(name.into());
        family.set_help(help.into());
        family.set_field_type(kind);
        family.set_metric(metrics);
        self.0.extend((!family.get_metric().is_empty()).then_some(family));
    }

    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (Labels, f64)>) {
        let metric = |(labels, value)| {
            let (mut metric, mut counter, mut gauge) =
                (Metric::from_label(labels), Counter::default(), Gauge::default());
            counter.set_value(value);
            gauge.set_value(value);
            metric.set_counter(counter);
            metric.set_gauge(gauge);
            metric
        };
        let kind = if name.ends_with("_total") { MetricType::COUNTER } else { MetricType::GAUGE };
        self.add(name, help, kind, samples.into_iter().map(metric).collect());
    }

    fn single(&mut self, name: &str, help: &str, value: u64) {
        self.family(name, help, [(Labels::new(), value as f64)]);
    }

    fn per_volume(
        &mut self,
        name: &str,
        help: &str,
        volumes: &[Arc<Volume>],
        value: impl Fn(&Volume) -> u64,
    ) {
        self.family(name, help, volumes.iter().map(|volume| (label(volume), value(volume) as f64)));
    }
}

fn histogram(labels: Labels, latency: &Latency) -> Metric {
    let (mut count, mut buckets) = (0, Vec::new());
    for (counter, bound) in latency.buckets.iter().zip(BOUNDS_MICROS) {
        count += counter.get();
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(Duration::from_micros(bound).as_secs_f64());
        bucket.set_cumulative_count(count);
        buckets.push(bucket);
    }
    let (mut metric, mut histogram) = (Metric::from_label(labels), Histogram::default());
    histogram.set_bucket(buckets);
    histogram.set_sample_count(count + latency.buckets[BOUNDS_MICROS.len()].get());
    histogram.set_sample_sum(Duration::from_nanos(latency.nanos.get()).as_secs_f64());
    metric.set_histogram(histogram);
    metric
}

pub fn render(daemon: &Daemon) -> Result<String> {
    let (mut page, store) = (Page::default(), daemon.workspaces.store());
    let latencies = Latency::all().into_iter().flat_map(|(layer, operations)| {
        operations.into_iter().map(move |(name, latency)| {
            histogram(labels([("layer", layer), ("operation", &name)]), latency)
        })
    });
    page.add(
        "ramet_operation_seconds",
        "How long operations took.",
        MetricType::HISTOGRAM,
        latencies.collect(),
    );
    let failures = [
        ("mount", &metrics::MOUNT_FAILURES),
        ("s3", &metrics::S3_FAILURES),
        ("api", &metrics::API_FAILURES),
    ];
    let failures = failures.map(|(layer, count)| (labels([("layer", layer)]), count.get() as f64));
    page.family(
        "ramet_failures_total",
        "Requests that failed by no fault of the client.",
        failures,
    );

    let cache = store.cache_use();
    page.single("ramet_node_cache_hits_total", "Tree nodes found in memory.", cache.hits);
    page.single("ramet_node_cache_misses_total", "Tree nodes read from the log.", cache.misses);
    page.single("ramet_node_cache_bytes", "The memory of cached tree nodes.", cache.bytes);
    page.single(
        "ramet_gc_freed_bytes_total",
        "Space that gc gave back.",
        metrics::GC_FREED_BYTES.get(),
    );
    page.single("ramet_disk_free_bytes", "What is left on the store's disk.", store.space()?.free);

    // A scrape opens no volume. One that is being made or deleted may share its name with another.
    let (mut volumes, listed) = (store.open_volumes(), store.volumes());
    volumes.retain(|volume| listed.iter().any(|(id, _)| *id == volume.id()));
    page.per_volume(
        "ramet_volume_stored_bytes",
        "What it takes on the local disk.",
        &volumes,
        |volume| volume.stored_bytes(),
    );
    page.per_volume(
        "ramet_volume_log_bytes_total",
        "What was appended to its log.",
        &volumes,
        |volume| volume.log_bytes(),
    );
    page.per_volume("ramet_volume_refs", "Its branches and checkpoints.", &volumes, |volume| {
        volume.refs().len() as u64
    });
    if let Some(remote) = store.remote() {
        render_remote(&mut page, &remote, &volumes);
    }

    let started = daemon.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    page.single("process_start_time_seconds", "When the daemon started.", started);
    page.single("process_resident_memory_bytes", "The daemon's memory.", resident_bytes()? as u64);
    TextEncoder::new().encode_to_string(&page.0).map_err(|error| Error::new("internal", error))
}

fn render_remote(page: &mut Page, remote: &Remote, volumes: &[Arc<Volume>]) {
    let publications: Vec<_> =
        volumes.iter().map(|volume| (label(volume), volume.publication())).collect();
    let mut per_volume = |name, help, value: fn(&Publication) -> f64| {
        page.family(name, help, publications.iter().map(|(label, of)| (label.clone(), value(of))));
    };
    per_volume("ramet_remote_lag_seconds", "For how long the bucket has lacked changes.", |of| {
        of.lag.unwrap_or_default().as_secs_f64()
    });
    per_volume("ramet_remote_unpublished_refs", "Refs that differ from the bucket's.", |of| {
        of.unpublished_refs.len() as f64
    });
    per_volume("ramet_remote_failing", "1 if the last try to publish failed.", |of| {
        of.problem.is_some().into()
    });
    per_volume("ramet_remote_stored_bytes", "What it takes in the bucket.", |of| {
        of.stored_bytes as f64
    });

    let (cache, limit) = (remote.cache_use(), remote.cache_limit_bytes());
    page.single("ramet_remote_cache_hits_total", "Reads of what was fetched before.", cache.hits);
    page.single("ramet_remote_cache_misses_total", "Reads that asked the bucket.", cache.misses);
    page.single("ramet_remote_cache_bytes", "What fetched data takes on disk.", cache.bytes);
    page.single("ramet_remote_cache_limit_bytes", "The most that it may take.", limit);
}

fn label(volume: &Volume) -> Labels {
    labels([("volume", volume.name())])
}

fn resident_bytes() -> Result<usize> {
    let sizes = std::fs::read_to_string("/proc/self/statm")?;
    let pages = sizes.split(' ').nth(1).and_then(|pages| pages.parse::<usize>().ok());
    Ok(pages.unwrap_or(0) * rustix::param::page_size())
}
