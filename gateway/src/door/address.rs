//! Where a listener is, and the URL that its clients are given.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::{TcpListener, TcpSocket};

use crate::{Error, Result};

/// Binds an address, whose port may be 0 for any free one.
pub fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(1024)
}

/// The URL to give to clients when a listener is on `bound`.
pub fn public_url(mut bound: SocketAddr, has_tls: bool, public: Option<&str>) -> Result<String> {
    let Some(public) = public else {
        if bound.ip().is_unspecified() {
            bound.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        return Ok(format!("{}://{bound}", if has_tls { "https" } else { "http" }));
    };
    // A signature covers the host as clients send it: in lower case, and with no default port.
    let origin =
        public.parse::<http::Uri>().ok().filter(|uri| uri.path() == "/" && uri.query().is_none());
    let origin = origin.as_ref().and_then(|uri| uri.scheme_str().zip(uri.authority()));
    match origin.filter(|(_, authority)| !authority.as_str().contains('@')) {
        Some((scheme @ ("http" | "https"), authority)) => {
            let default_port = if scheme == "http" { ":80" } else { ":443" };
            let host = authority.as_str().strip_suffix(default_port).unwrap_or(authority.as_str());
            Ok(format!("{scheme}://{}", host.to_ascii_lowercase()))
        }
        _ => Err(Error {
            why: format!("{public} cannot be the public URL"),
            hint: "give a scheme and a host with no path, as in https://ramet.example.com",
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_public_url_is_given_out_as_clients_will_sign_it() {
        let url = |public| public_url((Ipv4Addr::LOCALHOST, 1).into(), false, Some(public));
        assert_eq!(url("https://S3.example.com:443/").unwrap(), "https://s3.example.com");
        assert_eq!(url("http://s3.example.com:9000").unwrap(), "http://s3.example.com:9000");
        for bad in [
            "s3.example.com",
            "ftp://example.com",
            "https://example.com/s3",
            "https://me@example.com",
        ] {
            assert!(url(bad).is_err(), "{bad}");
        }
    }
}
