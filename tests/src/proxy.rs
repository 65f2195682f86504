//! An HTTP proxy on loopback that counts requests, delays them, and makes chosen ones go wrong.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

/// What becomes of a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    /// The server gets it, and the client its reply.
    Pass,
    /// The server never sees it, and the client gets this status.
    Answer(u16),
    /// The server does it, and the connection breaks before the reply.
    LoseReply,
}

/// Is given a request's line and headers, in lower case.
type Rule = Box<dyn FnMut(&str) -> Fate + Send>;

struct Shared {
    rule: Rule,
    delay: Duration,
    is_hung: bool,
    arrivals: Vec<(Instant, String)>,
}

/// A running proxy. Its threads end with the process.
pub struct Proxy {
    shared: Arc<Mutex<Shared>>,
    /// Its URL.
    pub endpoint: String,
}

impl Proxy {
    /// A proxy to `server` that passes everything.
    pub fn start(server: SocketAddr) -> Self {
        Self::start_on("127.0.0.1", server)
    }

    pub(crate) fn start_on(ip: &str, server: SocketAddr) -> Self {
        let listener = TcpListener::bind((ip, 0)).unwrap();
        let shared = Shared {
            rule: Box::new(|_| Fate::Pass),
            delay: Duration::ZERO,
            is_hung: false,
            arrivals: Vec::new(),
        };
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let proxy = Self { shared: Arc::new(Mutex::new(shared)), endpoint };
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let shared = shared.clone();
                thread::spawn(move || relay(&client, server, &shared));
            }
        });
        proxy
    }

    /// Decides the fate of each later request.
    pub fn set_rule(&self, rule: impl FnMut(&str) -> Fate + Send + 'static) {
        self.shared.lock().unwrap().rule = Box::new(rule);
    }

    /// Holds up each later request.
    pub fn set_delay(&self, delay: Duration) {
        self.shared.lock().unwrap().delay = delay;
    }

    /// Holds up every request until this is undone.
    pub fn set_hung(&self, is_hung: bool) {
        self.shared.lock().unwrap().is_hung = is_hung;
    }

    /// When each request since the last call arrived, and its first line.
    pub fn take_requests(&self) -> Vec<(Instant, String)> {
        std::mem::take(&mut self.shared.lock().unwrap().arrivals)
    }
}

fn relay(client: &TcpStream, server: SocketAddr, shared: &Mutex<Shared>) -> io::Result<()> {
    while shared.lock().unwrap().is_hung {
        thread::sleep(Duration::from_millis(100));
    }
    let (server, loses_reply) = (TcpStream::connect(server)?, AtomicBool::new(false));
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let hang_up = || [client, &server].map(|stream| stream.shutdown(Shutdown::Both).is_ok());
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut buffer = vec![0; 256 << 10];
            while let Ok(len @ 1..) = (&server).read(&mut buffer) {
                if loses_reply.load(Ordering::SeqCst) || { client }
                    .write_all(&buffer[..len])
                    .is_err()
                {
                    break;
                }
            }
            hang_up();
        });
        let result = forward(client, &server, shared, &loses_reply);
        hang_up();
        result
    })
}

/// Clients send a request only after the last reply, and every body has a stated length.
fn forward(
    mut client: &TcpStream,
    mut server: &TcpStream,
    shared: &Mutex<Shared>,
    loses_reply: &AtomicBool,
) -> io::Result<()> {
    let mut requests = BufReader::with_capacity(256 << 10, client);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if requests.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        let lower = head.to_lowercase();
        let length = lower.lines().find_map(|line| line.strip_prefix("content-length:"));
        let mut body = (&mut requests).take(length.map_or(0, |text| text.trim().parse().unwrap()));
        // A short hang must not use up the client's retries, one for each connection that it has kept.
        let waits = (0..10).take_while(|_| shared.lock().unwrap().is_hung);
        waits.for_each(|_| thread::sleep(Duration::from_millis(100)));
        let mut shared = shared.lock().unwrap();
        // The server would soon close an idle connection. The client tries again on a new one, which hangs.
        if shared.is_hung {
            return Ok(());
        }
        shared.arrivals.push((Instant::now(), head.lines().next().unwrap().to_owned()));
        let (fate, delay) = ((shared.rule)(&lower), shared.delay);
        drop(shared);
        thread::sleep(delay);
        if let Fate::Answer(status) = fate {
            io::copy(&mut body, &mut io::sink())?;
            let reply =
                format!("HTTP/1.1 {status} Proxy\r\netag: \"0\"\r\ncontent-length: 0\r\n\r\n");
            client.write_all(reply.as_bytes())?;
        } else {
            loses_reply.store(fate == Fate::LoseReply, Ordering::SeqCst);
            server.write_all(head.as_bytes())?;
            io::copy(&mut body, &mut server)?;
        }
    }
}
