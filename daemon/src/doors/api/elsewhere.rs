//! The routes that a branch's own host answers, and whose requests are passed on as they are.

use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use http::Method;
use ramet_protocol::refs::RefPath;

use crate::service::Service;

/// Whether another host may ask for a route, given what follows the ref in its URL.
pub fn is_for_owner(rest: &str) -> bool {
    let path = rest.split('?').next().unwrap_or_default();
    is_passed(path) || ["/checkpoint", "/rollback", "/ttl", "/copy", "/promote"].contains(&path)
}

fn is_passed(path: &str) -> bool {
    // A link leads to the listener that has made it.
    (path.starts_with("/machine") && path != "/machine/urls")
        || ["/files", "/file", "/archive", "/mount"].contains(&path)
}

fn split(request: &Request) -> Option<(RefPath, String)> {
    let (volume, rest) = request
        .uri()
        .path_and_query()?
        .as_str()
        .strip_prefix("/v1/volumes/")?
        .split_once("/refs/")?;
    let (reference, rest) = rest.split_at(rest.find('/')?);
    is_passed(rest.split('?').next()?).then(|| (RefPath::new(volume, reference), rest.to_owned()))
}

/// The answer of the branch's host, or else the request. If that host fails a read, what it has published will do.
pub async fn pass_on(service: &Service, request: Request) -> Result<Response, Box<Request>> {
    let Some((at, rest)) = service.may_forward().then(|| split(&request)).flatten() else {
        return Err(request.into());
    };
    let only_reads =
        request.method() == Method::GET && !["/machine/jobs", "/machine/console"].contains(&&*rest);
    let owner =
        service.clone().blocking(move |service| Ok(service.owner_at(&at, only_reads))).await;
    match owner.ok().flatten() {
        None => Err(request.into()),
        Some(owner) if only_reads => {
            owner.pass_api(rest, Request::new(Body::empty())).await.map_err(|_| request.into())
        }
        Some(owner) => Ok(owner.pass_api(rest, request).await.into_response()),
    }
}
