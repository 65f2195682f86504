//! A folder that is hard to copy.

/// A script that makes the folder `source`, enters it, and fills it with all that a folder can hold.
pub const AWKWARD_TREE: &str = r#"
    mkdir source && cd source
    long=$(printf 'n%.0s' {1..200})
    mkdir -p empty "deep/$long/$long" locked
    echo deep > "deep/$long/$long/$long"
    echo plain > plain && ln plain deep/hard && ln "deep/$long/$long/$long" long-hard
    touch nothing $'line\nbreak' $'not-utf8-\xff' 'é ü' ./-dash
    ln -s plain link && ln -s "/nowhere/$long" dangling && ln -s 'deep//./' odd-link
    mkfifo fifo
    head -c 3000000 /dev/urandom > large
    truncate -s 50M sparse all-hole
    for offset in {1..30}; do echo data | dd of=sparse bs=1M seek=$offset conv=notrunc status=none; done
    setfattr -n user.note -v 0x000a3dff0a plain && setfattr -n 'user.a=b%c' -v dir empty
    echo inside > locked/file && chmod 4750 large && chmod 400 locked/file && chmod 500 locked
    touch -d '2001-02-03 04:05:06.123456789' plain empty && touch -h -d 2002-01-01 link
    touch -d '1960-01-01' nothing"#;
