//! `vm exec`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::Args;
use ramet_protocol::exec::{ExecRequest, JobStarted};
use ramet_protocol::{Error, Result, units};

use super::conversation::{self, Conversation, Input};
use super::{Branch, Context, terminal};
use crate::output;

#[derive(Args)]
pub struct Exec {
    #[command(flatten)]
    of: Branch,
    /// Set a variable; a bare NAME passes this shell's value
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = parse_variable)]
    env: Vec<String>,
    /// The working directory [default: the branch, at /workspace]
    #[arg(short = 'C', long, value_name = "DIR")]
    workdir: Option<String>,
    /// Whom to run it as [default: the machine's user]
    #[arg(short, long, value_name = "USER[:GROUP]")]
    user: Option<String>,
    /// Leave it running as a job, and print that job's number
    #[arg(short, long)]
    detach: bool,
    /// Kill the command after this long, and exit with 124
    #[arg(long, value_name = "DURATION", value_parser = units::parse_duration)]
    timeout: Option<Duration>,
    /// Run it on a terminal [default: when input and output are terminals]
    #[arg(short, long)]
    tty: bool,
    /// Never use a terminal
    #[arg(short = 'T', long, conflicts_with = "tty")]
    no_tty: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

impl Exec {
    pub fn run(self, context: &Context) -> Result<()> {
        conversation::exit(self.converse(context))
    }

    fn converse(mut self, context: &Context) -> Result<u8> {
        let interactive = io::stdin().is_terminal() && io::stdout().is_terminal() && !context.json;
        let size = (self.tty || (interactive && !self.no_tty && !self.detach)).then(terminal::size);
        if size.is_some() {
            self.env
                .insert(0, format!("TERM={}", std::env::var("TERM").as_deref().unwrap_or("xterm")));
        }
        let request = ExecRequest {
            command: self.command,
            environment: self.env,
            directory: self.workdir.unwrap_or_default(),
            terminal: size,
            user: self.user,
            timeout_ms: self
                .timeout
                .map(|timeout| timeout.as_millis().try_into().unwrap_or(u64::MAX)),
        };
        if self.detach {
            let started: JobStarted = context.client.post(&self.of.url("jobs"), &request)?;
            started.notices.iter().for_each(output::note);
            return context.print(&started, |out| writeln!(out, "{}", started.id)).map(|()| 0);
        }
        Conversation { url: self.of.url("exec"), input: Input::Whole, terminal: size }
            .hold(context, request)
    }
}

pub fn parse_variable(text: &str) -> Result<String> {
    match text.split_once('=') {
        Some(("", _)) => Err(Error::misuse(format!("{text:?} names no variable"))),
        Some(_) => Ok(text.to_owned()),
        None => std::env::var(text).map(|value| format!("{text}={value}")).map_err(|_| {
            Error::misuse(format!("${text} is not set")).hint(format!("write {text}=VALUE"))
        }),
    }
}
