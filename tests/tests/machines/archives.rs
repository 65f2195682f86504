//! An archive gives the root disk that GNU tar would unpack from it, or is refused by name.

use ramet_tests::awkward::AWKWARD_TREE;

use crate::lab::Lab;

/// `same NAME` compares the machine made from the archive `NAME` with the folder `expected`. It reads the disk with
/// `fuse2fs`, which shares no code with Ramet, and shows whole seconds.
/// A folder that the archive does not list has the time of its unpacking.
const SAME: &str = r#"
    export LC_ALL=C PATH=$PATH:/sbin
    describe() (
        cd $1
        find . -mindepth 1 -name lost+found -prune -o -type d -newer ../start -printf '%p %m\n' \
            -o -type d -printf '%p %m %U:%G %Ts\n' -o -type l -printf '%p %U:%G %Ts %l\n' \
            -o -printf '%p %y %m %U:%G %Ts %n %s\n' | sort
        find . -type f -print0 | sort -z | xargs -0 cksum
        find . -type b,c -print0 | sort -z | xargs -0r stat -c '%n %t:%T'
        find . -type f,d -print0 | sort -z | xargs -0 getfattr -d -m - -e hex
    )
    same() {
        ramet vm create app --disk-size 64M --image $1; ramet vm export app disk.img; ramet vm remove app/main
        e2fsck -fn disk.img
        mkdir disk; fuse2fs -o ro disk.img disk
        describe expected > wanted; describe disk > found
        fusermount3 -u disk; rm -r disk disk.img expected
        diff -a wanted found || { echo "in $1"; exit 1; }
    }
    unpack() { mkdir expected; tar -C expected --numeric-owner --delay-directory-restore --xattrs --xattrs-include='*' -xpf $1; }
    touch -d '-2 seconds' start"#;

#[test]
fn an_image_of_cpythons_test_archive_is_what_gnu_tar_unpacks_as_root() {
    let archive =
        r#"cp "$(/usr/bin/python3 -c 'import test; print(test.__path__[0])')/testtar.tar" ."#;
    Lab::new("").sh(
        "",
        &format!("{SAME}; {archive}; unpack testtar.tar; same testtar.tar; grep -ac ^./gnu/ found"),
    );
}

#[test]
fn images_of_what_gnu_tar_and_bsdtar_write_are_what_gnu_tar_unpacks_as_root() {
    let lab = Lab::new("");
    // The capability has a line break among its bytes.
    let of_a_root = r#"mknod null c 1 3; ln null null-too; mknod disk b 259 300; chown -h 3000000:42 link $'line\nbreak'
        setfattr -n security.capability -v 0x010000020a000000000000000000000000000000 nothing
        mkdir $'a\nb'; echo in > $'a\nb/"c"'; chown -R 7:8 $'a\nb'; touch -d 2100-01-01 ./-dash
        find . -newermt '-1 hour' ! -name -dash -exec touch -hd '2020-02-02 02:02:02.5' {} +"#;
    lab.sh("", &format!("{AWKWARD_TREE}\n{of_a_root}"));
    let script = r#"
        tar -C source --format=gnu --sparse --label=backup -cjf gnu.tar.bz2 .
        tar -C source --format=gnu --sparse -g snapshot -cf incremental.tar .
        for version in 0.0 0.1 1.0; do
            tar -C source --format=pax --xattrs --sparse --sparse-version=$version --zstd -cf pax-$version.tar.zst .
        done
        bsdtar -C source -czf - . | cat > bsd.tar.gz
        for archive in *.tar *.tar.*; do unpack $archive; same $archive; done
        cp -a source expected; same ./source"#;
    lab.sh("", &format!("{SAME}\n{script}"));
    lab.ok("vm create app --disk-size 64M --image pax-1.0.tar.zst");
    // The low two bits count 2^32 seconds, and the others are 123,456,789 nanoseconds.
    lab.sh("", "ramet vm export app last.img; /sbin/debugfs -R 'stat plain' last.img | grep 'mtime: .*:1d6f3454'");
}

#[test]
fn a_root_is_found_in_any_archive_and_in_a_top_folder() {
    let lab = Lab::new("");
    let script = r#"mkdir -p top/rootfs/{etc,bin} only/opt/etc; echo 1 | tee top/rootfs/etc/version only/opt/etc/version
        touch top/metadata.yaml; truncate -s 100M top/rootfs/holes
        tar -SJcf deep.tar.xz top; rm top/rootfs/holes; bsdtar -C top -acf top.zip .; tar -C only -cf only.tar .
        for image in deep.tar.xz top.zip ./top only.tar; do
            ramet vm create app --disk-size 32M --image $image >&2; echo $(ramet ls --root-disk app/main); ramet vm remove app/main >&2
        done"#;
    let (holed, plain) = ("bin/ etc/ holes lost+found/\n", "bin/ etc/ lost+found/\n");
    assert!(lab.sh("", script).ends_with(&[holed, plain, plain, "lost+found/ opt/\n"].concat()));
}

#[test]
fn an_image_that_is_cut_short_or_ambiguous_is_refused() {
    let lab = Lab::new("");
    let script = r#"mkdir -p two/{amd64,arm64}/etc; echo 1 > two/amd64/etc/version; tar -cf two.tar two
        tar -C two/amd64 -c etc > whole.tar; head -c 512 whole.tar > between.tar
        /sbin/mke2fs -q -t ext4 cut.img 8M; truncate -s 4M cut.img"#;
    lab.sh("", script);
    for (image, cause) in [
        ("between.tar", "ends too early"),
        ("cut.img", "cut short"),
        ("two.tar", "two/amd64 and two/arm64"),
        ("./two", "amd64 and arm64"),
    ] {
        lab.fails(format!("vm create app --image {image}")).says(1, &[cause, "hint: "]);
    }
    assert!(lab.names("vm list").is_empty());
}
