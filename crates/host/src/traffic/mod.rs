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

/// Whether the node has an InfiniBand, Omni-Path or Slingshot port that is up. Many Ethernet cards can do RDMA too, but
/// only where the site has set its switches up for that.
pub fn has_fabric() -> bool {
    let says =
        |port: &std::path::Path, file, word| std::fs::read_to_string(port.join(file)).is_ok_and(|it| it.contains(word));
    let mut ports = glob::glob("/sys/class/infiniband/*/ports/*").into_iter().flatten().flatten();
    ports.any(|port| says(&port, "state", "ACTIVE") && says(&port, "link_layer", "InfiniBand"))
        || std::path::Path::new("/sys/class/cxi/cxi0").exists()
}
