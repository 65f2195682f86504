//! The names of a store and of its volumes, when a change to a directory fails.

#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use ramet_fs::Workspaces;
use ramet_sim::{Fault, Machine};

/// New machines: for each number of calls up to `calls`, several that lose and draw differently.
fn machines(calls: u32) -> impl Iterator<Item = (Machine, u32)> {
    (0..8).flat_map(move |seed| (0..calls).map(move |passing| (Machine::new(seed), passing)))
}

/// If `app` can be made, it is the `app` that a start after a power cut finds.
fn check_a_new_volume_lasts(machine: &Machine, workspaces: Arc<Workspaces>) {
    machine.disk.withdraw_faults();
    let id = match workspaces.create_volume("app") {
        Err(error) if error.code() == "name_in_use" => return,
        created => created.unwrap().volume().id(),
    };
    drop(workspaces);
    machine.disk.cut_power();
    assert_eq!(machine.start().unwrap().store().volume("app").unwrap().id(), id);
}

#[test]
fn a_store_does_not_open_if_its_own_name_cannot_be_synced() {
    for (machine, passing) in machines(16) {
        machine.disk.schedule(Fault::Write, passing);
        if let Ok(workspaces) = machine.start() {
            check_a_new_volume_lasts(&machine, workspaces);
        }
    }
}

#[test]
fn a_volume_that_could_be_neither_finished_nor_removed_hides_no_later_one() {
    for (machine, passing) in machines(64) {
        let workspaces = machine.start().unwrap();
        // The second strikes the call after the first.
        machine.disk.schedule(Fault::Write, passing);
        machine.disk.schedule(Fault::Write, passing);
        if workspaces.create_volume("app").is_err() {
            check_a_new_volume_lasts(&machine, workspaces);
        }
    }
}
