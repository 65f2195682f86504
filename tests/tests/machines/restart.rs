//! A busy host and a busy guest, under restarts and under forks.

use ramet_tests::repository;

use crate::lab::{Lab, debian};

#[test]
fn twenty_restarts_reach_no_program_and_lose_nothing() {
    let lab = Lab::new("--hypervisor qemu");
    lab.create("");
    let script = r#"ramet create host; eval "$(ramet env)"
        until_done() { n=0; until test -e done; do n=$((n + 1)); "$@" $n; done; echo $n > $1.count; }
        build() { ramet run host -- sh -ec "echo 'int main() { return $1 % 7; }' > $1.c; cc -o program $1.c; ./program || test \$? = $(($1 % 7))"; }
        check() { fsx -f $FIXTURES/fsx.toml -P . -S $1 -N 300 store.mnt/host/main/fsx >/dev/null; }
        upload() {
            seq $1 | curl -sSf --noproxy '*' --aws-sigv4 aws:amz:us-east-1:s3 -u $AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY \
                -H x-amz-content-sha256:UNSIGNED-PAYLOAD -X PUT --data-binary @- $AWS_ENDPOINT_URL/host/up/$1
        }
        job=$(ramet vm exec app --detach -- sh -ec 'exec 3>log; n=0; until test -e done; do n=$((n + 1)); echo $n >&3; echo $n >>/log; sleep 0.05; done')
        loops=; for work in build check upload; do until_done $work & loops+=" $!"; done
        for _ in $(seq 20); do ramet restart; sleep 0.3; done
        before=$(wc -l < store.mnt/app/main/log); timeout 60 sh -c "until test \$(wc -l < store.mnt/app/main/log) -gt $before; do sleep 0.1; done"
        touch done store.mnt/app/main/done; for pid in $loops; do wait $pid; done; ramet vm logs app $job --follow
        for n in $(seq $(cat upload.count)); do seq $n | cmp - store.mnt/host/main/up/$n; done
        ramet vm exec app -- sh -ec 'cmp log /log; seq $(wc -l <log) | cmp - log'; ramet verify; du -s store; cat *.count >&2
        test $(ls store.mnt/host/main/*.c | wc -l) = $(cat build.count); test $(cat check.count) -gt 1; test $(cat upload.count) -gt 20"#;
    lab.sh("", &format!("FIXTURES={:?}; {script}", repository().join("fixtures")));
}

#[test]
fn pjdfstest_and_fsx_pass_in_a_workspace_that_is_forked_meanwhile() {
    let lab = Lab::new("--hypervisor qemu");
    lab.create(&format!("--image {}", debian().display()));
    let script = r#"cp $(command -v pjdfstest fsx) $FIXTURES/{pjdfstest,fsx}.toml store.mnt/app/main
        ramet vm exec app -- sh -ec 'mkdir posix; ./fsx -f fsx.toml -P /tmp -S 1 -N 1500 file; ./pjdfstest -c pjdfstest.toml -p $PWD/posix -s /tmp' >report &
        n=0; while kill -0 $! 2>/dev/null; do n=$((n + 1)); ramet checkpoint app >/dev/null; ramet branch app fork-$n >/dev/null; sleep 2; done
        wait $! || { grep -v 'ok$' report; exit 1; }; test $n -gt 2; ramet vm exec app/fork-2 -- test -d posix; ramet verify >/dev/null; cat report"#;
    let report = lab.sh("", &format!("FIXTURES={:?}; {script}", repository().join("fixtures")));
    let passed = report
        .split_once("Summary: 0 failed, ")
        .and_then(|(_, rest)| rest.split(", ").find_map(|part| part.strip_suffix(" passed")));
    assert!(report.contains("A-OK") && passed.unwrap().parse::<u32>().unwrap() >= 382, "{report}");
}
