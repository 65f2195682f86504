//! The parser of manifests, as a fuzzer wants it.

use std::sync::Arc;

use super::HostId;
use super::pack::{Pack, PackId};
use super::state::{Change, Published, Stamp, State};
use crate::fuzz::{AT, Format, reseal};
use crate::{RefId, RefInfo, RefKind, Timestamp, VolumeId};

const VOLUME: VolumeId = VolumeId(7);

/// A manifest: the first delta, or a full one.
pub const MANIFEST: Format = Format {
    samples: || {
        let (host, as_of, mut state) = (HostId(3), Timestamp::default(), State::default());
        let info = RefInfo::new(RefId(1), "main".into(), RefKind::Branch, as_of);
        let pack = Pack {
            id: PackId { host, serial: 4 },
            size: 9000,
            frames_end: 8000,
            digest: [5; 16],
            added: 1,
            condemned: Some(2),
            spans: [(AT.segment, 100..8500)].into(),
        };
        let mut changes = state.joining(host, "host");
        changes.extend([
            Change::Leave(HostId(6)),
            Change::Ref(Arc::new(Published { info, root: None, host, as_of })),
            Change::Unref(RefId(2)),
            Change::Unpack(pack.id.plus(1)),
            Change::Pack(Arc::new(pack)),
        ]);
        let delta = state.delta(VOLUME, host, Stamp::default(), &changes);
        state.advance(VOLUME, &delta)?;
        Ok(vec![delta, state.encode(VOLUME)])
    },
    parse: |input| {
        let (mut bytes, mut first) = (input.to_vec(), State::default());
        reseal(&mut bytes);
        let state = State::decode(VOLUME, &bytes)
            .or_else(|_| first.advance(VOLUME, &bytes).map(|_| first))?;
        // A host saves each state that it accepts, and must be able to open that again.
        assert!(State::decode(VOLUME, &state.encode(VOLUME)).is_ok());
        Ok(())
    },
};
