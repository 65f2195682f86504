//! The clients that people have, set up as docs/s3.md says.

use ramet_tests::Ramet;

use crate::{noise, serve};

/// Runs `script` with the owner key and nothing of the user's own AWS settings.
fn with_env(ramet: &Ramet, script: &str) -> String {
    let setup = r#"unset "${!AWS_@}" "${!RCLONE_@}"; eval "$(ramet env)"
        export HOME=$PWD XDG_CONFIG_HOME=$PWD AWS_EC2_METADATA_DISABLED=true no_proxy='*' NO_PROXY='*'"#;
    ramet.sh("", &format!("{setup}\n{script}"))
}

/// Makes the folder `tree`, with awkward names and a file that goes up in parts.
fn make_tree(ramet: &Ramet) {
    ramet.sh("", "mkdir -p tree/é/deep; cd tree; for n in 'a b' a+b 100% é/x é/deep/{1..20}; do echo $n > \"$n\"; done");
    std::fs::write(ramet.dir().join("tree/empty"), "").unwrap();
    std::fs::write(ramet.dir().join("tree/large"), noise(1, 20 << 20)).unwrap();
    // S3 keeps times to the second, and `sync` sends what seems newer than its copy.
    ramet.sh("", "find tree -exec touch -d '1 minute ago' {} +");
}

#[test]
fn a_second_aws_sync_moves_nothing_in_either_direction() {
    let ramet = serve(false);
    make_tree(&ramet);
    let sync = |from: &str, to: &str| {
        with_env(&ramet, &format!("aws s3 sync --no-progress {from} {to}")).lines().count()
    };
    assert_eq!([sync("tree", "s3://app/in"), sync("tree", "s3://app/in")], [26, 0]);
    ramet.sh(ramet.path("app/main"), "mkdir in/out; echo result > in/out/made-on-the-mount");
    assert_eq!([sync("s3://app/in", "back"), sync("s3://app/in", "back")], [27, 0]);
    ramet.sh("", "diff -r back store.mnt/app/main/in; diff -r -x out tree back");
    with_env(
        &ramet,
        "aws s3 cp s3://app/in/large s3://app/copy; cmp tree/large store.mnt/app/main/copy",
    );
    with_env(&ramet, "aws s3 rb --force s3://app");
    assert!(ramet.names("list").is_empty());
}

#[test]
fn rclone_check_agrees_with_files_from_either_side() {
    let ramet = serve(false);
    make_tree(&ramet);
    let script = r#"export RCLONE_CONFIG_RAMET_{TYPE=s3,PROVIDER=Other,ENV_AUTH=true,ENDPOINT=$AWS_ENDPOINT_URL}
        rclone sync --s3-upload-cutoff 10M tree ramet:app/put
        cp -a tree store.mnt/app/main/mounted
        for side in put mounted; do rclone check tree ramet:app/$side; rclone check --download tree ramet:app/$side; done
        diff -r tree store.mnt/app/main/put
        echo 'a c' > 'tree/a b'
        if rclone check tree ramet:app/put; then exit 1; fi
        rclone purge ramet:app/put; test ! -e store.mnt/app/main/put"#;
    with_env(&ramet, script);
}

fn python(ramet: &Ramet, script: &str) {
    with_env(
        ramet,
        &format!("AWS_CA_BUNDLE=cert.pem python3 {}/tests/s3/{script}", env!("CARGO_MANIFEST_DIR")),
    );
}

#[test]
fn the_aws_cli_reads_the_answer_to_an_upload_that_follows_an_empty_one() {
    python(&serve(false), "with_awscli.py");
}

#[test]
fn boto3_round_trips_every_key_over_http() {
    python(&serve(false), "with_boto3.py");
}

#[test]
fn boto3_round_trips_every_key_over_tls() {
    python(&serve(true), "with_boto3.py");
}

#[test]
fn a_browser_uploads_by_link_and_by_form_under_cors_rules_and_objects_keep_tags() {
    python(&serve(false), "with_browser.py");
}

#[test]
fn parquet_written_on_the_mount_is_queried_over_s3() {
    python(&serve(false), "with_parquet.py");
}
