//! Copies of objects that a push has replaced, for the refs that still point to them.
//!
//! A checkpoint cannot change, so a copy is found by the object's id: it is the file `kept/ID` of a
//! host's scratch tree, which the remote carries to the other hosts.

use std::collections::HashSet;
use std::sync::Arc;

use ramet_store::{Error as StoreError, ForeignObject, ObjectId, Volume};

use super::{Upstream, get_range, url};
use crate::{Entry, Error, Ino, NewInode, Result, Tree, Workspaces};

const FOLDER: &[u8] = b"kept";
const REQUEST_BYTES: u32 = 8 << 20;

fn name(id: ObjectId) -> Vec<u8> {
    format!("{:032x}", u128::from_be_bytes(id)).into_bytes()
}

/// The folder of copies of each host that has one.
pub(super) struct Copies(Vec<(Tree, Ino)>);

impl Copies {
    pub fn of(volume: &Arc<Volume>) -> Result<Self> {
        let mut folders = Vec::new();
        let own = volume.scratch()?.snapshot()?;
        for tree in [own].into_iter().chain(volume.foreign_scratches()).map(Tree) {
            folders.extend(tree.lookup(Ino::ROOT, FOLDER)?.map(|folder| (tree, folder.ino)));
        }
        Ok(Self(folders))
    }

    pub fn find(&self, id: ObjectId) -> Result<Option<(&Tree, Ino)>> {
        for (tree, folder) in &self.0 {
            if let Some(copy) = tree.lookup(*folder, &name(id))? {
                return Ok(Some((tree, copy.ino)));
            }
        }
        Ok(None)
    }
}

/// Reads from an object's copy. False if it has none.
pub(super) fn read(
    volume: &Arc<Volume>,
    object: &ForeignObject,
    offset: u64,
    out: &mut [u8],
) -> ramet_store::Result<bool> {
    let mut read = || -> Result<bool> {
        let copies = Copies::of(volume)?;
        let Some((tree, ino)) = copies.find(object.id())? else { return Ok(false) };
        match tree.read_into(ino, offset, out)? == out.len() {
            true => Ok(true),
            false => Err(Error::Invalid("it is cut short")),
        }
    };
    read().map_err(|error| match error {
        Error::Store(error) => error,
        other => StoreError::damaged(format!("the copy of the object {:?}: {other}", object.key)),
    })
}

impl Workspaces {
    /// Copies an object into the volume, whole or not at all. It does not sync.
    pub(super) fn keep(
        &self,
        volume: &Arc<Volume>,
        bucket: &dyn Upstream,
        object: &ForeignObject,
    ) -> Result<()> {
        let scratch = self.scratch(volume)?;
        let mut copy = scratch.stage(NewInode::file(0o400))?;
        while copy.size() < object.size {
            let range = copy.size()..object.size.min(copy.size() + u64::from(REQUEST_BYTES));
            copy.append(&get_range(bucket, object, range)?.ok_or_else(|| object.changed())?)?;
        }
        scratch.edit(|edit| {
            let folder = edit.ensure_directory(Ino::ROOT, FOLDER, NewInode::directory(0o700))?;
            edit.replace(copy.ino(), folder, &name(object.id())).map(drop)
        })
    }

    /// Removes this host's copies that no ref needs. Another host may have refs that this one
    /// cannot see yet, so while there is one they all stay.
    pub(crate) fn release_kept(&self, volume: &Arc<Volume>) -> Result<()> {
        if url(volume)?.is_none() || volume.is_shared() {
            return Ok(());
        }
        let turn = self.upstreams.turn(volume);
        let Some(_turn) = turn.try_lock() else { return Ok(()) };
        let scratch = self.scratch(volume)?;
        let tree = scratch.tree()?;
        let Some(folder) = tree.lookup(Ino::ROOT, FOLDER)? else { return Ok(()) };
        let needed: HashSet<_> = volume.foreign_objects()?.into_iter().map(name).collect();
        let mut unused = tree.entries(folder.ino, b"").collect::<Result<Vec<_>>>()?;
        unused.retain(|copy| !needed.contains(&copy.name));
        // Until the remote has learnt that a ref is gone, a new host can still fork it.
        let is_alone = || {
            self.store().remote().is_none() || (volume.exchange().is_ok() && !volume.is_shared())
        };
        if unused.is_empty() || !is_alone() {
            return Ok(());
        }
        let remove =
            |copy: &Entry| scratch.edit_freeing(|edit| edit.unlink(folder.ino, &copy.name));
        unused.iter().try_for_each(remove)
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use ramet_store::Store;

    use super::*;
    use crate::upstream::Listed;

    /// Gives these bytes for any range.
    struct Answering(&'static [u8]);

    impl Upstream for Answering {
        fn get(&self, _: &ForeignObject, _: Range<u64>) -> ramet_store::Result<Option<Vec<u8>>> {
            Ok(Some(self.0.to_vec()))
        }

        fn list(&self) -> ramet_store::Result<Vec<Listed>> {
            unreachable!()
        }

        fn head(&self, _: &str) -> ramet_store::Result<Option<ForeignObject>> {
            unreachable!()
        }

        fn put(
            &self,
            _: &str,
            _: Option<&ForeignObject>,
            _: &Tree,
            _: Ino,
        ) -> Result<Option<ForeignObject>> {
            unreachable!()
        }

        fn delete(&self, _: &ForeignObject) -> ramet_store::Result<bool> {
            unreachable!()
        }
    }

    #[test]
    fn an_answer_of_the_wrong_length_is_never_kept() {
        let directory = tempfile::tempdir().unwrap();
        let workspaces = Workspaces::new(Store::open_dir(directory.path()).unwrap());
        let main = workspaces.create_volume("app").unwrap();
        let object = ForeignObject { key: "key".into(), size: 4, etag: "etag".into() };
        let mut out = [0; 4];
        for wrong in ["too long", "da", ""] {
            let kept = workspaces.keep(main.volume(), &Answering(wrong.as_bytes()), &object);
            assert!(matches!(kept, Err(Error::Store(StoreError::Upstream(_)))), "{kept:?}");
            assert!(!read(main.volume(), &object, 0, &mut out).unwrap());
        }
        workspaces.keep(main.volume(), &Answering(b"data"), &object).unwrap();
        assert!(read(main.volume(), &object, 0, &mut out).unwrap());
        assert_eq!(&out, b"data");
    }
}
