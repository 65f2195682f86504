//! Ramet.
