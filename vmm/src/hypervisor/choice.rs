//! Which hypervisor this host offers.
//!
//! `/dev/kvm` can exist and still be unable to run a kernel. The first boot is the probe: if it stays
//! silent under KVM and then succeeds emulated, that is remembered until the host restarts.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::firecracker::Firecracker;
use super::jail::Jail;
use super::qemu::Qemu;
use super::{Driver, Hypervisor, Identity, confinement};
use crate::error::Doing;
use crate::{Error, Result, programs};

/// The driver relies on how this release treats snapshots and vsock.
const FIRECRACKER_OLDEST: [u32; 3] = [1, 16, 1];
const GET_FIRECRACKER: &str = "put Firecracker 1.16.1 or later on PATH, or name it in $RAMET_FIRECRACKER \
    (https://github.com/firecracker-microvm/firecracker/releases)";
const GET_QEMU: &str = "install QEMU (Debian and Ubuntu: `sudo apt install qemu-system-x86`; \
    Fedora: `sudo dnf install qemu-system-x86-core`), or Firecracker where KVM works";

/// Finds hypervisors, and remembers their versions.
pub struct Hypervisors {
    /// Holds the host's boot id if KVM has failed since that boot.
    kvm_verdict: PathBuf,
    versions: Mutex<HashMap<Question, String>>,
}

/// A program's inode and its time of change, so that a replaced one is asked again; and its flag.
type Question = (u64, i64, i64, &'static str);

impl Hypervisors {
    /// Keeps what it learns about KVM in `directory`.
    pub fn new(directory: &Path) -> Self {
        Self { kvm_verdict: directory.join("kvm-failed"), versions: Mutex::default() }
    }

    /// The `wanted` driver, else Firecracker where it can run, else QEMU.
    pub fn choose(&self, wanted: Option<Driver>, jailed: bool) -> Result<Box<dyn Hypervisor>> {
        if !cfg!(target_arch = "x86_64") {
            return Err(Error::missing(
                "machines need an x86-64 host",
                "mounts, S3 and NBD work on this one",
            ));
        }
        match wanted {
            Some(Driver::Qemu) if jailed => {
                Err(Error::refused("QEMU has no jailer", "use Firecracker, or leave --jail out"))
            }
            Some(Driver::Qemu) => self.qemu(self.kvm().is_ok()),
            None if !jailed => self.firecracker(false).or_else(|_| self.qemu(self.kvm().is_ok())),
            _ => self.firecracker(jailed),
        }
    }

    /// QEMU without KVM.
    pub fn emulator(&self) -> Result<Box<dyn Hypervisor>> {
        self.qemu(false)
    }

    /// Whether KVM is there, and has not failed.
    fn kvm(&self) -> Result<()> {
        if let Some((why, hint)) = kvm_obstacle() {
            return Err(Error::missing(format!("KVM is not usable: {why}"), hint));
        }
        if fs::read(&self.kvm_verdict).is_ok_and(|failed_in| failed_in == boot_id()) {
            let hint = format!("to try it again, remove {}", self.kvm_verdict.display());
            return Err(Error::missing(
                "KVM is not usable: it did not boot a kernel that emulation boots",
                hint,
            ));
        }
        Ok(())
    }

    /// Remembers that KVM does not work.
    pub fn condemn_kvm(&self) -> Result<()> {
        fs::write(&self.kvm_verdict, boot_id()).doing("remember that KVM does not work")
    }

    fn qemu(&self, kvm: bool) -> Result<Box<dyn Hypervisor>> {
        let program = programs::find("qemu-system-x86_64", Some("RAMET_QEMU"), GET_QEMU)?;
        if !kvm {
            confinement::require_for_emulation()?;
        }
        let identity = Identity {
            driver: Driver::Qemu,
            snapshots: None,
            version: self.version(&program, "--version")?,
            cpu: kvm.then(host_cpu),
        };
        Ok(Box::new(Qemu { program, identity }))
    }

    fn firecracker(&self, jailed: bool) -> Result<Box<dyn Hypervisor>> {
        self.kvm()?;
        let program = programs::find("firecracker", Some("RAMET_FIRECRACKER"), GET_FIRECRACKER)?;
        let version = self.version(&program, "--version")?;
        if is_too_old(&version) {
            return Err(Error::missing(
                format!("Firecracker {version} is too old"),
                GET_FIRECRACKER,
            ));
        }
        let snapshots = Some(self.version(&program, "--snapshot-version")?);
        let identity =
            Identity { driver: Driver::Firecracker, version, snapshots, cpu: Some(host_cpu()) };
        Ok(Box::new(Firecracker { program, identity, jail: jailed.then(Jail::find).transpose()? }))
    }

    fn version(&self, program: &Path, flag: &'static str) -> Result<String> {
        let file = fs::metadata(program).doing(format_args!("run {}", program.display()))?;
        let question = (file.ino(), file.ctime(), file.ctime_nsec(), flag);
        if let Some(known) = self.versions.lock().get(&question) {
            return Ok(known.clone());
        }
        let output = Command::new(program)
            .arg(flag)
            .output()
            .doing(format_args!("run {}", program.display()))?;
        let text = String::from_utf8_lossy(&output.stdout);
        let mut words = text.split_whitespace().map(|word| word.trim_start_matches('v'));
        let version = words.find(|word| word.starts_with(|first: char| first.is_ascii_digit()));
        let version = version
            .ok_or_else(|| Error::Hypervisor(format!("{} names no version", program.display())))?;
        self.versions.lock().insert(question, version.to_owned());
        Ok(version.to_owned())
    }
}

fn is_too_old(firecracker: &str) -> bool {
    firecracker.split(['.', '-']).map(|number| number.parse().unwrap_or(0)).lt(FIRECRACKER_OLDEST)
}

/// What keeps this process from KVM, and the way out, as far as can be told without booting a guest.
fn kvm_obstacle() -> Option<(String, &'static str)> {
    if !cpu_field("flags").split(' ').any(|flag| flag == "vmx" || flag == "svm") {
        let hint = "turn virtualization on in the firmware; in a cloud, use a metal instance or nested virtualization";
        return Some(("the processor offers no virtualization".into(), hint));
    }
    let error = File::options().read(true).write(true).open("/dev/kvm").err()?;
    Some((
        format!("/dev/kvm: {error}"),
        "load the kvm module, run `sudo usermod -aG kvm $USER`, and log in again",
    ))
}

fn boot_id() -> Vec<u8> {
    fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

fn cpu_field(name: &str) -> &'static str {
    static INFO: OnceLock<String> = OnceLock::new();
    let info = INFO.get_or_init(|| fs::read_to_string("/proc/cpuinfo").unwrap_or_default());
    let mut fields = info.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(key, _)| key.trim() == name).map_or("", |(_, value)| value.trim())
}

/// The model, and the instruction sets that a guest may have come to rely on. The kernel's own list of flags
/// would not do: it changes with each mitigation.
fn host_cpu() -> String {
    const SETS: [&str; 14] = [
        "sse", "ssse", "avx", "amx", "bmi", "fma", "aes", "vaes", "sha", "xsave", "adx", "gfni",
        "pku", "la57",
    ];
    let mut sets: Vec<_> = cpu_field("flags")
        .split(' ')
        .filter(|flag| SETS.iter().any(|set| flag.starts_with(set)))
        .collect();
    sets.sort_unstable();
    let features = blake3::hash(sets.join(" ").as_bytes()).to_hex();
    let [vendor, family, model] = ["vendor_id", "cpu family", "model"].map(cpu_field);
    format!("{vendor} family {family} model {model} (features {})", &features[..8])
}

#[cfg(test)]
mod tests {
    use super::is_too_old;

    #[test]
    fn a_firecrackers_patch_number_counts() {
        assert!(["1.9.9", "1.16", "1.16.0"].into_iter().all(is_too_old));
        assert!(!["1.16.1", "1.16.1-dirty", "1.17.0", "2.0.0"].into_iter().any(is_too_old));
    }
}
