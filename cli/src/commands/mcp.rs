//! `mcp`. The daemon speaks the protocol, and this carries its bytes.

use std::io::{self, BufRead, BufReader, Write};

use clap::Args;
use ramet_protocol::address::escape;
use ramet_protocol::{Doing, Result};

use super::Context;

#[derive(Args)]
pub struct Mcp {
    /// Hold the agent to one volume, or to one ref and its own forks of that
    #[arg(long, value_name = "VOLUME[/REF]")]
    scope: Option<String>,
    /// Let the agent promote its forks, with no review
    #[arg(long)]
    can_promote: bool,
}

fn carry(mut from: impl BufRead, to: &mut dyn Write) -> io::Result<()> {
    while let bytes @ [_, ..] = from.fill_buf()? {
        let length = bytes.len();
        to.write_all(bytes).and_then(|()| to.flush())?;
        from.consume(length);
    }
    Ok(())
}

impl Mcp {
    pub fn run(self, context: &Context) -> Result<()> {
        let scope = self.scope.map(|scope| format!("&scope={}", escape(scope))).unwrap_or_default();
        let url = format!("/v1/mcp?promote={}{scope}", self.can_promote);
        let answers = context.client.converse(&url, |out| carry(io::stdin().lock(), out))?;
        carry(BufReader::new(answers), &mut io::stdout().lock())
            .doing("stay in touch with the daemon")
    }
}
