//! The volumes of the store.

use axum::extract::Query;
use axum::response::Response;
use maud::{Markup, html};
use ramet_protocol::keys::Right::Admin;
use ramet_protocol::remote::PublicationView;
use ramet_protocol::units;
use serde::Deserialize;

use super::layout::{Pager, View, empty};
use super::text::{count, words};
use super::url::Url;
use super::visit::Visit;

#[derive(Deserialize)]
pub struct Paged {
    pub page: Option<usize>,
}

fn published(publication: Option<PublicationView>) -> Markup {
    html! {
        @match publication {
            None => span.soft { "On this host only" },
            Some(PublicationView { problem: Some(problem), .. }) => { span.badge.bad { "Failing" } " " (words(&problem.message)) },
            Some(PublicationView { unpublished, .. }) if unpublished.is_empty() => span.badge.good { "All in the bucket" },
            Some(PublicationView { unpublished, sent_bytes, upload_bytes, .. }) => {
                span.badge.warn { (count(unpublished.len(), "ref", "refs")) " to go" }
                @if upload_bytes > 0 { " " (units::size(sent_bytes)) " of " (units::size(upload_bytes)) }
            }
        }
    }
}

pub async fn show(visit: Visit, Query(Paged { page }): Query<Paged>) -> Response {
    visit.show(move |service| {
        let volumes = service.list_volumes()?;
        let pager = Pager::new(volumes.len(), 50, page);
        let body = html! {
            .heading {
                h1 { "Volumes" }
                @if service.has(Admin) { a href="/ui/audit" { "Audit log" } }
            }
            @if volumes.is_empty() {
                (empty("There is no volume yet", html! {
                    p { "Make one from a folder, and fork it for an attempt. Then reload this page." }
                    pre { "ramet create app --from .\nramet branch app try --count 4" }
                }))
            } @else {
                .card { table.rows {
                    thead { tr { th { "Volume" } th { "Refs" } th { "Size" } th { "Machines" } th { "Published" } } }
                    tbody {
                        @for volume in pager.of(&volumes) {
                            tr {
                                th scope="row" { a href=(Url::volume(&volume.name, "")) { (volume.name) } }
                                @if let Some(problem) = &volume.problem {
                                    td colspan="4" { span.badge.bad { "Cannot be opened" } " " (words(&problem.message)) }
                                } @else {
                                    td { (units::count(volume.branches, "branch", "branches")) ", " (units::count(volume.checkpoints, "checkpoint", "checkpoints")) }
                                    td { (units::size(volume.stored_bytes)) }
                                    td { @match service.running_machines(&volume.name) {
                                        0 => span.soft { "None running" },
                                        running => span.badge.good { (running) " running" },
                                    } }
                                    td { (published(service.publication(&volume.name))) }
                                }
                            }
                        }
                    }
                } }
                (pager.links(&Url::home(), "volumes"))
            }
        };
        Ok(View::alone("Volumes", body))
    })
    .await
}
