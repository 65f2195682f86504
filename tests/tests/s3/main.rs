//! The S3 gateway, through the real binary: with real clients, and with requests that no client would send.

// The harness reports a fault by panicking.
#![allow(clippy::unwrap_used)]

mod buckets;
mod clients;
mod guards;
mod hasty;
mod keys;
mod listing;
mod mount;
mod multipart;
mod objects;
mod remote;
mod sdk;
mod wire;

use ramet_tests::Ramet;

use crate::wire::Wire;

/// A daemon with the volume `app`, and a client with its owner key.
fn start() -> (Ramet, Wire) {
    let ramet = Ramet::start();
    ramet.ok("create app");
    let wire = Wire::new(&ramet, "");
    (ramet, wire)
}

/// A daemon with the volume `app`, which serves TLS with the certificate `cert.pem` if asked to.
fn serve(tls: bool) -> Ramet {
    let ramet = Ramet::unstarted();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(ramet.dir().join("cert.pem"), made.cert.pem()).unwrap();
    std::fs::write(ramet.dir().join("key.pem"), made.signing_key.serialize_pem()).unwrap();
    ramet.serve(if tls { "--tls-cert cert.pem --tls-key key.pem" } else { "" });
    ramet.ok("create app");
    ramet
}

/// How much has been appended to the log of `app` since the daemon started.
fn logged_bytes(ramet: &Ramet) -> u64 {
    ramet.api("GET", "/v1/volumes/app", "").1["log_bytes"].as_u64().unwrap()
}

/// Bytes that do not compress and are not zero.
fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
