//! Compiles the guest agent as a static program, which the library embeds.
//!
//! The agent uses the standard library alone, so that one call of `rustc` builds it.

use std::{env, fs, io, path::PathBuf, process::Command};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=guest");
    println!("cargo::rerun-if-changed=src/wire");
    println!("cargo::rerun-if-changed=../fs/src/disk/trust.rs");
    let variable =
        |name| env::var_os(name).ok_or_else(|| io::Error::other(format!("{name} is not set")));
    let agent = PathBuf::from(variable("OUT_DIR")?).join("agent");
    let mut rustc = Command::new(variable("RUSTC")?);
    rustc.args([
        "guest/main.rs",
        "--edition=2024",
        "--crate-name=ramet_guest",
        "--cap-lints=allow",
    ]);
    rustc.args([
        "-Copt-level=2",
        "-Cpanic=abort",
        "-Cstrip=symbols",
        "-Ctarget-feature=+crt-static",
    ]);
    rustc.arg("--target").arg(variable("TARGET")?).arg("-o").arg(&agent);
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let output = rustc.output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    if output.status.success() {
        Ok(())
    } else if errors.contains("linking with") {
        // All but machines works without an agent, and `doctor` names what is missing.
        println!(
            "cargo::warning=no static C library (libc6-dev, glibc-static): this build cannot run machines"
        );
        fs::write(agent, [])
    } else {
        eprintln!("{errors}");
        Err(io::Error::other("the guest agent does not compile"))
    }
}
