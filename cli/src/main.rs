//! Ramet.
fn main() {}
