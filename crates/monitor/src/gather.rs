//! Gathers the parts of a large step over the network, so that the store gets one file for hundreds of nodes.
//!
//! A node connects, sends a line with the secret and its name, then its part, and waits for one byte that says that
//! the part is stored. Without that byte it writes the part itself.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{iter, thread};

use mpi_check_model::record::Record;
use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};

/// For each stage of a delivery. A node that gives up must still have time to write its part.
const PATIENCE: Duration = Duration::from_millis(1500);
/// How long the first part of a batch waits for others.
const BATCH_TIME: Duration = Duration::from_millis(100);
/// Each part holds a descriptor until it is stored.
const BATCH_PARTS: usize = 256;
const READERS: usize = 8;
const MOST_LINE_BYTES: u64 = 512;
const MOST_PART_BYTES: u64 = 32 << 20;

/// What a node needs to know, besides the host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GatherPoint {
    port: u16,
    secret: u64,
}

pub struct Gatherer {
    listener: TcpListener,
    pub point: GatherPoint,
}

impl GatherPoint {
    /// Succeeds once the part is in the store.
    pub fn deliver(&self, host: IpAddr, writer: &str, part: &Record) -> io::Result<()> {
        let mut stream = patient(TcpStream::connect_timeout(&SocketAddr::new(host, self.port), PATIENCE)?)?;
        stream.write_all(&[format!("{} {writer}\n", self.secret).into_bytes(), serde_json::to_vec(part)?].concat())?;
        stream.shutdown(Shutdown::Write)?;
        stream.read_exact(&mut [0])
    }
}

impl Gatherer {
    /// Listens on the highest of `ports` that is free; on any for port 0.
    pub fn open(ports: RangeInclusive<u16>) -> io::Result<Gatherer> {
        let anywhere = |port| [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
        let listener = TcpListener::bind(ports.rev().flat_map(anywhere).collect::<Vec<SocketAddr>>().as_slice())?;
        // All nodes of a step end at once.
        rustix::net::listen(&listener, i32::MAX)?;
        let mut secret = [0; 8];
        getrandom(&mut secret, GetRandomFlags::empty())?;
        let point = GatherPoint { port: listener.local_addr()?.port(), secret: u64::from_ne_bytes(secret) };
        Ok(Gatherer { listener, point })
    }

    /// Hands each batch and its number to `store`, which tells whether it has stored it. Runs until the process ends.
    pub fn serve(&self, store: impl Fn(Vec<(String, Record)>, u32) -> bool) {
        let (arrivals, arrived) = mpsc::sync_channel(BATCH_PARTS);
        thread::scope(|scope| {
            for arrivals in iter::repeat_n(arrivals, READERS) {
                let connections = self.listener.incoming().map_while(Result::ok);
                let parts = connections.filter_map(|stream| self.receive(stream));
                // Fewer readers will do.
                let _ =
                    thread::Builder::new().spawn_scoped(scope, move || parts.for_each(|part| _ = arrivals.send(part)));
            }
            for (first, number) in arrived.iter().zip(0..) {
                let due = Instant::now() + BATCH_TIME;
                let others = iter::from_fn(|| arrived.recv_timeout(due.saturating_duration_since(Instant::now())).ok());
                let (parts, senders): (_, Vec<TcpStream>) = iter::once(first).chain(others).take(BATCH_PARTS).unzip();
                if store(parts, number) {
                    senders.into_iter().for_each(|mut sender| _ = sender.write_all(&[1]));
                }
            }
        });
    }

    /// Nothing is parsed for someone who does not know the secret.
    fn receive(&self, stream: TcpStream) -> Option<((String, Record), TcpStream)> {
        let (mut reader, mut line, mut bytes) = (BufReader::new(patient(stream).ok()?), String::new(), Vec::new());
        reader.by_ref().take(MOST_LINE_BYTES).read_line(&mut line).ok()?;
        let writer = line.strip_prefix(&format!("{} ", self.point.secret))?.strip_suffix('\n')?;
        reader.by_ref().take(MOST_PART_BYTES).read_to_end(&mut bytes).ok()?;
        Some(((writer.to_owned(), mpi_check_store::parse(Path::new(writer), &bytes).ok()?), reader.into_inner()))
    }
}

fn patient(stream: TcpStream) -> io::Result<TcpStream> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    Ok(stream)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delivery_succeeds_only_with_the_secret_and_once_it_is_stored() {
        let gatherer = Gatherer::open(0..=0).unwrap();
        let (point, (offers, offered)) = (gatherer.point.clone(), mpsc::channel());
        thread::spawn(move || gatherer.serve(|parts, _| offers.send(parts[0].0.clone()).is_ok() && parts[0].0 == "n1"));
        let stranger = GatherPoint { secret: !point.secret, ..point };
        let deliveries = [(&stranger, "n0"), (&point, "n1"), (&point, "n2")];
        let deliver =
            |(point, node): (&GatherPoint, _)| point.deliver(Ipv4Addr::LOCALHOST.into(), node, &Record::default());
        assert_eq!(deliveries.map(|delivery| deliver(delivery).is_ok()), [false, true, false]);
        assert_eq!(offered.try_iter().collect::<Vec<_>>(), ["n1", "n2"]);
    }
}
