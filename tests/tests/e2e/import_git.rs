//! Importing git checkouts whose repository is, in part, somewhere else.

use ramet_tests::Ramet;

/// The repository `repo`, with the submodule `sub`, which has one of its own, and the linked worktree `linked`.
fn checkouts() -> Ramet {
    let ramet = Ramet::start();
    let script = r#"git() { command git -c protocol.file.allow=always "$@"; }
        for name in inner sub repo; do
            git init -qb main host/$name; echo $name > host/$name/file
            test $name = inner || git -C host/$name submodule -q add "$PWD/host/$last"
            git -C host/$name add -A; git -C host/$name commit -qm first; last=$name
        done
        cd host/repo; git worktree add -q ../linked; git pack-refs --all
        git submodule -q update --init --recursive; git -C ../linked submodule -q update --init --recursive
        echo staged > ../linked/file; git -C ../linked add file"#;
    ramet.sh("", script);
    ramet
}

/// Commits in each of `checkouts` under `copy`, with the host's files out of the way and then with them back.
#[track_caller]
fn stands_alone(ramet: &Ramet, copy: &str, checkouts: &str) {
    let script = format!(
        r#"state() {{ find host -printf '%p %s %T@\n' | sort; }}
           work() {{
               for checkout in {checkouts}; do (
                   cd store.mnt/{copy}/$checkout; echo more >> file; git commit -qam more; git gc -q; git fsck >&2
                   test "$(git rev-parse --show-toplevel)" = "$(pwd -P)"
                   if git worktree list | grep /host/; then exit 1; fi
               ); done
           }}
           mv host away; work; mv away host
           before=$(state); work; test "$(state)" = "$before""#
    );
    ramet.sh("", &script);
}

#[test]
fn a_linked_worktree_or_a_submodule_gets_a_repository_of_its_own() {
    let ramet = checkouts();
    let status =
        |dir: &str| ramet.sh(dir, "git status -sb; git log --all --oneline; git ls-files -s");
    for (volume, source, checkouts) in
        [("one", "linked", ". sub sub/inner"), ("two", "repo/sub", ". inner")]
    {
        ramet
            .run(format!("create {volume} --from host/{source}"))
            .says(0, &["a copy of its repository"]);
        assert_eq!(status(&format!("store.mnt/{volume}/main")), status(&format!("host/{source}")));
        stands_alone(&ramet, &format!("{volume}/main"), checkouts);
    }
    ramet.sh("", "ramet create app; ramet cp ./host/linked app/main/deep/er");
    stands_alone(&ramet, "app/main/deep/er", ". sub");

    ramet.sh("host", "git clone -q --bare inner bare; git -C bare worktree add -q ../of-bare");
    ramet.ok("create bare --from host/of-bare");
    stands_alone(&ramet, "bare/main", ".");
}

#[test]
fn a_repository_keeps_the_worktrees_inside_it_and_forgets_the_others() {
    let ramet = checkouts();
    ramet.sh("", "tar -C host/repo -c . | ramet create packed --from -");
    stands_alone(&ramet, "packed/main", ". sub sub/inner");
    ramet.sh("store.mnt/packed/main", "git checkout -q linked");

    let absolute = r#"git worktree add -q nested; echo nested >> .git/info/exclude; git config core.worktree "$PWD"
        echo "gitdir: $PWD/.git/modules/sub" > sub/.git; git -C sub config core.worktree "$PWD/sub""#;
    ramet.sh("host/repo", absolute);
    ramet.sh("", "ramet create app --from host/repo; ramet branch app try");
    stands_alone(&ramet, "app/try", "nested . sub");
    let subject = |dir: &str| ramet.sh(dir, "git log -1 --format=%s nested --");
    assert_eq!(
        [subject("store.mnt/app/try"), subject("store.mnt/app/main")],
        ["more\n", "first\n"]
    );
}

#[test]
fn what_cannot_stand_alone_is_refused_with_the_way_out() {
    let ramet = checkouts();
    let script = r#"git clone -q --shared inner shared; git init -q --separate-git-dir apart.git apart
        mkdir stranger link; cp linked/.git stranger; ln -s "$PWD/repo/.git" link
        for name in linked repo/sub shared; do tar -C $name -cf ${name#*/}.tar .; done"#;
    ramet.sh("host", script);
    ramet.ok("create app");
    for (source, way_out) in [
        ("linked.tar", "git clone"),
        ("sub.tar", "git clone"),
        ("apart", "git clone"),
        ("stranger", "git clone"),
        ("link", "git clone"),
        ("shared", "git repack -a -d"),
        ("shared.tar", "git repack -a -d"),
    ] {
        ramet
            .fails(format!("create new --from host/{source}"))
            .says(1, &["outside the volume", way_out]);
    }
    ramet.fails("cp ./host/shared app/main").says(1, &["alternates"]);
    assert_eq!((ramet.names("list"), ramet.ok("ls app/main")), (vec!["app".into()], String::new()));

    ramet.sh("host/shared", "git repack -qa -d; rm .git/objects/info/alternates");
    ramet.ok("create new --from host/shared");
    stands_alone(&ramet, "new/main", ".");
}
