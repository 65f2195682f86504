//! Errands that describe the whole guest.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fs, io, thread};

use super::sys;
use crate::wire::Usage;

const SAMPLE: Duration = Duration::from_millis(200);

pub fn usage() -> io::Result<Usage> {
    // All the time that has passed, and the idle part of it.
    let ticks = || {
        let text = fs::read_to_string("/proc/stat")?;
        let ticks: Vec<u64> =
            text.split_whitespace().skip(1).take(8).flat_map(str::parse).collect();
        Ok::<_, io::Error>((ticks.iter().sum::<u64>(), ticks.iter().skip(3).take(2).sum::<u64>()))
    };
    let before = ticks()?;
    thread::sleep(SAMPLE);
    let (after, memory) = (ticks()?, fs::read_to_string("/proc/meminfo")?);
    let (all, idle) = ((after.0 - before.0).max(1), after.1.saturating_sub(before.1));
    let bytes = |name: &str| {
        let line = memory.lines().find_map(|line| line.strip_prefix(name));
        line.and_then(|line| line.split_whitespace().next()?.parse::<u64>().ok()).unwrap_or(0) << 10
    };
    let (disk_bytes, free_disk_bytes) = sys::root_disk_space()?;
    Ok(Usage {
        cpu_percent: 100 * all.saturating_sub(idle) / all,
        memory_bytes: bytes("MemTotal:"),
        free_memory_bytes: bytes("MemAvailable:"),
        cache_bytes: bytes("Cached:"),
        disk_bytes,
        free_disk_bytes,
    })
}

/// Those that a program other than the agent listens on.
pub fn ports() -> BTreeSet<u16> {
    const LISTENING: &str = "0A";
    let own = Vec::from_iter(crate::stale::list("/proc/1/fd".into()).flat_map(fs::read_link));
    let tables = String::from_iter(
        ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(fs::read_to_string),
    );
    let port = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [_, address, _, LISTENING, _, _, _, _, _, inode, ..]
            if !own.contains(&format!("socket:[{inode}]").into()) =>
        {
            u16::from_str_radix(address.rsplit(':').next()?, 16).ok()
        }
        _ => None,
    };
    tables.lines().filter_map(port).collect()
}
