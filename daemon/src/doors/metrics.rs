//! `/metrics` alone, for a scraper. The owner opens this door to anyone who can connect.

use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::{Request, StatusCode};
use hyper::body::Incoming;
use ramet_gateway::door::Answer;

use crate::service::Service;
use crate::state::Daemon;

pub struct Scrapers(pub Arc<Daemon>);

impl Answer for Scrapers {
    type Body = Body;

    async fn answer(&self, request: Request<Incoming>) -> Response {
        match request.uri().path() {
            "/metrics" => {
                Service::for_owner(&self.0).blocking(Service::metrics).await.into_response()
            }
            _ => StatusCode::NOT_FOUND.into_response(),
        }
    }
}
