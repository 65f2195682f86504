//! The S3 gateway.
//!
//! A request passes through `server` (connections), `front` (the checks that s3s lacks, in `guard` and `intake`),
//! s3s (signatures and the wire format), `access` (who, and what we lack), and `operations`, which hands it to the
//! file that has its kind.

mod access;
mod buckets;
mod caller;
mod checksum;
mod chunked;
mod conditions;
mod config;
mod copy;
mod cors;
mod elsewhere;
mod errors;
mod form;
mod front;
mod guard;
mod headers;
mod intake;
mod listing;
mod multipart;
mod operations;
mod presign;
mod read;
mod server;
mod service;
mod tags;
mod transfer;
mod write;
mod xml;

pub use caller::{bucket_name, split_name};
pub use config::Config;
pub use elsewhere::{Heading, Passed, answer_passed, passed_body};
pub use presign::{MAX_URL_LIFETIME, presign};
pub use s3s::Body;
pub use server::Server;
pub use service::{Holder, Keyring, Refusal, Use};

/// The region that the gateway reports. It accepts signatures for any.
pub const REGION: &str = "us-east-1";
