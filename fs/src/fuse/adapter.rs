//! What all requests of one mount share, and their way to its files.

use std::sync::{Arc, OnceLock};

use ramet_store::Intent;

use super::attributes::{Generations, Identity};
use super::locking::Locking;
use super::parked::Parked;
use super::terms::Lifetimes;
use super::turns::Turns;
use crate::view::{Node, NodeId, View};
use crate::{Edit, Ino, Result, Tree, Workspaces};

pub(super) const BLOCK_BYTES: u32 = 4096;

#[derive(Clone)]
pub(super) struct Adapter {
    pub workspaces: Arc<Workspaces>,
    pub view: Arc<View>,
    pub turns: Arc<Turns>,
    pub parked: Arc<Parked>,
    /// Any other is not trusted to name a file that it has not looked up.
    pub is_own_kernel: bool,
    pub generations: Generations,
    pub identity: Identity,
    /// Checked here too, since a guest's mount options are the guest's own affair.
    pub read_only: bool,
    pub locking: Locking,
    pub lifetimes: Lifetimes,
    /// What has been agreed with the kernel, as an INIT.
    pub terms: Arc<OnceLock<Vec<u8>>>,
    /// Whether this kernel keeps its cache right when a write goes around it.
    pub can_write_directly: bool,
}

impl Adapter {
    pub fn inspect<T>(&self, id: NodeId, read: impl FnOnce(&Tree, Ino) -> Result<T>) -> Result<T> {
        let node = self.view.node(id)?;
        read(&node.tree()?, node.ino)
    }

    pub fn edit<T>(
        &self,
        id: NodeId,
        intent: Intent,
        change: impl FnOnce(&mut Edit, &Node) -> Result<T>,
    ) -> Result<T> {
        let node = self.view.node(id)?;
        if self.read_only {
            return Err(ramet_store::Error::ReadOnly(node.files.reference().label()).into());
        }
        node.files.edit_with(intent, |edit| node.check().and_then(|()| change(edit, &node)))
    }
}
