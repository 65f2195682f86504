//! `diff`: its list, its counts and its patch.

use ramet_tests::Ramet;

/// A volume `app` whose `main` was filled by `script`, and a fork of it, `try`.
pub fn forked(script: &str) -> Ramet {
    let ramet = Ramet::start();
    ramet.ok("create app");
    ramet.sh(ramet.path("app/main"), script);
    ramet.ok("branch app try");
    ramet
}

#[test]
fn diff_lists_what_was_added_changed_removed_and_renamed() {
    let ramet = forked(
        "mkdir -p src/deep old; seq 9 | tee edit gone same mode moved old/a old/b src/deep/x > touched",
    );
    assert_eq!(ramet.ok("diff app/try --exit-code"), "");
    ramet.sh(
        ramet.path("app/try"),
        "sed -i 's/5/five\\nsix/' edit; rm gone; seq 9 > same; chmod +x mode; touch touched
         mv moved src/here; mv old new; echo more >> new/b; mkdir empty; head -c 9 /dev/zero > src/deep/bin",
    );
    assert_eq!(
        ramet.ok("diff app/try"),
        "M  edit\nA  empty/\nD  gone\nM  mode\nR  old/ -> new/\nRM old/b -> new/b\nA  src/deep/bin\nR  moved -> src/here\n"
    );
    let listed = |command: &str| ramet.ok(command).split("(left out").next().unwrap().to_owned();
    assert_eq!(
        listed("diff app/try --stat -- edit gone src/deep"),
        "edit          +2 -1\ngone          +0 -9\nsrc/deep/bin  binary\n3 paths changed, +2 -10\n"
    );
    assert_eq!(listed("diff app/try --path src --exclude b?n"), "A  src/here\n");
    assert_eq!(listed("diff app/main try --path gone"), "A  gone\n");
    assert_eq!(ramet.run("diff app/try --exit-code").status, 1);
    assert_eq!(ramet.run("diff app/try --exit-code --patch --path same").status, 0);
    assert_eq!(ramet.json("diff app/try --path new --path old")["changes"][0]["from"], "old");
    ramet.fails(["diff", "app/try", "--path", ""]).says(2, &["empty"]);
    ramet.fails("diff app/try nothing").says(1, &["no branch or checkpoint nothing", "--path"]);
    ramet.sh(ramet.path("app/try"), "truncate -s 100T vast");
    ramet.fails("diff app/try --patch").says(1, &["vast is over 1 GiB", "--exclude"]);
}

#[test]
fn what_git_ignores_is_named_by_its_folder() {
    let ramet = forked(
        "mkdir -p .git lib gone; printf 'build/\\n*.log\\n' > .gitignore; echo '!keep.log' > lib/.gitignore
         echo tmp > gone/.gitignore; touch gone/tmp",
    );
    ramet.sh(
        ramet.path("app/try"),
        "mkdir -p build/a; touch build/a/o .git/index x.log lib/y.log lib/keep.log lib/build; rm -r gone",
    );
    assert_eq!(
        ramet.ok("diff app/try"),
        "D  gone/.gitignore\nA  lib/build\nA  lib/keep.log\n\
         (folded .git/: 1 file, 0 B)\n(folded build/: 1 file, 0 B)\n(folded gone/tmp: 0 B)\n(folded lib/y.log: 0 B)\n(folded x.log: 0 B)\n"
    );
    assert_eq!(ramet.ok("diff app/try --all").lines().count(), 8);
    ramet.sh(ramet.path("app/try"), "echo '*' > .gitignore");
    assert!(ramet.ok("diff app/try").starts_with("M  .gitignore\n"));
}

#[test]
fn odd_names_print_safely_and_can_be_named_again() {
    let ramet = forked("true");
    ramet.sh(
        ramet.path("app/try"),
        r#"for name in $'a\e[2J' $'b\nA  fake' $'c\xff' $'d\xe2\x80\xae' '"e"' 'f [1]'; do echo odd > "$name"; done"#,
    );
    let names = [
        r#""\"e\"""#,
        r#""a\033[2J""#,
        r#""b\nA  fake""#,
        r#""c\377""#,
        r#""d\342\200\256""#,
        "f [1]",
    ];
    assert_eq!(ramet.ok("diff app/try"), names.map(|name| format!("A  {name}\n")).concat());
    assert_eq!(ramet.ok("ls app/try"), names.map(|name| format!("{name}\n")).concat());
    let script = r#"ramet cat app/try/$'c\xff' 'app/try/"e"'; ramet diff app/try -- 'f [1]' | grep -v '^(left out'"#;
    assert_eq!(ramet.sh("", script), "odd\nodd\nA  f [1]\n");
}

#[test]
fn git_apply_turns_the_base_into_the_branch() {
    let ramet = forked(
        r#"mkdir -p dir/sub to-file .git; seq 1000 | tee long moved edited dir/sub/a to-dir to-link to-file/x > 'with space'
           printf 'no newline' > tail; touch empty-gone emptied; echo text | tee emptied > run.sh
           head -c 300000 /dev/urandom | tee binary binary-moved > binary-gone; ln -s long link; ln -s dir link-to-dir"#,
    );
    ramet.sh(
        ramet.path("app/try"),
        r#"sed -i '1d;5s/$/x/;400,420d;700a new' long; echo last >> long; sed -i '1i first' 'with space'
           mv moved $'odd \e"name\xff'; mv edited renamed; echo more >> renamed; mv dir folder; chmod +x run.sh folder/sub/a
           printf ' at all\r\n\xff' >> tail; rm empty-gone binary-gone; touch empty-new .git/index; : > emptied
           head -c 99 /dev/urandom >> binary; mv binary-moved blob; head -c 5 /dev/zero | tee -a blob > binary-new
           rm -r to-file to-dir to-link link-to-dir; echo file > to-file; mkdir to-dir link-to-dir
           echo in | tee to-dir/in > link-to-dir/in; ln -s tail to-link; ln -sf tail link"#,
    );
    ramet.sh(
        "",
        r#"cp -a store.mnt/app/main copy; rm -r copy/.git; cd copy
           ramet diff app/try --patch --all | git apply --whitespace=nowarn
           diff -r --no-dereference -x .git . ../store.mnt/app/try; test -x run.sh -a -x folder/sub/a"#,
    );
}
