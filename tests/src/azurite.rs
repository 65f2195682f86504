//! Azurite, Microsoft's emulator of Azure's blobs, on loopback.

use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};

use crate::{Ramet, eventually, free_address};

const KEY: &str = "a2V5LWZvci1sb29wYmFjaw==";

/// A server with the empty container `team`. It ends with its sandbox, when this is dropped.
pub struct Azurite {
    home: Ramet,
    /// Where it listens.
    pub address: SocketAddr,
}

impl Azurite {
    /// Starts one.
    pub fn start() -> Self {
        let (home, address) = (Ramet::unstarted(), free_address());
        let mut azurite = home.program("azurite-blob");
        azurite.args(["--silent", "--disableTelemetry", "--skipApiVersionCheck"]);
        azurite.args(["--blobHost", "127.0.0.1", "--blobPort", &address.port().to_string()]);
        azurite.arg("--location").arg(home.dir());
        azurite.env("AZURITE_ACCOUNTS", format!("tester:{KEY}")).stdout(Stdio::null());
        #[allow(clippy::zombie_processes, reason = "the sandbox ends it")]
        let server = azurite.spawn().expect("azurite is missing: tests/run installs it");
        home.sandbox().adopt(server.id());
        eventually("Azurite listens", || TcpStream::connect(address).is_ok());
        let azurite = Self { home, address };
        azurite.send("team?restype=container", "team\\nrestype:container", "");
        azurite
    }

    /// Writes a blob, whose key must need no escapes in a URL.
    pub fn put(&self, key: &str, text: &str) {
        self.send(&format!("team/{key}"), &format!("team/{key}"), text);
    }

    /// Gives a command this server's key and endpoint, and nothing else.
    pub fn admit<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        Self::admit_through(&format!("http://{}", self.address), command)
    }

    /// The same, with the URL of a proxy.
    pub fn admit_through<'a>(url: &str, command: &'a mut Command) -> &'a mut Command {
        let connection = format!("AccountName=tester;AccountKey={KEY};BlobEndpoint={url}/tester");
        command.env_clear().env("AZURE_STORAGE_CONNECTION_STRING", connection)
    }

    /// A connection string that names no account, with a shared access signature for the container.
    pub fn signed_connection(&self) -> String {
        let script = format!(
            r"printf 'racwdl\n\n2099-01-01\n/blob/tester/team\n\n\n\n2020-12-06\nc\n\n\n\n\n\n\n' |
                openssl dgst -sha256 -hmac $(base64 -d <<< {KEY}) -binary | base64 | jq -Rj @uri"
        );
        let signature = format!(
            "sv=2020-12-06&sr=c&sp=racwdl&se=2099-01-01&sig={}",
            self.home.sh(".", &script)
        );
        format!("BlobEndpoint=http://{}/tester;SharedAccessSignature={signature}", self.address)
    }

    fn send(&self, target: &str, signed_as: &str, body: &str) {
        let length = if body.is_empty() { String::new() } else { body.len().to_string() };
        let address = self.address;
        self.home.sh(
            ".",
            &format!(
                r#"now=$(date -Ru | sed s/+0000/GMT/)
                   signature=$(printf 'PUT\n\n\n{length}\n\ntext/plain\n\n\n\n\n\n\nx-ms-blob-type:BlockBlob\nx-ms-date:%s\nx-ms-version:2021-08-06\n/tester/tester/{signed_as}' "$now" |
                       openssl dgst -sha256 -hmac "$(base64 -d <<< {KEY})" -binary | base64)
                   curl -fsS --noproxy '*' --path-as-is -X PUT -d '{body}' -H 'Content-Type: text/plain' -H 'x-ms-blob-type: BlockBlob' \
                       -H "x-ms-date: $now" -H 'x-ms-version: 2021-08-06' \
                       -H "Authorization: SharedKey tester:$signature" 'http://{address}/tester/{target}'"#
            ),
        );
    }
}
