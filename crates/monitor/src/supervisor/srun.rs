//! Answers the plugin inside `srun`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use mpi_check_analysis::inspect::Inspector;
use mpi_check_analysis::inspect::command::is_launcher;
use mpi_check_analysis::launch;
use mpi_check_analysis::launch::srun::SrunLine;
use mpi_check_host::process;
use mpi_check_host::slurm::Slurm;
use mpi_check_model::Environment;
use mpi_check_model::config::Config;
use mpi_check_model::launch::Basis;
use mpi_check_model::program::Kind;
use mpi_check_model::record::{Ending, Exit, Header, Job, Record, StepKey, Stop};
use mpi_check_protocol::channel::{Received, Receiver};
use mpi_check_protocol::{
    Answer, Choice, INTERACTIVE_STEP, LaunchRequest, Mode, Question, SECOND, SUBMITTED_VARIABLE, TICKET_VARIABLE, now,
    socket,
};
use procfs::process::Stat;
use rustix::event::{PollFd, PollFlags};

use super::terminal::Terminal;
use super::{Follower, Following, Stopper, admit, gather, header, launcher_header};
use crate::preflight::{Preflight, Request, Told};
use crate::ticket::{self, Tasks, Ticket};

/// After a step that succeeded, and after one that failed. Shorter than the plugin's patience, so that a store that
/// hangs costs one line of ours and none of its.
const VERDICT_DEADLINES: [Duration; 2] = [Duration::from_secs(4), Duration::from_secs(8)];
const VERDICT_TIME_PER_NODE: Duration = Duration::from_millis(5);

struct Supervisor<'a> {
    config: &'a Config,
    terminal: Terminal,
    request: LaunchRequest,
    preflight: Option<Preflight>,
    ticket: Ticket,
    said: Vec<String>,
    /// The step that exists, until its follower starts.
    following: Option<Following>,
    follower: Option<Follower>,
    nodes: u32,
}

pub fn supervise(channel: &Receiver, config: &Config, terminal: File) -> anyhow::Result<()> {
    let mut supervisor = Supervisor {
        config,
        terminal: Terminal::new(terminal),
        request: LaunchRequest::default(),
        preflight: None,
        ticket: Ticket::default(),
        said: Vec::new(),
        following: None,
        follower: None,
        nodes: 0,
    };
    loop {
        socket::poll(&mut [PollFd::new(&channel.0, PollFlags::IN)], None)?;
        let (question, asker) = match channel.receive()? {
            Some(Received::Question(question, asker)) => (question, asker),
            Some(Received::Closed) => return Ok(()),
            _ => continue,
        };
        let answer = match question {
            Question::Launch(request) => supervisor.check(request)?,
            Question::StepCreated { job, step, tasks, nodes, environment } => {
                supervisor.begin(&job.to_string(), &step.to_string(), (tasks, nodes), &environment)?
            }
            Question::LaunchEnded { status } => supervisor.end(status),
            Question::Task(_) => Answer::default(),
        };
        asker.answer(&answer);
        if answer.done {
            return Ok(());
        }
        supervisor.follow()?;
    }
}

impl Supervisor<'_> {
    /// Until the job exists, its partition and account are known only if they were given.
    fn choice(&self, job: &Environment) -> Choice {
        let known = |name: &str, given: &Option<String>| job.get(name).or(given.as_ref()).cloned();
        let (partition, account) =
            (known("SLURM_JOB_PARTITION", &self.request.partition), known("SLURM_JOB_ACCOUNT", &self.request.account));
        ticket::choice(self.config, self.request.option.as_deref(), partition.as_deref(), account.as_deref())
    }

    fn check(&mut self, request: LaunchRequest) -> anyhow::Result<Answer> {
        self.request = request;
        let choice = self.choice(&self.request.environment);
        let mode = choice.mode;
        if mode == Mode::Off {
            return Ok(Answer { done: self.request.option.is_some(), ..Answer::default() });
        }
        let mut preflight = self.preflight()?;
        if preflight.is_free_of_mpi() && self.request.option.is_none() && !launch::concerns_any_task(&self.config.env) {
            return Ok(Answer::withdrawal());
        }
        if let Some(repair) = (mode == Mode::Fix).then(|| preflight.repair()).flatten() {
            if !self.request.relaunched {
                self.terminal.say(&[repair.summary]);
            }
            if repair.line.is_some() && !self.request.relaunched {
                return Ok(Answer { relaunch: repair.line, ..Answer::default() });
            }
            // The nodes set the variables, as only they know their own files.
            self.said.extend(
                repair.line.is_none().then(|| preflight.problems()).into_iter().flatten().map(|seen| seen.code),
            );
        }
        let refuse = self.admit(&mut preflight, mode);
        // Only what is set this early reaches all components of a heterogeneous step.
        let variables = self.issue_ticket(&preflight, choice);
        self.preflight = Some(preflight);
        Ok(Answer { refuse, variables, ..Answer::default() })
    }

    fn preflight(&self) -> anyhow::Result<Preflight> {
        let LaunchRequest { line, environment, command_index, pmi, pmi_chosen, srun, .. } = self.request.clone();
        let told = Some(Told { command_index, pmi, pmi_chosen, srun: srun.into() });
        Preflight::new(
            Request { line, environment, directory: std::env::current_dir().unwrap_or_default(), told },
            self.config,
        )
    }

    fn admit(&mut self, preflight: &mut Preflight, mode: Mode) -> bool {
        // The sruns that launchers start are never refused: the launcher would wait for its daemons for ever.
        let mode = if is_for_daemons(preflight) { Mode::Warn } else { mode };
        let (lines, refuse) = admit(preflight.problems(), mode, &mut self.said);
        self.terminal.say(&lines);
        refuse
    }

    fn begin(
        &mut self,
        job: &str,
        step: &str,
        (tasks, nodes): (u32, u32),
        environment: &Environment,
    ) -> anyhow::Result<Answer> {
        let mut variables = BTreeMap::new();
        let mut preflight = match (self.preflight.take(), self.choice(environment)) {
            (Some(preflight), _) => preflight,
            (None, Choice { mode: Mode::Off, .. }) => return Ok(Answer::withdrawal()),
            // The roll-out turns out to include the job only now, when it is too late to repair it.
            (None, choice) => {
                let preflight = self.preflight()?;
                let mode = if choice.mode == Mode::Fix { Mode::Warn } else { choice.mode };
                variables = self.issue_ticket(&preflight, Choice { mode, ..choice });
                preflight
            }
        };
        let (mode, recorded) = (self.ticket.mode.unwrap_or_default(), self.ticket.recorded);
        if !self.ticket.heterogeneous {
            (preflight.launch.tasks, preflight.launch.nodes) = (Some(tasks), Some(nodes));
        }
        self.nodes = nodes;
        let refuse = self.admit(&mut preflight, mode);
        if nodes >= self.config.gather_from && !self.ticket.trace {
            self.ticket.gather = gather::start(step, self.config, &self.request.environment, &self.terminal);
            variables.insert(TICKET_VARIABLE.to_owned(), Some(self.ticket.encode()));
        }
        let launcher = self.launcher(&preflight);
        if launcher.is_some() && self.is_watched() {
            return Ok(Answer { variables, done: self.ticket.gather.is_none(), ..Answer::default() });
        }

        let key = self.ticket.key_of(job, step, environment);
        let job_facts =
            Job { step_nodes: environment.get("SLURM_STEP_NODELIST").cloned(), ..ticket::slurm_job(environment) };
        let own = Record::from(Header { mode, job: job_facts, ..Header::new(key, now()) });
        let slurm = Slurm::near(Path::new(&self.request.srun), &self.request.environment);
        let mut following = Following {
            header: header(&preflight, &std::env::current_dir().unwrap_or_default().to_string_lossy(), own.clone()),
            recorded,
            config: self.config.clone(),
            stopper: Stopper::Step(step.to_owned()),
            slurm: Some(slurm),
            output_files: Vec::new(),
            said: self.said.clone(),
        };
        if let Some(process) = launcher.and_then(|launcher| process::open(launcher.pid.cast_unsigned())) {
            following.header = launcher_header(&mut Inspector::new(self.config), &process, own);
        }
        self.following = Some(following);
        if refuse {
            self.follow()?;
            self.end_as(Ending { at: now(), stopped: Some(Stop::Refused), ..Ending::default() });
        }
        Ok(Answer { refuse, variables, ..Answer::default() })
    }

    /// srun need not wait for this.
    fn follow(&mut self) -> io::Result<()> {
        if let Some(following) = self.following.take() {
            self.follower = Some(Follower::start(following, self.terminal.proxy()?, self.terminal.isolation()));
        }
        Ok(())
    }

    /// The variables that carry it to the nodes.
    fn issue_ticket(&mut self, preflight: &Preflight, choice: Choice) -> BTreeMap<String, Option<String>> {
        let LaunchRequest { line, environment, option, pmi_chosen, command_index, .. } = &self.request;
        let parsed = SrunLine::parse(line, Some(*command_index)).ok();
        let components = parsed.as_ref().map_or(1, |parsed| parsed.components.len()) as u32;
        let given = |option: &str| parsed.as_ref().and_then(|parsed| parsed.value(option));
        let outer = environment.get("SLURM_JOB_ID").map(String::as_str);
        // What it has inherited describes another job if it joins one, and none if it makes one.
        let mut key = match (given("jobid"), outer) {
            (Some(joined), _) if Some(joined) != outer => StepKey::default(),
            (_, Some(_)) => ticket::slurm_key(environment, "", ""),
            (_, None) => StepKey { submitted: now() / SECOND, ..StepKey::default() },
        };
        let launcher = self.launcher(preflight);
        key.step.extend(
            launcher.as_ref().map(|launcher| ticket::launcher_step(launcher.pid.cast_unsigned(), launcher.starttime)),
        );
        let submitted = key.submitted.to_string();
        self.ticket = Ticket {
            key,
            later_jobs: if outer.is_none() || environment.contains_key("SLURM_HET_SIZE") {
                components.saturating_sub(1)
            } else {
                0
            },
            kind: if launcher.is_some() { Tasks::Daemons } else { Tasks::Ranks },
            recorded: launcher.is_none()
                && (option.is_some() || preflight.programs().any(|program| program.starts_mpi)),
            pmi_chosen: *pmi_chosen,
            task_prolog: preflight.basis == Basis::NodeUnsure,
            several_programs: preflight.launch.several_programs,
            heterogeneous: components > 1 || given("het-group").is_some(),
            mode: Some(choice.mode),
            trace: choice.trace,
            program: match preflight.prepared() {
                [only] if only.program.starts_mpi => only.program.path.clone(),
                _ => None,
            },
            ..Ticket::default()
        };
        let variables = [(TICKET_VARIABLE, self.ticket.encode()), (SUBMITTED_VARIABLE, submitted)];
        variables.map(|(name, value)| (name.to_owned(), Some(value))).into()
    }

    /// The `mpirun` whose daemons this srun starts.
    fn launcher(&self, preflight: &Preflight) -> Option<Stat> {
        is_for_daemons(preflight)
            .then(|| process::ancestors(self.request.srun_pid).find(|stat| is_launcher(&stat.comm)))?
    }

    /// Whether a watcher stands above us, which then supervises the launcher that started this srun.
    fn is_watched(&self) -> bool {
        let is_interactive = self.request.environment.get("SLURM_STEP_ID") == Some(&INTERACTIVE_STEP.to_string());
        !is_interactive && process::ancestors(self.request.srun_pid).any(|stat| stat.comm == "slurmstepd")
    }

    fn end(&mut self, status: i32) -> Answer {
        let stopped = self.end_as(Ending { at: now(), exit: Some(Exit::Code(status)), ..Ending::default() });
        Answer { refuse: stopped == Some(Stop::Refused), done: true, ..Answer::default() }
    }

    fn end_as(&mut self, ending: Ending) -> Option<Stop> {
        let follower = self.follower.take()?;
        let deadline = VERDICT_DEADLINES[usize::from(ending.exit != Some(Exit::Code(0)))];
        follower.ender(ending)();
        // A step without a record has little to wait for. Whether it has one may show only now.
        let started = Instant::now();
        let wait_on = || {
            follower.is_recorded().then(|| follower.wait(started + deadline + VERDICT_TIME_PER_NODE * self.nodes))?
        };
        let concluded = follower.wait(started + Duration::from_secs(1)).or_else(wait_on);
        if concluded.is_none() && follower.is_recorded() {
            self.terminal.say(&["the store of records does not answer, so this step has no verdict".into()]);
        }
        concluded?.stopped
    }
}

fn is_for_daemons(preflight: &Preflight) -> bool {
    preflight.programs().any(|program| program.kind == Kind::Daemon)
}
