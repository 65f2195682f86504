//! Root disks: making them from every kind of image, and reading them with no guest.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use ramet_tests::for_each_user;

use crate::lab::Lab;

/// The images of `images.py`, in the lab's directory, and its registry.
struct Images {
    server: Child,
    registry: String,
}

impl Images {
    fn new(lab: &Lab) -> Self {
        let mut python = lab.program("/usr/bin/python3");
        python
            .args(["-c", include_str!("images.py")])
            .arg(lab.dir())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut server = python.spawn().unwrap();
        lab.sandbox().adopt(server.id());
        let port = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { server, registry: format!("127.0.0.1:{port}") }
    }
}

impl Drop for Images {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}

/// Makes a branch with a machine of `image`, and checks its file system.
fn create(lab: &Lab, branch: &str, image: &str) {
    lab.ok(format!("branch app {branch}"));
    lab.ok(format!("vm create app/{branch} --disk-size 32M --image {image}"));
    lab.check_root_disk(branch);
}

/// What `debugfs` says of a path.
fn stat(lab: &Lab, branch: &str, path: &str) -> String {
    lab.sh(".", &format!("/sbin/debugfs -R 'stat {path}' {branch}.img 2>&1 | tr -s ' '"))
}

for_each_user! {
    fn container_images_keep_owners_and_apply_whiteouts() {
        let lab = Lab::new("");
        let images = Images::new(&lab);
        lab.sh(".", "tar -czf layout.tgz -C layout .");
        let pulled = format!("{}/team/app:v1", images.registry);
        for (branch, image) in [("layout", "./layout"), ("packed", "layout.tgz"), ("saved", "saved.tar"), ("pulled", &pulled)] {
            create(&lab, branch, image);
            let cat = |path: &str| lab.run(["cat", "--root-disk", &format!("app/{branch}/{path}")]);
            assert_eq!(["etc/version", "opaque/new", "usr/lib/through-link"].map(|path| cat(path).ok()), ["new"; 3]);
            assert_eq!(["etc/deleted/deep", "opaque/old", "etc/.wh.deleted"].map(|path| cat(path).status), [1; 3]);
            let wanted = [
                ("/usr/su", ["Mode: 04755", "User: 0 Group: 0", "Links: 2", "user.note (4) = \"kept\""]),
                ("\"/home/a \"\"b\"\"\"", ["Mode: 0000", "User: 70000", "Group: 42", "Size: 7"]),
                ("/dev/null", ["character special", "Mode: 0666", "01:03", "User: 0"]),
            ];
            for (path, facts) in wanted {
                let shown = stat(&lab, branch, path);
                assert!(facts.iter().all(|fact| shown.contains(fact)), "{shown}");
            }
        }
    }

    fn folders_tars_and_ext4_images_become_root_disks() {
        let lab = Lab::new("");
        let _images = Images::new(&lab);
        lab.sh(".", "mkdir -p folder/etc; printf old >folder/etc/version");
        for (branch, image) in [("tar", "root.tar.gz"), ("folder", "folder"), ("ext", "tar.img")] {
            create(&lab, branch, image);
            assert_eq!(lab.ok(format!("cat --root-disk app/{branch}/etc/version")), "old");
            assert!(stat(&lab, branch, "/etc/version").contains("User: 0 Group: 0"));
        }
        lab.ok("vm create app --image tar.img --disk-size 64M");
        assert_eq!(lab.machine("main")["disk_bytes"], 64 << 20);
    }
}

#[test]
fn a_pull_uses_each_kind_of_docker_login_and_waits_for_a_busy_registry() {
    let lab = Lab::new("");
    let images = Images::new(&lab);
    let helpers = r#"helper() { printf '#!/bin/sh\n%s\n' "grep -q 127.0.0.1; echo '$2'; exit $3" >docker-credential-$1; }
        helper word '{"Username": "me", "Secret": "word"}' 0; helper token '{"Username": "<token>", "Secret": "identity"}' 0
        helper locked 'the keyring is locked' 1; chmod +x docker-credential-*"#;
    lab.sh(".", helpers);
    let pull = |name: &str, config: &str| {
        let script = format!(
            "echo '{config}' >config.json; export DOCKER_CONFIG=$PWD PATH=$PWD:$PATH
             ramet vm create app --disk-size 32M --image HOST/team/{name}:v1 >&2
             ramet cat --root-disk app/main/etc/version; ramet vm remove app/main >&2"
        );
        lab.try_sh(".", &script.replace("HOST", &images.registry))
    };
    for config in [
        r#"{"auths": {"HOST": {"auth": "bWU6d29yZA=="}}}"#,
        r#"{"auths": {"https://HOST": {"username": "me", "password": "word"}}}"#,
        r#"{"auths": {"HOST": {"auth": "bWU6", "identitytoken": "identity"}}}"#,
        r#"{"auths": {"HOST": {}}, "credsStore": "word"}"#,
        r#"{"credsStore": "locked", "credHelpers": {"HOST": "token"}}"#,
    ] {
        assert_eq!(pull("private", config).ok(), "new", "{config}");
    }
    let locked = r#"{"credsStore": "locked"}"#;
    pull("private", locked)
        .says(1, &["docker-credential-locked says the keyring is locked", "docker login"]);
    pull("private", r#"{"auths": {"HOST": {"auth": "bWU6"}}}"#).says(1, &["with the saved login"]);
    assert_eq!(pull("busy", locked).ok(), "new");
    pull("full", "{}").says(1, &["429", "try again later"]);
}

#[test]
fn bad_images_are_refused_and_leave_no_machine() {
    let lab = Lab::new("");
    let images = Images::new(&lab);
    lab.sh(".", "head -c 200 root.tar.gz >cut.tar.gz; echo text >note; cp -r layout forged; for blob in forged/blobs/*/*; do echo >>$blob; done");
    let refusals = [
        ("--image ./missing", "does not exist"),
        ("--image cut.tar.gz", "ends too early"),
        ("--image several.tar", "several images: a:1, b:2"),
        ("--image several", "several images: a, b"),
        ("--image note", "cannot use the image"),
        ("--image climbing.tar", "climbs out"),
        ("--image deep.tar", "too long a path"),
        ("--image forged", "does not match its digest"),
        (&format!("--image {}/team/app:v2", images.registry), "does not offer team/app"),
        ("--disk-size 1M", "--disk-size"),
        ("--kernel note", "is not Linux"),
        ("--memory 512", "128 MiB"),
        ("--share app/main:/workspace/x", "cannot be mounted"),
        ("--share app/nothing:/x", "nothing"),
        ("--hypervisor qemu --jail", "no jailer"),
    ];
    for (flags, complaint) in refusals {
        lab.fails(format!("vm create app {flags}")).says(1, &[complaint]);
    }
    assert!(lab.names("vm list").is_empty());

    // A symlink leads to that path inside the image, never on the host.
    lab.ok("vm create app --disk-size 32M --image linking.tar");
    assert!(!lab.dir().join("escaped").exists());
    assert_eq!(lab.ok("cat --root-disk app/main/out/escaped"), "x");
    lab.fails("vm create app").says(1, &["has a machine already"]);
}

#[test]
fn a_root_disk_is_read_by_commands_and_by_keys_that_are_granted_it() {
    let lab = Lab::new("");
    let _images = Images::new(&lab);
    lab.create("--disk-size 32M --image saved.tar");
    lab.ok("checkpoint app frozen");
    lab.ok("vm remove app/main");
    lab.fails("ls --root-disk app/main").says(1, &["no machine"]);
    assert_eq!(lab.sh(".", "ramet ls --root-disk app/frozen/etc | grep -c version"), "1\n");
    lab.sh(".", "ramet cp --root-disk app/frozen/usr ./usr; ramet cp --root-disk app/frozen/etc/version ./v");
    assert_eq!(lab.sh(".", "cat usr/su usr/lib/through-link v"), "sunewnew");
    assert_eq!(lab.sh(lab.path("app/frozen"), "ls -A"), "");
    lab.sh(".", "ramet cp --root-disk app/frozen/usr app/main; ramet cp --root-disk app/frozen/etc/version app/main/v");
    assert_eq!(lab.sh(lab.path("app/main"), "cat usr/su usr/lib/through-link v"), "sunewnew");
    assert_eq!(lab.names("ls -R --root-disk app/frozen/usr"), lab.names("ls -R app/main/usr"));
    lab.fails("cat --root-disk app/frozen/etc").says(1, &["is a folder"]);
    lab.fails("cat --root-disk app/frozen/etc/none").says(1, &["ls --root-disk app/frozen/etc"]);
    lab.fails("cp --root-disk ./v app/main/etc").says(2, &["only out of"]);

    assert_eq!(lab.s3("-r 1-2 app--frozen--root/etc/version"), "ew");
    let listing = lab.s3("app--frozen--root?delimiter=%2F&list-type=2&prefix=usr%2F");
    assert!(
        ["<Key>usr/same</Key>", "<Key>usr/su</Key>", "<Prefix>usr/lib/</Prefix>"]
            .iter()
            .all(|item| listing.contains(item)),
        "{listing}"
    );
    lab.try_s3("", "-X PUT -d x app--frozen--root/etc/version").says(22, &["403"]);
    lab.try_s3("--scope app", "app--frozen--root/etc/version").says(22, &["403"]);
    assert_eq!(lab.try_s3("--scope app --root-disk", "app--frozen--root/etc/version").ok(), "new");
}

#[test]
fn status_and_doctor_name_the_hypervisor_and_its_isolation() {
    let lab = Lab::new("");
    lab.restart_with("RAMET_FIRECRACKER=/nothing");
    assert!(lab.ok("status").contains("qemu"));
    let machines = &lab.json("status")["machines"];
    assert!(
        ["emulation is no security boundary", "KVM"]
            .iter()
            .any(|words| machines["isolation"].as_str().unwrap().contains(words))
    );
    let said =
        lab.try_sh(".", "RAMET_FIRECRACKER=/nothing RAMET_QEMU=/nothing ramet doctor").stdout;
    assert!(
        said.contains("no hypervisor") && said.contains("apt install qemu-system-x86"),
        "{said}"
    );
}
