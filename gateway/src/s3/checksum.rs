//! Checksums: their names on the wire, and verifying what a client claims. s3s verifies none of them.

use base64::prelude::{BASE64_STANDARD, Engine};
use crc_fast::CrcAlgorithm;
use fast_md5::Md5;
use http::{HeaderMap, StatusCode};
use ramet_fs::bucket::{Algorithm, Checksum, Part};
use s3s::crypto::{Checksum as _, Crc32, Crc32c, Crc64Nvme, Sha1, Sha256};
use s3s::dto::{ChecksumAlgorithm, ChecksumType};
use s3s::{S3Error, S3Result, s3_error};

use super::errors::custom;
use super::headers::{set, text};

/// The algorithm's name, and the header that carries its value.
fn names(algorithm: Algorithm) -> (&'static str, &'static str) {
    match algorithm {
        Algorithm::Crc32 => ("CRC32", "x-amz-checksum-crc32"),
        Algorithm::Crc32c => ("CRC32C", "x-amz-checksum-crc32c"),
        Algorithm::Crc64Nvme => ("CRC64NVME", "x-amz-checksum-crc64nvme"),
        Algorithm::Sha1 => ("SHA1", "x-amz-checksum-sha1"),
        Algorithm::Sha256 => ("SHA256", "x-amz-checksum-sha256"),
    }
}

pub(super) fn by_header(name: &str) -> Option<Algorithm> {
    Algorithm::ALL.into_iter().find(|algorithm| names(*algorithm).1.eq_ignore_ascii_case(name))
}

/// The algorithm that a request asks the gateway to use.
pub(super) fn requested(headers: &HeaderMap) -> S3Result<Option<Algorithm>> {
    let name =
        text(headers, "x-amz-checksum-algorithm").or(text(headers, "x-amz-sdk-checksum-algorithm"));
    let find = |name| {
        Algorithm::ALL.into_iter().find(|algorithm| names(*algorithm).0.eq_ignore_ascii_case(name))
    };
    name.map(|name| find(name).ok_or_else(|| unknown(name))).transpose()
}

/// The checksum that a request's headers claim.
pub(super) fn claimed(headers: &HeaderMap) -> S3Result<Option<(Algorithm, &str)>> {
    let claim = |algorithm| {
        headers.get(names(algorithm).1).map(|value| (algorithm, value.to_str().unwrap_or_default()))
    };
    let mut claims = Algorithm::ALL.into_iter().filter_map(claim);
    match (claims.next(), claims.next()) {
        (claim, None) => Ok(claim),
        _ => Err(several()),
    }
}

fn unknown(name: &str) -> S3Error {
    s3_error!(
        NotImplemented,
        "The checksum {name} is not supported. Use CRC32, CRC32C, CRC64NVME, SHA1 or SHA256."
    )
}

fn several() -> S3Error {
    s3_error!(InvalidRequest, "A request carries one x-amz-checksum, in a header or in a trailer.")
}

pub(super) fn mismatch(algorithm: Algorithm) -> S3Error {
    s3_error!(
        BadDigest,
        "The {} you specified did not match the calculated checksum.",
        names(algorithm).0
    )
}

pub(super) fn payload_mismatch() -> S3Error {
    custom(
        "XAmzContentSHA256Mismatch",
        StatusCode::BAD_REQUEST,
        "The body does not match x-amz-content-sha256.",
    )
}

pub(super) fn algorithm_name(checksum: &Checksum) -> ChecksumAlgorithm {
    ChecksumAlgorithm::from_static(names(checksum.algorithm).0)
}

pub(super) fn type_name(checksum: &Checksum) -> ChecksumType {
    ChecksumType::from_static(if checksum.composite {
        ChecksumType::COMPOSITE
    } else {
        ChecksumType::FULL_OBJECT
    })
}

/// A checksum as the wire has it, for an object of so many parts (0 for a part by itself).
pub(super) fn encode(checksum: &Checksum, parts: usize) -> String {
    let digest = BASE64_STANDARD.encode(&checksum.digest);
    if checksum.composite && parts > 0 { format!("{digest}-{parts}") } else { digest }
}

pub(super) fn add_headers(headers: &mut HeaderMap, checksum: &Checksum, parts: usize) {
    set(headers, names(checksum.algorithm).1, &encode(checksum, parts));
    set(headers, "x-amz-checksum-type", type_name(checksum).as_str());
}

/// The field for `$algorithm` in any of s3s's types that have one for each.
macro_rules! field {
    ($holder:expr, $algorithm:expr) => {
        match $algorithm {
            ramet_fs::bucket::Algorithm::Crc32 => &mut $holder.checksum_crc32,
            ramet_fs::bucket::Algorithm::Crc32c => &mut $holder.checksum_crc32c,
            ramet_fs::bucket::Algorithm::Crc64Nvme => &mut $holder.checksum_crc64nvme,
            ramet_fs::bucket::Algorithm::Sha1 => &mut $holder.checksum_sha1,
            ramet_fs::bucket::Algorithm::Sha256 => &mut $holder.checksum_sha256,
        }
    };
}

/// `$holder`, with an optional checksum of an object of `$parts` parts in its field.
macro_rules! with_checksum {
    ($holder:expr, $checksum:expr, $parts:expr) => {{
        let mut holder = $holder;
        if let Some(checksum) = $checksum {
            *$crate::s3::checksum::field!(holder, checksum.algorithm) =
                Some($crate::s3::checksum::encode(checksum, $parts));
        }
        holder
    }};
}

pub(super) use {field, with_checksum};

pub(super) enum Hasher {
    Crc32(Crc32),
    Crc32c(Crc32c),
    Crc64Nvme(Crc64Nvme),
    Sha1(Sha1),
    Sha256(Sha256),
}

impl Hasher {
    pub fn new(algorithm: Algorithm) -> Self {
        match algorithm {
            Algorithm::Crc32 => Self::Crc32(Crc32::new()),
            Algorithm::Crc32c => Self::Crc32c(Crc32c::new()),
            Algorithm::Crc64Nvme => Self::Crc64Nvme(Crc64Nvme::new()),
            Algorithm::Sha1 => Self::Sha1(Sha1::new()),
            Algorithm::Sha256 => Self::Sha256(Sha256::new()),
        }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Crc32(hasher) => hasher.update(bytes),
            Self::Crc32c(hasher) => hasher.update(bytes),
            Self::Crc64Nvme(hasher) => hasher.update(bytes),
            Self::Sha1(hasher) => hasher.update(bytes),
            Self::Sha256(hasher) => hasher.update(bytes),
        }
    }

    pub fn finish(self) -> Checksum {
        let (algorithm, digest) = match self {
            Self::Crc32(hasher) => (Algorithm::Crc32, hasher.finalize().to_vec()),
            Self::Crc32c(hasher) => (Algorithm::Crc32c, hasher.finalize().to_vec()),
            Self::Crc64Nvme(hasher) => (Algorithm::Crc64Nvme, hasher.finalize().to_vec()),
            Self::Sha1(hasher) => (Algorithm::Sha1, hasher.finalize().to_vec()),
            Self::Sha256(hasher) => (Algorithm::Sha256, hasher.finalize().to_vec()),
        };
        Checksum { algorithm, composite: false, digest }
    }
}

/// Hashes a body, and at its end compares the result with all that the client claimed.
pub(super) struct Verifier {
    md5: Md5,
    claimed_md5: Option<Vec<u8>>,
    /// The first gives the checksum that is kept.
    checks: Vec<(Hasher, Claim)>,
}

enum Claim {
    Nothing,
    Header(String),
    Trailer,
    /// `x-amz-content-sha256`, decoded.
    Payload(Vec<u8>),
}

impl Verifier {
    /// For an object or a part. The checksum to keep is by `required`, or else the one that the client sent.
    pub fn for_object(headers: &HeaderMap, required: Option<Algorithm>) -> S3Result<Self> {
        let trailer =
            text(headers, "x-amz-trailer").map(|name| by_header(name).ok_or_else(|| unknown(name)));
        let claim = match (claimed(headers)?, trailer.transpose()?) {
            (Some(_), Some(_)) => return Err(several()),
            (Some((algorithm, value)), None) => Some((algorithm, Claim::Header(value.to_owned()))),
            (None, Some(algorithm)) => Some((algorithm, Claim::Trailer)),
            (None, None) => requested(headers)?.map(|algorithm| (algorithm, Claim::Nothing)),
        };
        let required = required
            .filter(|required| claim.as_ref().is_none_or(|(claimed, _)| claimed != required));
        let checks = required.map(|algorithm| (algorithm, Claim::Nothing)).into_iter().chain(claim);
        let checks = checks.map(|(algorithm, claim)| (Hasher::new(algorithm), claim)).collect();
        Ok(Self { checks, claimed_md5: claimed_md5(headers)?, md5: Md5::new() })
    }

    /// For XML. Its `x-amz-checksum-*` is its own only if `has_checksum`; else that is the object's.
    pub fn for_document(headers: &HeaderMap, has_checksum: bool) -> S3Result<Self> {
        let mut verifier = match has_checksum {
            true => Self::for_object(headers, None)?,
            false => {
                Self { checks: Vec::new(), claimed_md5: claimed_md5(headers)?, md5: Md5::new() }
            }
        };
        let payload =
            text(headers, "x-amz-content-sha256").and_then(|digits| hex::decode(digits).ok());
        verifier
            .checks
            .extend(payload.map(|digest| (Hasher::new(Algorithm::Sha256), Claim::Payload(digest))));
        Ok(verifier)
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.md5.update(bytes);
        self.checks.iter_mut().for_each(|(hasher, _)| hasher.update(bytes));
    }

    /// The ETag and the checksum, if every claim holds.
    pub fn finish(self, trailers: Option<&HeaderMap>) -> S3Result<(String, Option<Checksum>)> {
        let md5 = self.md5.finalize();
        if self.claimed_md5.is_some_and(|claimed| claimed != md5) {
            return Err(s3_error!(
                BadDigest,
                "The Content-MD5 you specified did not match what was received."
            ));
        }
        let mut kept = None;
        for (hasher, claim) in self.checks {
            let checksum = hasher.finish();
            let header = names(checksum.algorithm).1;
            let claimed = match &claim {
                Claim::Payload(digest) if *digest != checksum.digest => {
                    return Err(payload_mismatch());
                }
                Claim::Nothing | Claim::Payload(_) => None,
                Claim::Header(value) => Some(value.as_str()),
                Claim::Trailer => {
                    Some(trailers.and_then(|trailers| text(trailers, header)).ok_or_else(|| {
                        custom(
                            "MalformedTrailerError",
                            StatusCode::BAD_REQUEST,
                            format!("The trailer {header} never came."),
                        )
                    })?)
                }
            };
            if claimed.is_some_and(|claimed| claimed != encode(&checksum, 0)) {
                return Err(mismatch(checksum.algorithm));
            }
            kept.get_or_insert(checksum);
        }
        Ok((hex::encode(md5), kept))
    }
}

fn claimed_md5(headers: &HeaderMap) -> S3Result<Option<Vec<u8>>> {
    let decode = |value| BASE64_STANDARD.decode(value).ok().filter(|digest| digest.len() == 16);
    let invalid = || s3_error!(InvalidDigest, "Content-MD5 must be 16 bytes in base64.");
    headers.get("content-md5").map(|value| decode(value).ok_or_else(invalid)).transpose()
}

/// The CRC that `algorithm` is, if it is one: only a CRC of a whole follows from those of its parts.
pub(super) fn as_crc(algorithm: Algorithm) -> Option<CrcAlgorithm> {
    match algorithm {
        Algorithm::Crc32 => Some(CrcAlgorithm::Crc32IsoHdlc),
        Algorithm::Crc32c => Some(CrcAlgorithm::Crc32Iscsi),
        Algorithm::Crc64Nvme => Some(CrcAlgorithm::Crc64Nvme),
        Algorithm::Sha1 | Algorithm::Sha256 => None,
    }
}

/// The ETag of the object that `parts` make.
pub(super) fn join_etags(parts: &[Part]) -> String {
    let digests: Vec<u8> = parts
        .iter()
        .flat_map(|part| hex::decode(&part.object.metadata.etag).unwrap_or_default())
        .collect();
    format!("{}-{}", hex::encode(fast_md5::digest(&digests)), parts.len())
}

/// The checksum, of the kind of `wanted`, of the object that `parts` make.
pub(super) fn join(wanted: &Checksum, parts: &[Part]) -> S3Result<Checksum> {
    let mut digests = Vec::with_capacity(parts.len());
    for part in parts {
        let checksum = part
            .object
            .metadata
            .checksum
            .as_ref()
            .filter(|checksum| checksum.algorithm == wanted.algorithm);
        let missing = || {
            s3_error!(
                InvalidRequest,
                "Part {} has no {} checksum.",
                part.number,
                names(wanted.algorithm).0
            )
        };
        digests.push((checksum.ok_or_else(missing)?.digest.as_slice(), part.object.size));
    }
    let digest = match as_crc(wanted.algorithm).filter(|_| !wanted.composite) {
        Some(crc) => {
            let number = |digest: &[u8]| {
                digest.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))
            };
            let whole = digests.iter().fold(0, |sum, (digest, size)| {
                crc_fast::checksum_combine(crc, sum, number(digest), *size)
            });
            whole.to_be_bytes()[if wanted.algorithm == Algorithm::Crc64Nvme { 0 } else { 4 }..]
                .to_vec()
        }
        None => {
            let mut hasher = Hasher::new(wanted.algorithm);
            digests.iter().for_each(|(digest, _)| hasher.update(digest));
            hasher.finish().digest
        }
    };
    Ok(Checksum { digest, ..wanted.clone() })
}
