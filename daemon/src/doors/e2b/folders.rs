//! Describing, listing, moving, removing and watching files.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::Response;
use axum::routing::post;
use parking_lot::Mutex;
use ramet_protocol::{Error, Result, units};
use ramet_vmm::wire::Entry;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_stream::wrappers::ReceiverStream;

use super::Inside;
use super::rpc::{self, Messages};
use crate::doors::api::call::Input;
use crate::service::guest_files::{Change, GuestPath, Watch};

/// The extended attributes that hold a file's metadata.
pub const METADATA: &str = "user.e2b.";
/// For each sandbox.
const WATCHERS_MAX: usize = 64;
/// A watcher that nobody has asked for so long is dropped when another is made.
const WATCHER_LIFETIME: Duration = Duration::from_secs(3600);
/// How soon a watch notices that its client has left.
const TICK: Duration = Duration::from_secs(1);

/// The watches that an SDK polls, by sandbox and id.
#[derive(Default)]
struct Watchers(Mutex<HashMap<(String, String), Shared>>);

type Shared = Arc<Mutex<Watcher>>;

struct Watcher {
    watch: Watch,
    has_entries: bool,
    asked: Instant,
}

pub fn routes() -> Router {
    Router::new()
        .route("/filesystem.Filesystem/WatchDir", post(watch))
        .route("/filesystem.Filesystem/CreateWatcher", post(create_watcher))
        .route("/filesystem.Filesystem/GetWatcherEvents", post(watcher_events))
        .route("/filesystem.Filesystem/RemoveWatcher", post(remove_watcher))
        .route("/filesystem.Filesystem/{method}", post(act))
        .with_state(Arc::new(Watchers::default()))
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    #[serde(alias = "source")]
    path: String,
    destination: String,
    depth: u32,
    recursive: bool,
    #[serde(alias = "include_entry")]
    include_entry: bool,
    #[serde(alias = "watcher_id")]
    watcher_id: String,
}

pub fn metadata(entry: &Entry) -> Value {
    entry
        .attributes
        .iter()
        .filter_map(|pair| pair.strip_prefix(METADATA)?.split_once('='))
        .collect()
}

fn render(entry: &Entry) -> Value {
    let (kind, letter) = match entry.mode >> 12 {
        0o04 => ("FILE_TYPE_DIRECTORY", 'd'),
        0o12 => ("FILE_TYPE_SYMLINK", 'L'),
        _ => ("FILE_TYPE_FILE", '-'),
    };
    let bits = "rwxrwxrwx"
        .chars()
        .zip((0..9).rev())
        .map(|(letter, bit)| if entry.mode >> bit & 1 == 1 { letter } else { '-' });
    json!({
        "name": entry.path.rsplit('/').next(),
        "type": kind,
        "path": entry.path,
        "size": entry.size.to_string(),
        "mode": entry.mode & 0o777,
        "permissions": String::from_iter([letter].into_iter().chain(bits)),
        "owner": entry.owner,
        "group": entry.group,
        "modifiedTime": units::rfc3339(UNIX_EPOCH + Duration::from_nanos(entry.modified_ns)),
        "symlinkTarget": Some(&entry.target).filter(|target| !target.is_empty()),
        "metadata": metadata(entry),
    })
}

fn render_change((name, bits, entry): &Change, has_entries: bool) -> Value {
    let kinds = [(0x200, "REMOVE"), (0x40, "RENAME"), (0x180, "CREATE"), (0x4, "CHMOD")];
    let kind =
        kinds.into_iter().find(|(mask, _)| bits & mask != 0).map_or("WRITE", |(_, kind)| kind);
    let entry = entry.as_ref().filter(|_| has_entries && bits & 0x240 == 0).map(render);
    json!({"name": name, "type": format!("EVENT_TYPE_{kind}"), "entry": entry})
}

async fn act(
    inside: Inside,
    Path(method): Path<String>,
    request: Result<Input<Request>>,
) -> Response {
    let user = inside.user.clone();
    let done = inside.run(move |service, at, _| {
        let Input(request) = request?;
        let (file, one) = (GuestPath { at, user: user.as_deref(), path: &request.path }, |entry| json!({"entry": render(&entry)}));
        match &*method {
            "Stat" => service.guest_entry(&file).map(one),
            "MakeDir" => service.make_folder_in_guest(&file).map(one),
            "Move" => service.move_in_guest(&file, &request.destination).map(one),
            // An unset variable must not empty the branch.
            "Remove" if request.path.is_empty() => Err(Error::misuse("the path to remove is empty")),
            "Remove" => service.remove_in_guest(&file).map(|()| json!({})),
            "ListDir" => Ok(json!({"entries": Vec::from_iter(service.list_in_guest(&file, request.depth)?.iter().map(render))})),
            _ => Err(Error::misuse(format!("Ramet does not serve {method:.40}"))),
        }
    });
    rpc::answer(done.await)
}

async fn begin(inside: &Inside, request: Request) -> Result<Watcher> {
    let user = inside.user.clone();
    let begun = inside.run(move |service, at, _| {
        let watch = service.watch_in_guest(
            &GuestPath { at, user: user.as_deref(), path: &request.path },
            request.recursive,
        )?;
        Ok(Watcher { watch, has_entries: request.include_entry, asked: Instant::now() })
    });
    begun.await
}

async fn watch(inside: Inside, body: Body) -> Response {
    let begun = async {
        let Watcher { mut watch, has_entries, .. } =
            begin(&inside, Messages::new(body).first().await?).await?;
        let (sender, messages) = tokio::sync::mpsc::channel(64);
        // A client that has left is noticed by the loop.
        std::thread::Builder::new().name("watch".into()).spawn(move || {
            let _ = sender.blocking_send(Ok(json!({"start": {}})));
            while !sender.is_closed() {
                match watch.changes(Some(TICK)) {
                    Ok(changes) => changes.iter().for_each(|change| {
                        _ = sender.blocking_send(Ok(
                            json!({"filesystem": render_change(change, has_entries)}),
                        ))
                    }),
                    Err(error) => return drop(sender.blocking_send(Err(error))),
                }
            }
        })?;
        Ok(ReceiverStream::new(messages))
    };
    rpc::stream(begun.await, json!({"keepalive": {}}))
}

async fn create_watcher(
    inside: Inside,
    State(watchers): State<Arc<Watchers>>,
    request: Result<Input<Request>>,
) -> Response {
    let created = async {
        let (watcher, sandbox) = (begin(&inside, request?.0).await?, inside.id.clone());
        let keep = move |_: &_| {
            let is_over = |watcher: &Mutex<Watcher>| {
                watcher
                    .try_lock()
                    .is_some_and(|it| it.watch.has_ended() || it.asked.elapsed() > WATCHER_LIFETIME)
            };
            // Ending one waits for its guest, so that is done without the lock.
            let over = Vec::from_iter(watchers.0.lock().extract_if(|_, watcher| is_over(watcher)));
            drop(over);
            let mut table = watchers.0.lock();
            if table.keys().filter(|(of, _)| *of == sandbox).count() >= WATCHERS_MAX {
                drop(table);
                return Err(Error::new(
                    "limit",
                    format!("the sandbox has {WATCHERS_MAX} watchers"),
                )
                .hint("stop some"));
            }
            let id = format!("w{:x}", getrandom::u64().map_err(std::io::Error::other)?);
            table.insert((sandbox, id.clone()), Arc::new(watcher.into()));
            Ok(json!({"watcherId": id}))
        };
        inside.service.clone().blocking(keep).await
    };
    rpc::answer(created.await)
}

fn no_watcher() -> Error {
    Error::new("not_found", "there is no such watcher").hint("a pause ends a sandbox's watchers")
}

async fn watcher_events(
    inside: Inside,
    State(watchers): State<Arc<Watchers>>,
    request: Result<Input<Request>>,
) -> Response {
    let asked = inside.run(move |_, _, sandbox| {
        let watcher = watchers.0.lock().get(&(sandbox.id.clone(), request?.0.watcher_id)).cloned().ok_or_else(no_watcher)?;
        let mut watcher = watcher.lock();
        watcher.asked = Instant::now();
        let changes = watcher.watch.changes(None)?;
        Ok(json!({"events": Vec::from_iter(changes.iter().map(|change| render_change(change, watcher.has_entries)))}))
    });
    rpc::answer(asked.await)
}

async fn remove_watcher(
    inside: Inside,
    State(watchers): State<Arc<Watchers>>,
    request: Result<Input<Request>>,
) -> Response {
    let removed = inside.run(move |_, _, sandbox| {
        let watcher = watchers.0.lock().remove(&(sandbox.id.clone(), request?.0.watcher_id));
        watcher.map(|_| json!({})).ok_or_else(no_watcher)
    });
    rpc::answer(removed.await)
}
