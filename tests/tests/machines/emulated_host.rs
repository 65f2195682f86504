//! Real Firecracker on a machine with no KVM: QEMU emulates a processor with AMD-V, and a Ramet machine on
//! that runs this same program.

use std::process::Stdio;
use std::time::Duration;

use ramet_tests::Ramet;

use crate::lab::debian;

#[test]
#[ignore = "needs Firecracker and its jailer"]
fn the_firecracker_suite_passes_in_an_emulated_host() {
    let ramet = Ramet::with_deadline(Duration::from_secs(3500));
    let prepare = format!(
        r#"printf '#!/bin/sh\nexec qemu-system-x86_64 "$@" -cpu max\n' >qemu; chmod +x qemu
           RAMET_QEMU=$PWD/qemu RAMET_GUEST_TIMEOUT=300 ramet --store $PWD/store serve --detach --no-s3
           kernel={kernel:?}
           mkdir -p extra/usr/local/bin extra/usr/lib/modules extra/boot
           cp "$kernel" extra/boot; cp -r "/lib/modules/${{kernel#*vmlinuz-}}" extra/usr/lib/modules
           cp {suite:?} extra/usr/local/bin/suite; cp "$(command -v ramet)" extra/usr/local/bin
           cp "${{RAMET_FIRECRACKER:-$(command -v firecracker)}}" extra/usr/local/bin/firecracker
           cp "${{RAMET_JAILER:-$(command -v jailer)}}" extra/usr/local/bin/jailer
           cp {debian:?} host.tar; tar -rf host.tar -C extra .
           ramet create host
           ramet vm create host --image host.tar --kernel "$kernel" --memory 3G --hypervisor qemu"#,
        suite = std::env::current_exe().unwrap(),
        debian = debian(),
        kernel = ramet_vmm::boot::Kernel::installed().unwrap(),
    );
    ramet.sh(".", &prepare);

    // `$RAMET_TEST_ONLY` picks tests by words of their names.
    let only = std::env::var("RAMET_TEST_ONLY").unwrap_or("firecracker::".into());
    let run = format!(
        "busybox modprobe kvm-amd; mount -t tmpfs tmp /tmp; firecracker --version | head -n 1
         export TMPDIR=/tmp RAMET_GUEST_TIMEOUT=90
         suite --ignored --nocapture --skip emulated_host:: {only} 2>&1 | tee /results
         grep -q 'ok. [1-9]' /results"
    );
    let mut suite = ramet.command(["vm", "exec", "host", "-C", "/", "--", "sh", "-ec", &run]);
    assert!(suite.stdout(Stdio::inherit()).status().unwrap().success());
}
