//! The layout that docs/design.md draws.

use std::path::Path;

use ramet_tests::repository;

/// The text of a module, with all beneath it.
fn source(path: &Path) -> String {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|kind| kind != "rs") => String::new(),
        Err(_) => std::fs::read_to_string(path.with_extension("rs")).unwrap(),
    }
}

#[test]
fn no_folder_uses_one_above_it() {
    for (top, layers) in [
        ("daemon/src", &["process", "succession", "doors", "service", "state", "cloud"][..]),
        ("cli/src", &["commands", "client", "output"]),
    ] {
        for (index, layer) in layers.iter().enumerate() {
            let text = source(&repository().join(top).join(layer));
            for above in &layers[..index] {
                assert!(!text.contains(&format!("crate::{above}")), "{top}/{layer} uses {above}");
            }
        }
    }
    assert!(
        !source(&repository().join("daemon/src/doors/api")).contains("crate::state"),
        "a handler passes the service by"
    );
}
