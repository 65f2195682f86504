//! Where a guest's programs look for authorities, and how the store's own is marked there.
//!
//! The agent keeps that mark up to date at each wake, and a review looks past it. The agent compiles this
//! file too, so it uses the standard library alone.

/// The bundles of Debian and Alpine, of Fedora, and of SUSE, from the disk's root.
pub const BUNDLES: [&str; 3] = [
    "etc/ssl/certs/ca-certificates.crt",
    "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "var/lib/ca-certificates/ca-bundle.pem",
];

/// A larger one is left alone.
pub const BUNDLE_BYTES_MAX: u64 = 4 << 20;

/// The name of the key store that a Java prefers to its own, and what the agent links that to.
pub const JAVA_LINK: (&str, &str) = ("jssecacerts", "/dev/ramet/cacerts");

/// Comes before the store's certificate.
pub const MARK: &str = "\n# The authority of Ramet's egress proxy\n";

const END: &str = "-----END CERTIFICATE-----\n";

/// A bundle without the store's certificate.
pub fn without_ours(bundle: &str) -> String {
    let parts =
        bundle.split_once(MARK).and_then(|(before, rest)| Some([before, rest.split_once(END)?.1]));
    parts.map_or_else(|| bundle.into(), |parts| parts.concat())
}
