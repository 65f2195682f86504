//! A whole view, as it passes from one daemon to the next while its kernel stays.

use std::collections::HashMap;
use std::sync::Arc;

use ramet_store::codec::{Reader, Writer};
use ramet_store::{Error as StoreError, RefId, VolumeId};

use super::{Listings, NodeId, Notice, View, Viewer};
use crate::{Files, Ino, Result, Workspaces};

const FORMAT: u8 = 1;

/// Saves views whose kernels are paused. **No ref that they show can change afterwards**, for as long as the process lives.
pub(crate) fn freeze(views: &[Arc<View>]) -> Vec<Vec<u8>> {
    let mut refs = HashMap::new();
    for view in views {
        let key = |files: &Files| (files.volume().id(), files.reference().id());
        refs.extend(
            view.spaces.read().by_number.values().map(|(files, _)| (key(files), files.clone())),
        );
    }
    let mut frozen: Vec<_> = refs.values().map(|files| (files, files.holds().lock())).collect();
    let save = |view: &Arc<View>| {
        let mut out = vec![FORMAT, view.is_store.into()];
        view.volumes.lock().save(out.u32(view.spaces.read().last));
        let pending = view.notices.pending();
        out.varint(pending.len() as u64);
        pending.iter().for_each(|notice| save_notice(notice, &mut out));
        for (files, holds) in &mut frozen {
            let (Some(viewer), reference) = (holds.viewer(view.actor), files.reference()) else {
                continue;
            };
            out.u64(files.volume().id().0)
                .u64(reference.id().0)
                .bytes(reference.name().as_bytes())
                .bytes(&viewer.save());
        }
        out
    };
    let saved = views.iter().map(save).collect();
    std::mem::forget(frozen);
    saved
}

impl View {
    /// Goes on from what [`freeze`] has saved. Any use of its refs before that would free the unlinked files that it holds.
    pub fn thaw(workspaces: &Workspaces, mut input: Reader) -> Result<Arc<Self>> {
        let format = input.u8()?;
        input.require(format == FORMAT)?;
        let view = Self::new(Ino::ROOT, input.u8()? != 0, false);
        view.spaces.write().last = input.u32()?;
        *view.volumes.lock() = Listings::load(&mut input)?;
        for _ in 0..input.varint()? {
            view.notices.push([load_notice(&mut input)?]);
        }
        while !input.is_empty() {
            let (volume, id, name) = (VolumeId(input.u64()?), RefId(input.u64()?), input.string()?);
            let mut viewer = Viewer::new(view.clone());
            viewer.load(Reader::new(input.bytes()?, "a saved view"))?;
            let files = match workspaces
                .store()
                .volume_by_id(volume)
                .and_then(|volume| volume.get_by_id(id))
            {
                Err(StoreError::Gone) => {
                    view.announce_listing(Some(volume), &[&name]);
                    continue;
                }
                reference => workspaces.files_unswept(reference?).acting_as(view.actor),
            };
            view.spaces
                .write()
                .by_number
                .extend(viewer.spaces().map(|(space, high)| (space, (files.clone(), high))));
            files.holds().lock().viewers.push(viewer);
        }
        if view.is_store {
            workspaces.store_views.lock().push(Arc::downgrade(&view));
        }
        Ok(view)
    }
}

fn save_notice(notice: &Notice, out: &mut Vec<u8>) {
    match notice {
        Notice::Entry(id, name) => out.u64(id.0).u8(1).bytes(name),
        Notice::Unlinked(id, name) => out.u64(id.0).u8(2).bytes(name),
        Notice::Attributes(id) => out.u64(id.0).u8(3),
        Notice::Data(id, range) => out.u64(id.0).u8(4).u64(range.start).u64(range.end),
    };
}

fn load_notice(input: &mut Reader) -> ramet_store::Result<Notice> {
    let id = NodeId(input.u64()?);
    Ok(match input.u8()? {
        1 => Notice::Entry(id, input.bytes()?.into()),
        2 => Notice::Unlinked(id, input.bytes()?.into()),
        3 => Notice::Attributes(id),
        4 => Notice::Data(id, input.u64()?..input.u64()?),
        _ => return Err(input.malformed()),
    })
}
