//! Each kind of bucket, and the ways to name it and to get into it.

use ramet_tests::{Azurite, Bucket, Minio, Outcome, Ramet, binary, free_address};

use super::{DEADLINE, Directory, outlives_its_host};

#[test]
fn every_ref_outlives_its_host_in_a_directory() {
    let remote = Directory::new();
    outlives_its_host(|ramet| drop(ramet.ok(format!("remote set {}", remote.url()))));
}

#[test]
fn every_ref_outlives_its_host_in_minio() {
    let bucket = Bucket::start(DEADLINE);
    outlives_its_host(|ramet| drop(bucket.run(ramet, "remote set s3://team/a/prefix").ok()));
}

#[test]
fn every_ref_outlives_its_host_in_azurite() {
    let azurite = Azurite::start();
    outlives_its_host(|ramet| {
        Outcome::of(azurite.admit(&mut ramet.command("remote set az://team/prefix"))).ok();
    });
}

#[test]
fn a_remote_that_cannot_work_is_refused_and_not_saved() {
    let ramet = Ramet::start();
    // Nothing listens there, and nothing may be asked.
    let endpoint = format!("http://{}", free_address());
    for url in ["s3://team", "gs://team", "az://team"] {
        let mut command = ramet.command(["remote", "set", url, "--endpoint", &endpoint]);
        Outcome::of(command.env_clear()).says(1, &["no credentials", "--instance-credentials"]);
    }
    for url in
        ["team", "ftp://team", "s3://", "s3://team/a//b", "s3://key:secret@team", "file://here"]
    {
        ramet.fails(["remote", "set", url]).says(2, &["s3://BUCKET/PREFIX"]);
    }
    for inside in [ramet.path("app/main/x"), ramet.store().join("x")] {
        ramet.fails(format!("remote set file://{}", inside.display())).says(1, &["Ramet's own"]);
    }
    ramet.ok("create app");
    for command in ["remote show", "sync", "host list", "takeover app/main"] {
        ramet.fails(command).says(1, &["has no remote", "ramet remote set"]);
    }
    let remote = Directory::new();
    ramet.ok(format!("remote set {}", remote.url()));
    ramet.fails(format!("remote set {}-2", remote.url())).says(1, &["the store's remote is"]);
}

#[test]
fn another_endpoint_is_accepted_only_if_it_leads_to_the_same_bucket() {
    let (bucket, other, ramet) = (Bucket::start(DEADLINE), Bucket::start(DEADLINE), Ramet::start());
    bucket.run(&ramet, "remote set s3://team").ok();
    ramet.sh("", "ramet create app; echo one > store.mnt/app/main/note; ramet sync");
    other.run(&ramet, "remote set s3://team").says(1, &["of app", "not the same bucket"]);
    assert_eq!(ramet.json("remote show")["endpoint"], bucket.proxy.endpoint);

    let direct = format!("http://{}", bucket.minio.address);
    bucket.run(&ramet, &format!("remote set s3://team --endpoint {direct}")).ok();
    assert_eq!(ramet.json("remote show")["endpoint"], direct);
    ramet.ok("sync");
}

#[test]
fn a_profile_gives_the_key_and_no_output_or_object_shows_it() {
    let (bucket, ramet) = (Bucket::start(DEADLINE), Ramet::start());
    let (secret, endpoint) = (Bucket::SECRET, &bucket.proxy.endpoint);
    ramet.sh(
        ".",
        &format!(
            "mkdir .aws
             printf '[work]\r\nAWS_ACCESS_KEY_ID=tester\r\nAWS_SECRET_ACCESS_KEY = {secret}\r\n' > .aws/credentials
             printf '[wrong]\naws_access_key_id = tester\naws_secret_access_key = not-{secret}\n' >> .aws/credentials
             printf '[profile wrong]\nendpoint_url = {endpoint}\n[profile work]\nservices = own\n' > .aws/config
             printf '[services own]\ns3 =\n  endpoint_url = {endpoint}\n' >> .aws/config"
        ),
    );
    let set = |profile: &str| {
        let mut command = ramet.command(["remote", "set", "s3://team", "--profile", profile]);
        Outcome::of(command.env_clear().env("HOME", ramet.dir()))
    };
    set("missing").says(1, &["no AWS profile missing"]);
    let refused = set("wrong");
    refused.says(1, &["cannot use s3://team", "credentials"]);
    let mut shown = refused.stderr + &set("work").ok();
    ramet.ok("create app");
    ramet.restart();
    shown += &(ramet.ok("sync") + &ramet.ok("status") + &ramet.ok("--json status"));
    shown += &std::fs::read_to_string(ramet.store().join("daemon.log")).unwrap();
    bucket.s5cmd("cp s3://team/* copy/");
    shown += &bucket.home.sh("copy", "find . -type f | xargs cat | tr -cd '[:print:]'");
    assert!(
        shown.contains("app: published") && shown.contains("RAMETMAN") && !shown.contains(secret)
    );
    ramet.sh(".", "sed -i 's/ = /: /' .aws/credentials");
    let refused = set("work");
    refused.says(1, &["credentials on line 3", "name = value"]);
    assert!(!refused.stderr.contains(secret));
}

#[test]
fn a_store_cannot_be_its_own_remote() {
    let ramet = Ramet::start();
    ramet.sh("", "ramet create app && mkdir side && ln -s store.mnt/app/main link");
    for inside in ["link/x", "side/../store.mnt/app/main/x", "side/../store/x"] {
        let set = format!("remote set file://{}/{inside}", ramet.dir().display());
        ramet.fails(set).says(1, &["Ramet's own"]);
    }
    let own_gateway = r#"unset AWS_PROFILE; export HOME=$PWD; eval "$(ramet env)"
                         ramet remote set s3://app/x --endpoint "$AWS_ENDPOINT_URL""#;
    ramet.try_sh("", own_gateway).says(1, &["its own remote", "ramet env"]);
    ramet.fails("remote show").says(1, &["has no remote"]);
    assert_eq!(ramet.ok("ls app"), "");
}

#[test]
fn credentials_that_keep_expiring_never_interrupt_publishing() {
    // Another daemon is the bucket, since its keys really end.
    let (bucket, ramet) = (Ramet::start(), Ramet::start());
    let endpoint =
        bucket.sh("", r#"ramet create team >&2; eval "$(ramet env)"; printf $AWS_ENDPOINT_URL"#);
    let process = format!(
        r#"test ! -e $0.fails || {{ rm $0.fails; exit 1; }}
           end=$(date -ud '4 sec' +%FT%T.%NZ); eval "$({:?} --store {:?} env --expires 5s)"; echo $AWS_SECRET_ACCESS_KEY >>$0.secrets
           echo "{{\"Version\": 1, \"AccessKeyId\": \"$AWS_ACCESS_KEY_ID\", \"SecretAccessKey\": \"$AWS_SECRET_ACCESS_KEY\", \"Expiration\": \"$end\"}}""#,
        binary(),
        bucket.store()
    );
    let config = format!(
        "[default]\ncredential_process = sh {}/process\nendpoint_url = {endpoint}\n",
        ramet.dir().display(),
    );
    ramet.sh("", "mkdir .aws");
    std::fs::write(ramet.dir().join("process"), process).unwrap();
    std::fs::write(ramet.dir().join(".aws/config"), config).unwrap();
    Outcome::of(ramet.command("remote set s3://team").env_clear().env("HOME", ramet.dir())).ok();
    ramet.sh(
        "",
        "ramet create app; ramet set app durability=remote; touch process.fails; end=$((SECONDS + 12))
         while [ $SECONDS -lt $end ]; do date +%N | dd of=store.mnt/app/main/note conv=fsync status=none; done
         test ! -e process.fails",
    );
    ramet.restart();
    ramet.sh("", "ramet sync; ! grep -Ff process.secrets store/settings.json");
}

#[test]
fn the_region_of_a_bucket_is_discovered() {
    let (home, ramet) = (Ramet::with_deadline(DEADLINE), Ramet::start());
    let minio = Minio::start_in(&home, "team", ["tester", Bucket::SECRET], "eu-west-3");
    let mut set = ramet.command("remote set s3://team");
    minio
        .admit(&mut set, &format!("http://{}", minio.address))
        .env_remove("AWS_REGION")
        .env_remove("AWS_DEFAULT_REGION");
    Outcome::of(set.env("HOME", ramet.dir())).ok();
    ramet.sh("", "ramet create app; ramet sync");
}

#[test]
fn azure_takes_a_connection_string_with_a_signature_alone() {
    let (azurite, ramet) = (Azurite::start(), Ramet::start());
    let mut set = ramet.command("remote set az://team/prefix");
    Outcome::of(
        set.env_clear().env("AZURE_STORAGE_CONNECTION_STRING", azurite.signed_connection()),
    )
    .ok();
    ramet.sh("", "ramet create app; ramet sync");
}
