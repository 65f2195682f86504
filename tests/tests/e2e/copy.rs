//! `ls`, `cat` and `cp`, which need no mount, and the sizes in `list`.

use ramet_tests::Ramet;

/// A daemon with no mount, and a local folder `project` that is also in `app/main`.
fn unmounted() -> Ramet {
    let ramet = Ramet::unstarted();
    ramet.serve("--no-mount");
    ramet.sh(
        "",
        r#"mkdir -p project/src/empty; cd project; echo one > src/a; ln src/a hard; ln -s ./src//a soft
           head -c 3M /dev/urandom > large; chmod 750 large; touch -d 2001-02-03 src/a; echo long > src/$(printf %0200d 1)
           for n in $(seq 30); do echo $n | dd of=sparse bs=1M seek=$n status=none conv=notrunc; done; truncate -s 40M sparse
           cd ..; ramet create app; ramet cp -p ./project app/main"#,
    );
    ramet
}

#[test]
fn a_folder_goes_in_across_and_out_unchanged() {
    let ramet = unmounted();
    ramet.sh(
        "",
        r#"ramet create other; ramet cp -p app/main/project other/main/deep/er
           for round in 1 2; do ramet cp -p other/main/deep/er/. ./out; done
           diff -r --no-dereference project out
           describe() { (cd $1; stat -c '%n %a %h %Y' large hard src/a sparse); }
           diff <(describe project) <(describe out); test $(du -k out/sparse | cut -f1) -lt 1024
           ramet cat app/main/project/large | cmp - project/large"#,
    );
    assert_eq!(ramet.ok("ls app/main/project"), "hard\nlarge\nsoft\nsparse\nsrc/\n");
    assert!(ramet.ok("ls -lR app").contains("project/soft -> ./src//a"));
    assert_eq!(ramet.json("ls app/main/project/large")[0]["mode"], 0o750);
}

#[test]
fn a_terabyte_of_holes_goes_in_across_and_out() {
    let ramet = unmounted();
    let script = r#"mkdir in; truncate -s 1T in/huge; echo data | dd of=in/huge bs=1G seek=700 conv=notrunc status=none
        for round in 1 2; do ramet cp ./in/huge app/main/file; ramet cp ./in app/main; done >&2
        (ramet create other; ramet cp app/main/in other/main; ramet cp app/main/file ./file; ramet cp other/main/in ./out) >&2
        for copy in file out/huge; do
            test $(du -k $copy | cut -f1) -lt 1024; stat -c %s $copy; dd if=$copy bs=1 skip=700G count=5 status=none
        done"#;
    assert_eq!(ramet.sh("", script), "1099511627776\ndata\n".repeat(2));
}

#[test]
fn a_copy_lands_where_cp_would_put_it() {
    let ramet = unmounted();
    let script = r#"ramet cp ./project/hard app/main/renamed; ramet cp ./project/hard app/main/new/
        ramet cp app/main/project/src/empty app/main/new; ramet cp ./project/src/empty app/main/new
        echo piped | ramet cp - app/main/new/pipe; mkdir here; ramet cp app/main/new ./here
        ramet cp app/main/renamed ./here; ramet cp app/main/new/pipe ./here/new/hard"#;
    ramet.sh("", script);
    assert_eq!(ramet.ok("ls -R app/main/new"), "empty/\nhard\npipe\n");
    assert_eq!(
        ramet.sh("here", "cat renamed new/hard; ramet cp app/main/renamed -"),
        "one\npiped\none\n"
    );
}

#[test]
fn a_copy_out_leaves_out_each_name_of_a_special_file() {
    let ramet = unmounted();
    let script = "mkdir in; touch in/plain; mkfifo in/a; ln in/a in/b; ramet cp ./in app/main
                  ramet cp app/main/in ./out";
    ramet.sh("", script);
    assert_eq!(ramet.sh("", "ls out"), "plain\n");
}

#[test]
fn standard_input_takes_the_mode_of_the_file_that_it_replaces() {
    let ramet = unmounted();
    ramet.sh("", "echo new | ramet cp - app/main/project/large");
    assert_eq!(ramet.json("ls app/main/project/large")[0]["mode"], 0o750);
}

#[test]
fn copying_from_a_checkpoint_restores_one_path() {
    let ramet = unmounted();
    ramet.sh(
        "",
        "ramet checkpoint app start; for path in src/a src/extra other; do echo new | ramet cp - app/main/project/$path; done",
    );
    ramet.ok("cp app/start/project/src app/main/project/src");
    assert_eq!(ramet.ok("diff app"), "A  project/other\nA  project/src/extra\n");
    let restored = &ramet.json("ls app/main/project/src/a")[0];
    assert!(
        !restored["modified"].as_str().unwrap().starts_with("2001"),
        "a build tool must see it as new"
    );
    ramet.ok("cp --delete app/start/project/src app/main/project/src");
    assert_eq!(ramet.ok("diff app"), "A  project/other\n");
}

#[test]
fn list_counts_only_the_bytes_that_no_other_ref_holds() {
    let ramet = unmounted();
    let unique = || -> Vec<u64> {
        let refs = ramet.json("list app --branches");
        refs.as_array().unwrap().iter().map(|view| view["unique_bytes"].as_u64().unwrap()).collect()
    };
    assert!(unique()[0] > 3 << 20);
    ramet.ok("branch app try --count 2");
    ramet.ok("cp app/main/project/large app/try-1/shared");
    ramet.sh("", "head -c 1M /dev/urandom | ramet cp - app/try-2/own");
    assert_eq!(unique(), [0, 0, 1 << 20]);
    ramet.restart();
    ramet.ok("cp app/try-2/own app/try-2/twice");
    assert_eq!(unique(), [0, 0, 1 << 20]);
    ramet.ok("cp app/try-2/own app/main");
    assert_eq!(unique(), [0, 0, 0]);
}

#[test]
fn a_copy_that_cannot_work_says_why_and_changes_nothing() {
    let ramet = unmounted();
    ramet.sh("", "ramet checkpoint app start; mkdir -p clash/large trap outside; touch clash/a; mkfifo pipe; ln -s ../outside trap/src");
    ramet.fails("cp ./clash/. app/main/project").says(1, &["project/large is a file"]);
    ramet.fails("cp ./clash app/start").says(1, &["checkpoint"]);
    ramet.fails("cp ./missing app/main").says(1, &["./missing"]);
    ramet.fails("cp clash app/main").says(1, &["./NAME"]);
    ramet.fails("cp ./clash ./other").says(2, &["VOLUME/REF/PATH"]);
    ramet.fails("cp ./clash app/main/../x").says(2, &["`..`"]);
    ramet.fails("cp --delete ./clash/. app/main/").says(2, &["unset"]);
    ramet.fails("cp --delete app/start/ app/main/project").says(2, &["unset"]);
    ramet.fails("cp - app/main/new/").says(2, &["the file's name"]);
    ramet.fails("cp ./clash/a app/main/project/large/a").says(1, &["project/large is a file"]);
    ramet.fails("ls app/main/project/soft/a").says(1, &["project/soft is a symbolic link"]);
    ramet.fails("cp app/main/project/src ./trap").says(1, &["trap/src is a symbolic link"]);
    ramet.fails("cp app/main/project/large ./clash").says(1, &["clash/large is a folder"]);
    ramet.fails("cp app/main/project/large ./pipe").says(1, &["pipe is a special file"]);
    ramet.fails("cp app/main/project/. ./trap").says(1, &["outside"]);
    ramet.fails("cat app/main/project").says(1, &["is a folder"]);
    ramet.fails("cat app/main/project/soft").says(1, &["symbolic link to ./src//a"]);
    ramet.fails("cat app/main/project/none").says(1, &["app/main has no project/none"]);
    ramet.fails("cat app/project/large").says(1, &["as in app/main/project"]);
    ramet.fails("ls app//project").says(2, &["empty component"]);
    let (status, _) = ramet.api("PUT", "/v1/volumes/app/refs/main/archive?path=new", "no archive");
    assert_eq!(
        (status, ramet.ok("diff app").as_str(), ramet.sh("", "ls outside").as_str()),
        (422, "", "")
    );
}
