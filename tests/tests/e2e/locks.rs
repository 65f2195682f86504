//! File locks across shared mounts.

use ramet_tests::Ramet;

fn two_mounts() -> Ramet {
    let ramet = Ramet::start();
    ramet.sh("", "ramet create app; ramet mount app one --shared; ramet mount app two --shared");
    ramet
}

#[test]
fn a_holder_reads_what_the_last_one_wrote_and_a_dead_one_lets_go() {
    let ramet = two_mounts();
    ramet.restart();
    let script = r#"echo 0 >one/count
        for at in one one two; do
            for _ in $(seq 200); do flock $at/lock sh -c 'echo $(($(cat $0) + 1)) >$0' $at/count; done &
        done
        wait; cat two/count
        mkfifo held; (exec 9>one/lock; flock 9; echo >held; exec sleep 600) & read <held
        flock -n two/lock true || echo refused
        flock -w 0.2 two/lock true || echo gave up
        kill -9 $!; flock two/lock echo free"#;
    assert_eq!(ramet.sh("", script), "600\nrefused\ngave up\nfree\n");
}

#[test]
fn ranges_are_locked_as_on_a_disk() {
    let ramet = two_mounts();
    ramet.sh("", concat!("python3 ", env!("CARGO_MANIFEST_DIR"), "/tests/e2e/locks.py one two"));
}

#[test]
fn sqlite_loses_no_row_that_two_mounts_add() {
    let ramet = two_mounts();
    let script = r#"add() { python3 -c "import sqlite3
db = sqlite3.connect('$1/db', timeout=60, isolation_level=None)
db.execute('create table if not exists t(n)')
for n in range($2): db.execute('insert into t values (?)', [n])
if not $2: print(*db.execute('select count(*) from t'), *db.execute('pragma integrity_check'))"; }
        add one 100 & add two 100; wait $!; add one 0"#;
    assert_eq!(ramet.sh("", script), "(200,) ('ok',)\n");
}
