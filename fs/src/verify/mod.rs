//! Verifies a volume, and names the files that damage affects.

mod structure;

use std::collections::{BTreeMap, HashSet};

use ramet_store::{Flaw, Ref, Salvaged, Verifier};

use crate::keys::{Key, Parsed, Part};
use crate::{Error, Ino, Kind, Result, Tree, Workspaces};

/// What a verification found.
#[derive(Clone, Debug, Default)]
pub struct Verified {
    /// How many branches and checkpoints it checked.
    pub refs: u64,
    /// The nodes and data that it read; what refs share counts once.
    pub read_bytes: u64,
    /// What was damaged, and has been written again.
    pub repaired: Vec<String>,
    /// What stays damaged, by ref and path.
    pub damage: Vec<Damage>,
    /// Why the objects of the upstream bucket were not checked, if they were not.
    pub unchecked: Option<String>,
}

/// One damaged file of one ref.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    /// The ref's name; empty for the volume's hidden tree.
    pub reference: String,
    /// Begins with `/`, or with `machine:/` for a machine's file. None if no readable name leads there.
    pub path: Option<Vec<u8>>,
    /// What is wrong.
    pub what: String,
}

/// For each path, the first thing that was found wrong with it.
type Findings = BTreeMap<Option<Vec<u8>>, String>;

const ROOTS: [(Ino, &[u8]); 2] = [(Ino::ROOT, b"/"), (Ino::MACHINE, b"machine:/")];

impl Workspaces {
    /// Reads all that a volume's refs reach from the disk and the bucket, and checks every checksum, the order of
    /// each tree and the structure of its files. Writers go on meanwhile.
    pub fn verify(&self, volume: &str) -> Result<Verified> {
        let volume = self.store().volume(volume)?;
        let mut verifier = Verifier::new(volume.clone())?;
        let mut verified = Verified { repaired: verifier.repair_roots()?, ..Verified::default() };
        match self.lost_objects(&volume) {
            Ok(lost) => verifier.set_lost_objects(lost),
            // The checks below name what is damaged.
            Err(Error::Store(ramet_store::Error::Damaged(_))) => {}
            Err(error) => verified.unchecked = Some(error.to_string()),
        }
        let named = volume.refs().into_iter().filter_map(|info| volume.get_by_id(info.id).ok());
        let mut last_sound = None;
        for reference in named.chain(volume.scratch().ok()) {
            let findings = match verify_ref(&mut verifier, &reference, &mut last_sound) {
                Err(Error::Store(ramet_store::Error::Gone)) => continue,
                result => result?,
            };
            verified.refs += u64::from(!reference.name().is_empty());
            let damage = |(path, what)| Damage { reference: reference.name().into(), path, what };
            verified.damage.extend(findings.into_iter().map(damage));
        }
        Ok(Verified { read_bytes: verifier.read_bytes(), ..verified })
    }

    /// Opens a volume that is too damaged to open, with all that can be kept. One that opens by
    /// itself is left alone, and gives `None`.
    pub fn salvage(&self, volume: &str) -> Result<Option<Salvaged>> {
        let salvaged = self.store().salvage(volume)?;
        self.announce(None, &[]);
        Ok(salvaged)
    }
}

fn verify_ref(
    verifier: &mut Verifier,
    reference: &Ref,
    last_sound: &mut Option<Tree>,
) -> Result<Findings> {
    let tree = Tree(reference.snapshot()?);
    let flaws = verifier.check(&tree.0)?;
    if flaws.iter().any(|flaw| !flaw.is_data) {
        return Ok(search(&tree, &flaws));
    }
    let mut faults = structure::check(&tree, last_sound.as_ref())?;
    if faults.is_empty() {
        *last_sound = Some(tree.clone());
    }
    for flaw in flaws {
        faults.entry(Parsed::new(&flaw.start)?.ino).or_insert(flaw.what);
    }
    let mut findings = Findings::new();
    for (ino, what) in faults {
        let paths = full_paths(&tree, ino).unwrap_or_default();
        let nowhere = paths.is_empty().then_some(None);
        findings
            .extend(paths.into_iter().map(Some).chain(nowhere).map(|path| (path, what.clone())));
    }
    Ok(findings)
}

fn full_paths(tree: &Tree, ino: Ino) -> Result<Vec<Vec<u8>>> {
    let top = tree.ancestors(ino)?.last().map_or(ino, |(top, _)| *top);
    let paths = if ino.is_root() { vec![Vec::new()] } else { tree.paths(ino)? };
    let roots = ROOTS.iter().filter(|(root, _)| *root == top);
    Ok(roots
        .flat_map(|(_, prefix)| paths.iter().map(move |path| [prefix, &path[..]].concat()))
        .collect())
}

/// With a node lost, so are the names that its inodes kept of themselves: this looks for them from
/// the roots down. A directory that cannot be listed stands for all that is under it.
fn search(tree: &Tree, flaws: &[Flaw]) -> Findings {
    let mut findings = Findings::new();
    let mut pending = Vec::from(ROOTS.map(|(ino, path)| (ino, true, path.to_vec())));
    let mut listed = HashSet::new();
    while let Some((ino, is_directory, path)) = pending.pop() {
        let (start, end) = (Key::new(ino, Part::Inode), Key::after_inode(ino));
        let flaw = flaws.iter().find(|flaw| flaw.overlaps(&start, &end));
        if is_directory && listed.insert(ino) {
            for entry in tree.entries(ino, b"").flatten() {
                let is_directory = entry.kind == Kind::Directory;
                let slash: &[u8] = if path.ends_with(b"/") { b"" } else { b"/" };
                pending.push((entry.ino, is_directory, [&path, slash, &entry.name].concat()));
            }
        }
        findings.extend(flaw.map(|flaw| (Some(path), flaw.what.clone())));
    }
    if findings.is_empty() {
        findings.extend(flaws.first().map(|flaw| (None, flaw.what.clone())));
    }
    findings
}
