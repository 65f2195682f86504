//! What goes into a command, and what came of it.

use std::ffi::{OsStr, OsString};
use std::process::Command;

/// A command's arguments: a string to split at its spaces, or an array to take as it is.
pub trait Arguments {
    /// The arguments, one by one.
    fn words(self) -> Vec<OsString>;
}

impl Arguments for &str {
    fn words(self) -> Vec<OsString> {
        self.split_whitespace().map(OsString::from).collect()
    }
}

impl Arguments for String {
    fn words(self) -> Vec<OsString> {
        self.as_str().words()
    }
}

impl<T: AsRef<OsStr>> Arguments for &[T] {
    fn words(self) -> Vec<OsString> {
        self.iter().map(OsString::from).collect()
    }
}

impl<T: AsRef<OsStr>, const N: usize> Arguments for [T; N] {
    fn words(self) -> Vec<OsString> {
        self.as_slice().words()
    }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Outcome {
    /// The command, for messages.
    pub command: String,
    /// Its exit status, or -1 if a signal ended it.
    pub status: i32,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Outcome {
    /// Runs `command` to its end.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let words: Vec<_> =
            std::iter::once(command.get_program()).chain(command.get_args()).collect();
        let text = words.join(OsStr::new(" ")).to_string_lossy().into_owned();
        let output = command
            .output()
            .unwrap_or_else(|error| panic!("cannot run `{text}`: {error}; see tests/run"));
        Self {
            command: text,
            status: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(
            self.status == 0,
            "`{}` exited with {}\n{}{}",
            self.command,
            self.status,
            self.stdout,
            self.stderr
        );
        self.stdout
    }

    /// Asserts the exit status, and that standard error holds each of `words`.
    #[track_caller]
    pub fn says(&self, status: i32, words: &[&str]) {
        assert!(
            self.status == status && words.iter().all(|word| self.stderr.contains(word)),
            "wanted status {status} and {words:?}, got {self:#?}"
        );
    }
}
