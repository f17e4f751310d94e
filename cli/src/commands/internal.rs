//! The hidden commands, which the plugin, the packaging and mpi-check itself start.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, FromRawFd};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use mpi_check_core::config::Config;
use mpi_check_core::stacks::RankStack;
use mpi_check_protocol::channel::{Received, Receiver};
use mpi_check_protocol::{Answer, VERSION, socket};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{DumpableBehavior, Resource, Rlimit};

use crate::process::{self, signals};
use crate::sampling::{self, Target, Targets};
use crate::unwind::Unwinder;
use crate::{render, run, supervisor, watcher};

/// Where the plugin puts srun's standard error.
const TERMINAL: i32 = 3;

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(hide = true)]
    Supervise(Link),
    #[command(hide = true)]
    Watch(Link),
    #[command(hide = true)]
    Probe,
    #[command(hide = true)]
    Generate { share: PathBuf },
    #[command(hide = true, disable_help_flag = true)]
    Rank {
        ticket: String,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Command::Supervise(link) => supervise(&link),
            Command::Watch(link) => watch(&link),
            Command::Probe => probe(),
            Command::Generate { share } => super::generate::run(&share),
            Command::Rank { ticket, command } => run::parent_rank(&ticket, &command),
        }
    }
}

#[derive(clap::Args)]
pub struct Link {
    /// The version of the messages on standard input
    #[arg(long)]
    protocol: u32,
    config: Option<PathBuf>,
}

impl Link {
    fn open(&self) -> anyhow::Result<Receiver> {
        ensure!(self.protocol == VERSION, "the plugin speaks protocol {}, and this command {VERSION}", self.protocol);
        signals::outlast_the_job();
        Ok(Receiver(io::stdin().as_fd().try_clone_to_owned()?))
    }
}

fn supervise(link: &Link) -> anyhow::Result<ExitCode> {
    let channel = link.open()?;
    // SAFETY: the call fails unless the descriptor is open, and nothing else in this process owns it.
    let mut terminal = unsafe {
        ensure!(libc::fcntl(TERMINAL, libc::F_SETFD, libc::FD_CLOEXEC) == 0, "only the plugin can start this command");
        File::from_raw_fd(TERMINAL)
    };
    match Config::load(link.config.as_deref()) {
        Ok(config) => supervisor::supervise(&channel, &config, terminal)?,
        Err(error) => {
            socket::poll(&mut [PollFd::new(&channel.0, PollFlags::IN)], None)?;
            terminal
                .write_all(render::prefixed(&[format!("{error}; the job goes on without mpi-check")]).as_bytes())?;
            if let Some(Received::Question(_, asker)) = channel.receive()? {
                asker.answer(&Answer { done: true, ..Answer::default() });
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn watch(link: &Link) -> anyhow::Result<ExitCode> {
    // We are outside the job's cgroup, where its user must not get by attaching to us.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let files = rustix::process::getrlimit(Resource::Nofile);
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    watcher::watch(&link.open()?, &Config::load(link.config.as_deref())?)?;
    Ok(ExitCode::SUCCESS)
}

/// Runs on each node of a step: reads which ranks to sample, and prints their stacks.
fn probe() -> anyhow::Result<ExitCode> {
    let node = std::env::var("SLURMD_NODENAME")?;
    let targets = serde_json::from_reader::<_, Targets>(io::stdin().lock())?.remove(&node).unwrap_or_default();
    let unwinder = Unwinder::default();
    // A rank may have ended since the record was written, and its pid gone to a process outside any job.
    let is_rank =
        |pid| process::open(pid).is_some_and(|process| process::environment(&process).contains_key("SLURM_JOB_ID"));
    let read = |&Target(rank, pid): &Target| {
        let threads =
            if is_rank(pid) { unwinder.stack_of(pid) } else { Err("it has ended, or may not be looked at".to_owned()) };
        RankStack { rank, threads }
    };
    let snapshots = sampling::sample_here(&node, || targets.iter().map(read).collect());
    io::stdout().write_all(sampling::as_lines(&node, &snapshots)?.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
