//! The main job from end to end, on a real repository.

use ramet_tests::{Ramet, python_repository};

/// What each branch does to the repository. Each is done to a local copy too, which the branch must equal.
const ATTEMPTS: [&str; 4] = [
    "echo '# one' >> os.py && git commit -qam one",
    "git mv json json2 && git rm -qr email && git commit -qm two",
    "seq 500000 > numbers && ln numbers numbers-too && ln -s os.py link && git add -A && git commit -qm three",
    "truncate -s 100 typing.py && chmod +x abc.py && git commit -qam four",
];

#[test]
fn a_repository_survives_forks_a_wreck_s3_and_a_crash() {
    let ramet = Ramet::start();
    python_repository(&ramet, &ramet.dir().join("main"));
    let created = ramet.json("create app --from main");
    assert!(created["files"].as_u64().unwrap() > 4000, "{created}");

    ramet.ok("mount app work");
    for dir in ["work", "main"] {
        ramet.sh(dir, r#"test -z "$(git status --porcelain)"; echo notes > NOTES; git add NOTES; git commit -qm notes"#);
    }
    ramet.ok("checkpoint app/main start");
    assert_eq!(
        ramet.ok("branch app/start try --count 4"),
        "app/try-1\napp/try-2\napp/try-3\napp/try-4\n"
    );
    for (index, attempt) in ATTEMPTS.iter().enumerate() {
        let name = format!("try-{}", index + 1);
        ramet.sh("", &format!("cp -a main {name} && cd {name} && {attempt}"));
        ramet.sh(ramet.path("app").join(name), attempt);
    }

    ramet.ok("checkpoint app/try-2 good");
    ramet.sh(ramet.path("app/try-2"), r#"rm -rf ./* .git; test -z "$(ls -A)""#);
    ramet.ok("rollback app/try-2");

    ramet.sh(
        "",
        r#"eval "$(ramet env)"
           export AWS_CONFIG_FILE=/dev/null AWS_EC2_METADATA_DISABLED=true
           head -c 9000000 /dev/urandom > try-1/uploaded.bin
           aws --endpoint-url "$AWS_ENDPOINT_URL" s3 cp --quiet try-1/uploaded.bin s3://app--try-1/uploaded.bin
           cmp try-1/uploaded.bin store.mnt/app/try-1/uploaded.bin
           seq 100000 > work/written.txt
           aws --endpoint-url "$AWS_ENDPOINT_URL" s3 cp --quiet s3://app/written.txt main/written.txt
           seq 100000 | cmp - main/written.txt
           sync work/written.txt"#,
    );

    ramet.kill();
    ramet.serve("");
    for name in ["main", "try-1", "try-2", "try-3", "try-4"] {
        ramet.sh(
            "",
            &format!(
                r#"diff -r --no-dereference --exclude=.git {name} store.mnt/app/{name}
                   state() {{ git -C "$1" log --format='%T %s'; git -C "$1" status --porcelain; }}
                   test "$(state {name})" = "$(state store.mnt/app/{name})"
                   git -C store.mnt/app/{name} fsck --full --no-dangling"#
            ),
        );
    }
    ramet.sh("", "cmp main/written.txt work/written.txt");
}
