//! A remote under `--key-file`.

use ramet_tests::{Bucket, Ramet};

use super::{DEADLINE, Directory, outlives_its_host, read, write};

impl Directory {
    /// The command that sets it, with flags that name files beside it.
    fn set(&self, flags: &str) -> String {
        format!(
            "remote set {} {}",
            self.url(),
            flags.replace('@', &format!("{}/", self.0.path().display()))
        )
    }
}

#[test]
fn every_ref_outlives_its_host_and_the_bucket_shows_nothing_of_it() {
    let bucket = Bucket::start(DEADLINE);
    let set = format!("remote set s3://team/x --key-file {}/key", bucket.home.dir().display());
    outlives_its_host(|ramet| drop(bucket.run(ramet, &set).ok()));
    assert_eq!(bucket.home.sh(".", "stat -c %a key"), "600\n");

    // The same search finds each word in a remote that is in the clear.
    let words = ["q7xw2kzv9jfh", "m3pd8ytr5gcb", "h6ns1lue4wqa", "z0vk5ibo8xje"];
    let found = |set: &str, prefix: &str| {
        let (ramet, [volume, branch, file, content]) = (Ramet::start(), words);
        bucket.run(&ramet, set).ok();
        ramet.sh("", &format!("ramet create {volume}; ramet branch {volume} {branch}; echo {content} >store.mnt/{volume}/{branch}/{file}; ramet sync"));
        bucket.s5cmd(&format!("cp s3://team/{prefix}/* {prefix}/"));
        let all = bucket.home.sh(
            prefix,
            r"find . -type f -print -exec cat {} \; -exec zstd -dcqq {} \; | tr -cd '[:print:]'",
        );
        words.map(|word| all.contains(word))
    };
    assert_eq!(found("remote set s3://team/plain", "plain"), [true; 4]);
    assert_eq!(found(&set, "x"), [false; 4]);
}

#[test]
fn a_wrong_or_missing_key_is_refused_and_a_key_is_replaced_without_the_data() {
    let (remote, first, second) = (Directory::new(), Ramet::start(), Ramet::start());
    let sh = |script| first.sh(remote.0.path(), script);
    assert!(
        first.run(remote.set("--key-file @one")).stderr.contains("a lost key is a lost bucket")
    );
    first.sh("", "ramet create app; echo kept >store.mnt/app/main/note; ramet sync; ramet stop");
    sh("openssl rand -hex 32 >other; echo password >word");
    second.fails(remote.set("")).says(1, &["is encrypted", "--key-file"]);
    second.fails(remote.set("--key-file @other")).says(1, &["not this remote's", "/other"]);
    second.fails(remote.set("--key-file @typo")).says(1, &["typo does not exist"]);
    second.fails(remote.set("--key-file @word")).says(2, &["word holds no key"]);
    second.fails("remote show").says(1, &["has no remote"]);

    // The key is lost, and a host that still has the remote makes up for that.
    let packs = sh("test ! -e typo; mv one lost; find remote/data/*/packs -type f | xargs md5sum");
    first.ok(remote.set("--new-key-file @two"));
    assert_eq!(sh("find remote/data/*/packs -type f | xargs md5sum"), packs);
    second.fails(remote.set("--key-file @lost")).says(1, &["not this remote's"]);
    sh(r"(printf '\357\273\277'; tr a-f A-F <two | sed 's/$/ \r/') >pasted");
    assert!(second.ok(remote.set("--key-file @pasted")).contains("encrypted"));
    assert_eq!(read(&second, "app/main/note"), "kept\n");

    sh("rm remote/ramet");
    for flags in ["", "--key-file @two"] {
        Ramet::start().fails(remote.set(flags)).says(1, &["lacks the object"]);
    }
    second.ok(remote.set("--key-file @two"));
    Ramet::start().ok(remote.set("--key-file @two"));

    let plain = Directory::new();
    plain.host().fails(plain.set("--key-file @late")).says(1, &["not encrypted"]);
}

#[test]
fn an_object_that_is_changed_or_swapped_is_never_read() {
    let (remote, writer) = (Directory::new(), Ramet::start());
    writer.ok(remote.set("--key-file @key"));
    for volume in ["one", "two"] {
        writer.ok(format!("create {volume}"));
        write(&writer, &format!("{volume}/main/note"), volume);
    }
    writer.sh("", "ramet sync; ramet stop");
    writer.sh(remote.0.path(), "cp -a remote sound");
    for harm in [
        "for pack in data/*/packs/*; do printf XXXX | dd of=$pack bs=1 seek=40 conv=notrunc status=none; done",
        "set -- data/*/packs/*; for pack; do cp $pack next; cp ${last:-${!#}} $pack; mv next last; last=last; done",
    ] {
        writer.sh(remote.0.path(), &format!("rm -r remote; cp -a sound remote; cd remote; {harm}"));
        let reader = Ramet::start();
        let refused = reader.try_sh(
            "",
            &format!("ramet {}; ramet cat one/main/note", remote.set("--key-file @key")),
        );
        refused.says(1, &["changed in the bucket, or swapped"]);
    }
}
