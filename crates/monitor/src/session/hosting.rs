//! Runs sessions for supervisors.
//!
//! The supervisor of an srun inside a job is one of the job's processes. Were it to block on a frozen store, Slurm
//! would drain the node; it shares the job's memory limit; and it dies with the job, before the verdict. So the watcher
//! above it, which is outside the job, runs its session. Elsewhere the supervisor is its own host.

use std::collections::HashMap;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::PathBuf;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Result, ensure};
use mpi_check_host::process::Pid;
use mpi_check_host::process::output::JobOutput;
use mpi_check_host::slurm::{self, Scheduler};
use mpi_check_host::user;
use mpi_check_model::Environment;
use mpi_check_model::record::{Address, Ending, Stop};
use mpi_check_protocol::now;
use serde::{Deserialize, Serialize};

use super::handle::Session;
use super::input::{Concluded, Input};
use super::launch_log::{LaunchLog, OutputLengths};
use super::plan::Plan;
use super::setting::{Setting, TraceBack};
use crate::channel::{self, Hub, Reader};
use crate::lines;
use crate::requeuer::Requeuer;

/// A host is outside the job's limits, so it bounds what it does for the job.
const MOST_SESSIONS: usize = 4096;
/// From its check to the start of its step, an srun may wait for resources.
const LONGEST_QUEUE_TIME: Duration = Duration::from_secs(366 * 24 * 3600);
const SEND_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub enum ToHost {
    Start(Box<Plan>),
    /// With the time that the verdict may take.
    End(Ending, Duration),
}

#[derive(Serialize, Deserialize)]
pub enum FromHost {
    /// The first message: where the nodes reach the host.
    Welcome(Option<Address>),
    Say(Vec<String>),
    Concluded(Option<Stop>),
}

/// Where the watcher of a task serves the sruns below that task.
pub fn task_socket(task: Pid) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("mpi-check/{}/task/{task}", user::own_id()))
}

/// Where the watcher of a job's script serves the job's other sruns on its node, such as those in `tmux`.
pub fn job_socket(job: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("mpi-check/{}/job/{job}", user::own_id()))
}

pub struct Host {
    /// It is read afresh for each session.
    config: Option<PathBuf>,
    pub scheduler: Scheduler,
    /// It tells where slurm.conf is.
    environment: Environment,
    may_use_store: bool,
    /// Where the verdict goes if the supervisor is gone.
    pub output: Option<JobOutput>,
    /// Both are set by the watcher of a batch script.
    pub launch_log: OnceLock<LaunchLog>,
    pub requeuer: OnceLock<Arc<Requeuer>>,
    /// Slurm signals the job before its time limit. That too is set by the watcher of a batch script.
    pub is_signalled: OnceLock<bool>,
    hub: Mutex<Option<Arc<Hub<Input>>>>,
    sessions: Mutex<Sessions>,
    has_changed: Condvar,
}

#[derive(Default)]
struct Sessions {
    running: HashMap<u64, Sender<Input>>,
    started: u64,
    so_far: Concluded,
}

impl Host {
    pub fn new(
        config: Option<PathBuf>,
        scheduler: Scheduler,
        environment: Environment,
        may_use_store: bool,
        output: Option<JobOutput>,
    ) -> Arc<Host> {
        let (launch_log, requeuer, is_signalled, hub, sessions, has_changed) = Default::default();
        Arc::new(Host {
            config,
            scheduler,
            environment,
            may_use_store,
            output,
            launch_log,
            requeuer,
            is_signalled,
            hub,
            sessions,
            has_changed,
        })
    }

    fn sessions(&self) -> MutexGuard<'_, Sessions> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Opened for the first launch.
    pub fn hub(&self) -> io::Result<Arc<Hub<Input>>> {
        let mut hub = self.hub.lock().unwrap_or_else(PoisonError::into_inner);
        let open = || Hub::open(slurm::srun_ports(&self.environment)).map(Arc::new);
        Ok(Arc::clone(hub.clone().map_or_else(open, Ok).map(|open| hub.insert(open))?))
    }

    /// The session speaks to its supervisor, if it has one that listens, and else in the job's output.
    pub fn start(self: &Arc<Host>, plan: Plan, supervisor: Option<Arc<UnixStream>>) -> Result<Session> {
        self.start_after(self.output_lengths(), plan, supervisor)
    }

    fn output_lengths(&self) -> OutputLengths {
        self.launch_log.get()?.output_lengths()
    }

    fn start_after(
        self: &Arc<Host>,
        lengths: OutputLengths,
        mut plan: Plan,
        supervisor: Option<Arc<UnixStream>>,
    ) -> Result<Session> {
        plan.sources.is_signalled = self.is_signalled.get() == Some(&true);
        let logged = self.launch_log.get().and_then(|log| log.begin(&plan.record.header, lengths));
        let (listener, output) = (supervisor.clone(), self.output.clone());
        let say = move |lines: &[String]| {
            let send =
                |to: &Arc<UnixStream>| channel::send(&**to, &FromHost::Say(lines.to_vec()), SEND_TIMEOUT).is_ok();
            if !lines.is_empty() && !listener.iter().any(send) {
                lines::say_in(output.as_ref(), lines);
            }
        };
        // A script may also start jobs of its own.
        let requeuer = self.requeuer.get().filter(|own| own.key.is_same_job(&plan.record.header.key)).cloned();
        requeuer.iter().filter(|_| plan.asks_requeue).for_each(|requeuer| requeuer.ask());
        let trace_back = |index: usize| -> TraceBack {
            let host = Arc::clone(self);
            Box::new(move |signatures| host.launch_log.get()?.earlier_failure(index, signatures))
        };
        let setting = Setting {
            config: mpi_check_host::config::load(self.config.as_deref())?,
            scheduler: self.scheduler.clone(),
            hub: self.hub()?,
            may_use_store: self.may_use_store,
            process: None,
            requeuer,
            trace_back: logged.map(trace_back),
            say: Box::new(say),
        };
        let (host, mut sessions) = (Arc::clone(self), self.sessions());
        sessions.started += 1;
        let number = sessions.started;
        let session = Session::start(plan, setting, move |concluded| {
            host.launch_log.get().into_iter().zip(logged).for_each(|(log, index)| log.end(index, concluded));
            let last = FromHost::Concluded(concluded.stopped);
            supervisor.iter().for_each(|to| drop(channel::send(&**to, &last, SEND_TIMEOUT)));
            let mut sessions = host.sessions();
            sessions.running.remove(&number);
            sessions.so_far.is_recorded |= concluded.is_recorded;
            sessions.so_far.has_failed |= concluded.has_failed;
            host.has_changed.notify_all();
        })?;
        sessions.running.insert(number, session.inputs.clone());
        Ok(session)
    }

    /// Serves one supervisor, on a thread of its own until its step exists.
    pub fn serve(self: &Arc<Host>, supervisor: UnixStream) -> Result<()> {
        let caller = rustix::net::sockopt::socket_peercred(&supervisor)?.uid.as_raw();
        ensure!(caller == user::own_id(), "user {caller} has no business here");
        // Each launch holds us once, first as a caller and then as a session.
        ensure!(Arc::strong_count(self) < MOST_SESSIONS, "the job runs over {MOST_SESSIONS} launches at once");
        let (host, supervisor) = (Arc::clone(self), Arc::new(supervisor));
        let serve = move || -> Result<()> {
            // srun waits for the welcome, so none of its tasks has printed yet.
            let (hub, lengths) = (host.hub()?, host.output_lengths());
            channel::send(&*supervisor, &FromHost::Welcome(hub.address.clone()), SEND_TIMEOUT)?;
            let mut reader = Reader::new(Arc::clone(&supervisor));
            let Ok(Some(ToHost::Start(plan))) = reader.receive(Instant::now() + LONGEST_QUEUE_TIME) else {
                return Ok(());
            };
            let session = host.start_after(lengths, *plan, Some(Arc::clone(&supervisor)))?;
            // The end may have been read together with the start.
            match reader.receive(Instant::now()) {
                Ok(None) => {
                    hub.when_readable(supervisor, move || end(&session, reader.receive(Instant::now() + SEND_TIMEOUT)))?
                }
                last => end(&session, last),
            }
            Ok(())
        };
        thread::Builder::new().spawn(move || serve().unwrap_or_else(|error| log::debug!("no session: {error:#}")))?;
        Ok(())
    }

    pub fn may_report_a_failure(&self) -> bool {
        let sessions = self.sessions();
        sessions.so_far.has_failed || !sessions.running.is_empty()
    }

    /// The launches are over with the task that started them. Waits for their verdicts, and says how they went in all.
    pub fn end_all(&self, deadline: Instant) -> Concluded {
        let sessions = self.sessions();
        for session in sessions.running.values() {
            drop(session.send(Input::End(Ending { at: now(), ..Ending::default() }, deadline)));
        }
        let left = deadline.saturating_duration_since(Instant::now());
        let waited = self.has_changed.wait_timeout_while(sessions, left, |sessions| !sessions.running.is_empty());
        waited.unwrap_or_else(PoisonError::into_inner).0.so_far
    }
}

/// With a supervisor's last message, or the lack of one.
fn end(session: &Session, last: io::Result<Option<ToHost>>) {
    match last {
        Ok(Some(ToHost::End(ending, time))) => session.end(ending, Instant::now() + time),
        _ => drop(session.inputs.send(Input::Orphaned)),
    }
}
