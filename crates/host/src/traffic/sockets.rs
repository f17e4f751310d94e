//! The bytes that have passed through TCP sockets, from the kernel's socket diagnostics, as `ss -i` shows them.

use std::collections::HashSet;
use std::{fs, io};

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const INET_DIAG_INFO: u16 = 2;
const ESTABLISHED: u32 = 1 << 1;
/// The sizes of `nlmsghdr`, `inet_diag_req_v2` and `inet_diag_msg`, which ends with the socket's inode.
const HEADER: usize = 16;
const REQUEST: usize = 56;
const REPLY: usize = 72;
/// Where `tcp_info` has `tcpi_bytes_acked` and `tcpi_bytes_received`.
const COUNTERS_AT: [usize; 2] = [120, 128];

/// Sent and received by these processes together.
pub fn socket_bytes(pids: &[u32]) -> io::Result<u64> {
    let descriptors = pids.iter().filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok()).flatten().flatten();
    let inode = |target: &str| target.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok();
    let inodes: HashSet<u32> =
        descriptors.filter_map(|entry| inode(fs::read_link(entry.path()).ok()?.to_str()?)).collect();
    Ok(family_bytes(libc::AF_INET, &inodes)? + family_bytes(libc::AF_INET6, &inodes)?)
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn family_bytes(family: i32, inodes: &HashSet<u32>) -> io::Result<u64> {
    let socket = rustix::net::socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    )?;
    let mut request = [
        &((HEADER + REQUEST) as u32).to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes(),
        &[0; 8],
        &[family as u8, libc::IPPROTO_TCP as u8, 1 << (INET_DIAG_INFO - 1), 0],
        &ESTABLISHED.to_ne_bytes(),
    ]
    .concat();
    request.resize(HEADER + REQUEST, 0);
    rustix::net::send(&socket, &request, SendFlags::empty())?;
    let (mut total, mut buffer) = (0, vec![0; 32 << 10]);
    loop {
        let (length, _) = rustix::net::recv(&socket, &mut buffer[..], RecvFlags::empty())?;
        let mut rest = &buffer[..length];
        while let Some(size) = field(rest, 0).map(|size| u32::from_ne_bytes(size) as usize) {
            // Anything else is the end of the list, or an error.
            let is_socket = field(rest, 4) == Some(SOCK_DIAG_BY_FAMILY.to_ne_bytes());
            let Some(reply) = rest.get(HEADER..size).filter(|_| is_socket) else { return Ok(total) };
            if field(reply, REPLY - 4).is_some_and(|inode| inodes.contains(&u32::from_ne_bytes(inode))) {
                total += counted(&reply[REPLY..]).unwrap_or(0);
            }
            rest = rest.get(size.next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

fn counted(mut attributes: &[u8]) -> Option<u64> {
    while field(attributes, 2)? != INET_DIAG_INFO.to_ne_bytes() {
        attributes =
            attributes.get(usize::from(u16::from_ne_bytes(field(attributes, 0)?)).max(4).next_multiple_of(4)..)?;
    }
    COUNTERS_AT.iter().map(|at| field(attributes, 4 + at).map(u64::from_ne_bytes)).sum()
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn the_bytes_of_a_process_are_counted() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut sender = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (mut receiver, own) = (listener.accept().unwrap().0, [std::process::id()]);
        let before = socket_bytes(&own).unwrap();
        sender.write_all(&[0; 1000]).unwrap();
        receiver.read_exact(&mut [0; 1000]).unwrap();
        assert!((1000..=2000).contains(&(socket_bytes(&own).unwrap() - before)));
        assert_eq!(socket_bytes(&[]).unwrap(), 0);
    }
}
