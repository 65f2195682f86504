//! What the ledger may keep of a request's path. A webhook's path is its password.

/// The longest part that is kept whole, as `git-receive-pack` is.
const MAX_WORD_CHARS: usize = 16;
/// From this length on, letters mixed with digits are taken for a token.
const MIN_TOKEN_CHARS: usize = 8;
const MAX_KEPT_CHARS: usize = 4;

/// `path` without its query, and with only the start of each part that may be a credential.
pub fn path(path: &str) -> String {
    let is_gap = |c: char| c == '/' || c.is_whitespace();
    let mut kept = String::new();
    for piece in path.split('?').next().unwrap_or_default().split_inclusive(is_gap) {
        let part = piece.trim_end_matches(is_gap);
        let length = part.chars().count();
        let is_mixed = part.contains(char::is_alphabetic) && part.contains(char::is_numeric);
        if length > MAX_WORD_CHARS || (length >= MIN_TOKEN_CHARS && is_mixed) {
            kept.extend(part.chars().take(MAX_KEPT_CHARS.min(length / 4)));
            kept.push_str("...");
            kept.push_str(&piece[part.len()..]);
        } else {
            kept.push_str(piece);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    #[test]
    fn words_stay_and_tokens_are_cut() {
        for (path, kept) in [
            ("/v1/payment_intents/17/confirm?key=1", "/v1/payment_intents/17/confirm"),
            ("/services/T024BE7LD/abcdefghijklmnopqrstuvwx", "/services/T0.../abcd..."),
            ("/bot1234:AAHdqTcvCH1vGWJx/sendMessage/", "/bot1.../sendMessage/"),
            ("invoice 17 with ééééééééééééééééé", "invoice 17 with éééé..."),
        ] {
            assert_eq!(super::path(path), kept);
        }
    }
}
