//! Follows a running launch through the store, on a thread of its own, up to its verdict.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use mpi_check_analysis::launch;
use mpi_check_host::process::Handle;
use mpi_check_host::process::output::{OutputFile, file_tail};
use mpi_check_host::slurm::Slurm;
use mpi_check_model::config::Config;
use mpi_check_model::record::{Ending, Record, Stop};
use mpi_check_protocol::{Micros, Mode, SECOND, Stream, now};
use mpi_check_store::{SUPERVISOR, Store};
use rustix::process::Signal;

use super::expiry::Expiry;
use super::vigil::Vigil;
use super::{Concluded, Conclusion, OVER_NOTE, admit};
use crate::user;

/// All of a launch's ranks share the launcher's output, so more of it is kept than of one rank's.
pub const LAUNCHER_TAIL_BYTES: usize = 256 << 10;

/// The store is asked often while a step is young, and ever more rarely, within these bounds.
const POLL_INTERVALS: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));
/// After one node has refused, the time that the others get to say the same.
const REFUSAL_PATIENCE: Duration = Duration::from_secs(1);
/// How long a warning waits for all nodes to report.
const REPORT_PATIENCE: Micros = 3 * SECOND;
/// The time that a launcher gets to clean up before it is killed.
const LAUNCHER_PATIENCE: Duration = Duration::from_secs(5);

/// How to end the launch.
pub enum Stopper {
    /// This step of the job in the key.
    Step(String),
    Launcher(Handle),
}

pub struct Following {
    pub header: Record,
    /// Whether there is a record in any case. If not, there is one only once a node has seen MPI.
    pub recorded: bool,
    pub config: Config,
    pub slurm: Option<Slurm>,
    pub stopper: Stopper,
    /// Where the launcher's output goes, if to files.
    pub output_files: Vec<OutputFile>,
    /// The codes of the warnings that were given before the launch.
    pub said: Vec<String>,
}

enum Notice {
    Output(Stream, String),
    End(Ending),
}

pub struct Follower {
    notices: Sender<Notice>,
    concluded: Receiver<Concluded>,
    flags: Arc<Flags>,
}

/// What the thread and its owner must know of each other even while the thread is busy.
struct Flags {
    recorded: AtomicBool,
    ended: AtomicBool,
}

impl Follower {
    /// `prepare` runs first, on the new thread.
    pub fn start(
        following: Following,
        say: impl Fn(&[String]) + Send + 'static,
        prepare: impl FnOnce() + Send + 'static,
    ) -> Follower {
        let ((notices, inbox), (report, concluded)) = (mpsc::channel(), mpsc::channel());
        let flags = Arc::new(Flags { recorded: following.recorded.into(), ended: false.into() });
        let shared = Arc::clone(&flags);
        thread::spawn(move || {
            prepare();
            let store = user::store(&following.config);
            let state = State {
                is_awaited: matches!(following.stopper, Stopper::Step(_)) && super::awaited::runs_in_a_step(),
                last_news: None,
                has_considered_expiry: false,
                expiry: None,
                following,
                store,
                say: Box::new(say),
                flags: shared,
                version: 0,
                parts: Vec::new(),
                step: None,
                piped_output: Default::default(),
                stop: None,
                refused_since: None,
                has_complained: false,
                is_unjudged: false,
                is_over: false,
            };
            report.send(state.follow(&inbox))
        });
        Follower { notices, concluded, flags }
    }

    /// The last of what the launcher wrote to a pipe.
    pub fn output_sink(&self) -> impl Fn(Stream, String) + Send + Sync + use<> {
        let notices = self.notices.clone();
        move |stream, text| drop(notices.send(Notice::Output(stream, text)))
    }

    /// A call that tells the thread that the launch has ended.
    pub fn ender(&self, ending: Ending) -> impl FnOnce() + Send + use<> {
        let (notices, flags) = (self.notices.clone(), Arc::clone(&self.flags));
        move || {
            flags.ended.store(true, Ordering::Relaxed);
            drop(notices.send(Notice::End(ending)));
        }
    }

    pub fn is_recorded(&self) -> bool {
        self.flags.recorded.load(Ordering::Relaxed)
    }

    pub fn wait(&self, deadline: Instant) -> Option<Concluded> {
        self.concluded.recv_timeout(deadline.saturating_duration_since(Instant::now())).ok()
    }
}

type Say = Box<dyn Fn(&[String])>;

pub(super) struct State {
    pub following: Following,
    pub store: Store,
    pub say: Say,
    flags: Arc<Flags>,
    version: u32,
    /// The names of the parts that `step` was merged from.
    pub parts: Vec<String>,
    /// When they last changed.
    pub last_news: Option<Instant>,
    /// Slurm waits for this process, so it writes only where a watcher has just done so.
    pub is_awaited: bool,
    has_considered_expiry: bool,
    expiry: Option<Expiry>,
    pub step: Option<Record>,
    piped_output: [String; 2],
    pub stop: Option<(Stop, Micros, Instant)>,
    refused_since: Option<Instant>,
    has_complained: bool,
    is_unjudged: bool,
    is_over: bool,
}

impl State {
    fn follow(mut self, inbox: &Receiver<Notice>) -> Concluded {
        let (started, mut vigil) = (Instant::now(), Vigil::default());
        if self.following.recorded && !self.is_awaited {
            self.write_header();
        }
        let mut next_poll = started + POLL_INTERVALS.0;
        let ending = loop {
            match inbox.recv_timeout(next_poll.saturating_duration_since(Instant::now())) {
                Ok(Notice::End(ending)) => break ending,
                Ok(Notice::Output(stream, text)) => self.piped_output[usize::from(stream == Stream::Stderr)] = text,
                Err(RecvTimeoutError::Disconnected) => break Ending { at: now(), ..Ending::default() },
                Err(RecvTimeoutError::Timeout) => {
                    let before = Instant::now();
                    let has_news = self.refresh();
                    // Reading the parts of a huge step must not take up all our time, or the file server's.
                    let rest = before.elapsed() * 4;
                    self.attend(has_news);
                    vigil.keep(&mut self, has_news);
                    next_poll =
                        Instant::now() + (started.elapsed() / 20).clamp(POLL_INTERVALS.0, POLL_INTERVALS.1).max(rest);
                }
            }
        };
        self.conclude(ending)
    }

    pub fn has_ended(&self) -> bool {
        self.flags.ended.load(Ordering::Relaxed)
    }

    /// A store that cannot be written costs the user one line.
    pub fn write_header(&mut self) {
        self.version += 1;
        self.flags.recorded.store(true, Ordering::Relaxed);
        if self.may_write()
            && let Err(error) = self.store.write_part(&self.following.header, SUPERVISOR, self.version)
            && !std::mem::replace(&mut self.has_complained, true)
        {
            (self.say)(&[format!("this step is not recorded: {error}")]);
        }
    }

    fn start_expiry(&mut self) {
        if !std::mem::replace(&mut self.has_considered_expiry, true) && self.store.is_expiry_due() && self.may_write() {
            self.expiry = Some(Expiry::start(&self.following));
        }
    }

    fn read_output(&mut self) -> bool {
        let of_files = self.following.output_files.iter().map(|file| file_tail(file, LAUNCHER_TAIL_BYTES));
        let texts: Vec<String> = of_files.chain(self.piped_output.clone()).collect();
        let others =
            texts.iter().flat_map(|text| text.split_inclusive('\n')).filter(|line| !line.starts_with("mpi-check:"));
        let output: String = others.collect();
        std::mem::replace(&mut self.following.header.launcher_output, output) != self.following.header.launcher_output
    }

    /// Whether anything has changed.
    pub fn refresh(&mut self) -> bool {
        let key = self.following.header.header.key.clone();
        let mut parts = self.store.part_names(&key).unwrap_or_default();
        parts.retain(|name| !name.starts_with(SUPERVISOR));
        if self.version == 0 && parts.is_empty() {
            return false;
        }
        if self.version == 0 {
            self.write_header();
        }
        let has_output = self.read_output();
        let has_parts = parts != self.parts || self.step.is_none();
        if has_parts {
            (self.parts, self.last_news) = (parts, Some(Instant::now()));
            self.start_expiry();
            self.step = self.store.merge_parts(&key, Some(self.following.header.clone())).ok().flatten();
        }
        if let Some(step) = self.step.as_mut() {
            step.launcher_output.clone_from(&self.following.header.launcher_output);
        }
        has_parts || has_output
    }

    fn attend(&mut self, has_news: bool) {
        if let (Stopper::Launcher(launcher), Some((.., since))) = (&self.following.stopper, self.stop)
            && since.elapsed() > LAUNCHER_PATIENCE
        {
            launcher.signal(Signal::KILL);
        }
        let Some(step) = self.step.as_ref().filter(|_| self.stop.is_none()) else { return };
        if step.nodes.iter().any(|node| node.refused) {
            let since = *self.refused_since.get_or_insert_with(Instant::now);
            if step.unreported_ranks().is_empty() || since.elapsed() > REFUSAL_PATIENCE {
                self.stop(Stop::Refused);
            }
            return;
        }
        // A problem of some nodes is told once, when all have had their say.
        let has_all = step.unreported_ranks().is_empty() || now().saturating_sub(step.header.started) > REPORT_PATIENCE;
        self.is_unjudged |= has_news;
        if has_all && !step.nodes_have_finished() && std::mem::take(&mut self.is_unjudged) {
            let (lines, _) =
                admit(launch::judge(&step.header.launch, &step.placements()), Mode::Warn, &mut self.following.said);
            (self.say)(&lines);
        }
        let ranks_have_ended = step.header.launch.tasks.is_some()
            && step.unreported_ranks().is_empty()
            && step.groups().all(|(_, group)| group.status.exit.is_some());
        if ranks_have_ended && !self.is_over && step.nodes.iter().any(|node| !node.leftovers.is_empty()) {
            self.is_over = self.may_write() && self.store.post(&step.header.key, OVER_NOTE, &()).is_ok();
            if !step.header.mode.enforces() {
                (self.say)(&super::conclude::leftover_lines(step, &mut self.following.said));
            }
        }
    }

    pub fn stop(&mut self, why: Stop) {
        self.stop = Some((why, now(), Instant::now()));
        match (&self.following.stopper, &self.following.slurm) {
            (Stopper::Launcher(launcher), _) => drop(launcher.signal(Signal::TERM)),
            (Stopper::Step(step), Some(slurm)) => {
                let key = &self.following.header.header.key;
                let later = key.aliases.iter().filter(|alias| alias.parse::<u32>().is_ok());
                later.chain([&key.job]).for_each(|job| slurm.cancel_step(job, step));
            }
            (Stopper::Step(_), None) => {}
        }
    }

    fn conclude(mut self, mut ending: Ending) -> Concluded {
        let key = self.following.header.header.key.clone();
        let has_record = || {
            self.flags.recorded.load(Ordering::Relaxed)
                || self.store.part_names(&key).is_ok_and(|parts| !parts.is_empty())
        };
        if self.has_complained || !has_record() {
            return Concluded::default();
        }
        self.flags.recorded.store(true, Ordering::Relaxed);
        if !self.may_conclude(&ending) {
            let folder = self.store.folder().display();
            (self.say)(&[format!(
                "this step has no verdict: {folder} does not answer, or its nodes cannot write there"
            )]);
            return Concluded { stopped: self.stop.map(|(why, ..)| why), ..Concluded::default() };
        }
        self.start_expiry();
        self.read_output();
        if let Some((why, at, _)) = self.stop {
            (ending.stopped, ending.stopped_at) = (Some(why), Some(at));
        }
        let Following { header, config, slurm, said, .. } = self.following;
        let concluded = Conclusion { store: &self.store, config: &config, slurm: slurm.as_ref(), said: &said }
            .conclude(&key, Some(header), ending);
        (self.say)(&concluded.lines);
        self.expiry.iter().for_each(Expiry::wait);
        concluded
    }
}
