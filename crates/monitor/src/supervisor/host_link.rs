//! The supervisor's line to whoever runs its session.

use std::fs::File;
use std::io::Write;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use mpi_check_host::process::{self, cgroup};
use mpi_check_host::slurm::Scheduler;
use mpi_check_host::{descriptors, user};
use mpi_check_model::record::{Address, Ending, Stop};
use mpi_check_protocol::LaunchRequest;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use crate::channel::{self, Lines};
use crate::lines;
use crate::session::{FromHost, Host, Plan, ToHost, job_socket, task_socket};

const TIMEOUT: Duration = Duration::from_secs(2);
/// What the host's work for the verdict leaves of our own time to wait for it.
const MARGIN: Duration = Duration::from_millis(700);

pub struct HostLink {
    pub address: Option<Address>,
    /// The host watches the task above this srun, and so follows any launcher there by itself.
    pub is_above: bool,
    /// We are our own host, and no process of a job.
    pub is_outside_jobs: bool,
    stream: UnixStream,
    concluded: Option<Receiver<Option<Stop>>>,
}

impl HostLink {
    pub fn open(request: &LaunchRequest, config: Option<&Path>) -> Result<HostLink> {
        let tasks = process::ancestors(request.srun_pid).map(|stat| stat.pid.cast_unsigned());
        let above = [request.srun_pid].into_iter().chain(tasks).map(|task| (task_socket(task), true));
        let beside = request.environment.get("SLURM_JOB_ID").map(|job| (job_socket(job), false));
        for (socket, is_above) in above.chain(beside) {
            let Ok(stream) = connect(&socket?) else { continue };
            match HostLink::greet(stream) {
                Ok(link) => return Ok(HostLink { is_above, ..link }),
                Err(error) => log::debug!("{error:#}"),
            }
        }
        let is_outside_jobs = !cgroup::is_in_a_job();
        log::debug!(
            "no watcher is above this srun, and it is {} a job",
            if is_outside_jobs { "outside" } else { "in" }
        );
        descriptors::raise_limit()?;
        let (ours, theirs) = UnixStream::pair()?;
        let scheduler = Scheduler::near(Path::new(&request.srun), &request.environment);
        Host::new(config.map(Path::to_owned), scheduler, request.environment.clone(), is_outside_jobs, None)
            .serve(theirs)?;
        Ok(HostLink { is_outside_jobs, ..HostLink::greet(ours)? })
    }

    fn greet(stream: UnixStream) -> Result<HostLink> {
        ensure!(net::sockopt::socket_peercred(&stream)?.uid.as_raw() == user::own_id(), "another user has our socket");
        stream.set_read_timeout(Some(TIMEOUT))?;
        let address = Lines::of(&stream).next().and_then(|first| match first {
            FromHost::Welcome(address) => Some(address),
            _ => None,
        });
        stream.set_read_timeout(None)?;
        let address = address.context("the watcher above this srun does not answer")?;
        Ok(HostLink { address, is_above: false, is_outside_jobs: false, stream, concluded: None })
    }

    /// From now on, what the session says goes to `terminal`.
    pub fn start(&mut self, plan: Plan, terminal: Arc<File>) -> Result<()> {
        channel::send(&self.stream, &ToHost::Start(Box::new(plan)), TIMEOUT)?;
        let (stream, (tell, concluded)) = (self.stream.try_clone()?, mpsc::channel());
        let listen = move || {
            for message in Lines::of(stream) {
                match message {
                    // There is nowhere left to report a failure to print.
                    FromHost::Say(lines) => drop((&*terminal).write_all(lines::prefixed(&lines).as_bytes())),
                    FromHost::Concluded(stopped) => drop(tell.send(stopped)),
                    FromHost::Welcome(_) => {}
                }
            }
        };
        thread::Builder::new().spawn(listen)?;
        self.concluded = Some(concluded);
        Ok(())
    }

    /// Waits for the verdict, and says whether the session has stopped the launch.
    pub fn end(&mut self, ending: Ending, time: Duration) -> Result<Option<Stop>> {
        let Some(concluded) = self.concluded.take() else { return Ok(None) };
        channel::send(&self.stream, &ToHost::End(ending, time - MARGIN), TIMEOUT)?;
        Ok(concluded.recv_timeout(time)?)
    }
}

/// A host that is stopped, and whose queue is full, must not block us.
fn connect(socket: &SocketAddr) -> Result<UnixStream> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let stream = UnixStream::from(net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?);
    net::connect(&stream, &SocketAddrUnix::new_abstract_name(socket.as_abstract_name().unwrap_or_default())?)?;
    stream.set_nonblocking(false)?;
    Ok(stream)
}
