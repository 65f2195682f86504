//! Colours for source code. A page has only so much time for them, and what is left over is plain.

use std::sync::LazyLock;
use std::time::Instant;

use maud::{Markup, html};
use syntect::easy::ScopeRangeIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxSet};

use super::text::{cut_note, line};

/// A longer line ends the colouring, since one line cannot be given up halfway.
const LINE_BYTES_MAX: usize = 1000;

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(SyntaxSet::load_defaults_newlines);

static CLASSES: LazyLock<Vec<(Scope, &str)>> = LazyLock::new(|| {
    let classes = [
        ("comment", "c"),
        ("string", "s"),
        ("constant", "n"),
        ("keyword.operator", ""),
        ("keyword", "k"),
        ("storage", "k"),
        ("entity.name", "e"),
        ("support", "n"),
        ("markup.heading", "e"),
    ];
    classes
        .into_iter()
        .filter_map(|(scope, class)| Some((Scope::new(scope).ok()?, class)))
        .collect()
});

/// The lines of one file, which are asked for in their order.
pub struct Highlighter<'a> {
    lines: &'a [&'a [u8]],
    /// `None` once it has given up.
    parser: Option<ParseState>,
    scopes: ScopeStack,
    parsed: usize,
    deadline: Instant,
}

impl<'a> Highlighter<'a> {
    pub fn new(path: &[u8], lines: &'a [&'a [u8]], deadline: Instant) -> Self {
        let path = String::from_utf8_lossy(path);
        let extension = match path.rsplit(['/', '.']).next().unwrap_or_default() {
            "ts" | "tsx" | "jsx" | "mjs" | "cjs" => "js",
            other => other,
        };
        let by_first_line = || {
            SYNTAXES.find_syntax_by_first_line(
                str::from_utf8(lines.first().filter(|line| line.len() < LINE_BYTES_MAX)?).ok()?,
            )
        };
        let parser = SYNTAXES
            .find_syntax_by_extension(extension)
            .or_else(by_first_line)
            .map(ParseState::new);
        Self { lines, parser, scopes: ScopeStack::new(), parsed: 0, deadline }
    }

    /// The parts of the next line, each with its class.
    fn parse(&mut self) -> Option<Vec<(&'static str, &'a str)>> {
        let text = str::from_utf8(self.lines[self.parsed])
            .ok()
            .filter(|text| text.len() <= LINE_BYTES_MAX && Instant::now() < self.deadline)?;
        let (steps, mut parts) =
            (self.parser.as_mut()?.parse_line(text, &SYNTAXES).ok()?, Vec::new());
        for (range, step) in ScopeRangeIterator::new(&steps, text) {
            self.scopes.apply(step).ok()?;
            let class =
                |scope: &Scope| CLASSES.iter().find(|(prefix, _)| prefix.is_prefix_of(*scope));
            let class =
                self.scopes.as_slice().iter().rev().find_map(class).map_or("", |(_, class)| class);
            parts.push((class, text.get(range)?.trim_end_matches('\n')));
        }
        self.parsed += 1;
        Some(parts)
    }

    /// A line without its end, cut after `width` bytes.
    pub fn line(&mut self, index: usize, width: usize) -> Markup {
        let mut parts = None;
        while self.parser.is_some() && self.parsed <= index {
            parts = self.parse();
            self.parser.take_if(|_| parts.is_none());
        }
        let whole = self.lines[index].strip_suffix(b"\n").unwrap_or(self.lines[index]);
        // A cut falls between characters.
        let end = (0..=whole.len().min(width))
            .rev()
            .take(4)
            .find(|at| whole.get(*at).is_none_or(|byte| byte & 0xc0 != 0x80))
            .unwrap_or(width);
        html! {
            @match parts {
                Some(parts) => @for (class, text) in parts.into_iter().filter(|(_, text)| !text.is_empty()) {
                    @if class.is_empty() { (line(text.as_bytes())) } @else { span class=(class) { (line(text.as_bytes())) } }
                },
                None => { (line(&whole[..end])) (cut_note(whole.len() - end)) },
            }
        }
    }
}
