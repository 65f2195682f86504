//! The calls that the store makes.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use parking_lot::MutexGuard;
use ramet_store::host::{Disk, DiskFile, Space};

use super::directory::{Directory, Node};
use super::faults::{Fault, Loss};
use super::{File, SimDisk, State};

const CHANGE: &[Fault] = &[Fault::Crash, Fault::Write];

fn names(path: &Path) -> impl Iterator<Item = String> {
    path.iter().skip(1).map(|name| name.to_string_lossy().into_owned())
}

fn size(bytes: u64) -> usize {
    usize::try_from(bytes).unwrap_or(usize::MAX)
}

impl State {
    fn pass(&mut self, exposed_to: &[Fault]) -> io::Result<()> {
        self.faults.pass(exposed_to, &mut self.rng)
    }

    fn directory(&self, path: &Path) -> io::Result<usize> {
        names(path).try_fold(0, |above, name| match self.directories[above].names.get(&name) {
            Some(Node::Directory(inner)) => Ok(*inner),
            _ => Err(ErrorKind::NotFound.into()),
        })
    }

    /// The directory that holds a path, and the name in it.
    fn place(&self, path: &Path) -> io::Result<(usize, String)> {
        let name = names(path).last().ok_or(ErrorKind::InvalidInput)?;
        Ok((self.directory(path.parent().unwrap_or(path))?, name))
    }

    fn file(&self, path: &Path) -> io::Result<usize> {
        let (directory, name) = self.place(path)?;
        match self.directories[directory].names.get(&name) {
            Some(Node::File(file)) => Ok(*file),
            _ => Err(ErrorKind::NotFound.into()),
        }
    }

    fn remove_all(&mut self, directory: usize, name: String) -> io::Result<()> {
        let node = self.directories[directory].names.get(&name).copied();
        if let Some(Node::Directory(inner)) = node {
            let below: Vec<String> = self.directories[inner].names.keys().cloned().collect();
            below.into_iter().try_for_each(|name| self.remove_all(inner, name))?;
        }
        self.pass(CHANGE)?;
        if let Some(Node::File(file)) = node {
            self.files[file].is_named = false;
        }
        self.directories[directory].change(vec![(name, None)]);
        Ok(())
    }

    /// Runs `apply` on as much of a range as a fault or a full disk lets through.
    fn fill(
        &mut self,
        file: usize,
        (offset, len): (usize, usize),
        apply: impl FnOnce(&mut File, usize),
    ) -> io::Result<()> {
        self.pass(&[])?;
        let mut result = self.pass(CHANGE);
        let mut done = if result.is_ok() { len } else { self.rng.usize(..=len) };
        let growth = self.files[file].content.growth(offset, done);
        if growth > 0 && growth > self.free_bytes() {
            let fits =
                (offset + self.free_bytes()) / ramet_store::BLOCK_BYTES * ramet_store::BLOCK_BYTES;
            (done, result) =
                (done.min(fits.saturating_sub(offset)), Err(ErrorKind::StorageFull.into()));
        }
        if done > 0 {
            apply(&mut self.files[file], done);
        }
        result
    }
}

impl SimDisk {
    fn call(&self, exposed_to: &[Fault]) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        state.pass(exposed_to).map(|()| state)
    }

    fn handle(&self, state: &mut State, file: usize) -> Arc<dyn DiskFile> {
        state.files[file].handles += 1;
        Arc::new(Handle { disk: self.clone(), file })
    }

    fn before_freeing(&self) -> io::Result<()> {
        let due = self
            .call(&[])?
            .interruption
            .take_if(|(calls, _)| std::mem::replace(calls, calls.saturating_sub(1)) == 0);
        due.into_iter().for_each(|(_, action)| action());
        Ok(())
    }
}

impl Disk for SimDisk {
    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let mut state = self.call(CHANGE)?;
        let (directory, name) = state.place(path)?;
        let file = state.file(path).unwrap_or_else(|_| {
            state.files.push(File { is_named: true, ..File::default() });
            let file = state.files.len() - 1;
            state.directories[directory].change(vec![(name, Some(Node::File(file)))]);
            file
        });
        state.files[file].content.resize(0);
        Ok(self.handle(&mut state, file))
    }

    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let mut state = self.call(&[])?;
        let file = state.file(path)?;
        Ok(self.handle(&mut state, file))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.before_freeing()?;
        let mut state = self.call(&[])?;
        let (directory, name) = state.file(path).and_then(|_| state.place(path))?;
        state.remove_all(directory, name)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.call(CHANGE)?;
        let (file, (directory, old), (_, new)) =
            (state.file(from)?, state.place(from)?, state.place(to)?);
        if let Ok(replaced) = state.file(to) {
            state.files[replaced].is_named = false;
        }
        state.directories[directory].change(vec![(old, None), (new, Some(Node::File(file)))]);
        Ok(())
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let mut state = self.call(&[])?;
        for path in path.ancestors().collect::<Vec<_>>().into_iter().rev() {
            if state.directory(path).is_err() {
                state.pass(CHANGE)?;
                let ((above, name), inner) = (state.place(path)?, state.directories.len());
                state.directories.push(Directory::default());
                state.directories[above].change(vec![(name, Some(Node::Directory(inner)))]);
            }
        }
        Ok(())
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        let mut state = self.call(&[])?;
        let (directory, name) = state.place(path)?;
        state.remove_all(directory, name)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<String>> {
        let state = self.call(&[Fault::Read])?;
        Ok(state.directories[state.directory(path)?].names.keys().cloned().collect())
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let mut state = self.call(CHANGE)?;
        let directory = state.directory(path)?;
        state.directories[directory].sync();
        Ok(())
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        let state = self.call(&[])?;
        let free = state.free_bytes() as u64;
        Ok(Space { total: state.used_bytes() as u64 + free, free })
    }
}

struct Handle {
    disk: SimDisk,
    file: usize,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.disk.0.lock().files[self.file].handles -= 1;
    }
}

impl DiskFile for Handle {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let content = &self.disk.call(&[Fault::Read])?.files[self.file].content;
        if !buffer.is_empty() && size(offset).saturating_add(buffer.len()) > content.len() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        content.read(size(offset), buffer);
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let write = |file: &mut File, len| file.content.write(size(offset), &bytes[..len]);
        self.disk.0.lock().fill(self.file, (size(offset), bytes.len()), write)
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.disk.call(&[Fault::Crash])?;
        let result = state.pass(&[Fault::Sync]);
        let content = &mut state.files[self.file].content;
        match result {
            Ok(()) => content.sync(),
            Err(_) => content.fail_sync(Loss::draw(&mut state.rng), &mut state.rng),
        }
        result
    }

    fn forget_cache(&self) -> io::Result<()> {
        self.disk.call(&[])?.files[self.file].content.forget_cache();
        Ok(())
    }

    fn allocate(&self, offset: u64, len: u64) -> io::Result<()> {
        let allocate = |file: &mut File, len| file.content.allocate(size(offset), len);
        self.disk.0.lock().fill(self.file, (size(offset), size(len)), allocate)
    }

    fn punch(&self, offset: u64, len: u64) -> io::Result<()> {
        self.disk.before_freeing()?;
        let mut state = self.disk.call(CHANGE)?;
        if !state.has_holes {
            return Err(ErrorKind::Unsupported.into());
        }
        state.files[self.file].content.punch(size(offset), size(len));
        Ok(())
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.disk.call(CHANGE)?.files[self.file].content.resize(size(len));
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.call(&[])?.files[self.file].content.len() as u64)
    }

    fn allocated(&self) -> io::Result<u64> {
        Ok(self.disk.call(&[])?.files[self.file].content.allocated() as u64)
    }

    fn try_lock(&self) -> io::Result<bool> {
        Ok(true)
    }
}
