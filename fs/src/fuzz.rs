//! The parser of inodes, as a fuzzer wants it.

use ramet_store::Timestamp;
use ramet_store::fuzz::Format;

use crate::{Inode, NewInode, Version};

/// An inode. One that parses must make the round trip.
pub const INODE: Format = Format {
    samples: || {
        let inode = Inode::new(&NewInode::file(0o644), Timestamp::default(), Version([1; 16]));
        Ok(vec![Inode { size: 1 << 40, ..inode }.encode()])
    },
    parse: |input| {
        let inode = Inode::decode(input)?;
        assert_eq!(Inode::decode(&inode.encode())?, inode);
        Ok(())
    },
};
