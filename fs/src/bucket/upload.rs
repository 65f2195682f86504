//! Multipart uploads, kept in the volume's scratch tree as `uploads/REF-ID/UPLOAD-ID/PART-NUMBER`.
//!
//! - That tree is durable and is a root for gc, so an upload survives both a restart and a collection.
//! - An upload is alive while its directory has metadata: the object-to-be's, with the key in place of the ETag.
//!   Removal takes that away first, so an upload that is half removed is already gone.
//! - Completion shares the parts' extents. The object remembers the upload's id, so a retry gets the same answer.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ramet_store::{RefId, Timestamp, Volume};

use super::write::{DIRECTORY_MODE, describe, stage};
use super::{
    Bucket, Checksum, Condition, Content, Error, Metadata, Object, PartSummary, Result, Stored,
};
use crate::{Edit, Entry, Files, Ino, NewInode, Staged, Tree, Workspaces};

/// Parts are numbered from 1 to this.
pub const MAX_PARTS: u16 = 10_000;
const MIN_PART_BYTES: u64 = 5 << 20;
const TOP: &str = "uploads";

/// What is known of an object when its upload begins.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Where it will be stored.
    pub key: String,
    /// Its content headers and user metadata.
    pub headers: Vec<(String, String)>,
    /// The kind of checksum that it will have; the digest is empty.
    pub checksum: Option<Checksum>,
}

/// An upload in progress, as it was when it was opened.
pub struct Upload {
    tree: Tree,
    directory: Ino,
    /// The id that it began with.
    pub id: String,
    /// When it began.
    pub began: Timestamp,
    /// What it will store.
    pub plan: Plan,
}

/// An uploaded part.
pub struct Part {
    /// From 1 to [`MAX_PARTS`].
    pub number: u16,
    /// Its bytes, ETag and checksum.
    pub object: Object,
}

impl Upload {
    fn at(tree: &Tree, entry: &Entry) -> Result<Option<Self>> {
        let Some(stored) = tree.object_metadata(entry.ino)? else { return Ok(None) };
        let (_, Metadata { etag: key, upload: id, headers, checksum, .. }, _) =
            Metadata::decode(&stored)?;
        // Nothing updates an access time, so it is still the time of creation.
        let began = tree.inode(entry.ino)?.atime;
        Ok(Some(Self {
            tree: tree.clone(),
            directory: entry.ino,
            id,
            began,
            plan: Plan { key, headers, checksum },
        }))
    }

    /// The parts numbered `from` and up, in order, to at most `limit`.
    pub fn parts(&self, from: u16, limit: usize) -> Result<Vec<Part>> {
        let mut parts = Vec::new();
        for entry in self.tree.entries(self.directory, part_name(from).as_bytes()).take(limit) {
            let entry = entry?;
            let number = str::from_utf8(&entry.name).ok().and_then(|name| name.parse().ok());
            parts.extend(
                number
                    .zip(Object::at(&self.tree, entry.ino)?)
                    .map(|(number, object)| Part { number, object }),
            );
        }
        Ok(parts)
    }

    /// The parts that a client names by number and ETag, if they make an object.
    pub fn choose(&self, wanted: &[(u16, String)]) -> Result<Vec<Part>> {
        if !wanted.is_sorted_by(|left, right| left.0 < right.0) {
            return Err(Error::PartOrder);
        }
        let mut parts: Vec<Part> = Vec::with_capacity(wanted.len());
        for (number, etag) in wanted {
            let part = self.parts(*number, 1)?.pop();
            let part =
                part.filter(|part| part.number == *number && part.object.metadata.etag == *etag);
            parts.push(part.ok_or(Error::NoPart(*number))?);
        }
        match parts.iter().rev().skip(1).find(|part| part.object.size < MIN_PART_BYTES) {
            Some(small) => Err(Error::PartTooSmall(small.number)),
            None => Ok(parts),
        }
    }
}

/// The uploads into one bucket.
#[derive(Clone)]
pub struct Uploads {
    bucket: Bucket,
    scratch: Files,
}

impl Uploads {
    /// The uploads into `bucket`.
    pub fn of(workspaces: &Workspaces, bucket: &Bucket) -> Result<Self> {
        Ok(Self { scratch: workspaces.scratch(bucket.files().volume())?, bucket: bucket.clone() })
    }

    /// Begins an upload under a fresh `id`, which must do as a file name.
    pub fn begin(&self, id: &str, plan: Plan) -> Result<()> {
        self.bucket.check(&plan.key, &Condition::default())?;
        let Plan { key, headers, checksum } = plan;
        let record =
            Metadata { etag: key, upload: id.to_owned(), headers, checksum, parts: Vec::new() };
        self.scratch.edit(|edit| {
            let new = NewInode::directory(DIRECTORY_MODE);
            let home = edit.ensure_path(self.home_path().as_bytes(), new)?;
            let (directory, _) = edit.create(home, id.as_bytes(), new)?;
            describe(edit, directory, &record, &[])
        })?;
        Ok(self.scratch.sync()?)
    }

    /// The upload `id`, if it is for `key`.
    pub fn open(&self, id: &str, key: &str) -> Result<Upload> {
        let tree = self.scratch.tree()?;
        let home = self.home(&tree)?.ok_or(Error::NoUpload)?;
        let entry = tree.entries(home, id.as_bytes()).next().transpose()?.ok_or(Error::NoUpload)?;
        Upload::at(&tree, &entry)?
            .filter(|upload| upload.id == id && upload.plan.key == key)
            .ok_or(Error::NoUpload)
    }

    /// Every upload in progress, by key and then by id.
    pub fn all(&self) -> Result<Vec<Upload>> {
        let tree = self.scratch.tree()?;
        let mut uploads = Vec::new();
        for entry in self.home(&tree)?.into_iter().flat_map(|home| tree.entries(home, b"")) {
            uploads.extend(Upload::at(&tree, &entry?)?);
        }
        uploads
            .sort_by(|left, right| (&left.plan.key, &left.id).cmp(&(&right.plan.key, &right.id)));
        Ok(uploads)
    }

    /// A nameless file to receive a large part.
    pub fn stage(&self) -> Result<Staged> {
        stage(&self.scratch)
    }

    /// A range of `source`, as the content of a part.
    pub fn share(&self, source: &Object, range: Range<u64>) -> Result<Content> {
        Content::share(&self.scratch, [(source, range)])
    }

    /// Stores a part, over any that has its number.
    pub fn put_part(
        &self,
        id: &str,
        number: u16,
        content: Content,
        metadata: Metadata,
    ) -> Result<Stored> {
        let modified = self.scratch.edit(|edit| {
            let (_, directory) = self.locate(&edit.tree(), id)?;
            content.publish(edit, directory, &part_name(number), &metadata)?;
            Ok::<_, Error>(edit.now())
        })?;
        drop(content);
        self.scratch.sync()?;
        Ok(Stored { modified, metadata })
    }

    /// Joins `parts` into the object, with this ETag and checksum, and ends the upload.
    pub fn complete(
        &self,
        upload: &Upload,
        parts: &[Part],
        (etag, checksum): (String, Option<Checksum>),
        condition: &Condition,
    ) -> Result<Stored> {
        self.bucket.check(&upload.plan.key, condition)?;
        let summarize = |part: &Part| {
            let digest = part.object.metadata.checksum.as_ref().filter(|_| checksum.is_some());
            PartSummary {
                size: part.object.size,
                digest: digest.map(|sum| sum.digest.clone()).unwrap_or_default(),
            }
        };
        let summaries = parts.iter().map(summarize).collect();
        let headers = upload.plan.headers.clone();
        let metadata =
            Metadata { etag, upload: upload.id.clone(), headers, checksum, parts: summaries };
        let content = Content::share(
            self.bucket.files(),
            parts.iter().map(|part| (&part.object, 0..part.object.size)),
        )?;
        let stored = self.bucket.put(&upload.plan.key, content, metadata, condition)?;
        self.tidy(&upload.id);
        Ok(stored)
    }

    /// What completing `id` stored, if that is still the object under `key`.
    pub fn completed(&self, id: &str, key: &str) -> Result<Option<Stored>> {
        match self.bucket.open(key) {
            Ok(object) if !id.is_empty() && object.metadata.upload == id => {
                self.tidy(id);
                // The first attempt may not have synced yet.
                self.bucket.files().commit()?;
                Ok(Some(Stored { modified: object.modified, metadata: object.metadata }))
            }
            Ok(_) | Err(Error::NoKey) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Ends an upload and frees its parts.
    pub fn abort(&self, id: &str) -> Result<()> {
        let (home, _) = self.locate(&self.scratch.tree()?, id)?;
        discard(&self.scratch, home, id.as_bytes())?;
        Ok(self.scratch.sync()?)
    }

    /// Frees the uploads in `volume` that have had no part for `idle`, or whose ref is gone. Returns how many.
    pub fn expire(workspaces: &Workspaces, volume: &Arc<Volume>, idle: Duration) -> Result<usize> {
        let scratch = workspaces.scratch(volume)?;
        let (tree, now) = (scratch.tree()?, workspaces.store().now());
        let Some(top) = tree.lookup(Ino::ROOT, TOP.as_bytes())? else { return Ok(0) };
        let mut expired = 0;
        for home in tree.entries(top.ino, b"") {
            let home = home?;
            let id = str::from_utf8(&home.name).ok().and_then(|name| name.parse().ok());
            let is_orphaned = id.is_none_or(|id| volume.get_by_id(RefId(id)).is_err());
            for entry in tree.entries(home.ino, b"") {
                let entry = entry?;
                let is_dead = tree.object_metadata(entry.ino)?.is_none();
                if is_orphaned || is_dead || tree.inode(entry.ino)?.mtime.after(idle) <= now {
                    discard(&scratch, home.ino, &entry.name)?;
                    expired += 1;
                }
            }
            if is_orphaned {
                scratch.edit_freeing(|edit| edit.remove_dir(top.ino, &home.name))?;
            }
        }
        Ok(expired)
    }

    /// Frees the parts of a completed upload. The object is safe by now, so a failure is left to expiry.
    fn tidy(&self, id: &str) {
        match self.abort(id) {
            Ok(()) | Err(Error::NoUpload) => {}
            Err(error) => tracing::warn!(%error, "cannot free the parts of a completed upload"),
        }
    }

    fn home_path(&self) -> String {
        format!("{TOP}/{}", self.bucket.files().reference().id())
    }

    /// The directory of this bucket's uploads.
    fn home(&self, tree: &Tree) -> Result<Option<Ino>> {
        match tree.resolve(Ino::ROOT, self.home_path().as_bytes()) {
            Err(crate::Error::NotFound) => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    /// The home and the directory of a live upload.
    fn locate(&self, tree: &Tree, id: &str) -> Result<(Ino, Ino)> {
        let home = self.home(tree)?.ok_or(Error::NoUpload)?;
        let directory = tree.lookup(home, id.as_bytes())?.ok_or(Error::NoUpload)?.ino;
        tree.object_metadata(directory)?.map(|_| (home, directory)).ok_or(Error::NoUpload)
    }
}

/// Padded, so that names sort as numbers do.
fn part_name(number: u16) -> String {
    format!("{number:05}")
}

/// Removes an upload's directory, in as many edits as its parts need.
fn discard(scratch: &Files, home: Ino, name: &[u8]) -> Result<()> {
    let step = |edit: &mut Edit| -> Result<bool> {
        let Some(directory) = edit.tree().lookup(home, name)? else { return Ok(true) };
        edit.set_object_metadata(directory.ino, None)?;
        while !edit.is_large() {
            let part = edit.tree().entries(directory.ino, b"").next().transpose()?;
            match part {
                Some(part) => edit.unlink(directory.ino, &part.name)?,
                None => return Ok(edit.remove_dir(home, name).map(|()| true)?),
            }
        }
        Ok(false)
    };
    while !scratch.edit_freeing(step)? {}
    Ok(())
}
