//! Where a guest may go. Nothing here touches the network.

mod addresses;
mod fence;
mod list;
mod pattern;
mod rules;

pub use fence::Fence;
pub use list::parse_list;
pub use pattern::{Pattern, Target};
pub use rules::{Policy, Rule, Rules, Scope, Verdict};

#[cfg(test)]
mod tests;
