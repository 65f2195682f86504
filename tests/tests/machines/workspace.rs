//! `/workspace` and shares.

use std::fs;

use crate::lab::Lab;

pub fn the_workspace_is_the_branch_across_forks_and_restores(lab: &Lab) {
    lab.sh(".", "ramet create data; ramet create models; echo weights >store.mnt/models/main/w");
    lab.sh(".", "ramet create notes; printf old >store.mnt/notes/main/n");
    // In this image `/usr/bin` is a symlink.
    lab.create("--share data/main:/data --share models/main:/opt/models:ro --share notes/main:/usr/bin/notes");
    let put = |key: &str, text: &str| {
        lab.s3(&format!("-X PUT -H content-type:text/plain -d {text} {key}"))
    };
    let on_host = |path: &str| fs::read_to_string(lab.path(path)).unwrap();

    // Each step leaves something in the guest's cache that the next contradicts.
    lab.inside("main", "test ! -e in/task");
    put("app/in/task", "first");
    assert_eq!(lab.inside("main", "cat in/task; ls in"), "firsttask");
    put("app/in/task", "second");
    fs::write(lab.path("app/main/in/more"), "!").unwrap();
    assert_eq!(
        lab.inside("main", "cat in/task in/more; echo made >out; ln -s out link; chmod 750 out"),
        "second!"
    );
    assert_eq!((lab.s3("app/out"), on_host("app/main/link")), ("made\n".into(), "made\n".into()));

    assert_eq!(lab.inside("main", "cat /opt/models/w; echo one >/data/log"), "weights");
    lab.try_in("main", "echo x >/opt/models/w").says(1, &["Read-only"]);
    // The guest's root can change its own mount's flags. The host still refuses.
    assert_ne!(
        lab.try_in("main", "mount -o remount,rw /opt/models; echo x >/opt/models/w").status,
        0
    );
    assert_eq!(on_host("models/main/w"), "weights\n");

    // A process that lives in the workspace, with files open there and in a share, and one open but unlinked.
    let holder = r#"mkfifo /dev/shm/go /dev/shm/done; echo nameless >gone; test ! -e in/later
        (cd in; exec 3<../gone 4<more 5</bin/notes/n; rm ../gone; cat more /bin/notes/n >/dev/null
         echo >/dev/shm/done; read _ </dev/shm/go
         { cat <&3; cat task - later <&4; /bin/pwd -P; cat <&5; } >/dev/shm/done 2>&1) &
        cat /dev/shm/done"#;
    lab.inside("main", holder);
    lab.ok("branch app try --count 2");
    put("app--try-1/in/task", "third");
    put("app--try-1/in/later", "late");
    lab.sh(lab.path("app/try-1"), "printf '?' | dd of=in/more conv=notrunc; rm out");
    lab.sh(lab.path("notes/main"), "printf new | dd of=n conv=notrunc");
    lab.restart();
    let release = "echo >/dev/shm/go; cat /dev/shm/done";
    assert_eq!(lab.inside("try-1", release), "nameless\nthird?late/workspace/in\nnew");
    assert_eq!(lab.inside("try-1", "ls"), "in\nlink");
    assert!(lab.inside("try-2", release).starts_with("nameless\nsecond!"));

    lab.inside("try-1", "echo mine >only; echo two >>/data/log");
    assert_eq!(
        lab.inside("try-2", "test ! -e only; echo three >>/data/log; cat /data/log"),
        "one\ntwo\nthree"
    );
    assert_eq!(lab.inside("main", "test ! -e only; cat /data/log"), "one\ntwo\nthree");
    assert_eq!(lab.s3("app--try-1/only"), "mine\n");

    lab.ok("vm suspend app/try-2");
    lab.ok("delete data --yes");
    lab.try_in("try-2", "ls in; cat /data/other")
        .says(1, &["data/main has been deleted", "/data/other"]);
    lab.ok("checkpoint app/try-2");
}
