//! Messages as lines of JSON, on any stream socket.

use std::io::{self, BufRead, BufReader, Read};
use std::marker::PhantomData;
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use mpi_check_model::logged::Logged;
use mpi_check_model::rankset;
use mpi_check_model::record::{Address, StepKey};
use mpi_check_protocol::socket;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(super) const MOST_BYTES: usize = 32 << 20;
/// A node that gives up must still have time to write its report.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(1500);

/// After an error the stream may hold half a message, and is of no more use.
pub fn send(stream: impl AsFd, message: &impl Serialize, timeout: Duration) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    send_bytes(stream, &line, timeout)
}

fn send_bytes(stream: impl AsFd, mut bytes: &[u8], timeout: Duration) -> io::Result<()> {
    let deadline = Instant::now() + timeout;
    while !bytes.is_empty() {
        bytes = &bytes[socket::send(&stream, bytes, &[], deadline)?..];
    }
    Ok(())
}

pub(super) fn decode<T: DeserializeOwned>(line: &[u8]) -> io::Result<T> {
    Ok(rankset::within_allowance(|| serde_json::from_slice(line))?)
}

/// The first line is the secret and the step's name, as plain text.
pub fn connect(address: &Address, step: &StepKey) -> io::Result<TcpStream> {
    let mut connected = Err(io::ErrorKind::NotFound.into());
    for place in (address.host.as_str(), address.port).to_socket_addrs()? {
        connected = connected.or_else(|_| TcpStream::connect_timeout(&place, CONNECT_TIMEOUT));
    }
    let stream = connected?;
    stream.set_nodelay(true)?;
    send_bytes(&stream, format!("{} {}\n", address.secret, step.file_stem()).as_bytes(), CONNECT_TIMEOUT)?;
    Ok(stream)
}

/// The messages of a stream that blocks. They end with the stream, or with the first that cannot be read.
pub struct Lines<R, T>(pub BufReader<R>, PhantomData<T>);

impl<R: Read, T> Lines<R, T> {
    pub fn of(stream: R) -> Lines<R, T> {
        Lines(BufReader::new(stream), PhantomData)
    }
}

impl<R: Read, T: DeserializeOwned> Iterator for Lines<R, T> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        let mut line = Vec::new();
        let read = self.0.by_ref().take(MOST_BYTES as u64).read_until(b'\n', &mut line);
        let message = read.and_then(|length| (length > 0).then(|| decode(&line)).transpose());
        message.or_log("a connection broke")?
    }
}
