//! Git's refs: each is a file of its own, or else a line of `packed-refs`.

use std::collections::BTreeMap;

use super::Repository;
use crate::{Kind, Result, path};

/// As long as a symbolic ref can be, and no path of a ref is longer.
pub const MAX_REF_BYTES: usize = 4096;

/// What a ref holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// An object's id, in hex.
    Object(String),
    /// The name of another ref.
    Symbolic(Vec<u8>),
}

impl Value {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = text.trim_ascii_end();
        if let Some(name) = text.strip_prefix(b"ref:") {
            return Some(Self::Symbolic(name.trim_ascii_start().into()));
        }
        let id = text.split(u8::is_ascii_whitespace).next()?;
        let is_id = matches!(id.len(), 40 | 64) && id.iter().all(u8::is_ascii_hexdigit);
        is_id.then(|| Self::Object(String::from_utf8_lossy(id).to_lowercase()))
    }

    pub fn object(&self) -> Option<&str> {
        match self {
            Self::Object(id) => Some(id),
            Self::Symbolic(_) => None,
        }
    }
}

/// Values by their names in the git directory, such as `HEAD` and `refs/heads/main`.
pub type Table = BTreeMap<Vec<u8>, Value>;

/// The refs of one repository.
#[derive(Clone, Default)]
pub struct Refs {
    /// These hide the packed ones.
    pub loose: Table,
    pub packed: Table,
}

impl Refs {
    pub fn all(&self) -> Table {
        self.packed.clone().into_iter().chain(self.loose.clone()).collect()
    }

    /// The folder of each checkout's `HEAD` and index: the top, and one for each linked worktree.
    pub fn checkouts(&self) -> impl Iterator<Item = &[u8]> {
        let heads = self.loose.keys().filter(|name| !name.starts_with(b"refs/"));
        heads.map(|head| path::split(head).0)
    }
}

/// Whether a file of a git directory is a loose ref.
pub fn is_loose_ref(name: &[u8]) -> bool {
    match path::names(name).take(4).collect::<Vec<_>>()[..] {
        [b"HEAD"] | [b"worktrees", _, b"HEAD"] => true,
        [b"refs", _, ..] => !name.ends_with(b".lock") && name.len() <= MAX_REF_BYTES,
        _ => false,
    }
}

/// The object that a ref leads to.
pub fn resolve<'a>(table: &'a Table, name: &[u8]) -> Option<&'a str> {
    let follow = |value: &&Value| match value {
        Value::Symbolic(name) => table.get(name),
        Value::Object(_) => None,
    };
    std::iter::successors(table.get(name), follow).take(6).find_map(Value::object)
}

pub fn unpack(text: &[u8]) -> Table {
    let line = |line: &[u8]| {
        let mut words = line.trim_ascii_end().splitn(2, |byte| *byte == b' ');
        let (value, name) = (Value::parse(words.next()?)?, words.next()?);
        name.starts_with(b"refs/").then(|| (name.into(), value))
    };
    text.split(|byte| *byte == b'\n').filter_map(line).collect()
}

/// The header claims no peeled tags, so git looks those up itself.
pub fn pack(table: &Table) -> Vec<u8> {
    let mut text = b"# pack-refs with: sorted \n".to_vec();
    for (name, value) in table {
        if let Value::Object(id) = value {
            text.extend([id.as_bytes(), b" ", name, b"\n"].concat());
        }
    }
    text
}

impl Repository<'_> {
    pub fn refs(&self) -> Result<Refs> {
        let mut files = vec![(b"HEAD".to_vec(), self.file(b"HEAD")?)];
        for worktree in self.names_in(b"worktrees")? {
            let name = [b"worktrees/", &worktree[..], b"/HEAD"].concat();
            files.push((name.clone(), self.file(&name)?));
        }
        let mut pending = Vec::from_iter(self.folder(b"refs")?.map(|ino| (b"refs".to_vec(), ino)));
        while let Some((folder, ino)) = pending.pop() {
            for entry in self.tree.entries(ino, b"") {
                let entry = entry?;
                let name = path::join(&folder, &entry.name);
                match entry.kind {
                    _ if !is_loose_ref(&name) => {}
                    Kind::Directory => pending.push((name, entry.ino)),
                    Kind::File => files.push((name, Some(entry.ino))),
                    _ => {}
                }
            }
        }
        let packed = unpack(&self.read(b"packed-refs")?.unwrap_or_default());
        let mut refs = Refs { loose: Table::new(), packed };
        for (name, ino) in files {
            let text = ino.map(|ino| self.tree.read(ino, 0, MAX_REF_BYTES)).transpose()?;
            refs.loose.extend(text.and_then(|text| Some((name, Value::parse(&text)?))));
        }
        Ok(refs)
    }
}
