//! The tools. Each answers in text of bounded length, and a failure says its way out.

use base64::prelude::{BASE64_STANDARD, Engine};
use ramet_protocol::changes::{DiffRequest, PromoteRequest};
use ramet_protocol::exec::{ExecEvent, ExecRequest, JobView, KillRequest};
use ramet_protocol::files::{FileKind, FileView, ListQuery, WriteQuery};
use ramet_protocol::ledger::LedgerQuery;
use ramet_protocol::ports::UrlRequest;
use ramet_protocol::refs::{
    BranchRequest, CheckpointRequest, Kind, RefPath, RefView, RefsQuery, RollbackRequest,
};
use ramet_protocol::{Error, Result};
use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{Implementation, ServerCapabilities, ServerConfig};
use rmcp::{ServerHandler, tool, tool_handler, tool_router};
use tokio_util::sync::CancellationToken;

use super::arguments::*;
use super::excerpt::{BYTES_MAX, Excerpt};
use crate::service::Service;

const INSTRUCTIONS: &str = "Ramet keeps workspaces that fork at once, with their running processes. Start with `list`, and `fork` \
    a ref: you can change only your own forks. Commands run in the fork's own Linux machine. `checkpoint` before a risky step, and \
    `rollback` if it fails. When you are done, check the `diff` and tell the user the fork's name, for their review.";
const USUAL_SECONDS: u64 = 120;

type Answer = Result<String, String>;

#[derive(Clone)]
pub struct Tools(pub Service);

fn explain(error: Error) -> String {
    let hint = match &*error.code {
        "forbidden" => Some(
            "you may change only forks of your own, and the user decides what is promoted".into(),
        ),
        _ => error.hint,
    };
    Excerpt::of_lines(
        [format!("{}: {}", error.code, error.message)].into_iter().chain(hint),
        "the error is long",
    )
}

/// What the world has seen of a branch, and the branch no longer knows.
fn unseen_effects(service: &Service, at: &RefPath) -> Result<Vec<String>> {
    let effects = service.list_effects(
        &at.volume,
        &LedgerQuery { reference: Some(at.reference.clone()), unseen: Some(true) },
    )?;
    let warning = "These effects on the outside world have happened, and are not undone. Do not repeat them. Their hosts take no more \
        from this branch until the user runs `ramet ledger ack`:";
    let lines = effects.iter().map(|view| format!("  {}", view.effect));
    Ok((!effects.is_empty()).then(|| warning.to_owned()).into_iter().chain(lines).collect())
}

fn describe_job(job: &JobView) -> String {
    let state = job.status.map_or("running".into(), |status| format!("exit status {status}"));
    format!("job {}, {state}: {}", job.id, job.command.join(" "))
}

impl Tools {
    async fn call(&self, work: impl FnOnce(&Service) -> Result<String> + Send + 'static) -> Answer {
        self.0.clone().blocking(work).await.map_err(explain)
    }
}

#[tool_router]
impl Tools {
    /// List the volumes, or the branches and checkpoints of one.
    #[tool(annotations(read_only_hint = true, destructive_hint = false, open_world_hint = false))]
    async fn list(&self, Parameters(List { volume }): Parameters<List>) -> Answer {
        let line = |view: RefView| {
            format!(
                "{} {}, by {} {}",
                view.address(),
                if view.kind == Kind::Branch { "branch" } else { "checkpoint" },
                view.by,
                view.message
            )
        };
        self.call(move |service| {
            let lines = match volume {
                None => {
                    Vec::from_iter(service.list_volumes()?.into_iter().map(|volume| volume.name))
                }
                Some(volume) => service
                    .list_refs(&volume, &RefsQuery::default())?
                    .into_iter()
                    .map(line)
                    .collect(),
            };
            Ok(Excerpt::of_lines(lines, "there are too many to list"))
        })
        .await
    }

    /// Make a branch of your own from a ref, with its files and its running machine.
    #[tool(annotations(read_only_hint = false, destructive_hint = false, open_world_hint = false))]
    async fn fork(&self, Parameters(Fork { at, name, count }): Parameters<Fork>) -> Answer {
        self.call(move |service| {
            let name = at.sibling(Some(&name))?.unwrap_or(name);
            let made = service.branch(
                &at.0,
                BranchRequest {
                    published: false,
                    name,
                    count,
                    ttl_seconds: None,
                    independent: false,
                    request_id: None,
                },
            )?;
            let unseen = made
                .first()
                .map(|first| unseen_effects(service, &RefPath::new(&first.volume, &first.name)))
                .transpose()?;
            Ok(Excerpt::of_lines(
                made.iter().map(RefView::address).chain(unseen.into_iter().flatten()),
                "there are too many to list",
            ))
        })
        .await
    }

    /// Run a shell command in a branch's machine. It gives the output and the exit status.
    #[tool(annotations(read_only_hint = false, destructive_hint = true, open_world_hint = true))]
    async fn run(
        &self,
        Parameters(Run { at, command, timeout_seconds, background }): Parameters<Run>,
        cancelled: CancellationToken,
    ) -> Answer {
        let timeout_ms = timeout_seconds
            .or((!background).then_some(USUAL_SECONDS))
            .map(|seconds| seconds.saturating_mul(1000));
        let request = ExecRequest {
            command: vec!["sh".into(), "-c".into(), command],
            timeout_ms,
            ..ExecRequest::default()
        };
        if background {
            return self
                .call(move |service| {
                    Ok(format!("started job {}", service.start_job(&at.0, request)?.id))
                })
                .await;
        }
        let started = self
            .0
            .clone()
            .blocking(move |service| service.exec(&at.0, request, Box::new(std::iter::empty())));
        let (mut events, mut output) = (started.await.map_err(explain)?, Excerpt::default());
        let end = loop {
            match cancelled.run_until_cancelled(events.recv()).await.flatten() {
                Some(ExecEvent::Stdout(text) | ExecEvent::Stderr(text)) => {
                    output.add(&BASE64_STANDARD.decode(text).unwrap_or_default())
                }
                Some(ExecEvent::Notice(text)) => output.add(format!("[{text}]\n").as_bytes()),
                Some(ExecEvent::Exit(status)) => break Ok(status),
                Some(ExecEvent::Error(error)) => break Err(error),
                None => break Err(Error::new("cancelled", "the command was killed")),
            }
        };
        let output = output.text("send the output to a file, and read that");
        end.map(|status| format!("{output}\n[exit status {status}]"))
            .map_err(|error| format!("{output}\n{}", explain(error)))
    }

    /// List a machine's jobs, or show the output and the state of one, or end it.
    #[tool(annotations(read_only_hint = false, destructive_hint = true, open_world_hint = false))]
    async fn job(&self, Parameters(Job { at, id, kill }): Parameters<Job>) -> Answer {
        self.call(move |service| {
            if kill {
                service.kill_job(
                    &at.0,
                    &KillRequest {
                        job: id.ok_or_else(|| Error::misuse("give the id of the job to end"))?,
                        signal: None,
                    },
                )?;
            }
            let jobs = service.list_jobs(&at.0)?;
            let output = id
                .map(|id| service.job_output(&at.0, id))
                .transpose()?
                .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
            let lines =
                jobs.iter().filter(|job| id.is_none_or(|id| id == job.id)).map(describe_job);
            Ok(Excerpt::of_lines(
                lines.chain(output),
                "have the job write to a file, and read that",
            ))
        })
        .await
    }

    /// List a folder of a ref.
    #[tool(annotations(read_only_hint = true, destructive_hint = false, open_world_hint = false))]
    async fn list_files(
        &self,
        Parameters(Folder { at, path, recursive }): Parameters<Folder>,
    ) -> Answer {
        let line = |FileView { name, kind, size, target, .. }| match (kind, target) {
            (FileKind::Directory, _) => format!("{name}/"),
            (_, Some(target)) => format!("{name} -> {target}"),
            _ => format!("{name} ({size} bytes)"),
        };
        let query = ListQuery { path, recursive, itself: false };
        self.call(move |service| {
            Ok(Excerpt::of_lines(
                service.list_files(&at.0, &query)?.into_iter().map(line),
                "list a smaller folder",
            ))
        })
        .await
    }

    /// Read a text file of a ref.
    #[tool(annotations(read_only_hint = true, destructive_hint = false, open_world_hint = false))]
    async fn read_file(&self, Parameters(Read { at, path, offset }): Parameters<Read>) -> Answer {
        self.call(move |service| {
            let (mut bytes, size) = service.read_part(&at.0, &path, offset, BYTES_MAX)?;
            if bytes.contains(&0) {
                return Err(Error::new("not_text", format!("{path} is binary, of {size} bytes"))
                    .hint("look at it with a command"));
            }
            // The next part begins with a whole character.
            let is_cut = offset + (bytes.len() as u64) < size;
            let partial = bytes
                .utf8_chunks()
                .last()
                .filter(|_| is_cut)
                .map_or(0, |chunk| chunk.invalid().len());
            bytes.truncate(bytes.len() - partial);
            let next = offset + bytes.len() as u64;
            let note = is_cut.then(|| {
                format!("\n[{} more bytes are cut: read on from offset {next}]", size - next)
            });
            Ok(format!("{}{}", String::from_utf8_lossy(&bytes), note.unwrap_or_default()))
        })
        .await
    }

    /// Make a file in a branch, or replace all of one.
    #[tool(annotations(
        read_only_hint = false,
        destructive_hint = true,
        idempotent_hint = true,
        open_world_hint = false
    ))]
    async fn write_file(
        &self,
        Parameters(Write { at, path, content }): Parameters<Write>,
    ) -> Answer {
        let query = WriteQuery { path, ..WriteQuery::default() };
        self.call(move |service| {
            Ok(format!("wrote {}", service.write_file(&at.0, &query, content.as_bytes())?.path))
        })
        .await
    }

    /// Replace some text in a file of a branch.
    #[tool(annotations(read_only_hint = false, destructive_hint = true, open_world_hint = false))]
    async fn edit_file(
        &self,
        Parameters(Edit { at, path, old, new, all }): Parameters<Edit>,
    ) -> Answer {
        self.call(move |service| {
            Ok(format!(
                "made {} in {path}",
                ramet_protocol::units::count(
                    service.replace_text(&at.0, &path, &old, &new, all)?,
                    "replacement",
                    "replacements"
                )
            ))
        })
        .await
    }

    /// Freeze a branch as it is now, with its machine, so that you can roll back to that.
    #[tool(annotations(read_only_hint = false, destructive_hint = false, open_world_hint = false))]
    async fn checkpoint(
        &self,
        Parameters(Checkpoint { at, name, message }): Parameters<Checkpoint>,
    ) -> Answer {
        self.call(move |service| {
            Ok(service
                .checkpoint(
                    &at.0,
                    CheckpointRequest {
                        name: at.sibling(name.as_deref())?,
                        message,
                        ..Default::default()
                    },
                )?
                .address())
        })
        .await
    }

    /// Take a branch and its machine back to a checkpoint. It lists what cannot be undone.
    #[tool(annotations(read_only_hint = false, destructive_hint = true, open_world_hint = false))]
    async fn rollback(&self, Parameters(Rollback { at, to }): Parameters<Rollback>) -> Answer {
        self.call(move |service| {
            let done =
                service.rollback(&at.0, &RollbackRequest { to: at.sibling(to.as_deref())? })?;
            let first = format!(
                "{} is back at {}. For a day, a rollback to {} undoes that.",
                at.0.label(),
                done.to.name,
                done.undo.name
            );
            Ok(Excerpt::of_lines(
                [first].into_iter().chain(unseen_effects(service, &at.0)?),
                "there are too many to list",
            ))
        })
        .await
    }

    /// Show what a ref has changed, as a patch, after an id for `promote`.
    #[tool(annotations(read_only_hint = true, destructive_hint = false, open_world_hint = false))]
    async fn diff(&self, Parameters(Diff { at, against, paths }): Parameters<Diff>) -> Answer {
        self.call(move |service| {
            let review = service.review(
                &at.0,
                &DiffRequest {
                    against: at.sibling(against.as_deref())?,
                    paths,
                    ..DiffRequest::default()
                },
            )?;
            let mut text = Excerpt::default();
            text.add(
                format!(
                    "id {}: {} changes against {}\n",
                    review.view.id,
                    review.view.changes.len(),
                    review.view.against
                )
                .as_bytes(),
            );
            review.write_texts(&mut text)?;
            Ok(text.text("ask for fewer paths"))
        })
        .await
    }

    /// Make a link for the user, which for an hour leads to a port that a server in a branch's machine listens on.
    #[tool(annotations(read_only_hint = false, destructive_hint = false, open_world_hint = true))]
    async fn link_port(&self, Parameters(Link { at, port }): Parameters<Link>) -> Answer {
        self.call(move |service| {
            Ok(service.make_port_link(&at.0, &UrlRequest { port, expires_seconds: None })?.url)
        })
        .await
    }

    /// Bring a fork's changes into main. It works only if the user has allowed it.
    #[tool(annotations(read_only_hint = false, destructive_hint = true, open_world_hint = false))]
    async fn promote(&self, Parameters(Promote { at, expect }): Parameters<Promote>) -> Answer {
        self.call(move |service| {
            let done = service.promote(
                &at.0,
                PromoteRequest { expect: Some(expect), ..PromoteRequest::default() },
            )?;
            let undo = done.undo.map(|undo| {
                format!(
                    "for a day, the user can undo it with `ramet rollback {}/{} {}`",
                    undo.volume, done.target, undo.name
                )
            });
            let first = format!("{} has all of {}", done.target, done.source);
            Ok(Excerpt::of_lines(
                [first].into_iter().chain(undo).chain(done.notes.lines()),
                "there are too many to list",
            ))
        })
        .await
    }

    /// Delete a fork or a checkpoint of your own, with its machine.
    #[tool(annotations(read_only_hint = false, destructive_hint = true, open_world_hint = false))]
    async fn delete(&self, Parameters(One { at }): Parameters<One>) -> Answer {
        self.call(move |service| {
            service.delete_ref(&at.0).map(|()| format!("deleted {}", at.0.label()))
        })
        .await
    }
}

#[tool_handler]
impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        let config = ServerConfig::new(ServerCapabilities::builder().enable_tools().build());
        config
            .with_server_info(Implementation::new("ramet", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }
}
