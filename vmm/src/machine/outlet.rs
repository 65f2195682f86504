//! Hands the connections that a guest opens to its egress proxy.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use ramet_egress::{Egress, Piece, Pipe, Session};
use ramet_fs::Files;

use crate::Result;
use crate::link::Service;
use crate::wire::{APT_CONFIG, CERTIFICATE, PROXY_ADDRESS, Request, Stream, Tag, ability};

const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];
const CERTIFICATE_VARIABLES: [&str; 8] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

/// The `NAME=VALUE` entries that have a guest's programs trust the proxy, and lead them there if they have no network.
pub fn environment(abilities: u64) -> impl Iterator<Item = String> {
    let proxies = PROXY_VARIABLES.map(|name| format!("{name}=http://{PROXY_ADDRESS}"));
    let local = ["no_proxy", "NO_PROXY"].map(|name| format!("{name}=localhost,127.0.0.1,::1"));
    let trust = CERTIFICATE_VARIABLES.map(|name| format!("{name}={CERTIFICATE}"));
    let others = [format!("APT_CONFIG={APT_CONFIG}")];
    let way = proxies.into_iter().chain(local).chain(["NODE_USE_ENV_PROXY=1".into()]);
    way.filter(move |_| abilities & ability::NETWORK == 0).chain(trust).chain(others)
}

/// Its session has ended when it has been dropped, though the link may outlive it.
pub struct Outlet {
    session: Arc<Mutex<Option<Session>>>,
    /// What the guest must trust.
    pub certificate: String,
}

impl Outlet {
    pub fn new(egress: &Arc<Egress>, branch: &Files) -> Result<Self> {
        let session = Arc::new(Mutex::new(Some(egress.session(branch)?)));
        Ok(Self { session, certificate: egress.certificate().into() })
    }

    pub fn service(&self) -> Service {
        let session = self.session.clone();
        Box::new(move |request, stream| {
            // A refused stream closes as it is dropped, which can wait for the guest: not under the lock.
            let stream = Arc::new(stream);
            let destination = match &request {
                Request::Connect => None,
                Request::Reach { host, port } => Some((host.as_str(), *port)),
                _ => return,
            };
            session
                .lock()
                .as_ref()
                .map(|session| session.serve_pipe(Connection(stream.clone()), destination));
        })
    }

    /// Whether a connection is open, or has been since the last call.
    pub fn has_been_used(&self) -> bool {
        self.session.lock().as_ref().is_some_and(Session::has_been_used)
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        self.session.lock().take();
    }
}

struct Connection(Arc<Stream>);

impl Pipe for Connection {
    fn accept(&self) -> io::Result<()> {
        self.0.send_number(Tag::Done, 0)
    }

    fn receive(&self) -> Option<Piece> {
        self.0.receive().and_then(|message| match message.tag {
            Tag::Bytes => Some(Piece::Bytes(message.payload)),
            Tag::Shut => Some(Piece::Shut),
            _ => None,
        })
    }

    /// A save parks the channel, which the guest has read to its end by then.
    fn send(&self, bytes: &[u8]) -> io::Result<()> {
        self.0.send(Tag::Bytes, bytes)
    }

    fn close(&self) {
        self.0.close();
    }
}
