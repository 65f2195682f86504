//! Commands in a guest. Request and response both stream, as lines of JSON.

use std::io::BufRead;

use axum::body::Body;
use axum::extract::Path;
use futures::StreamExt;
use ramet_protocol::Result;
use ramet_protocol::exec::{ExecEvent, ExecRequest};
use ramet_protocol::refs::RefPath;
use tokio_stream::wrappers::ReceiverStream;
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, blocking_reader, first_line};
use crate::service::Service;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(exec))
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
    let mut body = blocking_reader(body);
    let begin = move |service: &Service| {
        let request = first_line(&mut body)?;
        let input = std::iter::from_fn(move || match body.fill_buf() {
            Ok([]) => None,
            Ok(_) => Some(first_line(&mut body)),
            Err(error) => Some(Err(error.into())),
        });
        service.exec(&at, request, input)
    };
    let events = ReceiverStream::new(call.0.blocking(begin).await?);
    Ok(Body::from_stream(events.map(|event| serde_json::to_string(&event).map(|line| line + "\n"))))
}
