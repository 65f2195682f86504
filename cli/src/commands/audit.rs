//! `audit`.

use clap::Args;
use ramet_protocol::address::{Address, escape, whole_volume};
use ramet_protocol::audit::AuditEntry;
use ramet_protocol::{Result, units};

use super::Context;
use crate::output::Table;

#[derive(Args)]
pub struct Audit {
    /// Only what concerns this volume, which may be deleted
    #[arg(value_parser = whole_volume)]
    volume: Option<Address>,
    /// How many of the newest entries to show
    #[arg(short = 'n', long, default_value_t = 1000, value_name = "COUNT")]
    limit: usize,
}

impl Audit {
    pub fn run(self, context: &Context) -> Result<()> {
        let volume =
            self.volume.map(|only| format!("&volume={}", escape(only.volume))).unwrap_or_default();
        let entries: Vec<AuditEntry> =
            context.client.get(&format!("/v1/audit?limit={}{volume}", self.limit))?;
        let mut table = Table::new(&["WHEN", "WHO", "DOOR", "DID", "TO", "DETAIL"]);
        for AuditEntry { time, by, door, action, target, detail, refused } in &entries {
            let action = if *refused { format!("REFUSED {action}") } else { action.clone() };
            table.row([
                units::to_the_second(time),
                by.clone(),
                door.to_string(),
                action,
                target.clone(),
                detail.clone(),
            ]);
        }
        context.print(&entries, |out| write!(out, "{table}"))
    }
}
