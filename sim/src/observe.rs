//! Reads what the store really holds, into the model's terms.

use std::rc::Rc;

use ramet_fs::{Error, Ino, Kind, Result, Workspaces};
use ramet_store::RefKind;

use crate::model::{self, History, Node, Ref, State};

/// All that is stored with an inode.
pub(crate) fn node(tree: &ramet_fs::Tree, ino: Ino) -> Result<Node> {
    let inode = tree.inode(ino)?;
    let data = match inode.kind {
        Kind::File => tree.read(ino, 0, usize::MAX)?,
        Kind::Symlink => tree.read_link(ino)?,
        _ => Vec::new(),
    };
    let xattr = |name: Vec<u8>| {
        let value = tree.xattr(ino, &name)?.ok_or(Error::NoAttribute)?;
        Ok((String::from_utf8_lossy(&name).into_owned(), value.into()))
    };
    let xattrs = tree.xattr_names(ino)?.into_iter().map(xattr).collect::<Result<_>>()?;
    Ok(Node { kind: inode.kind, mode: inode.mode, data: data.into(), xattrs })
}

pub(crate) fn tree(real: &ramet_fs::Tree) -> Result<model::Tree> {
    let (mut found, mut directories) = (model::Tree::default(), vec![(String::new(), Ino::ROOT)]);
    while let Some((above, directory)) = directories.pop() {
        for entry in real.entries(directory, b"") {
            let entry = entry?;
            let path = format!("{above}/{}", String::from_utf8_lossy(&entry.name));
            if entry.kind == Kind::Directory {
                directories.push((path.clone(), entry.ino));
            }
            found.0.insert(path, (entry.ino.0, node(real, entry.ino)?));
        }
    }
    Ok(found)
}

/// Leaves out the automatic checkpoints that `history` knows nothing of.
pub(crate) fn volume(workspaces: &Workspaces, name: &str, history: &History) -> Result<State> {
    let volume = match workspaces.store().volume(name) {
        Err(ramet_store::Error::NoVolume(_)) => return Ok(State::default()),
        result => result?,
    };
    let mut state = State { quota: volume.quota(), ..State::default() };
    let mut seen: Vec<(ramet_fs::Tree, Rc<model::Tree>)> = Vec::new();
    for info in volume.refs() {
        if info.is_automatic() && !history.states().any(|state| state.refs.contains_key(&info.name))
        {
            continue;
        }
        let real = workspaces.files(name, &info.name)?.tree()?;
        let tree = match seen.iter().find(|(other, _)| other.snapshot().is(real.snapshot())) {
            Some((_, same)) => same.clone(),
            None => Rc::new(tree(&real)?),
        };
        seen.push((real, tree.clone()));
        state.refs.insert(
            info.name,
            Ref { tree, is_branch: info.kind == RefKind::Branch, fallback: None },
        );
    }
    Ok(state)
}
