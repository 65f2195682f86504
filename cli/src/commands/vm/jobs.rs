//! `vm jobs`, `logs`, `attach` and `kill`.

use std::io::{self, IsTerminal};

use clap::Args;
use ramet_protocol::exec::{AttachRequest, JobView, KillRequest};
use ramet_protocol::{Error, Result, units};

use super::conversation::{self, Conversation, Input};
use super::{Branch, Context, terminal};
use crate::output::{self, Table};

const SIGNALS: [(&str, u8); 8] = [
    ("HUP", 1),
    ("INT", 2),
    ("QUIT", 3),
    ("KILL", 9),
    ("USR1", 10),
    ("USR2", 12),
    ("TERM", 15),
    ("CONT", 18),
];

#[derive(Args)]
pub struct Job {
    #[command(flatten)]
    of: Branch,
    /// The job's number, as `vm jobs` shows it
    job: u64,
}

pub fn list(context: &Context, of: &Branch) -> Result<()> {
    let jobs: Vec<JobView> = context.client.get(&of.url("jobs"))?;
    context.print(&jobs, |out| {
        let mut table = Table::new(&["JOB", "STATE", "STARTED", "USER", "COMMAND"]);
        for job in &jobs {
            let state = job.status.map_or("running".into(), |status| format!("exited {status}"));
            let command = job
                .command
                .iter()
                .flat_map(|word| word.split_whitespace())
                .collect::<Vec<_>>()
                .join(" ");
            table.row([
                job.id.to_string(),
                state,
                units::relative(&job.started),
                job.user.clone(),
                format!("{command:.80}"),
            ]);
        }
        write!(out, "{table}")
    })
}

impl Job {
    pub fn logs(self, context: &Context, follow: bool) -> Result<()> {
        let conversation =
            Conversation { url: self.of.url("attach"), input: Input::None, terminal: None };
        conversation::exit(conversation.hold(context, AttachRequest { job: self.job, follow }))
    }

    pub fn attach(self, context: &Context) -> Result<()> {
        let attach = || {
            let jobs: Vec<JobView> = context.client.get(&self.of.url("jobs"))?;
            let has_terminal =
                jobs.iter().any(|job| job.id == self.job && job.terminal && job.status.is_none());
            let terminal =
                (has_terminal && io::stdin().is_terminal() && !context.json).then(terminal::size);
            if terminal.is_some() {
                output::note("Ctrl-] leaves the job running");
            }
            let conversation =
                Conversation { url: self.of.url("attach"), input: Input::Visiting, terminal };
            conversation.hold(context, AttachRequest { job: self.job, follow: true })
        };
        conversation::exit(attach())
    }

    pub fn kill(self, context: &Context, signal: u8) -> Result<()> {
        let request = KillRequest { job: self.job, signal: Some(signal) };
        context.client.post::<()>(&self.of.url("kill"), &request)?;
        context.print(&request, |out| writeln!(out, "sent signal {signal} to job {}", self.job))
    }
}

pub fn parse_signal(text: &str) -> Result<u8> {
    let name = text.to_ascii_uppercase();
    let named = SIGNALS.iter().find(|signal| signal.0 == name.trim_start_matches("SIG"));
    named.map(|signal| signal.1).or(text.parse().ok()).ok_or_else(|| {
        Error::misuse(format!("{text:?} is no signal"))
            .hint("give a number, or a name such as TERM")
    })
}
