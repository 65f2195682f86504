//! What a review says of a machine.

use crate::lab::Lab;

#[test]
fn a_review_names_what_changed_in_the_root_disk_and_its_id_holds_that() {
    let lab = Lab::new("");
    lab.create("--disk-size 32M");
    lab.inside("main", "mkdir -p /etc/ssl/certs; echo bundle >/etc/ssl/certs/ca-certificates.crt");
    lab.sh("", "ramet vm stop app; ramet branch app try");
    let id = || lab.json("diff app/try")["id"].as_str().unwrap().to_owned();
    let stopped = id();
    lab.inside(
        "try",
        "grep -q 'BEGIN CERTIFICATE' /etc/ssl/certs/ca-certificates.crt; sleep 900 &",
    );
    assert_eq!(lab.json("diff app/try")["root_disk"], serde_json::json!([]));
    lab.fails(format!("promote app/try --expect {stopped}")).says(3, &[]);

    lab.inside(
        "try",
        "mkdir /opt; cd /opt; touch a b c d; echo evil >>/etc/ssl/certs/ca-certificates.crt",
    );
    let (diff, reviewed) = (lab.ok("diff app/try"), id());
    assert!(
        diff.contains("root disk /opt/") && diff.contains("root disk /etc/ssl/certs/ca-"),
        "{diff}"
    );
    assert!(lab.ok("diff app/try --all").contains("root disk /opt/d"));
    lab.inside("try", "echo later >/opt/a");
    lab.fails(format!("promote app/try --expect {reviewed}")).says(3, &[]);
    lab.ok(format!("promote app/try --expect {}", id()));
    assert_eq!(lab.ok("cat --root-disk app/main/opt/a"), "later\n");
}
