//! The daemon's metrics in Prometheus's text format, and the listener for a scraper, which cannot
//! reach a Unix socket.

use std::fmt::{Display, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use ramet_gateway::door::Door;
use ramet_store::Volume;
use ramet_store::metrics::{self, BOUNDS_MICROS, Latency};
use ramet_store::remote::{Publication, Remote};
use tokio::net::TcpListener;

use super::Daemon;
use super::s3::parse_address;
use crate::api::Routed;
use crate::error::{Doing, Result};

const SCRAPERS: Door =
    Door { connections: 16, patience: Duration::from_secs(30), half_close: false, tls: None };

/// The metrics flags of `serve`.
#[derive(clap::Args)]
#[group(id = "metrics_options")]
pub struct Options {
    /// Serve Prometheus metrics at http://ADDR/metrics, to anyone who can connect
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    metrics: Option<SocketAddr>,
    /// Do not serve metrics over TCP
    #[arg(long, conflicts_with = "metrics")]
    no_metrics: bool,
}

/// Serves `/metrics` alone at the chosen or saved address. Only a chosen one that fails stops the start.
pub async fn listen(daemon: &Arc<Daemon>, options: &Options) -> Result<()> {
    let mut address = options.metrics.or(daemon.settings.get().metrics);
    address.take_if(|_| options.no_metrics);
    if let Some(address) = &mut address {
        match TcpListener::bind(*address).await.doing(format_args!("serve metrics on {address}")) {
            Ok(listener) => {
                *address = listener.local_addr()?;
                let router = crate::api::status::metrics_router().with_state(Arc::clone(daemon));
                let stop = daemon.stopped.clone().cancelled_owned();
                tokio::spawn(SCRAPERS.serve(listener, Routed(router), stop));
                let _ = daemon.metrics_url.set(format!("http://{address}/metrics"));
            }
            Err(error) if options.metrics.is_some() => return Err(error.hint("choose a free port")),
            Err(error) => tracing::error!("{error}"),
        }
    }
    daemon.settings.update(|settings| settings.metrics = address)
}

/// A page of metrics. One whose name ends in `_total` is a counter, and any other a gauge.
#[derive(Default)]
struct Page(String);

impl Page {
    fn describe(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    fn sample(&mut self, name: &str, labels: &str, value: impl Display) {
        let _ = match labels {
            "" => writeln!(self.0, "{name} {value}"),
            _ => writeln!(self.0, "{name}{{{labels}}} {value}"),
        };
    }

    fn family<V: Display>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (String, V)>,
    ) {
        self.describe(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        samples.into_iter().for_each(|(labels, value)| self.sample(name, &labels, value));
    }

    fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, help, [(String::new(), value)]);
    }

    /// One sample for each volume that `value` has one for.
    fn per_volume<V: Display>(
        &mut self,
        name: &str,
        help: &str,
        volumes: &[Arc<Volume>],
        value: impl Fn(&Arc<Volume>) -> Option<V>,
    ) {
        let sample = |volume: &Arc<Volume>| Some((label(volume), value(volume)?));
        self.family(name, help, volumes.iter().filter_map(sample));
    }

    fn latency(&mut self, labels: &str, latency: &Latency) {
        let bounds =
            BOUNDS_MICROS.map(|bound| Duration::from_micros(bound).as_secs_f64().to_string());
        let mut count = 0;
        for (bucket, bound) in latency.buckets.iter().zip(bounds.into_iter().chain(["+Inf".into()]))
        {
            count += bucket.get();
            self.sample(
                "ramet_operation_seconds_bucket",
                &format!("{labels},le=\"{bound}\""),
                count,
            );
        }
        let sum = Duration::from_nanos(latency.nanos.get()).as_secs_f64();
        self.sample("ramet_operation_seconds_sum", labels, sum);
        self.sample("ramet_operation_seconds_count", labels, count);
    }
}

pub fn render(daemon: &Daemon) -> Result<String> {
    let (mut page, store) = (Page::default(), daemon.workspaces.store());
    page.describe("ramet_operation_seconds", "histogram", "How long operations took.");
    for (layer, operations) in Latency::all() {
        for (name, latency) in operations {
            page.latency(&format!("layer=\"{layer}\",operation=\"{name}\""), latency);
        }
    }
    let failures = [
        ("mount", &metrics::MOUNT_FAILURES),
        ("s3", &metrics::S3_FAILURES),
        ("api", &metrics::API_FAILURES),
    ];
    let failures = failures.map(|(layer, count)| (format!("layer=\"{layer}\""), count.get()));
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
        |volume| Some(volume.stored_bytes()),
    );
    page.per_volume(
        "ramet_volume_log_bytes_total",
        "What was appended to its log.",
        &volumes,
        |volume| Some(volume.log_bytes()),
    );
    page.per_volume("ramet_volume_refs", "Its branches and checkpoints.", &volumes, |volume| {
        Some(volume.refs().len())
    });
    if let Some(remote) = store.remote() {
        render_remote(&mut page, &remote, &volumes);
    }

    let started = daemon.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    page.single("process_start_time_seconds", "When the daemon started.", started);
    page.single("process_resident_memory_bytes", "The daemon's memory.", resident_bytes()?);
    Ok(page.0)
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

fn label(volume: &Volume) -> String {
    format!("volume=\"{}\"", volume.name())
}

fn resident_bytes() -> Result<usize> {
    let sizes = std::fs::read_to_string("/proc/self/statm")?;
    let pages = sizes.split(' ').nth(1).and_then(|pages| pages.parse::<usize>().ok());
    Ok(pages.unwrap_or(0) * rustix::param::page_size())
}
