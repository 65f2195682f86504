//! A CI job on another machine, with the narrowest key that can do its work.

use crate::lab::Lab;

/// Two network namespaces with a cable between them. The daemon is in one, behind TLS, and `job` runs in the other.
const HOSTS: &str = r#"
    ramet stop
    unshare -n sleep 1500 >/dev/null 2>&1 & host=$!; unshare -n sleep 1500 >/dev/null 2>&1 & ci=$!
    for pid in $host $ci; do until [ "$(cat /proc/$pid/comm)" = sleep ]; do sleep 0.05; done; done
    ip link add cable netns $host type veth peer name cable netns $ci
    nsenter -n -t $host sh -ec 'ip link set lo up; ip addr add 198.51.100.1/24 dev cable; ip link set cable up'
    nsenter -n -t $ci sh -ec 'ip addr add 198.51.100.2/24 dev cable; ip link set cable up'
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=ramet -keyout key.pem -out cert.pem \
        -addext subjectAltName=IP:198.51.100.1 -addext basicConstraints=critical,CA:FALSE 2>/dev/null
    nsenter -n -t $host ramet --store $PWD/store serve --detach --listen 198.51.100.1:0 --tls-cert cert.pem --tls-key key.pem
    { echo '#!/bin/bash'; ramet env --for api --scope app/main --can read,fork --label ci
      echo "SSL_CERT_FILE=$PWD/cert.pem RAMET_STORE=$PWD/none exec nsenter -n -t $ci bash -euo pipefail -c \"\$1\""; } > job
    chmod +x job"#;

#[test]
fn a_job_with_read_and_fork_does_its_work_and_reaches_nothing_else_as_root() {
    let lab = Lab::new("--hypervisor qemu");
    lab.sh("", "ramet branch app sibling; echo private | ramet cp - app/sibling/f; mkdir input; echo 'echo $((6 * 7))' > input/run; chmod +x input/run");
    lab.create("--disk-size 64M");
    lab.sh("", HOSTS);
    let job =
        |script: &str| ramet_tests::Outcome::of(lab.program(lab.dir().join("job")).arg(script));
    let state = || {
        lab.sh("", "ramet --json ls -R app/main; ramet --json ls -R app/sibling; ramet --json key list | jq -c 'map(.id)'")
    };
    let before = state();

    let work = "ramet branch app job >/dev/null; ramet cp ./input app/job/input >/dev/null
        echo fed | ramet vm exec app/job -- sh -c 'cat; sh input/run > answer'
        script -qec 'ramet vm exec -t app/job -- test -t 0' /dev/null >/dev/null
        ramet diff app/job | grep -v '^('; ramet cat app/job/answer";
    assert_eq!(job(work).ok(), "fed\nA  answer\nA  input/run\n42\n");

    for (attempt, why) in [
        ("echo x | ramet cp - app/main/f", "right write"),
        ("ramet promote app/job", "right promote"),
        ("ramet rollback app/main", "right write"),
        ("ramet vm exec app/main -- true", "right exec"),
        ("ramet delete app/sibling", "no branch or checkpoint sibling"),
        ("ramet key create", "right admin"),
        ("ramet egress allow app/job example.com", "right admin"),
        ("ramet cp app/sibling/f app/job/f", "no branch or checkpoint sibling"),
        ("ramet diff app/job sibling", "no branch or checkpoint sibling"),
        ("ramet share app/sibling/f", "no branch or checkpoint sibling"),
        (
            "ramet vm remove app/job; ramet vm create app/job --share app/sibling:/s:ro",
            "no branch or checkpoint sibling",
        ),
        ("ramet vm create app/job --share app/main:/s", "right write"),
    ] {
        let outcome = job(attempt);
        assert!(outcome.status != 0 && outcome.stderr.contains(why), "{outcome:#?}");
    }
    job("ramet delete app/job").ok();
    assert_eq!(state(), before);

    // A share that the owner gave main's machine does not pass to a key by a fork.
    lab.ok("vm remove app/main");
    lab.create("--disk-size 64M --share app/sibling:/s");
    let outcome =
        job("ramet branch app job; ramet --json vm list; ramet vm exec app/job -- cat /s/f");
    assert!(
        outcome.stderr.contains("beyond the key") && !outcome.stdout.contains("sibling"),
        "{outcome:#?}"
    );
    assert!(
        lab.ok("audit app")
            .lines()
            .any(|line| line.contains("(ci)") && line.contains("vm exec") && line.ends_with("sh"))
    );
}
