//! The proxy between real clients and a server on loopback. The same from a real guest is in `tests/`.

#![allow(clippy::unwrap_used)]

mod bounds;
mod effects;
mod forwarding;
mod rig;
mod secrets;
