//! A command that waits for a session's answer.

use std::time::Duration;

use crate::channel::{FromSession, Peer};

/// A session that does not even acknowledge within this time is stopped, or gone with its host.
pub const ACKNOWLEDGE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Asker(pub Peer);

impl Asker {
    pub fn tell(&self, message: &FromSession) {
        self.0.send(message, ACKNOWLEDGE_TIMEOUT);
    }
}

impl Drop for Asker {
    /// A script's watcher keeps the connection open after a session's end, and the command would wait for nothing.
    fn drop(&mut self) {
        self.0.hang_up();
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use mpi_check_model::record::{Address, StepKey};

    use super::*;
    use crate::channel::{self, Delivery, Hub, ToSession};

    #[test]
    fn a_command_whose_session_has_ended_is_hung_up_on() {
        let (hub, step, patience) = (Hub::open(None).unwrap(), StepKey::default(), Duration::from_secs(60));
        let address = Address { host: "localhost".into(), ..hub.address.clone().unwrap() };
        let mut command = channel::connect(&address, &step, patience).unwrap();
        channel::send(&command, &ToSession::Stacks, patience).unwrap();
        let Delivery(peer, _) = hub.claim(&step).1.recv_timeout(patience).unwrap();
        drop(Asker(peer));
        command.set_read_timeout(Some(patience)).unwrap();
        assert_eq!(command.read(&mut [0]).unwrap(), 0);
    }
}
