//! A store, a server, and sessions that listen on loopback in place of a guest's channel.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ramet_egress::{Egress, Limits, Network, Piece, Pipe, Resolver, Scope, Session, Verdict};
use ramet_fs::{Files, NewBranches, NewCheckpoint, Workspaces};
use ramet_store::Store;
use ramet_tests::Outcome;
use ramet_tests::web::{Request, Web};
use tokio_rustls::rustls::RootCertStore;

pub struct Rig {
    pub web: Web,
    pub egress: Arc<Egress>,
    pub workspaces: Arc<Workspaces>,
    pub main: Files,
    _runtime: tokio::runtime::Runtime,
    pub directory: tempfile::TempDir,
}

pub trait Handler: Fn(&Request, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static {}
impl<T: Fn(&Request, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static> Handler for T {}

impl Rig {
    /// With the server allowed.
    pub fn new(handler: impl Handler) -> Self {
        let rig = Self::closed(Limits::default(), handler);
        rig.rule(Verdict::Allow, &rig.web.hosts());
        rig
    }

    pub fn closed(limits: Limits, handler: impl Handler) -> Self {
        let (web, directory) = (Web::start(handler), tempfile::tempdir().unwrap());
        let path = |name| directory.path().join(name);
        let workspaces = Workspaces::new(Store::open_dir(directory.path()).unwrap());
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(web.root()).unwrap();
        web.write_hosts(&path("hosts"));
        let network = Network::new(Resolver::HostsFile(path("hosts")), Some(roots));
        let handle = runtime.handle().clone();
        let egress = Egress::open(&path("egress"), workspaces.clone(), network, limits, handle);
        let egress = egress.unwrap();
        std::fs::write(path("ca.pem"), egress.certificate()).unwrap();
        let main = workspaces.create_volume("app").unwrap();
        Self { web, egress, workspaces, main, _runtime: runtime, directory }
    }

    pub fn rule(&self, verdict: Verdict, hosts: &str) {
        let hosts = hosts.replace("PORT", &self.web.port.to_string());
        let patterns: Vec<_> = hosts.split(' ').map(|host| host.parse().unwrap()).collect();
        self.egress.rules.set(Scope::Volume(self.main.volume()), &patterns, verdict).unwrap();
    }

    pub fn checkpoint(&self, name: &str) {
        let new = NewCheckpoint { name: Some(name.into()), ..Default::default() };
        self.workspaces.checkpoint(&self.main, &new).unwrap();
    }

    pub fn fork(&self, source: &str, name: &str) -> Files {
        let new = NewBranches { names: vec![name.into()], ..Default::default() };
        self.workspaces.branch(&self.workspaces.files("app", source).unwrap(), &new).unwrap();
        self.workspaces.files("app", name).unwrap()
    }

    pub fn guest(&self, branch: &Files) -> Guest<'_> {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let session = Arc::new(Mutex::new(Some(self.egress.session(branch).unwrap())));
        let serving = session.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                serving
                    .lock()
                    .unwrap()
                    .as_ref()
                    .map(|session| session.serve_pipe(Socket(stream), None));
            }
        });
        Guest { rig: self, port, session }
    }
}

pub struct Guest<'a> {
    rig: &'a Rig,
    port: u16,
    session: Arc<Mutex<Option<Session>>>,
}

impl Guest<'_> {
    /// `PORT` in its arguments is the server's.
    pub fn command(&self, arguments: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args(["-q", "-sS", "-m", "60", "--noproxy", "", "--cacert", "ca.pem", "--proxy"]);
        curl.arg(format!("http://127.0.0.1:{}", self.port)).current_dir(self.rig.directory.path());
        curl.args(arguments.replace("PORT", &self.rig.web.port.to_string()).split(' '));
        curl
    }

    /// The body of the reply, and then its status.
    #[track_caller]
    pub fn curl(&self, arguments: &str) -> String {
        Outcome::of(self.command(arguments).args(["-w", " %{http_code}"])).ok()
    }

    #[track_caller]
    pub fn expect(&self, arguments: &str, status: u16) -> String {
        let answer = self.curl(arguments);
        assert!(answer.ends_with(&format!(" {status}")), "{arguments}: {answer}");
        answer
    }

    /// A connection on which `start` has been sent.
    pub fn connect(&self, start: &str) -> TcpStream {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.write_all(start.replace("PORT", &self.rig.web.port.to_string()).as_bytes()).unwrap();
        stream
    }
}

impl Drop for Guest<'_> {
    fn drop(&mut self) {
        self.session.lock().unwrap().take();
    }
}

/// Reads the head of a reply, and returns its first line. That is empty if the proxy hangs up.
pub fn status_line(mut stream: &TcpStream) -> String {
    let (mut head, mut byte) = (String::new(), [0]);
    while !head.ends_with("\r\n\r\n") {
        match stream.read(&mut byte) {
            Ok(1) => head.push(byte[0].into()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => panic!("no answer"),
            _ => break,
        }
    }
    head.lines().next().unwrap_or_default().into()
}

struct Socket(TcpStream);

impl Pipe for Socket {
    fn accept(&self) -> io::Result<()> {
        self.0.set_nodelay(true)
    }

    fn receive(&self) -> Option<Piece> {
        let mut bytes = vec![0; 64 << 10];
        let length = (&self.0).read(&mut bytes).ok().filter(|length| *length > 0)?;
        Some(Piece::Bytes(bytes[..length].into()))
    }

    fn send(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.0).write_all(bytes)
    }

    fn close(&self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}
