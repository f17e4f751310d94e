//! The listening end: one port and one thread for all the sessions of a process.

use std::collections::HashMap;
use std::io::{self, Read};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use mpi_check_host::process;
use mpi_check_model::logged::Logged;
use mpi_check_model::record::{Address, StepKey};
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::process::Resource;
use rustix::rand::{GetRandomFlags, getrandom};

use super::message::{FromSession, ToSession};
use super::wire;

const LISTENER: u64 = 0;
const MOST_GREETING_BYTES: usize = 512;
/// Descriptors that connections must leave for the store and for commands.
const SPARE_DESCRIPTORS: u64 = 128;
/// srun needs ports of `SrunPortRange` itself, so all of ours stay within this part of it.
const SHARE_OF_PORTS: u16 = 8;

/// One connected watcher or command.
#[derive(Clone)]
pub struct Peer {
    pub id: u64,
    stream: Arc<TcpStream>,
}

/// Without a message, the connection has closed.
pub struct Delivery(pub Peer, pub Option<ToSession>);

/// Each step's queue, with its reading end until a session has claimed it: a node may be there first.
type Queues<T> = Mutex<HashMap<String, (Sender<T>, Option<Receiver<T>>)>>;

pub struct Hub<T> {
    /// `None` where there was no port to be had.
    pub address: Option<Address>,
    queues: Arc<Queues<T>>,
}

struct Connection<T> {
    peer: Peer,
    unread: Vec<u8>,
    /// Known once the peer has told the secret. Nothing is parsed before that.
    queue: Option<Sender<T>>,
}

impl Peer {
    pub fn tell(&self, message: &FromSession, timeout: Duration) {
        if let Err(error) = wire::send(&*self.stream, message, timeout) {
            log::debug!("a peer does not listen: {error}");
            self.hang_up();
        }
    }

    pub fn hang_up(&self) {
        // It fails only if the peer was first.
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

impl<T: From<Delivery> + Send + 'static> Hub<T> {
    /// `firewall` holds the only ports that nodes can reach, if there are such.
    pub fn open(firewall: Option<RangeInclusive<u16>>) -> Hub<T> {
        let queues = Arc::default();
        let address = listen(firewall, Arc::clone(&queues));
        Hub { address: address.or_log("the nodes get no port"), queues }
    }

    /// Both ends of the queue in which a step's messages arrive.
    pub fn claim(&self, step: &StepKey) -> (Sender<T>, Receiver<T>) {
        let mut queues = self.queues.lock().unwrap_or_else(PoisonError::into_inner);
        let waiting = queues.remove(&step.file_stem()).and_then(|(sender, receiver)| Some((sender, receiver?)));
        let (sender, receiver) = waiting.unwrap_or_else(mpsc::channel);
        queues.insert(step.file_stem(), (sender.clone(), None));
        (sender, receiver)
    }

    pub fn release(&self, step: &StepKey) {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner).remove(&step.file_stem());
    }
}

fn listen<T>(firewall: Option<RangeInclusive<u16>>, queues: Arc<Queues<T>>) -> io::Result<Address>
where
    T: From<Delivery> + Send + 'static,
{
    let ports: Vec<u16> = match firewall {
        Some(open) => open.clone().rev().take(open.len() / usize::from(SHARE_OF_PORTS)).collect(),
        None => vec![0],
    };
    let anywhere = |port| [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
    let listener = TcpListener::bind(ports.into_iter().flat_map(anywhere).collect::<Vec<SocketAddr>>().as_slice())?;
    // All nodes of a step come at once.
    rustix::net::listen(&listener, i32::MAX)?;
    listener.set_nonblocking(true)?;
    let mut secret = [0; 8];
    getrandom(&mut secret, GetRandomFlags::empty())?;
    let (port, secret) = (listener.local_addr()?.port(), u64::from_ne_bytes(secret));
    let epoll = epoll::create(CreateFlags::CLOEXEC)?;
    epoll::add(&epoll, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
    thread::Builder::new().spawn(move || serve(&listener, &epoll, secret, &queues))?;
    Ok(Address { host: process::full_host_name(), port, secret })
}

/// Runs until the process ends, whatever a peer does.
fn serve<T: From<Delivery>>(listener: &TcpListener, epoll: &OwnedFd, secret: u64, queues: &Queues<T>) {
    let (mut connections, mut last_id) = (HashMap::<u64, Connection<T>>::new(), LISTENER);
    let mut events = Vec::with_capacity(256);
    loop {
        // It fails only where it is interrupted.
        let _ = epoll::wait(epoll, rustix::buffer::spare_capacity(&mut events), None);
        for id in events.drain(..).map(|event| event.data.u64()) {
            if id == LISTENER {
                last_id += 1;
                match accept(listener, epoll, last_id, &mut connections) {
                    Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                        log::debug!("cannot accept a connection: {error}");
                        thread::sleep(Duration::from_millis(10));
                    }
                    _ => {}
                }
            } else if connections.get_mut(&id).is_some_and(|open| open.receive(secret, queues).is_err())
                && let Some(Connection { peer, queue, .. }) = connections.remove(&id)
            {
                let _ = epoll::delete(epoll, &*peer.stream);
                peer.hang_up();
                queue.iter().for_each(|queue| drop(queue.send(Delivery(peer.clone(), None).into())));
            }
        }
    }
}

fn accept<T>(
    listener: &TcpListener,
    epoll: &OwnedFd,
    id: u64,
    all: &mut HashMap<u64, Connection<T>>,
) -> io::Result<()> {
    let (stream, _) = listener.accept()?;
    let most = rustix::process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    if all.len() as u64 + SPARE_DESCRIPTORS >= most {
        // Strangers make room. If there is none, the node that is turned away writes to the store.
        all.retain(|_, open| open.queue.is_some());
        return Ok(());
    }
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    epoll::add(epoll, &stream, EventData::new_u64(id), EventFlags::IN)?;
    all.insert(id, Connection { peer: Peer { id, stream: Arc::new(stream) }, unread: Vec::new(), queue: None });
    Ok(())
}

impl<T: From<Delivery>> Connection<T> {
    /// Any error ends the connection.
    fn receive(&mut self, secret: u64, queues: &Queues<T>) -> io::Result<()> {
        let mut chunk = [0; 1 << 16];
        let length = match (&*self.peer.stream).read(&mut chunk) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            read => read?,
        };
        for piece in chunk[..length].split_inclusive(|&byte| byte == b'\n') {
            self.unread.extend_from_slice(piece);
            if self.unread.len() > if self.queue.is_some() { wire::MOST_BYTES } else { MOST_GREETING_BYTES } {
                return Err(io::ErrorKind::FileTooLarge.into());
            } else if piece.ends_with(b"\n") {
                let line = std::mem::take(&mut self.unread);
                self.take(&line, secret, queues).inspect_err(|error| log::debug!("a peer is dropped: {error}"))?;
            }
        }
        Ok(())
    }

    fn take(&mut self, line: &[u8], secret: u64, queues: &Queues<T>) -> io::Result<()> {
        if let Some(queue) = &self.queue {
            let delivery = Delivery(self.peer.clone(), Some(wire::decode(line)?));
            return queue.send(delivery.into()).map_err(|_| io::Error::other("its session has ended"));
        }
        let step = line.strip_prefix(format!("{secret} ").as_bytes()).ok_or(io::ErrorKind::PermissionDenied)?;
        let mut queues = queues.lock().unwrap_or_else(PoisonError::into_inner);
        let unclaimed = || {
            let (sender, receiver) = mpsc::channel();
            (sender, Some(receiver))
        };
        let step = String::from_utf8_lossy(step.trim_ascii_end()).into_owned();
        self.queue = Some(queues.entry(step).or_insert_with(unclaimed).0.clone());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(60);

    #[test]
    fn a_peer_is_heard_only_with_the_secret_even_before_its_session_starts() {
        let hub = Hub::<Delivery>::open(None);
        let address = Address { host: "localhost".into(), ..hub.address.clone().unwrap() };
        let step = StepKey::default();
        let mut stranger = wire::connect(&Address { secret: !address.secret, ..address.clone() }, &step).unwrap();
        assert!(matches!(stranger.read(&mut [0]), Ok(0)), "it is hung up on");
        let known = wire::connect(&address, &step).unwrap();
        wire::send(&known, &ToSession::Stacks, TIMEOUT).unwrap();
        drop(known);
        let (_, queue) = hub.claim(&step);
        assert!(matches!(queue.recv_timeout(TIMEOUT), Ok(Delivery(_, Some(ToSession::Stacks)))));
        assert!(matches!(queue.recv_timeout(TIMEOUT), Ok(Delivery(_, None))));
    }

    #[test]
    fn a_small_range_of_ports_is_left_to_srun() {
        assert_eq!(Hub::<Delivery>::open(Some(60001..=60007)).address, None);
    }
}
