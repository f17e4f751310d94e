//! What can be known of an address without sending anything to it.

use std::net::{ToSocketAddrs, UdpSocket};

use mpi_check_model::training::HostPlace;
use procfs::net::TcpState;

/// This may wait for a name server.
pub fn place_of(host: &str) -> HostPlace {
    match (host, 0).to_socket_addrs().map(|mut addresses| addresses.any(|own| UdpSocket::bind(own).is_ok())) {
        Ok(true) => HostPlace::Here,
        Ok(false) => HostPlace::Elsewhere,
        Err(_) => HostPlace::Unresolved,
    }
}

/// Binding the port to find out could take it from the job.
pub fn is_listened_on(port: u16) -> bool {
    let mut sockets = [procfs::net::tcp(), procfs::net::tcp6()].into_iter().flatten().flatten();
    sockets.any(|socket| socket.state == TcpState::Listen && socket.local_address.port() == port)
}
