//! The supervisor of an srun in a batch script is one of the job's processes. Were it to block for good on a frozen
//! store, Slurm could not end the job and would drain the node. Watchers are outside the job, and reading does not
//! block, so it writes only once it has seen that they can.

use std::collections::HashSet;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::thread;
use std::time::{Duration, Instant};

use mpi_check_model::config::Config;
use mpi_check_model::record::{Ending, Exit, Record, StepKey};
use mpi_check_protocol::socket;
use mpi_check_store::SUPERVISOR;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, sockopt};
use rustix::process::getuid;

use super::conclude::NODE_PATIENCE;
use super::follow::State;
use crate::user;

/// A part younger than this shows that the store takes writes.
const FRESH: Duration = Duration::from_secs(1);

const VOUCH_PATIENCE: Duration = Duration::from_secs(2);

pub fn runs_in_a_step() -> bool {
    std::fs::read_to_string("/proc/self/cgroup").is_ok_and(|cgroups| cgroups.contains("/step_"))
}

fn socket_name(job: &StepKey) -> String {
    format!("mpi-check/{}/{}/{}", getuid().as_raw(), job.job, job.cluster)
}

fn is_own(connection: impl AsFd) -> bool {
    sockopt::socket_peercred(connection).is_ok_and(|peer| peer.uid == getuid())
}

/// In the watcher of a batch script: answers each of the job's supervisors once a write has come back from the store.
pub fn vouch_for_store(job: &StepKey, config: &Config) -> io::Result<()> {
    let (listener, config) =
        (UnixListener::bind_addr(&SocketAddr::from_abstract_name(socket_name(job))?)?, config.clone());
    let serve = move || {
        for mut asker in listener.incoming().map_while(Result::ok).filter(|asker| is_own(asker)) {
            // A store that fails does not block, and the supervisor tells the user why it fails.
            let _ = user::store(&config).try_writing();
            let _ = asker.write_all(&[1]);
        }
    };
    thread::Builder::new().spawn(serve).map(drop)
}

/// Whether a write would come back. `None` where no batch script's watcher is there to ask.
fn store_answers(job: &StepKey) -> Option<bool> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let watcher = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None).ok()?;
    match rustix::net::connect(&watcher, &SocketAddrUnix::new_abstract_name(socket_name(job).as_bytes()).ok()?) {
        // It has not taken up the earlier questions.
        Err(Errno::AGAIN) => Some(false),
        Ok(()) if is_own(&watcher) => {
            Some(socket::wait(&watcher, PollFlags::IN, Instant::now() + VOUCH_PATIENCE).is_ok())
        }
        _ => None,
    }
}

/// False only where the job's watcher has found the store blocked.
pub fn may_write(job: &StepKey) -> bool {
    store_answers(job).unwrap_or(true)
}

impl State {
    pub(super) fn may_write(&self) -> bool {
        !self.is_awaited || may_write(&self.following.header.header.key)
    }

    pub(super) fn may_conclude(&self, ending: &Ending) -> bool {
        let guess = || ending.stopped.is_some() || self.store_shows_life(ending);
        !self.is_awaited || store_answers(&self.following.header.header.key).unwrap_or_else(guess)
    }

    /// Whether a node has written around the launch's end.
    fn store_shows_life(&self, ending: &Ending) -> bool {
        if self.step.as_ref().is_some_and(Record::nodes_have_finished)
            || self.last_news.is_some_and(|news| news.elapsed() < FRESH)
        {
            return true;
        }
        let deadline = Instant::now() + if ending.exit == Some(Exit::Code(0)) { FRESH } else { NODE_PATIENCE };
        let known: HashSet<&String> = self.parts.iter().collect();
        loop {
            let parts = self.store.part_names(&self.following.header.header.key).unwrap_or_default();
            let has_news = parts.iter().any(|name| !name.starts_with(SUPERVISOR) && !known.contains(name));
            if has_news || Instant::now() > deadline {
                return has_news;
            }
            thread::sleep(Duration::from_millis(20));
        }
    }
}
