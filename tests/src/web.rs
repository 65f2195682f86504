//! A web server on loopback that stands in for the outside world, with an authority of its own.
//!
//! It speaks HTTP and HTTPS on one port, and keeps every request that it gets.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::{Outcome, Ramet};

/// The names in its certificate.
const NAMES: [&str; 3] = ["api.test", "files.test", "pay.test"];
/// A name that leads to it too, and that its certificate lacks.
pub const IMPOSTOR: &str = "impostor.test";

/// A request as it arrived.
#[derive(Clone, Debug)]
pub struct Request {
    /// Its method.
    pub method: String,
    /// Its path and query.
    pub path: String,
    /// Its header lines.
    pub head: String,
    /// Its body, without any framing.
    pub body: Vec<u8>,
}

impl Request {
    /// A header's value.
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut lines = self.head.lines().filter_map(|line| line.split_once(": "));
        lines.find(|line| line.0.eq_ignore_ascii_case(name)).map(|line| line.1)
    }
}

/// Writes a whole reply. An error hangs up.
type Handler = dyn Fn(&Request, &mut dyn Write) -> io::Result<()> + Send + Sync;

/// It serves until the test's process ends.
pub struct Web {
    /// On 127.0.0.1.
    pub port: u16,
    authority: CertifiedIssuer<'static, KeyPair>,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Web {
    /// Starts it.
    pub fn start(
        handler: impl Fn(&Request, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "Test authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let (params, key) = (CertificateParams::new(NAMES.map(String::from)), KeyPair::generate());
        let (params, key) = (params.unwrap(), key.unwrap());
        let chain = vec![params.signed_by(&key, &authority).unwrap().into()];
        #[expect(deprecated, reason = "ring is the one provider of the whole tree")]
        let tls = ServerConfig::builder_with_provider(ring::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let tls = tls.with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into());

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let (tls, kept) = (Arc::new(tls.unwrap()), requests.clone());
        let handler: Arc<Handler> = Arc::new(move |request, out| {
            kept.lock().unwrap().push(request.clone());
            handler(request, out)
        });
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (tls, handler) = (tls.clone(), handler.clone());
                thread::spawn(move || accept(stream, tls, &*handler));
            }
        });
        Self { port, authority, requests }
    }

    /// The certificate of its authority.
    pub fn root(&self) -> CertificateDer<'static> {
        self.authority.der().clone()
    }

    /// Writes a hosts file that leads its names to it.
    pub fn write_hosts(&self, path: &Path) {
        std::fs::write(path, format!("127.0.0.1 {} {IMPOSTOR}\n", NAMES.join(" "))).unwrap();
    }

    /// Starts a daemon that resolves no names but this server's, and trusts no other authority.
    pub fn serve(&self, ramet: &Ramet, log_level: &str) {
        let (hosts, roots) = (ramet.dir().join("hosts"), ramet.dir().join("roots.pem"));
        self.write_hosts(&hosts);
        std::fs::write(&roots, self.authority.pem()).unwrap();
        let mut serve = ramet.command("serve --detach");
        serve
            .env("RAMET_EGRESS_HOSTS", hosts)
            .env("SSL_CERT_FILE", roots)
            .env("RAMET_LOG", log_level);
        Outcome::of(serve.env_remove("SSL_CERT_DIR")).ok();
    }

    /// What a rule must list for its names to be of use.
    pub fn hosts(&self) -> String {
        format!("*.test:{0} 127.0.0.1:{0}", self.port)
    }

    /// The requests so far whose path starts with `prefix`.
    pub fn requests(&self, prefix: &str) -> Vec<Request> {
        let requests = self.requests.lock().unwrap();
        requests.iter().filter(|request| request.path.starts_with(prefix)).cloned().collect()
    }
}

/// Writes a reply. `head` is its status, and then any header lines.
pub fn reply(out: &mut dyn Write, head: &str, body: &[u8]) -> io::Result<()> {
    let head = format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n", body.len());
    out.write_all(head.as_bytes()).and_then(|()| out.write_all(body))
}

fn accept(stream: TcpStream, tls: Arc<ServerConfig>, handler: &Handler) -> io::Result<()> {
    let mut first = [0];
    stream.set_nodelay(true)?;
    stream.peek(&mut first)?;
    match first {
        [0x16] => converse(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream), handler),
        _ => converse(stream, handler),
    }
}

fn converse(stream: impl Read + Write, handler: &Handler) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let request = read_request(&mut stream)?;
        handler(&request, stream.get_mut())?;
        stream.get_mut().flush()?;
    }
}

fn read_request(from: &mut impl BufRead) -> io::Result<Request> {
    let first = read_line(from)?;
    let mut words = first.split(' ').map(String::from);
    let (method, path) = (words.next().unwrap(), words.next().unwrap());
    let mut request = Request { method, path, head: String::new(), body: Vec::new() };
    while !format!("\n{}", request.head).ends_with("\n\r\n") {
        request.head += &read_line(from)?;
    }
    let chunked = request.header("transfer-encoding").is_some();
    let mut length = request.header("content-length").map_or(0, |length| length.parse().unwrap());
    loop {
        if chunked {
            length = usize::from_str_radix(read_line(from)?.trim(), 16).unwrap();
        }
        let start = request.body.len();
        request.body.resize(start + length, 0);
        from.read_exact(&mut request.body[start..])?;
        if !chunked || read_line(from).map(|_| length == 0)? {
            return Ok(request);
        }
    }
}

fn read_line(from: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    from.read_line(&mut line)?;
    if line.ends_with('\n') { Ok(line) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}
