//! Answers the plugin inside `srun`: before the queue, when the step exists, and at its end.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use mpi_check_analysis::inspect::Inspector;
use mpi_check_analysis::launch;
use mpi_check_host::descriptors;
use mpi_check_host::process::{self, Handle, headroom};
use mpi_check_model::code::Code;
use mpi_check_model::config::Config;
use mpi_check_model::record::{Ending, Exit, Header, Job, Stop};
use mpi_check_model::{Environment, OutputFile};
use mpi_check_protocol::channel::{Received, Receiver};
use mpi_check_protocol::{
    Answer, Choice, INSTRUCTIONS_VARIABLE, INTERACTIVE_STEP, LaunchRequest, Mode, Question, SUBMITTED_VARIABLE, now,
    socket,
};
use rustix::event::{PollFd, PollFlags};

use super::check::{self, Checked};
use super::host_link::HostLink;
use crate::instructions::Instructions;
use crate::lines::problem::admit;
use crate::session::{Plan, Sources, Target};
use crate::{instructions, lines};

/// After a step that succeeded, and after one that failed. Shorter than the plugin's, so that a store that hangs costs
/// one line of ours and none of its.
const VERDICT_TIMES: [Duration; 2] = [Duration::from_secs(4), Duration::from_secs(9)];
const VERDICT_TIME_PER_NODE: Duration = Duration::from_millis(5);
/// How long a launcher that has killed its srun takes to end itself.
const LAUNCHER_WAIT: Duration = Duration::from_secs(1);

struct Supervisor<'a> {
    config: &'a Config,
    config_file: Option<&'a Path>,
    terminal: Arc<File>,
    request: LaunchRequest,
    checked: Option<(Checked, HostLink)>,
    said: Vec<Code>,
    nodes: u32,
    /// The launcher that our session follows, and that we may outlive.
    launcher: Option<Handle>,
}

pub fn supervise(channel: &Receiver, config: &Config, config_file: Option<&Path>, terminal: File) -> Result<()> {
    let (request, checked, said, nodes, launcher) = Default::default();
    let mut supervisor =
        Supervisor { config, config_file, terminal: Arc::new(terminal), request, checked, said, nodes, launcher };
    loop {
        supervisor.wait(channel)?;
        let (question, asker) = match channel.receive()? {
            Some(Received::Question(question, asker)) => (question, asker),
            Some(Received::Closed) => return supervisor.outlive_srun(),
            _ => continue,
        };
        let answer = match question {
            Question::Launch(request) => supervisor.check(request)?,
            Question::StepCreated { step: INTERACTIVE_STEP, .. } => Answer { done: true, ..Answer::default() },
            Question::StepCreated { job, step, tasks, nodes, environment } => {
                let job = instructions::leading_job(&environment, job);
                supervisor.begin(&job, &step.to_string(), (tasks, nodes), &environment)?
            }
            Question::LaunchEnded { status } => {
                // Open MPI 5 sends its srun SIGTERM after every launch, however that went.
                let is_of_daemons = supervisor.checked.as_ref().is_some_and(|(checked, _)| checked.launcher.is_some());
                let exit = (!is_of_daemons || status != 128 + libc::SIGTERM).then_some(Exit::Code(status));
                let stopped = supervisor.end(Ending { at: now(), exit, is_of_daemons, ..Ending::default() });
                Answer { refuse: stopped == Some(Stop::Refused), done: true, ..Answer::default() }
            }
            Question::Task(_) => Answer::default(),
        };
        asker.answer(&answer);
        if answer.done {
            return Ok(());
        }
    }
}

fn variables_of(instructions: &Instructions) -> BTreeMap<String, Option<String>> {
    let variables =
        [(INSTRUCTIONS_VARIABLE, instructions.encode()), (SUBMITTED_VARIABLE, instructions.key.submitted.to_string())];
    variables.map(|(name, value)| (name.to_owned(), Some(value))).into()
}

impl Supervisor<'_> {
    fn say(&self, lines: &[String]) {
        // There is nowhere left to report a failure to print.
        let _ = (&*self.terminal).write_all(lines::prefixed(lines).as_bytes());
    }

    /// For the plugin or the session, and prints what the session has said.
    fn wait(&mut self, channel: &Receiver) -> Result<()> {
        let session = self.checked.as_ref().and_then(|(_, link)| link.descriptor());
        let watched = session.into_iter().chain([channel.0.as_fd()]);
        socket::poll(&mut Vec::from_iter(watched.map(|one| PollFd::from_borrowed_fd(one, PollFlags::IN))), None)?;
        self.checked.iter_mut().for_each(|(_, link)| link.receive(Instant::now()));
        Ok(())
    }

    fn check(&mut self, request: LaunchRequest) -> Result<Answer> {
        self.request = request;
        if !headroom::has_room(headroom::own_limit()) {
            log::debug!("{}", lines::NO_HEADROOM);
            self.say(&Vec::from_iter(self.request.option.as_ref().map(|_| lines::NO_HEADROOM.to_owned())));
            return Ok(Answer::withdrawal());
        }
        let choice = check::choice(&self.request, self.config, &self.request.environment);
        if choice.mode == Mode::Off {
            log::debug!("the mode is off, as far as is known before the queue");
            return Ok(Answer { done: self.request.option.is_some(), ..Answer::default() });
        }
        let mut checked = Checked::new(&self.request, self.config, choice)?;
        let preflight = &mut checked.preflight;
        preflight.unclear.iter().for_each(|why| log::debug!("the line is not checked: {why}"));
        if preflight.is_free_of_mpi() && self.request.option.is_none() && !launch::concerns_any_task(&self.config.env) {
            log::debug!("the program cannot come to use MPI, so the step is left alone");
            return Ok(Answer::withdrawal());
        }
        if let Some(repair) = (choice.mode == Mode::Fix).then(|| preflight.repair()).flatten() {
            if !self.request.relaunched {
                self.say(&[repair.summary]);
            }
            match repair.line {
                Some(line) if !self.request.relaunched => {
                    return Ok(Answer { relaunch: Some(line), ..Answer::default() });
                }
                Some(_) => {}
                // The nodes set the variables, as only they know their own files.
                None => self.said.extend(preflight.problems().into_iter().map(|seen| seen.code)),
            }
        }
        // A newer Slurm tells its PMI only once the step exists.
        let refuse = !self.request.is_newer_slurm && self.admit(&mut checked);
        if checked.instructions.is_async {
            return Ok(Answer {
                refuse,
                variables: variables_of(&checked.instructions),
                done: true,
                ..Answer::default()
            });
        }
        // Only what is set this early reaches all components of a heterogeneous step.
        Ok(Answer { refuse, variables: self.instruct(checked)?, ..Answer::default() })
    }

    /// Says what is wrong, and whether to refuse.
    fn admit(&mut self, checked: &mut Checked) -> bool {
        // The sruns that launchers start are never refused: the launcher would wait for its daemons for ever.
        let mode = checked.instructions.mode.filter(|_| !check::starts_daemons(&checked.preflight));
        let (lines, refuse) = admit(checked.preflight.problems(), mode.unwrap_or(Mode::Warn), &mut self.said);
        self.say(&lines);
        refuse
    }

    /// The variables that tell the nodes what to do, and where to report.
    fn instruct(&mut self, mut checked: Checked) -> Result<BTreeMap<String, Option<String>>> {
        let link = HostLink::open(&self.request, self.config_file)?;
        let instructions = &mut checked.instructions;
        instructions.address.clone_from(&link.address);
        let variables = variables_of(instructions);
        self.checked = Some((checked, link));
        Ok(variables)
    }

    fn begin(
        &mut self,
        job: &str,
        step: &str,
        (tasks, nodes): (u32, u32),
        environment: &Environment,
    ) -> Result<Answer> {
        let mut variables = BTreeMap::new();
        let choice = check::choice(&self.request, self.config, environment);
        if self.checked.is_none() && choice.mode != Mode::Off {
            // The roll-out turns out to include the job only now, when it is too late to repair it.
            let mode = if choice.mode == Mode::Fix { Mode::Warn } else { choice.mode };
            variables = self.instruct(Checked::new(&self.request, self.config, Choice { mode, ..choice })?)?;
        }
        let Some((mut checked, mut link)) = self.checked.take() else { return Ok(Answer::withdrawal()) };
        if !checked.instructions.heterogeneous {
            (checked.preflight.launch.tasks, checked.preflight.launch.nodes) = (Some(tasks), Some(nodes));
        }
        if self.request.is_newer_slurm {
            let pmi = environment.get("SLURM_MPI_TYPE").filter(|pmi| *pmi != "openmpi");
            checked.preflight.launch.pmi = Some(pmi.map_or("none", String::as_str).to_owned());
        }
        self.nodes = nodes;
        let refuse = self.admit(&mut checked);
        if checked.launcher.is_some() && link.is_above {
            return Ok(Answer { variables, done: true, ..Answer::default() });
        }
        let asks_requeue = choice.requeue && self.request.option.is_some();
        let plan = Plan { asks_requeue, ..self.plan(&checked, job, step, environment, &link)? };
        link.start(plan, Arc::clone(&self.terminal))?;
        self.checked = Some((checked, link));
        if refuse {
            self.end(Ending { at: now(), stopped: Some(Stop::Refused), ..Ending::default() });
        }
        Ok(Answer { refuse, variables, ..Answer::default() })
    }

    fn plan(
        &mut self,
        checked: &Checked,
        job: &str,
        step: &str,
        environment: &Environment,
        link: &HostLink,
    ) -> Result<Plan> {
        let Checked { preflight, instructions, launcher } = checked;
        let mut facts =
            Job { step_nodes: environment.get("SLURM_STEP_NODELIST").cloned(), ..instructions::slurm_job(environment) };
        let mut key = instructions.key_of(job, step, environment);
        // After `srun -M`, the variables here may still name the local cluster, which can have a job of the same ID.
        let is_known = preflight.cluster.as_ref().is_none_or(|names| !names.contains(',') && names != "all");
        match &preflight.cluster {
            Some(name) if is_known => key.cluster = name.to_lowercase(),
            // Only a node that reports under this key confirms it.
            Some(_) => facts.scheduler = None,
            None => {}
        }
        let header = Header { mode: instructions.mode.unwrap_or_default(), job: facts, ..Header::new(key, now()) };
        let pid = launcher.as_ref().map(|launcher| launcher.pid.cast_unsigned());
        let Some((handle, process)) = pid.and_then(|pid| Handle::open(pid).zip(process::open(pid))) else {
            let directory = std::env::current_dir().unwrap_or_default();
            let plan = Plan::checked(header, Target::Step(step.to_owned()), preflight, &directory.to_string_lossy());
            let (is_recorded, sources) = (instructions.recorded && is_known, Sources::of_srun(self.request.srun_pid));
            return Ok(Plan { is_recorded, sources, said: self.said.clone(), ..plan });
        };
        // Launchers read their srun's output, and may kill it when a rank fails.
        if let Ok(output) = handle.standard_error() {
            self.terminal = Arc::new(output);
        }
        let plan = Plan::of_launcher(header, handle.birth, &process, &mut Inspector::new(self.config));
        if link.is_outside_jobs {
            descriptors::outlive_the_plugin()?;
            self.launcher = Some(handle);
        }
        let output_files: Vec<OutputFile> =
            OutputFile::both(process.pid).into_iter().flatten().filter(|_| self.config.capture).collect();
        let sources = Sources::of_launcher(process.pid.cast_unsigned(), &output_files, &[]);
        Ok(Plan { said: self.said.clone(), output_files, sources, ..plan })
    }

    fn end(&mut self, ending: Ending) -> Option<Stop> {
        let (checked, mut link) = self.checked.take()?;
        let time = VERDICT_TIMES[usize::from(ending.exit != Some(Exit::Code(0)))] + VERDICT_TIME_PER_NODE * self.nodes;
        link.end(ending, time).unwrap_or_else(|error| {
            log::debug!("the session did not conclude: {error:#}");
            self.say(&Vec::from_iter(
                checked
                    .instructions
                    .recorded
                    .then(|| "this step has no verdict, as the work on it did not end in time".into()),
            ));
            None
        })
    }

    fn outlive_srun(&mut self) -> Result<()> {
        let Some(launcher) = self.launcher.take() else { return Ok(()) };
        let mut watched = Vec::from_iter(launcher.descriptor().map(|end| PollFd::from_borrowed_fd(end, PollFlags::IN)));
        socket::poll(&mut watched, Some(LAUNCHER_WAIT))?;
        self.end(Ending { at: now(), exit: launcher.ending(), ..Ending::default() });
        Ok(())
    }
}
