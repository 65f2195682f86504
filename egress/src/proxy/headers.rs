//! What a request's head means, and which headers do not pass a proxy.

use http::header::{self, HeaderMap, HeaderName};
use http::request::Parts;
use http::{Method, StatusCode};

use super::refusal::Refusal;
use super::upstream::Origin;
use crate::policy::Target;

/// These describe one connection, not the message.
const HOP_BY_HOP: [&str; 10] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Whether the proxy sets or removes this header itself.
pub fn is_proxy_header(name: &HeaderName) -> bool {
    HOP_BY_HOP.contains(&name.as_str())
        || [header::HOST, header::CONTENT_LENGTH, header::ACCEPT_ENCODING].contains(name)
}

pub fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let lists = headers.get_all(header::CONNECTION).iter().filter_map(|list| list.to_str().ok());
    let named: Vec<String> =
        lists.flat_map(|list| list.split(',')).map(|name| name.trim().into()).collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

/// Where a request goes. Its tunnel, its URL and its `Host` must all agree.
pub fn origin(head: &Parts, tunnel: Option<&Origin>) -> Result<Origin, Refusal> {
    let in_url = match (head.uri.scheme_str(), head.uri.authority()) {
        (None, None) => None,
        (Some(scheme @ ("http" | "https")), Some(authority)) => {
            let tls = scheme == "https";
            let target = Target::parse(authority.as_str(), Origin::default_port(tls));
            let target = target.ok_or_else(|| Refusal::malformed("the URL has no valid host"))?;
            Some(Origin { target, tls })
        }
        _ => return Err(Refusal::malformed("the proxy carries only HTTP and HTTPS")),
    };
    let origin = tunnel.or(in_url.as_ref()).cloned();
    let origin = origin.ok_or_else(|| Refusal::malformed("a proxy needs the whole URL"))?;
    // Some clients leave the port out.
    let agrees = |host: &http::HeaderValue| {
        let named = host.to_str().ok().and_then(|host| Target::parse(host, origin.target.port));
        named.is_some_and(|named| named == origin.target)
    };
    if in_url.is_some_and(|in_url| in_url != origin)
        || !head.headers.get_all(header::HOST).iter().all(agrees)
    {
        let why = format!("the request names another host than {}", origin.target);
        return Err(Refusal::new(StatusCode::MISDIRECTED_REQUEST, why));
    }
    Ok(origin)
}

/// Whether a request only reads, whatever its host: by its method, or as a git fetch.
pub fn only_reads(head: &Parts) -> bool {
    [Method::GET, Method::HEAD, Method::OPTIONS].contains(&head.method)
        || is_git(head, "git-upload-pack")
}

/// Whether it is a request of this service of git's.
pub fn is_git(head: &Parts, service: &str) -> bool {
    let kind = head.headers.get(header::CONTENT_TYPE);
    head.method == Method::POST
        && head.uri.path().ends_with(&format!("/{service}"))
        && kind.is_some_and(|kind| *kind == format!("application/x-{service}-request"))
}
