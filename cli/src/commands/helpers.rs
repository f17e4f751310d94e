//! The hidden commands that the plugin starts: `supervise` or `watch`, then `--protocol=N [CONFIG]`.
//!
//! Every step starts them on every node, so they do without building the parser of all other commands.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, FromRawFd};
use std::path::Path;
use std::process::ExitCode;

use anyhow::ensure;
use mpi_check_host::process::signals;
use mpi_check_monitor::{supervisor, watcher};
use mpi_check_protocol::channel::{Received, Receiver};
use mpi_check_protocol::{Answer, VERSION, socket};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{DumpableBehavior, Resource, Rlimit};

/// Where the plugin puts srun's standard error.
const TERMINAL: i32 = 3;

/// `None` if the arguments are those of another command.
pub fn run(arguments: &[OsString]) -> Option<anyhow::Result<ExitCode>> {
    let [role, protocol, config @ ..] = arguments else { return None };
    let serve = match role.to_str()? {
        "supervise" => supervise,
        "watch" => watch,
        _ => return None,
    };
    let protocol = protocol.to_str()?.strip_prefix("--protocol=")?;
    Some(open_channel(protocol).and_then(|channel| serve(&channel, config.first().map(Path::new))))
}

fn open_channel(protocol: &str) -> anyhow::Result<Receiver> {
    ensure!(protocol.parse() == Ok(VERSION), "the plugin speaks protocol {protocol}, and this command {VERSION}");
    signals::outlast_the_job();
    Ok(Receiver(io::stdin().as_fd().try_clone_to_owned()?))
}

fn supervise(channel: &Receiver, config: Option<&Path>) -> anyhow::Result<ExitCode> {
    // SAFETY: the call fails unless the descriptor is open, and nothing else in this process owns it.
    let mut terminal = unsafe {
        ensure!(libc::fcntl(TERMINAL, libc::F_SETFD, libc::FD_CLOEXEC) == 0, "only the plugin can start this command");
        File::from_raw_fd(TERMINAL)
    };
    match mpi_check_host::config::load(config) {
        Ok(config) => supervisor::supervise(channel, &config, terminal)?,
        Err(error) => {
            socket::poll(&mut [PollFd::new(&channel.0, PollFlags::IN)], None)?;
            terminal.write_all(
                mpi_check_monitor::lines::prefixed(&[format!("{error}; the job goes on without mpi-check")]).as_bytes(),
            )?;
            if let Some(Received::Question(_, asker)) = channel.receive()? {
                asker.answer(&Answer { done: true, ..Answer::default() });
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn watch(channel: &Receiver, config: Option<&Path>) -> anyhow::Result<ExitCode> {
    // We are outside the job's cgroup, where its user must not get by attaching to us.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let files = rustix::process::getrlimit(Resource::Nofile);
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    watcher::watch(channel, &mpi_check_host::config::load(config)?)?;
    Ok(ExitCode::SUCCESS)
}
