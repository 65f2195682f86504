//! A branch's machine, its jobs and its ports. Looking wakes no machine.

use axum::Form;
use axum::extract::{Path, Query};
use axum::response::Response;
use maud::{Markup, html};
use ramet_protocol::exec::JobView;
use ramet_protocol::keys::Right::Exec;
use ramet_protocol::machines::StartRequest;
use ramet_protocol::ports::UrlRequest;
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Error, units};
use serde::Deserialize;

use super::layout::{View, empty, problem, some_of};
use super::text::{Shown, name, time};
use super::url::Url;
use super::visit::Visit;

const OUTPUT_BYTES: usize = 128 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Step {
    Start,
    Suspend,
}

#[derive(Deserialize)]
pub struct Fields {
    step: Option<Step>,
    port: Option<u16>,
}

#[derive(Deserialize)]
pub struct Job {
    id: u64,
}

fn outcome(job: &JobView) -> Markup {
    html! { @match job.status {
        None => span.badge.info { "running" },
        Some(0) => span.badge.good { "exit 0" },
        Some(status) => span.badge.bad { "exit " (status) },
    } }
}

pub fn job_line(at: &RefPath, job: &JobView) -> Markup {
    html! { (outcome(job)) " " a href=(Url::of(at, "/job").with("id", job.id)) { code { (name(job.command.join(" "))) } } }
}

pub async fn show(visit: Visit, Path(at): Path<RefPath>) -> Response {
    visit.show(move |service| {
        let machine = match service.get_machine(&at) {
            Err(error) if error.code == "no_machine" => {
                let advice = html! { p { "A branch can hold a Linux machine, which forks with it:" } pre { "ramet vm create " (at.label()) } };
                return Ok(View::of_ref(&at, "Machine", empty("This ref has no machine", advice)));
            }
            machine => machine?,
        };
        let may_run = service.get_ref(&at)?.is_writable() && machine.host.is_none() && service.allows(&at.volume, Some(&at.reference), Exec);
        let (runs, here) = (machine.pid.is_some(), Url::of(&at, "/machine"));
        let body = html! {
            .heading {
                h1 { "Machine " span.badge.good[runs] { (machine.state) @if let Some(host) = &machine.host_name { " on " (name(host)) } } }
                @if may_run { form method="post" action=(here) {
                    @if runs { button name="step" value="suspend" { "Suspend" } } @else { button name="step" value="start" { "Start" } }
                } }
            }
            p.soft {
                (units::count(machine.cpus.into(), "CPU", "CPUs")) ", " (units::size(u64::from(machine.memory_mib) << 20)) " of memory, a root disk of "
                (units::size(machine.disk_bytes)) ". Commands run as " code { (name(&machine.user)) } ", with the branch at " code { (name(&machine.at)) } "."
            }
            @if runs && may_run {
                section.card.padded { h2 { "Ports" } @match service.listening_ports(&at) {
                    Ok(ports) if ports.is_empty() => p.soft { "Nothing listens." },
                    Ok(ports) => form.fields method="post" action=(here) { @for port in ports.iter().take(100) { button name="port" value=(port) { "Link to port " (port) } } },
                    Err(error) => (problem(&error)),
                } }
            }
            section.card.padded #jobs data-live[runs] { h2 { "Jobs" } @match service.known_jobs(&at) {
                Ok(jobs) if jobs.is_empty() => p.soft { "None has run since it booted." },
                Ok(jobs) => (some_of(&Vec::from_iter(jobs.iter().rev()), 100, |job| html! { (job_line(&at, job)) " " span.soft { (time(&job.started)) } })),
                Err(error) => (problem(&error)),
            } }
        };
        Ok(View::of_ref(&at, "Machine", body))
    })
    .await
}

pub async fn act(
    visit: Visit,
    Path(at): Path<RefPath>,
    Form(Fields { step, port }): Form<Fields>,
) -> Response {
    let here = Url::of(&at, "/machine");
    visit.act(here.clone(), move |Visit { service, .. }| {
        match step {
            Some(Step::Start) => drop(service.start_machine(&at, &StartRequest::default())?),
            Some(Step::Suspend) => drop(service.suspend_machine(&at)?),
            None => {}
        }
        let link = port.map(|port| service.make_port_link(&at, &UrlRequest { port, expires_seconds: None })).transpose()?;
        Ok((here, link.map(|link| html! { "This link leads to the guest's own pages, and ends " (time(&link.expires)) ": " a href=(link.url) target="_blank" rel="noreferrer" { (link.url) } })))
    })
    .await
}

/// Leaves out what only sets a terminal's colours, and the returns with which it ends lines. Any other escape stays to be seen.
fn without_colours(mut rest: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    while let Some((first, after)) = rest.split_first() {
        let codes = rest.strip_prefix(b"\x1b[").map(|codes| {
            &codes[codes.iter().take_while(|byte| b"0123456789;".contains(byte)).count()..]
        });
        let skipped = codes
            .and_then(|end| end.strip_prefix(b"m"))
            .or(rest.starts_with(b"\r\n").then_some(after));
        plain.extend(skipped.is_none().then_some(first));
        rest = skipped.unwrap_or(after);
    }
    plain
}

pub async fn job(visit: Visit, Path(at): Path<RefPath>, Query(Job { id }): Query<Job>) -> Response {
    visit.show(move |service| {
        let job = service.known_jobs(&at)?.into_iter().find(|job| job.id == id);
        let job = job.ok_or_else(|| Error::new("not_found", format!("the machine of {} no longer remembers a job {id}", at.label())))?;
        let output = service.job_output(&at, id).map(|bytes| without_colours(&bytes));
        let body = html! { div #job data-live[job.status.is_none() && output.is_ok()] {
            h1 { "Job " (id) " " (outcome(&job)) }
            p { code { (name(job.command.join(" "))) } span.soft { " as " (name(&job.user)) ", started " (time(&job.started)) } }
            @match &output {
                Ok(bytes) => {
                    @let cut = bytes.len().saturating_sub(OUTPUT_BYTES);
                    @if cut > 0 { p { span.cut { "The first " (units::size(cut as u64)) " are not shown." } " " code { "ramet vm logs " (at.label()) " " (id) } " has them." } }
                    pre.output { (Shown { bytes: &bytes[cut..], has_lines: true }) }
                },
                Err(error) => (problem(error)),
            }
        } };
        Ok(View::of_ref(&at, "Machine", body))
    })
    .await
}
