//! A command that a guest remembers.

use std::io;

use super::fields::{Encoder, Fields};

/// How many may run at once. With those that have ended, a list is at most twice as long.
pub const JOBS_MAX: usize = 1024;

/// One line of the answer to [`super::Request::Jobs`].
#[derive(Clone, Debug, Default)]
pub struct JobInfo {
    /// From 1, since the guest booted.
    pub id: u64,
    /// Of its first process.
    pub pid: u64,
    /// The program and its arguments, perhaps cut short.
    pub arguments: Vec<String>,
    /// As it was asked for; empty for root.
    pub user: String,
    /// Whether it was started with no client.
    pub detached: bool,
    /// Whether it has a terminal.
    pub terminal: bool,
    /// In seconds since 1970.
    pub started: u64,
    /// When it ended, and its status as a shell gives it.
    pub ended: Option<(u64, u8)>,
}

impl JobInfo {
    /// The payload of its message.
    pub fn encode(&self) -> Vec<u8> {
        let (mut out, (ended, status)) = (Encoder::default(), self.ended.unwrap_or((0, 0)));
        out.number(self.id).number(self.pid).list(&self.arguments).bytes(self.user.as_bytes());
        out.number(self.detached.into()).number(self.terminal.into()).number(self.started);
        out.number(self.ended.is_some().into()).number(ended).number(status.into());
        out.0
    }

    /// Reads what [`Self::encode`] wrote.
    pub fn decode(payload: &[u8]) -> io::Result<Self> {
        let mut from = Fields(payload);
        Ok(Self {
            id: from.number()?,
            pid: from.number()?,
            arguments: from.list()?,
            user: from.text()?,
            detached: from.number()? != 0,
            terminal: from.number()? != 0,
            started: from.number()?,
            ended: (from.number()? != 0)
                .then_some((from.number()?, from.number()?.to_le_bytes()[0])),
        })
    }
}
