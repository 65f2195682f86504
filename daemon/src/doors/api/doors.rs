//! The ways from the API to two other doors: the page, and an agent's tools.

use axum::body::Body;
use axum::extract::Query;
use ramet_protocol::Result;
use ramet_protocol::keys::{AgentQuery, SignInRequest};
use ramet_protocol::ports::{UrlView, UrlsRevoked};
use utoipa_axum::routes;

use super::Routes;
use super::call::{Call, Input, Reply};
use crate::doors::mcp;
use crate::service::Service;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(make_sign_in, revoke_passes)).routes(routes!(serve_agent))
}

/// Make a link that signs in to the page, once and within ten minutes
#[utoipa::path(post, path = "/v1/sign-ins", tag = "keys", request_body = SignInRequest,
    security(("key" = [])), responses((status = OK, description = "It has the caller's rights", body = UrlView)))]
async fn make_sign_in(call: Call, Input(request): Input<SignInRequest>) -> Reply<UrlView> {
    call.json(move |service| service.make_sign_in(request)).await
}

/// End the caller's sessions in the page, and its shared reviews; for the owner, everyone's
#[utoipa::path(delete, path = "/v1/sign-ins", tag = "keys",
    security(("key" = [])), responses((status = OK, description = "How many there were", body = UrlsRevoked)))]
async fn revoke_passes(call: Call) -> Reply<UrlsRevoked> {
    call.json(Service::revoke_passes).await
}

/// Serve the Model Context Protocol as over standard input and output
///
/// The two bodies stream at once. The owner's agent gets a key of its own, which ends with them.
#[utoipa::path(post, path = "/v1/mcp", tag = "agents", params(AgentQuery),
    request_body(content = String, content_type = "application/jsonl"),
    security(("key" = [])), responses((status = OK, description = "One message a line", body = String, content_type = "application/jsonl")))]
async fn serve_agent(call: Call, Query(query): Query<AgentQuery>, body: Body) -> Result<Body> {
    let (agent, session) = call.0.blocking(move |service| service.for_agent(&query)).await?;
    Ok(mcp::converse(agent, body, session))
}
