//! Has the guest's programs trust the host's proxy, whose authority is another after a move to another store.

use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::sync::Mutex;

use crate::trust_stores::{BUNDLE_BYTES_MAX, BUNDLES, JAVA_LINK, MARK, without_ours};
use crate::wire::CERTIFICATE;
use crate::{lock, stale};

/// The folders that hold installations of Java.
const JAVAS: [&str; 3] = ["/usr/lib/jvm", "/opt/java", "/usr/java"];

#[derive(Default)]
pub struct Trust(Mutex<State>);

#[derive(Default)]
struct State {
    certificate: String,
    /// When each bundle last changed, as of when it held the certificate.
    stamps: [Option<(i64, i64)>; BUNDLES.len()],
}

// What the guest does to its own files must not keep it from waking, so no failure counts.
impl Trust {
    pub fn set(&self, certificate: String) {
        if !fs::read(CERTIFICATE).is_ok_and(|known| known == certificate.as_bytes()) {
            let _ = fs::write(CERTIFICATE, &certificate);
            let _ = fs::write(JAVA_LINK.1, key_store(&certificate));
            *lock(&self.0) = State { certificate, ..State::default() };
        }
        self.renew();
    }

    /// Puts the certificate into each bundle that has been made or replaced since the last call, and into each Java.
    pub fn renew(&self) {
        for java in JAVAS.into_iter().flat_map(|folder| stale::list(folder.into())) {
            for settings in ["lib/security", "jre/lib/security"] {
                let _ = symlink(JAVA_LINK.1, java.join(settings).join(JAVA_LINK.0));
            }
        }
        let State { certificate, stamps } = &mut *lock(&self.0);
        for (bundle, known) in BUNDLES.map(|path| format!("/{path}")).iter().zip(stamps) {
            let stamp = || {
                let found = fs::symlink_metadata(bundle).ok();
                let found = found.filter(|it| it.is_file() && it.len() <= BUNDLE_BYTES_MAX);
                found.map(|it| (it.ctime(), it.ctime_nsec()))
            };
            if stamp().is_some_and(|now| Some(now) != *known) && add(bundle, certificate).is_ok() {
                *known = stamp();
            }
        }
    }
}

/// A JKS file with one trusted certificate. Java takes that in PEM, and reads a trust store without its digest.
fn key_store(certificate: &str) -> Vec<u8> {
    let head =
        b"\xfe\xed\xfe\xed\0\0\0\x02\0\0\0\x01\0\0\0\x02\0\x05ramet\0\0\0\0\0\0\0\0\0\x05X.509";
    let length = u32::try_from(certificate.len()).unwrap_or(0).to_be_bytes();
    [head, &length[..], certificate.as_bytes(), &[0; 20]].concat()
}

/// The bundle is replaced whole, so that neither a reader nor a crash finds half of it.
fn add(bundle: &str, certificate: &str) -> io::Result<()> {
    let (old, draft) = (fs::read_to_string(bundle)?, format!("{bundle}.ramet"));
    let new = without_ours(&old) + MARK + certificate;
    if new == old || certificate.is_empty() {
        return Ok(());
    }
    let was = fs::metadata(bundle)?;
    let replaced = fs::write(&draft, new)
        .and_then(|()| std::os::unix::fs::chown(&draft, Some(was.uid()), Some(was.gid())))
        .and_then(|()| fs::set_permissions(&draft, was.permissions()))
        .and_then(|()| fs::rename(&draft, bundle));
    replaced.inspect_err(|_| drop(fs::remove_file(&draft)))
}
