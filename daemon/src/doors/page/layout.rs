//! What every view has around it, and the parts that many have in them.

use std::ops::Range;

use axum::response::{Html, IntoResponse, Response};
use http::StatusCode;
use http::header::CONTENT_TYPE;
use maud::{DOCTYPE, Markup, html};
use ramet_protocol::keys::Right::{Admin, Read};
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Error, units};

use super::text::{name, words};
use super::url::{HOME, Url};
use crate::service::Service;

pub struct View {
    status: StatusCode,
    title: String,
    crumbs: Vec<(String, Url)>,
    /// Each says whether it is this view.
    tabs: Vec<(&'static str, Url, bool)>,
    body: Markup,
}

impl View {
    pub fn alone(title: &str, body: Markup) -> Self {
        Self {
            status: StatusCode::OK,
            title: title.into(),
            crumbs: Vec::new(),
            tabs: Vec::new(),
            body,
        }
    }

    fn under(
        crumbs: Vec<(String, Url)>,
        tabs: impl IntoIterator<Item = (&'static str, Url, bool)>,
        tab: &str,
        body: Markup,
    ) -> Self {
        let place = Vec::from_iter(crumbs.iter().map(|(name, _)| &**name)).join("/");
        let tabs = tabs
            .into_iter()
            .filter(|(.., is_offered)| *is_offered)
            .map(|(label, url, _)| (label, url, label == tab))
            .collect();
        Self { crumbs, tabs, ..Self::alone(&format!("{tab} of {place}"), body) }
    }

    pub fn of_volume(service: &Service, volume: &str, tab: &str, body: Markup) -> Self {
        let url = |rest| Url::volume(volume, rest);
        let tabs = [
            ("History", url(""), true),
            ("Attempts", url("/attempts"), true),
            ("Outside world", url("/outside"), service.allows(volume, None, Read)),
            ("Audit log", url("/audit"), service.allows(volume, None, Admin)),
        ];
        Self::under(vec![(volume.into(), url(""))], tabs, tab, body)
    }

    pub fn of_ref(at: &RefPath, tab: &str, body: Markup) -> Self {
        let tabs = [
            ("Review", ""),
            ("Files", "/files"),
            ("Machine", "/machine"),
            ("Effects", "/effects"),
            ("Manage", "/manage"),
        ];
        let crumbs = vec![
            (at.volume.clone(), Url::volume(&at.volume, "")),
            (at.reference.clone(), Url::of(at, "")),
        ];
        Self::under(crumbs, tabs.map(|(label, rest)| (label, Url::of(at, rest), true)), tab, body)
    }

    pub fn failure(error: &Error) -> Self {
        let title = match error.status() {
            StatusCode::UNAUTHORIZED => "Sign in",
            StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::NOT_FOUND => "Not found",
            _ => "That did not work",
        };
        let body = html! { .narrow { h1 { (title) } (problem(error)) p { a href=(HOME) { "Go to the volumes" } } } };
        Self { status: error.status(), ..Self::alone(title, body) }
    }

    /// `caller` is whoever has signed in.
    pub fn respond(self, caller: Option<&str>, notice: Option<Markup>) -> Response {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · Ramet" }
                    link rel="icon" href="/ui/icon.svg";
                    link rel="stylesheet" href="/ui/style.css";
                    script src="/ui/page.js" defer {}
                }
                body {
                    a.skip href="#main" { "Skip to the content" }
                    header.top {
                        nav.crumbs aria-label="Where you are" {
                            a.brand href=(HOME) { img src="/ui/icon.svg" alt="" width="22" height="22"; "Ramet" }
                            @for (label, url) in &self.crumbs { span aria-hidden="true" { "/" } a href=(url) { (label) } }
                        }
                        @if let Some(caller) = caller {
                            form.who method="post" action="/ui/sign-out" { span { (name(caller)) } button.quiet { "Sign out" } }
                        }
                        @if !self.tabs.is_empty() {
                            nav.tabs aria-label="Views" {
                                @for (label, url, is_current) in &self.tabs { a href=(url) aria-current=[is_current.then_some("page")] { (label) } }
                            }
                        }
                    }
                    main #main { @if let Some(notice) = notice { (notice) } (self.body) }
                }
            }
        };
        (self.status, Html(page.into_string())).into_response()
    }
}

pub fn refusal(error: &Error) -> Response {
    View::failure(error).respond(None, None)
}

/// Gives the framework's own refusals the look of every other.
pub async fn plain_refusal(response: Response) -> Response {
    let is_page = response
        .headers()
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
    if is_page || !response.status().is_client_error() {
        return response;
    }
    let why = axum::body::to_bytes(response.into_body(), 1 << 16).await.unwrap_or_default();
    refusal(
        &Error::misuse("this address or form is not one that the page makes")
            .hint(String::from_utf8_lossy(&why)),
    )
}

pub fn problem(error: &Error) -> Markup {
    html! { .notice.bad role="alert" { p.sentence { (words(&error.message)) } @if let Some(hint) = &error.hint { p.sentence.soft { (words(hint)) } } } }
}

pub fn empty(title: &str, advice: Markup) -> Markup {
    html! { .empty { h2 { (title) } (advice) } }
}

/// One page of a long list.
pub struct Pager {
    /// From 1.
    pub number: usize,
    pub range: Range<usize>,
    total: usize,
}

impl Pager {
    pub fn new(total: usize, size: usize, wanted: Option<usize>) -> Self {
        let number = wanted.unwrap_or(1).clamp(1, total.div_ceil(size).max(1));
        Self { number, range: (number - 1) * size..total.min(number * size), total }
    }

    pub fn of<'a, T>(&self, all: &'a [T]) -> &'a [T] {
        &all[self.range.clone()]
    }

    /// Nothing, if one page has it all.
    pub fn links(&self, url: &Url, things: &str) -> Markup {
        html! {
            @if self.range.len() < self.total {
                nav.pager aria-label="Pages" {
                    @if self.number > 1 { a.button rel="prev" href=(url.with("page", self.number - 1)) { "Previous" } }
                    span { (self.range.start + 1) "–" (self.range.end) " of " (units::count(self.total as u64, things, things)) }
                    @if self.range.end < self.total { a.button rel="next" href=(url.with("page", self.number + 1)) { "Next" } }
                }
            }
        }
    }
}

/// The first items of a list, and a word on the rest.
pub fn some_of<T>(all: &[T], most: usize, item: impl Fn(&T) -> Markup) -> Markup {
    html! {
        ul.plain {
            @for one in all.iter().take(most) { li { (item(one)) } }
            @if all.len() > most { li { span.cut { "… and " (units::count((all.len() - most) as u64, "more", "more")) } } }
        }
    }
}
