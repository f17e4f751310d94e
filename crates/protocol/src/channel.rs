//! The link between the plugin and the supervisor or watcher that it started.
//!
//! An event is one packet: a line of JSON, then any raw bytes. A question can be larger than a packet and its answer
//! must reach the one who asked, so each brings a stream socket of its own.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::PollFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Answer, Event, Question, SHARED_TAIL_BYTES, socket};

/// The largest question or answer: several times what the kernel allows for arguments and environment.
const MOST_BYTES: usize = 32 << 20;

/// How long the command waits for a task that has begun to ask.
const TIMEOUT: Duration = Duration::from_secs(2);

/// The plugin's end.
pub struct Sender(pub OwnedFd);

impl Sender {
    pub fn tell(&self, event: &Event, bytes: &[u8], timeout: Duration) -> io::Result<()> {
        self.send(event, bytes, &[], Instant::now() + timeout)
    }

    /// Tells, and waits until the command has dealt with it. Nothing is read, so root may call this.
    pub fn tell_and_wait(&self, event: &Event, timeout: Duration) -> io::Result<()> {
        let deadline = Instant::now() + timeout;
        let (ours, theirs) = socket::pair()?;
        self.send(event, &[], &[theirs.as_fd()], deadline)?;
        drop(theirs);
        socket::wait(&ours, PollFlags::IN, deadline)
    }

    pub fn ask(&self, question: &Question, timeout: Duration) -> io::Result<Answer> {
        let deadline = Instant::now() + timeout;
        read_all(&self.pose(question, timeout)?.0, deadline)
    }

    /// Asks, and leaves the answer for later.
    pub fn pose(&self, question: &Question, timeout: Duration) -> io::Result<Pending> {
        let deadline = Instant::now() + timeout;
        let (ours, theirs) = UnixStream::pair()?;
        self.send(&Event::Question, &[], &[theirs.as_fd()], deadline)?;
        drop(theirs);
        write_all(&ours, question, deadline)?;
        Ok(Pending(ours))
    }

    fn send(&self, event: &Event, bytes: &[u8], descriptors: &[BorrowedFd], deadline: Instant) -> io::Result<()> {
        let packet = [serde_json::to_vec(event)?.as_slice(), b"\n", bytes].concat();
        socket::send(&self.0, &packet, descriptors, deadline).map(drop)
    }
}

/// An answer that is on its way.
pub struct Pending(UnixStream);

impl Pending {
    pub fn wait(self, timeout: Duration) -> io::Result<Answer> {
        read_all(&self.0, Instant::now() + timeout)
    }
}

/// The command's end.
pub struct Receiver(pub OwnedFd);

#[expect(clippy::large_enum_variant, reason = "each is dealt with at once, and never kept")]
pub enum Received {
    /// The sender may wait until the receipt is dropped.
    Event {
        event: Event,
        bytes: Vec<u8>,
        receipt: Option<OwnedFd>,
    },
    Question(Question, Asker),
    /// Something that this release does not understand, or a question whose asker gave up.
    Unintelligible,
    /// The plugin is gone.
    Closed,
}

/// Whoever waits for an answer.
pub struct Asker(UnixStream);

impl Asker {
    pub fn answer(self, answer: &Answer) {
        // An asker that has stopped waiting goes on without us.
        let _ = write_all(&self.0, answer, Instant::now() + TIMEOUT);
    }
}

impl Receiver {
    /// What waits to be read, if anything.
    pub fn receive(&self) -> io::Result<Option<Received>> {
        let mut packet = [0; SHARED_TAIL_BYTES + 1024];
        let (length, mut descriptors) = match socket::receive(&self.0, &mut packet) {
            Ok((0, _)) => return Ok(Some(Received::Closed)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            received => received?,
        };
        Ok(Some(match (decode_event(&packet[..length]), descriptors.pop()) {
            (Some((Event::Question, _)), Some(socket)) => {
                let socket = UnixStream::from(socket);
                let question = read_all(&socket, Instant::now() + TIMEOUT);
                question.map_or(Received::Unintelligible, |question| Received::Question(question, Asker(socket)))
            }
            (Some((event, bytes)), receipt) => Received::Event { event, bytes: bytes.to_vec(), receipt },
            (None, _) => Received::Unintelligible,
        }))
    }
}

pub fn decode_event(packet: &[u8]) -> Option<(Event, &[u8])> {
    let end = packet.iter().position(|&byte| byte == b'\n')?;
    Some((serde_json::from_slice(&packet[..end]).ok()?, &packet[end + 1..]))
}

fn write_all(stream: &UnixStream, message: &impl Serialize, deadline: Instant) -> io::Result<()> {
    let bytes = serde_json::to_vec(message)?;
    let mut rest = bytes.as_slice();
    while !rest.is_empty() {
        rest = &rest[socket::send(stream, rest, &[], deadline)?..];
    }
    stream.shutdown(Shutdown::Write)
}

fn read_all<T: DeserializeOwned>(mut stream: &UnixStream, deadline: Instant) -> io::Result<T> {
    let (mut bytes, mut chunk) = (Vec::new(), [0; 16384]);
    while bytes.len() <= MOST_BYTES {
        socket::wait(stream, PollFlags::IN, deadline)?;
        match stream.read(&mut chunk)? {
            0 => return Ok(serde_json::from_slice(&bytes)?),
            length => bytes.extend_from_slice(&chunk[..length]),
        }
    }
    Err(io::ErrorKind::FileTooLarge.into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{Stream, TaskStart};

    fn link() -> (Sender, Receiver) {
        let (ours, theirs) = socket::pair().unwrap();
        (Sender(ours), Receiver(theirs))
    }

    #[test]
    fn a_question_larger_than_a_packet_is_answered() {
        let (sender, receiver) = link();
        let question = Question::Task(TaskStart { command: vec!["x".repeat(1 << 20)], ..TaskStart::default() });
        let expected = question.clone();
        let asking = std::thread::spawn(move || sender.ask(&question, Duration::from_secs(60)));
        socket::wait(&receiver.0, PollFlags::IN, Instant::now() + Duration::from_secs(60)).unwrap();
        let Some(Received::Question(asked, asker)) = receiver.receive().unwrap() else { panic!("no question") };
        assert_eq!(asked, expected);
        asker.answer(&Answer { refuse: true, ..Answer::default() });
        assert!(asking.join().unwrap().unwrap().refuse);
    }

    #[test]
    fn a_silent_or_dead_command_is_an_error() {
        let (sender, receiver) = link();
        let ask = || sender.ask(&Question::LaunchEnded { status: 0 }, Duration::from_millis(10)).unwrap_err().kind();
        assert_eq!(ask(), io::ErrorKind::TimedOut);
        drop(receiver);
        assert_ne!(ask(), io::ErrorKind::TimedOut);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn output_arrives_unchanged(task: u32, sent in prop::collection::vec(any::<u8>(), 0..=crate::TAIL_BYTES)) {
            let (sender, receiver) = link();
            let output = Event::Output { task, stream: Stream::Stderr, at: None };
            sender.tell(&output, &sent, Duration::ZERO).unwrap();
            let Some(Received::Event { event, bytes, .. }) = receiver.receive().unwrap() else { panic!("no event") };
            prop_assert_eq!((event, bytes), (output, sent));
        }

        #[test]
        fn noise_is_no_event(noise: Vec<u8>) {
            prop_assert_eq!(decode_event(&noise), None);
        }
    }
}
