//! What a watcher is there for, which it learns from its first task.

use std::path::Path;
use std::sync::Arc;

use mpi_check_analysis::inspect::command::rank_of;
use mpi_check_host::process;
use mpi_check_host::process::output::JobOutput;
use mpi_check_host::slurm::Scheduler;
use mpi_check_model::config::Config;
use mpi_check_model::launch::Launch;
use mpi_check_model::record::{Address, BATCH, Header, Job};
use mpi_check_protocol::{
    BATCH_STEP, INSIDE_VARIABLE, INSTRUCTIONS_VARIABLE, INTERACTIVE_STEP, Mode, TaskStart, View, now,
};

use super::inbox::Inbox;
use super::report::{OWN, Report};
use super::sender::Route;
use crate::instructions::{self, Instructions, Tasks};
use crate::session::Host;
use crate::usage::Allotment;

pub struct Assignment<'a> {
    pub config: &'a Config,
    pub instructions: Instructions,
    pub supervised: bool,
    pub mode: Mode,
    pub trace: bool,
    pub node: String,
    pub first_task: TaskStart,
    /// Which files we see.
    pub view: View,
    pub inbox: Inbox,
    /// Runs the sessions of the launches that our tasks start.
    pub host: Arc<Host>,
}

impl<'a> Assignment<'a> {
    pub fn new(start: &TaskStart, config: &'a Config, config_file: Option<&Path>, inbox: Inbox) -> Assignment<'a> {
        let variable = |name: &str| start.environment.get(name).map(String::as_str);
        let is_script = matches!(start.step, BATCH_STEP | INTERACTIVE_STEP);
        // A batch script inherits the environment of whoever submitted it.
        let given = variable(INSTRUCTIONS_VARIABLE).filter(|_| !is_script).and_then(Instructions::decode);
        let supervised = given.as_ref().is_some_and(|given| !given.is_async);
        let (job, step) = (job_of(start), step_name(start));
        let instructions = match given {
            Some(given) => Instructions { key: given.key_of(&job, &step, &start.environment), ..given },
            None => Instructions {
                key: instructions::slurm_key(&start.environment, &job, &step),
                kind: if is_script { Tasks::Script } else { Tasks::Ranks },
                ..Instructions::default()
            },
        };
        let is_run = instructions.kind == Tasks::RunRank;
        let (partition, account) = (variable("SLURM_JOB_PARTITION"), variable("SLURM_JOB_ACCOUNT"));
        let choice = instructions::choice(config, start.option.as_deref(), partition, account);
        let is_ours = variable(INSIDE_VARIABLE).is_some() && !is_run;
        // Not the job's variables: what we start runs outside the job's limits, and must load nothing of the user's.
        let own_environment = process::own_environment();
        let scheduler = Scheduler::near(Path::new(&start.slurmstepd), &own_environment);
        let output =
            start.output_files.iter().flatten().next_back().map_or_else(|| JobOutput::of(start.pid), JobOutput::from);
        Assignment {
            config,
            supervised,
            mode: if is_ours {
                Mode::Off
            } else {
                instructions.mode.unwrap_or(choice.mode).on_slurm(start.is_newer_slurm)
            },
            trace: instructions.trace || choice.trace,
            node: variable("SLURMD_NODENAME").filter(|_| !is_run).map_or_else(process::host_name, str::to_owned),
            first_task: start.clone(),
            view: View::of("self"),
            inbox,
            host: Host::new(config_file.map(Path::to_owned), scheduler, own_environment, true, Some(output)),
            instructions,
        }
    }

    pub fn kind(&self) -> Tasks {
        self.instructions.kind
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.first_task.environment.get(name).map(String::as_str)
    }

    /// Under `run` each rank has a watcher of its own, which cannot tell its share of the node.
    pub fn allotment(&self) -> Allotment {
        let count = |name| self.variable(name).filter(|_| self.kind() != Tasks::RunRank)?.parse().ok();
        Allotment { cpus: count("SLURM_CPUS_ON_NODE"), gpus: count("SLURM_GPUS_ON_NODE").unwrap_or(0) }
    }

    /// The report of the step itself.
    pub fn report(&self) -> Report {
        let (start, told) = (&self.first_task, &self.instructions);
        let mut report = Report::new(self.header(), &self.node, start.pid, OWN, &self.inbox);
        // Components are jobs of their own, numbered on from the leader, unless they share an ordinary allocation.
        let leader =
            told.key.job.parse().ok().filter(|_| told.later_jobs > 0 || self.variable("SLURM_HET_SIZE").is_some());
        report.facts.node.component = leader.and_then(|leader| start.job.checked_sub(leader));
        report.facts.node.daemon_step = (told.kind == Tasks::Daemons).then(|| step_name(start));
        let was_asked = start.option.is_some() && told.kind != Tasks::Daemons && start.step != INTERACTIVE_STEP;
        report.wanted = self.mode != Mode::Off && (told.recorded || was_asked);
        report.has_own_ending = matches!(told.kind, Tasks::Daemons | Tasks::RunRank);
        report.allotment = self.allotment();
        report.gathers = start.nodes >= self.config.gather_from;
        report.route = match (&told.address, self.variable("SLURM_LAUNCH_NODE_IPADDR")) {
            _ if told.kind == Tasks::RunRank => Route::InStore,
            // The nodes are known to reach srun's host at this address.
            (Some(address), host) => Route::At(Address { host: host.unwrap_or(&address.host).to_owned(), ..*address }),
            (None, _) => Route::None,
        };
        report
    }

    fn header(&self) -> Header {
        let (start, told) = (&self.first_task, &self.instructions);
        let is_run = told.kind == Tasks::RunRank;
        let by_srun = told.kind == Tasks::Ranks || told.run_by_srun;
        let pmi = self.variable("SLURM_MPI_TYPE").filter(|pmi| *pmi != "openmpi").unwrap_or("none");
        let mut header = Header { mode: self.mode, ..Header::new(told.key.clone(), now()) };
        header.launch = Launch {
            pmi: by_srun.then(|| pmi.to_owned()),
            pmi_chosen: told.pmi_chosen,
            several_programs: told.several_programs,
            tasks: match told.kind {
                Tasks::Daemons => None,
                Tasks::RunRank if !by_srun => rank_of(&start.environment).and_then(|(_, size)| size),
                _ if is_run || told.heterogeneous => self.variable("SLURM_NTASKS").and_then(|count| count.parse().ok()),
                _ => Some(start.tasks.max(1)),
            },
            nodes: (!is_run).then_some(if told.kind == Tasks::Script { 1 } else { start.nodes }),
            cpus_per_task: (self.allotment().cpus.filter(|_| told.kind == Tasks::Ranks && !told.heterogeneous))
                .map(|cpus| cpus / (start.tasks / start.nodes.max(1)).max(1)),
            ..Launch::default()
        };
        if !is_run || by_srun {
            let step_nodes = self.variable("SLURM_STEP_NODELIST").map(str::to_owned);
            header.job = Job { step_nodes, ..instructions::slurm_job(&start.environment) };
        }
        if told.kind == Tasks::Daemons {
            header.slurm_steps.push(step_name(start));
        } else if is_run && by_srun {
            header.slurm_steps.extend(self.variable("SLURM_STEP_ID").map(str::to_owned));
            header.job.id = Some(job_of(start));
        }
        header
    }
}

/// In a heterogeneous step the variable names the leading job, under which the whole step is filed.
fn job_of(start: &TaskStart) -> String {
    start.environment.get("SLURM_JOB_ID").cloned().unwrap_or_else(|| start.job.to_string())
}

fn step_name(start: &TaskStart) -> String {
    match start.step {
        BATCH_STEP => BATCH.to_owned(),
        INTERACTIVE_STEP => "interactive".to_owned(),
        number => number.to_string(),
    }
}
