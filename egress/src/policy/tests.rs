use ramet_fs::{Files, NewBranches, NewCheckpoint, Workspaces};
use ramet_store::Store;

use super::Verdict::{Allow, Deny, Safe};
use super::*;

struct Fixture {
    rules: Rules,
    main: Files,
    workspaces: std::sync::Arc<Workspaces>,
    directory: tempfile::TempDir,
}

impl Fixture {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let workspaces = Workspaces::new(Store::open_dir(directory.path()).unwrap());
        let rules =
            Rules::load(directory.path().join("rules"), workspaces.store().clone()).unwrap();
        Self { rules, main: workspaces.create_volume("app").unwrap(), workspaces, directory }
    }

    fn set(&self, branch: Option<&Files>, verdict: Verdict, hosts: &str) {
        let volume = Scope::Volume(self.main.volume());
        let scope = branch.map_or(volume, |files| Scope::Branch(files.reference()));
        let patterns: Vec<_> = hosts.split(' ').map(|host| host.parse().unwrap()).collect();
        self.rules.set(scope, &patterns, verdict).unwrap();
    }

    fn fork(&self, source: &str, name: &str) -> Files {
        let source = self.workspaces.files("app", source).unwrap();
        let new = NewBranches { names: vec![name.into()], ..Default::default() };
        self.workspaces.branch(&source, &new).unwrap();
        self.workspaces.files("app", name).unwrap()
    }

    #[track_caller]
    fn expect(&self, branch: &Files, verdict: Verdict, targets: &str) {
        self.rules.inherit(branch.volume()).unwrap();
        for target in targets.split(' ') {
            let policy = self.rules.policy(branch.reference());
            assert_eq!(policy.verdict(&Target::parse(target, 443).unwrap()), verdict, "{target}");
        }
    }
}

#[test]
fn a_pattern_admits_its_hosts_and_no_lookalike() {
    let f = Fixture::new();
    f.expect(&f.main, Deny, "example.com");
    f.set(None, Allow, "Example.COM *.example.org example.net:8443");
    f.expect(&f.main, Allow, "example.com EXAMPLE.com.:80 a.b.example.org example.net:8443");
    f.expect(&f.main, Deny, "example.com:22 a.example.com example.com.test example.net");
    f.expect(&f.main, Deny, "example.org badexample.org a.example.org:8080");
}

#[test]
fn a_denial_closes_all_that_it_names_and_outlasts_a_wider_allowance() {
    let f = Fixture::new();
    f.set(None, Safe, "model.a.test");
    f.set(None, Allow, "*.a.test *.a.test:81 x.b.test x.c.test");
    f.set(Some(&f.main), Allow, "own.b.test *.d.test");
    f.set(None, Deny, "bad.a.test *.b.test *.c.test:80 x.d.test");
    f.set(None, Allow, "*.a.test");
    f.expect(&f.main, Deny, "bad.a.test bad.a.test:81 x.b.test own.b.test x.c.test:80 x.d.test");
    f.expect(&f.main, Allow, "good.a.test x.c.test y.d.test");
    f.expect(&f.main, Safe, "model.a.test");
    f.set(None, Allow, "bad.a.test x.c.test");
    f.expect(&f.main, Allow, "bad.a.test x.c.test:80");
}

#[test]
fn forks_inherit_rules_and_nothing_revives_one() {
    let mut f = Fixture::new();
    f.set(None, Allow, "all.test");
    f.set(Some(&f.main), Allow, "kept.test revoked.test");
    let old = NewCheckpoint { name: Some("old".into()), ..Default::default() };
    f.workspaces.checkpoint(&f.main, &old).unwrap();
    f.set(Some(&f.main), Deny, "revoked.test");
    f.workspaces.rollback(&f.main, Some("old")).unwrap();
    let fork = f.fork("old", "try");
    f.workspaces.delete_refs(f.main.volume(), &["old".into()]).unwrap();
    f.set(Some(&f.main), Allow, "later.test");
    f.expect(&fork, Deny, "later.test");
    f.rules = Rules::load(f.directory.path().join("rules"), f.workspaces.store().clone()).unwrap();
    for branch in [&f.main, &fork] {
        f.expect(branch, Allow, "all.test kept.test");
        f.expect(branch, Deny, "revoked.test");
    }
    f.set(Some(&fork), Allow, "own.test");
    f.set(Some(&fork), Deny, "all.test");
    f.expect(&fork, Deny, "all.test");
    f.expect(&f.main, Deny, "own.test");
    f.workspaces.delete_refs(f.main.volume(), &["try".into()]).unwrap();
    f.expect(&f.fork("main", "try"), Deny, "own.test");
}

#[test]
fn an_address_that_is_not_public_is_admitted_only_if_it_is_listed() {
    let f = Fixture::new();
    f.set(None, Allow, "*.test 10.0.0.7 [fd00::7]:443");
    let policy = f.rules.policy(f.main.reference());
    let admits = |ip: &str| policy.admits(std::net::SocketAddr::new(ip.parse().unwrap(), 443));
    let refused = "127.0.0.1 127.9.9.9 0.0.0.0 10.0.0.8 172.16.0.1 192.168.1.1 169.254.1.1 \
        100.64.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00::8 ff02::1 ::ffff:127.0.0.1 \
        ::127.0.0.1 64:ff9b::10.0.0.8 2002:7f00:1:: 2001::1";
    refused.split(' ').for_each(|ip| assert!(!admits(ip), "{ip}"));
    let admitted = "10.0.0.7 ::ffff:10.0.0.7 fd00::7 11.0.0.1 172.32.0.1 2600::1 64:ff9b::11.0.0.1";
    admitted.split(' ').for_each(|ip| assert!(admits(ip), "{ip}"));
    assert!(!policy.admits("10.0.0.7:22".parse().unwrap()));
    for spelling in ["2130706433", "0x7f.1", "0177.0.0.1", "[::ffff:7f00:1]"] {
        assert_eq!(Target::parse(spelling, 80).unwrap().host, "127.0.0.1");
    }
}

#[test]
fn a_list_reads_the_same_however_it_was_typed_and_saved() {
    let text = "\u{feff}# Packages\r\n\r\n  Index.Example.COM. # the index\r\n\
        HTTPS://me:pw@git.example.com:8443/a.git?x=1,other.test\r- \"*.example.org\",bücher.test;\n\
        // again\nindex.example.com\n::1";
    let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &wide] {
        let hosts: Vec<_> = parse_list(bytes).unwrap().iter().map(Pattern::to_string).collect();
        let expected =
            "index.example.com git.example.com:8443 *.example.org xn--bcher-kva.test [::1]";
        assert_eq!(hosts.join(" "), expected);
    }
}

#[test]
fn a_line_that_may_mean_something_else_is_refused_by_its_number() {
    let lines = "Allowed hosts|a.test 443|127.0.0.1 a.test|10.0.0.0/8|*|a.*.test|.a.test|a.test:0|\
        a.test:http|ssh://a.test|010.0.0.1|*.10.0.0.1|0.0.0.0|https://me:hunter2@a..test";
    for line in lines.split('|') {
        let error = parse_list(format!("a.test\r\n{line}").as_bytes()).expect_err(line).to_string();
        assert!(error.starts_with("line 2: ") && !error.contains("hunter2"), "{error}");
    }
}
