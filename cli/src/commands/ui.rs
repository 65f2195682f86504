//! `ui`.

use std::io::{self, IsTerminal};
use std::process::{Command, Stdio};

use clap::Args;
use ramet_protocol::address::Address;
use ramet_protocol::keys::{KeyRequest, SignInRequest};
use ramet_protocol::ports::{UrlView, UrlsRevoked};
use ramet_protocol::{Result, units};

use super::Context;
use super::keys::Limits;
use crate::output;

#[derive(Args)]
pub struct Ui {
    /// Begin at a volume's history, or at the review of a ref
    #[arg(value_name = "VOLUME[/REF]")]
    address: Option<Address>,
    /// Only print the link
    #[arg(long)]
    no_open: bool,
    /// End your sessions in the page and your shared reviews instead; as the owner, everyone's
    #[arg(long, conflicts_with_all = ["address", "Limits"])]
    revoke: bool,
    #[command(flatten, next_help_heading = "To sign in with a new key, and not as yourself")]
    limits: Limits,
}

impl Ui {
    pub fn run(self, context: &Context) -> Result<()> {
        if self.revoke {
            let ended: UrlsRevoked = context.client.delete("/v1/sign-ins")?;
            return context.print(&ended, |out| {
                writeln!(
                    out,
                    "ended {}",
                    units::count(ended.revoked, "session or link", "sessions and links")
                )
            });
        }
        let key = Some(self.limits.request()).filter(|key| *key != KeyRequest::default());
        // A link with a key of its own is for somebody else.
        let opens = !self.no_open && !context.json && key.is_none() && io::stdout().is_terminal();
        let link: UrlView = context.client.post(
            "/v1/sign-ins",
            &SignInRequest { address: self.address.map(|address| address.to_string()), key },
        )?;
        context.print(&link, |out| writeln!(out, "{}", link.url))?;
        let has_screen =
            ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
        let open = || {
            Command::new("xdg-open")
                .arg(&link.url)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
        };
        let is_open = opens && has_screen && open().is_ok();
        if !is_open && !context.json {
            output::note("open it in a browser within ten minutes; it works once");
        }
        Ok(())
    }
}
