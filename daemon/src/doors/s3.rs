//! Tells the S3 gateway whose key a request is signed with, and passes on those for another host's branch.

use std::sync::Arc;

use axum::body::Body;
use futures::future::BoxFuture;
use http::Request;
use ramet_gateway::door::cut_short;
use ramet_gateway::s3::{self, Heading, Holder, Passed, Refusal, passed_body, split_name};
use ramet_protocol::Error;
use ramet_protocol::audit::Door;
use ramet_protocol::refs::RefPath;

use crate::service::Service;
use crate::state::Daemon;

pub struct Keyring(pub Arc<Daemon>);

impl s3::Keyring for Keyring {
    fn secret(&self, id: &str) -> Option<String> {
        Some(self.0.keys.get(id)?.secret.clone())
    }

    fn holder(&self, id: &str) -> Option<Arc<dyn Holder>> {
        Some(Arc::new(Service::for_key(&self.0, self.0.keys.get(id)?, Door::S3)))
    }

    fn pass_on(&self, heading: Heading, request: Request<s3::Body>) -> BoxFuture<'_, Passed> {
        let Heading { key, bucket, source, only_reads } = heading;
        let service =
            self.0.keys.get(&key).map(|key| Service::for_claimed_key(&self.0, key, Door::S3));
        let find = move |service: &Service| {
            let path = |bucket: &str| RefPath::new(split_name(bucket).0, split_name(bucket).1);
            let owner = service.owner_at(&path(&bucket), only_reads);
            owner
                .iter()
                .zip(&source)
                .try_for_each(|(owner, source)| owner.show_at(&path(source)))?;
            Ok(owner)
        };
        let failed = |Error { code, message, hint, .. }| {
            Passed::Failed(Refusal {
                code,
                message: hint.iter().fold(message, |why, hint| format!("{why}; {hint}")),
            })
        };
        Box::pin(async move {
            let Some(service) = service.filter(Service::may_forward) else {
                return Passed::No(request.into());
            };
            let answered = |response: axum::response::Response| {
                Passed::Answered(
                    response.map(|body| passed_body(Body::new(cut_short(body, service.ended())))),
                )
            };
            match service.clone().blocking(find).await {
                Err(error) => failed(error),
                Ok(None) => Passed::No(request.into()),
                // If that host fails a read, what it has published will do.
                Ok(Some(owner)) if only_reads => {
                    let (head, body) = request.into_parts();
                    let passed =
                        owner.pass_s3(Request::from_parts(head.clone(), Body::empty())).await;
                    passed.map_or_else(
                        |_| Passed::No(Request::from_parts(head, body).into()),
                        answered,
                    )
                }
                Ok(Some(owner)) => {
                    let request = request.map(|body| Body::new(cut_short(body, service.ended())));
                    owner.pass_s3(request).await.map_or_else(failed, answered)
                }
            }
        })
    }

    fn turn_away(&self, method: &str) {
        Service::turn_away(
            &self.0,
            Door::S3,
            method,
            "the request has no valid signature of a live key",
        );
    }
}
