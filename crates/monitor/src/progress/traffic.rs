//! Whether data moves between ranks while none of their calls returns, as in a long collective.

use std::time::Instant;

use mpi_check_host::traffic::{fabric_bytes, memory_digest, socket_bytes};

/// Every rank takes part in a collective, so the memory of a few tells of all.
const MOST_HASHED: usize = 4;
/// Bytes a second that keep idle connections alive.
const IDLE_BYTES: f64 = 256.0;

pub struct Traffic {
    read: Instant,
    memory: Vec<Option<u64>>,
    sockets: Option<u64>,
    fabric: u64,
    /// `None` if data moved between the last two readings.
    pub quiet_since: Option<Instant>,
    pub fabric_rate: u64,
}

impl Traffic {
    /// Where ranks poll, no call shows that a message has come, so every byte counts.
    pub fn read(pids: &[u32], before: Option<&Traffic>, ranks_poll: bool) -> Traffic {
        let hashed = pids.iter().step_by(pids.len().div_ceil(MOST_HASHED).max(1));
        let mut now = Traffic {
            read: Instant::now(),
            memory: hashed.map(|&pid| memory_digest(pid).ok()).collect(),
            sockets: socket_bytes(pids).inspect_err(|error| log::debug!("no socket counters: {error}")).ok(),
            fabric: fabric_bytes(),
            quiet_since: None,
            fabric_rate: 0,
        };
        if let Some(before) = before {
            let seconds = (now.read - before.read).as_secs_f64();
            let sent = now.sockets.zip(before.sockets).map_or(0, |(now, before)| now.abs_diff(before));
            let is_quiet =
                now.memory == before.memory && sent as f64 <= if ranks_poll { 0.0 } else { IDLE_BYTES * seconds };
            if !is_quiet {
                log::debug!("data moves: {sent} bytes through sockets, or through memory");
            }
            now.quiet_since = is_quiet.then(|| before.quiet_since.unwrap_or(before.read));
            now.fabric_rate = (now.fabric.abs_diff(before.fabric) as f64 / seconds) as u64;
        }
        now
    }
}
