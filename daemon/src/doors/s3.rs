//! Tells the S3 gateway whose key a request is signed with.

use std::sync::Arc;

use ramet_gateway::s3::{self, Holder};
use ramet_protocol::audit::Door;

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

    fn turn_away(&self, method: &str) {
        Service::turn_away(
            &self.0,
            Door::S3,
            method,
            "the request has no valid signature of a live key",
        );
    }
}
