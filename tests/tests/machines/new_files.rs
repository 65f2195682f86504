//! The short cuts that a guest takes with the folders and files that it has just made.

use crate::lab::{Lab, debian};

#[test]
fn a_guests_new_folders_and_files_are_what_the_host_has() {
    let lab = Lab::new("--hypervisor qemu");
    lab.create(&format!("--image {}", debian().display()));
    let asked = |request: &str| -> u32 {
        let line = format!("ramet metrics | awk '/_count{{.*\"{request}\"/ {{ print $2 }}'");
        lab.sh("", &line).trim().parse().unwrap_or(0)
    };
    lab.inside("main", "mkdir many; for n in $(seq 200); do echo $n >many/$n; done");
    let trips = ["create", "lookup", "getattr", "getxattr"].map(asked);
    assert!(matches!(trips, [200, ..20, ..20, ..20]), "{trips:?}");

    // Each change is the first that the guest agent does not foresee.
    let describe = "stat -c '%n %s %b %h %a %x %y %z' a a/b; ls -A a a/b";
    for change in [
        "true",
        "mkdir a/c; ln -s b a/link; mkfifo a/fifo",
        "mkdir a/file 2>/dev/null || true",
        "rm a/file",
        "ln a/file a/b/link",
        "mv a/file a/b",
        "mv a/b a/c; mv a/c a/b",
        "mkdir a/c; rmdir a/c",
        "chmod 700 a; touch a/b/late",
        "python3 -c 'import os; os.setxattr(\"a\", \"user.a\", b\"\")'",
    ] {
        let seen = lab.inside(
            "main",
            &format!("rm -rf a; mkdir -p a/b; echo >a/file; {change}; TZ=UTC {describe}"),
        );
        assert_eq!(
            seen,
            lab.sh(lab.path("app/main"), &format!("TZ=UTC {describe}")).trim(),
            "{change}"
        );
    }
    lab.inside("main", "mkdir new; ! touch new/$(printf %0256d 0) 2>/dev/null; ls new/$(printf %0256d 0) 2>&1 | grep -q 'too long'");

    // What others add shows, also after a restore.
    lab.inside("main", "mkdir in; echo >in/own");
    lab.s3("-X PUT -d one app/in/put");
    assert_eq!(lab.inside("main", "cat in/put; mkdir later"), "one");
    lab.ok("branch app try");
    lab.s3("-X PUT -d two app--try/later/put");
    assert_eq!(lab.inside("try", "cat later/put"), "two");

    std::fs::write(lab.path("app/main/check.py"), include_str!("new_files.py")).unwrap();
    lab.inside("main", "python3 check.py");
    lab.sh(lab.path("app/main"), "for n in $(seq 0 19); do cmp file-$n file-$n.expected; done");
}
