//! The ways in. Each parses a request, calls one function of the service, and renders the answer. None holds a rule.

pub mod api;
mod e2b;
mod form;
mod hosts;
mod mcp;
mod metrics;
mod network;
mod page;
mod port_links;
mod s3;
mod socket;

use std::sync::Arc;

use ramet_protocol::Result;

pub use self::socket::serve as serve_socket;
use crate::service::Service;
use crate::state::Daemon;
use crate::state::listeners::Options;

/// Opens the doors that are on TCP.
pub async fn open(daemon: &Arc<Daemon>, options: Options) -> Result<()> {
    Service::keep_sandbox_times(daemon)?;
    let (s3, scrapers) = (Arc::new(s3::Keyring(daemon.clone())), metrics::Scrapers(daemon.clone()));
    daemon
        .listeners
        .start(options, s3, |site| network::Network::new(daemon, site), scrapers)
        .await?;
    daemon.peers.join();
    Ok(())
}
