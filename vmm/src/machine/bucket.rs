//! Waiting for the bucket, where a volume asks for that, in a way that can be given up.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use ramet_fs::Files;

use crate::Result;
use crate::error::Doing;

/// How soon a wait notices that it is no longer wanted.
pub const TICK: Duration = Duration::from_millis(50);

/// Makes all changes so far as durable as the volume asks, unless `gives_up` says so first.
pub fn sync(files: &Files, gives_up: impl Fn() -> bool) -> Result<()> {
    files.local().sync()?;
    if !files.volume().waits_for_remote() {
        return Ok(());
    }
    let (files, (report, reported)) = (files.clone(), mpsc::channel());
    let publish = move || report.send(files.sync());
    thread::Builder::new().name("machine-sync".into()).spawn(publish).doing("start a thread")?;
    loop {
        match reported.recv_timeout(TICK) {
            Ok(published) => return Ok(published?),
            Err(RecvTimeoutError::Timeout) if !gives_up() => {}
            Err(_) => return Err(ramet_store::Error::Remote("it has not answered".into()).into()),
        }
    }
}
