//! Agents' bytes as text. What could hide, reorder or pass for something else is shown by its code.

use maud::{Markup, Render, html};
use ramet_fs::path::is_unsafe;
use ramet_protocol::units;

const NAME_BYTES_MAX: usize = 4096;

/// It takes no room, or looks like a space that it is not.
fn is_invisible(c: char) -> bool {
    matches!(c, '\u{a0}' | '\u{ad}' | '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{2000}'..='\u{200a}')
        || matches!(c, '\u{202f}' | '\u{205f}' | '\u{206a}'..='\u{206f}' | '\u{2800}' | '\u{3164}' | '\u{fe00}'..='\u{fe0e}' | '\u{ffa0}')
        || matches!(c, '\u{fff9}'..='\u{fffb}' | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}

/// Bytes of one line, or with `has_lines` of many.
pub struct Shown<'a> {
    pub bytes: &'a [u8],
    pub has_lines: bool,
}

impl Render for Shown<'_> {
    fn render_to(&self, out: &mut String) {
        // A run of them is one mark, so that a page does not grow an element for each.
        let mut codes = String::new();
        let flush = |codes: &mut String, out: &mut String| {
            if !codes.is_empty() {
                html! { span.code-point title="Characters that do not print" { (codes.trim_end()) } }.render_to(out);
                codes.clear();
            }
        };
        for chunk in self.bytes.utf8_chunks() {
            for c in chunk.valid().chars() {
                if c == '\t' || (c == '\n' && self.has_lines) || !(is_unsafe(c) || is_invisible(c))
                {
                    flush(&mut codes, out);
                    c.encode_utf8(&mut [0; 4]).render_to(out);
                } else {
                    codes +=
                        &if c == '\r' { "CR ".into() } else { format!("U+{:04X} ", u32::from(c)) };
                }
            }
            codes.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02X} ")));
        }
        flush(&mut codes, out);
    }
}

pub fn line(bytes: &[u8]) -> Shown<'_> {
    Shown { bytes, has_lines: false }
}

/// A name, a path or a message, which cannot change the direction of the words around it.
pub fn name(text: impl AsRef<[u8]>) -> Markup {
    let (shown, cut) = text.as_ref().split_at(text.as_ref().len().min(NAME_BYTES_MAX));
    html! { bdi dir="ltr" { (line(shown)) (cut_note(cut.len())) } }
}

pub fn cut_note(bytes: usize) -> Markup {
    html! { @if bytes > 0 { span.cut { "… " (units::size(bytes as u64)) " more not shown" } } }
}

/// Ramet's own words, in which a command stands between backticks. They may quote a name.
pub fn words(text: &str) -> Markup {
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @let part = Shown { bytes: part.as_bytes(), has_lines: true };
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

pub fn time(rfc3339: &str) -> Markup {
    html! { time datetime=(rfc3339) title=(units::to_the_second(rfc3339)) { (units::relative(rfc3339)) } }
}

pub fn count(number: usize, one: &str, many: &str) -> String {
    units::count(number as u64, one, many)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_escapes_and_overrides_stay_text() {
        let shown = line(b"<b>\x1b[2K\xe2\x80\xae\xff\tz\n").render().into_string();
        let plain = shown
            .replace(r#"<span class="code-point" title="Characters that do not print">"#, "{")
            .replace("</span>", "}");
        assert_eq!(plain, "&lt;b&gt;{U+001B}[2K{U+202E \\xFF}\tz{U+000A}");
    }
}
