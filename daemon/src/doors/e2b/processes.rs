//! Commands and terminals. Each is a job, which an SDK names by its process id.

use std::collections::BTreeMap;

use axum::Router;
use axum::body::Body;
use axum::extract::DefaultBodyLimit;
use axum::response::Response;
use axum::routing::post;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{Stream, StreamExt, stream};
use http::HeaderMap;
use ramet_protocol::exec::{ExecEvent, ExecRequest, JobView, KillRequest};
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Error, Result};
use ramet_vmm::wire::{JobInput, WindowSize};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::Receiver;
use tokio_stream::wrappers::ReceiverStream;

use super::folders::METADATA;
use super::rpc::{self, Messages};
use super::{Inside, text};
use crate::doors::api::call::Input;
use crate::service::Service;
use crate::service::guest_files::GuestPath;

pub fn routes() -> Router {
    Router::new()
        .route("/process.Process/Start", post(start))
        .route("/process.Process/Connect", post(connect))
        .route("/process.Process/List", post(list))
        .route("/process.Process/SendInput", post(give))
        .route("/process.Process/Update", post(give))
        .route("/process.Process/CloseStdin", post(close_input))
        .route("/process.Process/StreamInput", post(stream_input))
        .route("/process.Process/SendSignal", post(signal))
        .layer(DefaultBodyLimit::max(rpc::MESSAGE_BYTES_MAX))
}

/// Every request about a process, each of which has some of these.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Request {
    process: Process,
    pty: Option<Terminal>,
    stdin: Option<bool>,
    /// In base64, under `stdin` or `pty`.
    input: BTreeMap<String, String>,
    signal: Value,
    start: Option<Box<Request>>,
    data: Option<Box<Request>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Process {
    pid: u64,
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    cwd: Option<String>,
}

#[derive(Clone, Copy, Deserialize)]
struct Terminal {
    size: Size,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Size {
    rows: u16,
    cols: u16,
}

impl Request {
    fn job_input(&self) -> Result<JobInput> {
        Ok(match self.pty {
            Some(Terminal { size }) => {
                JobInput::Resize(WindowSize { rows: size.rows, columns: size.cols })
            }
            None => JobInput::Bytes(
                BASE64_STANDARD
                    .decode(self.input.values().next().map_or("", |text| text))
                    .map_err(Error::misuse)?,
            ),
        })
    }
}

/// The job that runs with this process id.
fn find(service: &Service, at: &RefPath, pid: u64) -> Result<JobView> {
    let job =
        service.list_jobs(at)?.into_iter().rfind(|job| job.pid == pid && job.status.is_none());
    job.ok_or_else(|| Error::new("not_found", format!("no command runs with the pid {pid}")))
}

fn events(
    pid: u64,
    is_terminal: bool,
    events: Receiver<ExecEvent>,
) -> impl Stream<Item = Result<Value>> {
    let render = move |event| match event {
        ExecEvent::Stdout(bytes) | ExecEvent::Stderr(bytes) if is_terminal => {
            Ok(json!({"data": {"pty": bytes}}))
        }
        ExecEvent::Stdout(bytes) => Ok(json!({"data": {"stdout": bytes}})),
        ExecEvent::Stderr(bytes) => Ok(json!({"data": {"stderr": bytes}})),
        ExecEvent::Notice(text) => {
            Ok(json!({"data": {"stderr": BASE64_STANDARD.encode(format!("ramet: {text}\n"))}}))
        }
        ExecEvent::Exit(status) => {
            let words = format!("exit status {status}");
            Ok(
                json!({"end": {"exitCode": status, "exited": true, "error": (status != 0).then_some(&words), "status": words}}),
            )
        }
        ExecEvent::Error(error) => Err(error),
    };
    let all = stream::iter([Ok(json!({"start": {"pid": pid}}))])
        .chain(ReceiverStream::new(events).map(render));
    all.map(|event| Ok(json!({"event": event?})))
}

/// An SDK gives a shell its whole line as one argument, which Linux limits. A longer line goes by a file.
fn shorten(
    service: &Service,
    at: &RefPath,
    user: Option<&str>,
    command: &mut [String],
) -> Result<()> {
    const ARGUMENT_BYTES_MAX: usize = (128 << 10) - 1;
    if let [.., flag, line] = command
        && flag == "-c"
        && line.len() > ARGUMENT_BYTES_MAX
    {
        let path = format!("/dev/shm/line-{:x}", getrandom::u64().map_err(std::io::Error::other)?);
        service.write_in_guest(
            &GuestPath { at, user, path: &path },
            METADATA,
            &[],
            line.as_bytes(),
        )?;
        *line = format!(r#"eval "$(cat {path}; rm {path})""#);
    }
    Ok(())
}

fn keepalive() -> Value {
    json!({"event": {"keepalive": {}}})
}

async fn start(inside: Inside, headers: HeaderMap, body: Body) -> Response {
    let timeout_ms = text(&headers, "connect-timeout-ms")
        .and_then(|time| time.parse().ok())
        .filter(|time| *time > 0);
    let begin = async {
        let Request { process, pty, stdin, .. } = Messages::new(body).first().await?;
        let (user, terminal) =
            (inside.user.clone(), pty.map(|Terminal { size }| (size.rows, size.cols)));
        let spawned = inside.run(move |service, at, sandbox| {
            let variables = sandbox
                .terms
                .environment
                .iter()
                .chain(&process.envs)
                .map(|(name, value)| format!("{name}={value}"));
            let environment = ["E2B_SANDBOX=true".into(), format!("E2B_SANDBOX_ID={}", sandbox.id)]
                .into_iter()
                .chain(variables)
                .collect();
            let (mut command, directory) =
                ([vec![process.cmd], process.args].concat(), process.cwd.unwrap_or_default());
            shorten(service, at, user.as_deref(), &mut command)?;
            service.spawn(
                at,
                ExecRequest { command, environment, directory, terminal, timeout_ms, user },
                terminal.is_some() || stdin != Some(false),
            )
        });
        spawned.await.map(|(pid, output)| events(pid, terminal.is_some(), output))
    };
    rpc::stream(begin.await, keepalive())
}

async fn connect(inside: Inside, body: Body) -> Response {
    let begin = async {
        let pid = Messages::new(body).first::<Request>().await?.process.pid;
        inside
            .run(move |service, at, _| {
                find(service, at, pid)
                    .and_then(|job| Ok(events(pid, job.terminal, service.listen(at, job.id)?)))
            })
            .await
    };
    rpc::stream(begin.await, keepalive())
}

async fn list(inside: Inside) -> Response {
    let render = |job: JobView| json!({"pid": job.pid, "config": {"cmd": job.command.first(), "args": job.command.get(1..)}});
    let running = |jobs: Vec<JobView>| {
        Vec::from_iter(jobs.into_iter().filter(|job| job.status.is_none()).map(render))
    };
    rpc::answer(
        inside
            .run(|service, at, _| service.list_jobs(at))
            .await
            .map(|jobs| json!({"processes": running(jobs)})),
    )
}

async fn send(inside: &Inside, pid: u64, input: JobInput) -> Result<Value> {
    inside
        .run(move |service, at, _| service.give_input(at, find(service, at, pid)?.id, &input))
        .await
        .map(|()| json!({}))
}

async fn give(inside: Inside, request: Result<Input<Request>>) -> Response {
    let given = async {
        let Input(request) = request?;
        send(&inside, request.process.pid, request.job_input()?).await
    };
    rpc::answer(given.await)
}

async fn close_input(inside: Inside, request: Result<Input<Request>>) -> Response {
    rpc::answer(async { send(&inside, request?.0.process.pid, JobInput::End).await }.await)
}

async fn stream_input(inside: Inside, body: Body) -> Response {
    let given = async {
        let (mut messages, mut pid) = (Messages::new(body), 0);
        while let Some(Request { start, data, .. }) = messages.next().await? {
            pid = start.map_or(pid, |start| start.process.pid);
            if let Some(data) = data {
                send(&inside, pid, data.job_input()?).await?;
            }
        }
        Ok(stream::iter([Ok(json!({}))]))
    };
    rpc::stream(given.await, json!({}))
}

async fn signal(inside: Inside, request: Result<Input<Request>>) -> Response {
    let sent = inside.run(move |service, at, _| {
        let Input(Request { process, signal, .. }) = request?;
        let signal = Some(if signal == "SIGNAL_SIGTERM" || signal == 15 { 15 } else { 9 });
        service.kill_job(at, &KillRequest { job: find(service, at, process.pid)?.id, signal })
    });
    rpc::answer(sent.await.map(|()| json!({})))
}
