//! An S3 client that signs whatever it is told to, right or wrong.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use ramet_tests::Ramet;
use ring::{digest, hmac};

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

/// Percent-encodes a value for a query.
pub fn escape(text: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    text.bytes().map(escape).collect()
}

#[derive(Clone)]
pub struct Wire {
    pub address: String,
    pub id: String,
    pub secret: String,
}

impl Wire {
    /// With the key that `ramet env OPTIONS` gives.
    pub fn new(ramet: &Ramet, options: &str) -> Self {
        let key = ramet.json(format!("env {options}"));
        let text = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
        Self {
            address: text(&ramet.json("status")["s3"]["address"]),
            id: text(&key["id"]),
            secret: text(&key["secret"]),
        }
    }

    /// `line` is a method and an encoded target: `PUT /app/a%20b?partNumber=1`.
    pub fn request(&self, line: &str) -> Request {
        let (method, target) = line.split_once(' ').unwrap();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let date = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string();
        let request = Request {
            wire: self.clone(),
            method: method.into(),
            path: path.into(),
            query: query.split('&').filter(|pair| !pair.is_empty()).map(str::to_owned).collect(),
            headers: BTreeMap::new(),
            unsigned: Vec::new(),
            body: Vec::new(),
            date: date.clone(),
        };
        request
            .header("host", &self.address)
            .header("x-amz-date", date)
            .header("x-amz-content-sha256", sha256(b""))
    }

    pub fn send(&self, line: &str) -> Reply {
        self.request(line).send()
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: impl AsRef<[u8]>) -> Reply {
        self.request(&format!("PUT {path}")).body(body).send().ok()
    }

    #[track_caller]
    pub fn get(&self, target: &str) -> Reply {
        self.send(&format!("GET {target}")).ok()
    }

    #[track_caller]
    pub fn keys(&self, bucket: &str) -> Vec<String> {
        self.get(&format!("/{bucket}?list-type=2")).all("Key")
    }
}

#[derive(Clone)]
pub struct Request {
    wire: Wire,
    method: String,
    path: String,
    query: Vec<String>,
    headers: BTreeMap<String, String>,
    unsigned: Vec<(String, String)>,
    body: Vec<u8>,
    date: String,
}

impl Request {
    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.insert(name.into(), value.to_string());
        self
    }

    /// A header that the signature does not cover.
    pub fn unsigned(mut self, name: &str, value: &str) -> Self {
        self.unsigned.push((name.into(), value.into()));
        self
    }

    pub fn body(mut self, body: impl AsRef<[u8]>) -> Self {
        let body = body.as_ref();
        self.body = body.to_vec();
        self.header("content-length", body.len()).header("x-amz-content-sha256", sha256(body))
    }

    /// `framed` is the body as it goes on the wire, for an object of `length` bytes with a CRC32 in its trailer.
    pub fn unsigned_chunks(self, length: usize, framed: impl AsRef<[u8]>) -> Self {
        self.body(framed)
            .header("x-amz-content-sha256", "STREAMING-UNSIGNED-PAYLOAD-TRAILER")
            .header("x-amz-decoded-content-length", length)
            .header("x-amz-trailer", "x-amz-checksum-crc32")
    }

    /// Signs each chunk in turn, then lets `spoil` change the framed body.
    pub fn signed_chunks(mut self, chunks: &[&[u8]], spoil: impl FnOnce(&mut Vec<u8>)) -> Self {
        self = self.header("x-amz-content-sha256", "STREAMING-AWS4-HMAC-SHA256-PAYLOAD");
        self = self.header("x-amz-decoded-content-length", chunks.concat().len());
        let (mut signature, mut body) = (self.signature(), Vec::new());
        for chunk in chunks.iter().chain(&[&b""[..]]) {
            signature = self.sign(
                "AWS4-HMAC-SHA256-PAYLOAD",
                &format!("{signature}\n{}\n{}", sha256(b""), sha256(chunk)),
            );
            body.extend(
                [
                    format!("{:x};chunk-signature={signature}\r\n", chunk.len()).as_bytes(),
                    chunk,
                    b"\r\n",
                ]
                .concat(),
            );
        }
        spoil(&mut body);
        self.body = body;
        let length = self.body.len().to_string();
        self.unsigned("content-length", &length)
    }

    /// Moves the signature into the query.
    pub fn presigned(mut self, seconds: u64) -> Self {
        self.headers
            .retain(|name, _| !["x-amz-date", "x-amz-content-sha256"].contains(&name.as_str()));
        self.query.extend([
            "X-Amz-Algorithm=AWS4-HMAC-SHA256".to_owned(),
            format!("X-Amz-Credential={}", escape(&format!("{}/{}", self.wire.id, self.scope()))),
            format!("X-Amz-Date={}", self.date),
            format!("X-Amz-Expires={seconds}"),
            format!("X-Amz-SignedHeaders={}", escape(&self.signed_headers())),
        ]);
        self.query.push(format!("X-Amz-Signature={}", self.signature()));
        self
    }

    /// The same request, signed with another secret.
    pub fn forged(&self) -> Self {
        Self { wire: Wire { secret: "wrong".into(), ..self.wire.clone() }, ..self.clone() }
    }

    fn scope(&self) -> String {
        format!("{}/us-east-1/s3/aws4_request", &self.date[..8])
    }

    fn signed_headers(&self) -> String {
        self.headers.keys().cloned().collect::<Vec<_>>().join(";")
    }

    fn sign(&self, algorithm: &str, subject: &str) -> String {
        let (scope, mut key) = (self.scope(), format!("AWS4{}", self.wire.secret).into_bytes());
        for step in
            scope
                .split('/')
                .chain([format!("{algorithm}\n{}\n{scope}\n{subject}", self.date).as_str()])
        {
            key = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), step.as_bytes())
                .as_ref()
                .into();
        }
        hex::encode(key)
    }

    pub fn signature(&self) -> String {
        let mut query: Vec<_> =
            self.query.iter().map(|pair| pair.split_once('=').unwrap_or((pair, ""))).collect();
        query.sort_unstable();
        let query = query
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect::<Vec<_>>()
            .join("&");
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        let payload =
            self.headers.get("x-amz-content-sha256").map_or("UNSIGNED-PAYLOAD", String::as_str);
        let canonical =
            [&self.method, &self.path, &query, &headers, &self.signed_headers(), payload]
                .join("\n");
        self.sign("AWS4-HMAC-SHA256", &sha256(canonical.as_bytes()))
    }

    /// Connects, and sends all but the body.
    pub fn open(&self) -> TcpStream {
        let query = if self.query.is_empty() {
            String::new()
        } else {
            format!("?{}", self.query.join("&"))
        };
        let mut head = format!("{} {}{query} HTTP/1.1\r\n", self.method, self.path);
        for (name, value) in
            self.headers.iter().chain(self.unsigned.iter().map(|(name, value)| (name, value)))
        {
            head += &format!("{name}: {value}\r\n");
        }
        if self.headers.contains_key("x-amz-date") {
            let (id, scope, headers, signature) =
                (&self.wire.id, self.scope(), self.signed_headers(), self.signature());
            head += &format!("authorization: AWS4-HMAC-SHA256 Credential={id}/{scope}, ");
            head += &format!("SignedHeaders={headers}, Signature={signature}\r\n");
        }
        connect(&self.wire.address, &head)
    }

    /// Sends the request, and closes its side of the connection whatever length it declared.
    pub fn send(&self) -> Reply {
        let mut stream = self.open();
        stream.write_all(&self.body).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        Reply::read(stream)
    }
}

/// Sends `head`, a request line and headers, exactly as it is.
pub fn connect(address: &str, head: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.write_all(format!("{head}connection: close\r\n\r\n").as_bytes()).unwrap();
    stream
}

pub struct Reply {
    pub status: u16,
    head: String,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn read(mut stream: impl Read) -> Self {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).unwrap();
        let body = bytes.split_off(
            bytes.windows(4).position(|end| end == b"\r\n\r\n").expect("no response") + 4,
        );
        let head = String::from_utf8(bytes).unwrap();
        Self { status: head[9..12].parse().unwrap(), head, body }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn etag(&self) -> String {
        self.header("etag").unwrap().to_owned()
    }

    /// The text of every element with this name.
    pub fn all(&self, element: &str) -> Vec<String> {
        let inner = |rest: &str| rest.split(&format!("</{element}>")).next().unwrap().to_owned();
        self.text().split(&format!("<{element}>")).skip(1).map(inner).collect()
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert!((200..300).contains(&self.status), "{}{}", self.head, self.text());
        self
    }

    #[track_caller]
    pub fn is(self, status: u16, code: &str) -> Self {
        assert_eq!(
            (self.status, self.all("Code").concat().as_str()),
            (status, code),
            "{:?}",
            self.all("Message")
        );
        self
    }
}
