//! The reviewer's page, in headless Chromium. The steps are in `tests/page/`.

use std::time::Duration;

use ramet_tests::{Ramet, repository};

fn check(file: &str) {
    let (ramet, steps) = (
        Ramet::with_deadline(Duration::from_secs(280)),
        repository().join("tests/page").join(file),
    );
    ramet.serve("");
    ramet.sh(
        ".",
        &format!("PYTHONDONTWRITEBYTECODE=1 pytest -q -p no:cacheprovider --tb=short {steps:?}"),
    );
}

#[test]
fn a_reviewer_goes_from_the_link_to_a_promote() {
    check("test_review.py");
}

#[test]
fn what_agents_wrote_runs_nothing_and_fits_a_page() {
    check("test_hostile.py");
}
