//! `completions`, `man` and `openapi`: documents that are generated from the code.

use std::path::PathBuf;

use clap::{Args, CommandFactory};
use ramet_protocol::{Doing, Result};

use super::{Cli, Context};
use crate::output::to_stdout;

/// Every command with its arguments, which parsing builds only for the one that is used.
fn all_commands() -> clap::Command {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    command
}

#[derive(Args)]
pub struct Completions {
    /// The shell to write for
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, _: &Context) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut all_commands(), "ramet", &mut script);
        to_stdout(|out| out.write_all(&script))
    }
}

#[derive(Args)]
pub struct Man {
    /// Such as ~/.local/share/man/man1; made if it is missing
    dir: PathBuf,
}

impl Man {
    pub fn run(self, _: &Context) -> Result<()> {
        std::fs::create_dir_all(&self.dir)
            .and_then(|()| clap_mangen::generate_to(all_commands(), &self.dir))
            .doing(format_args!("write man pages in {}", self.dir.display()))
    }
}

#[derive(Args)]
pub struct Openapi {}

impl Openapi {
    pub fn run(self, _: &Context) -> Result<()> {
        to_stdout(|out| writeln!(out, "{}", ramet_daemon::document().to_pretty_json()?))
    }
}
