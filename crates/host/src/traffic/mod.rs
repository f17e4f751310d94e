//! Signs that data moves between processes: through memory, sockets or the fabric.

mod memory;
mod sockets;

pub use memory::memory_digest;
pub use sockets::socket_bytes;

/// The bytes that have gone through the node's InfiniBand, Omni-Path and RoCE ports, whoever sent them.
pub fn fabric_bytes() -> u64 {
    let counters = glob::glob("/sys/class/infiniband/*/ports/*/counters/port_*_data").into_iter().flatten().flatten();
    let words = counters.filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse::<u64>().ok());
    words.fold(0, u64::wrapping_add).wrapping_mul(4)
}
