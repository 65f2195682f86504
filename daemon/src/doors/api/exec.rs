//! Commands in a guest. Request and response both stream, as lines of JSON.

use std::io::BufRead;

use axum::body::Body;
use axum::extract::Path;
use futures::StreamExt;
use ramet_protocol::exec::{
    AttachRequest, ExecEvent, ExecRequest, JobStarted, JobView, KillRequest,
};
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Error, Result};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::Receiver;
use tokio_stream::wrappers::ReceiverStream;
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Input, Reply, blocking_reader, first_line};
use crate::service::{Feed, Service};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(exec))
        .routes(routes!(start_job, list_jobs))
        .routes(routes!(attach))
        .routes(routes!(kill_job))
}

/// Run a command in a machine, which is woken or booted if need be
///
/// The body is an `ExecRequest` on one line. Lines of `{"stdin": BASE64}` and `{"resize": [ROWS, COLUMNS]}` may
/// follow, and the body's end is the end of standard input. A client that hangs up kills the command.
/// What the command wrote is durable before its `exit` is sent.
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/machine/exec", tag = "machines", params(RefPath),
    request_body(content = ExecRequest, content_type = "application/jsonl"),
    security(("key" = ["exec"])), responses((status = OK, description = "One event a line", body = ExecEvent, content_type = "application/jsonl")))]
async fn exec(call: Call, Path(at): Path<RefPath>, body: Body) -> Result<Body> {
    converse(call, body, move |service, request, input| service.exec(&at, request, input)).await
}

/// Start a command that needs no client
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/machine/jobs", tag = "machines", params(RefPath),
    request_body = ExecRequest,
    security(("key" = ["exec"])), responses((status = OK, description = "It runs", body = JobStarted)))]
async fn start_job(
    call: Call,
    Path(at): Path<RefPath>,
    Input(request): Input<ExecRequest>,
) -> Reply<JobStarted> {
    call.json(move |service| service.start_job(&at, request)).await
}

/// List a machine's commands, and wake it if it is suspended
#[utoipa::path(get, path = "/v1/volumes/{volume}/refs/{ref}/machine/jobs", tag = "machines", params(RefPath),
    security(("key" = ["exec"])), responses((status = OK, description = "Oldest first", body = [JobView])))]
async fn list_jobs(call: Call, Path(at): Path<RefPath>) -> Reply<Vec<JobView>> {
    call.json(move |service| service.list_jobs(&at)).await
}

/// Read a job's output, and give it input
///
/// The body is an `AttachRequest` on one line, and then input as for `exec`. Its end does not end the job's input,
/// and a client that hangs up leaves the job running.
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/machine/attach", tag = "machines", params(RefPath),
    request_body(content = AttachRequest, content_type = "application/jsonl"),
    security(("key" = ["exec"])), responses((status = OK, description = "One event a line", body = ExecEvent, content_type = "application/jsonl")))]
async fn attach(call: Call, Path(at): Path<RefPath>, body: Body) -> Result<Body> {
    converse(call, body, move |service, request, input| service.attach(&at, request, input)).await
}

/// Signal a job, and all that it has started
#[utoipa::path(post, path = "/v1/volumes/{volume}/refs/{ref}/machine/kill", tag = "machines", params(RefPath),
    request_body = KillRequest,
    security(("key" = ["exec"])), responses((status = OK, description = "The signal is sent")))]
async fn kill_job(
    call: Call,
    Path(at): Path<RefPath>,
    Input(request): Input<KillRequest>,
) -> Reply<()> {
    call.json(move |service| service.kill_job(&at, &request)).await
}

async fn converse<R: DeserializeOwned>(
    call: Call,
    body: Body,
    begin: impl FnOnce(&Service, R, Feed) -> Result<Receiver<ExecEvent>> + Send + 'static,
) -> Result<Body> {
    let mut body = blocking_reader(body);
    let begin = move |service: &Service| {
        let request = first_line(&mut body)?;
        let input = std::iter::from_fn(move || match body.fill_buf() {
            Ok([]) => None,
            Ok(_) => Some(first_line(&mut body)),
            Err(error) => Some(Err(Error::broken_body(error))),
        });
        begin(service, request, Box::new(input))
    };
    let events = ReceiverStream::new(call.0.blocking(begin).await?);
    Ok(Body::from_stream(events.map(|event| serde_json::to_string(&event).map(|line| line + "\n"))))
}
