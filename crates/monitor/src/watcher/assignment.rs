//! What a watcher is there for, which it learns from its first task.

use std::path::Path;

use mpi_check_analysis::inspect::command::rank_of;
use mpi_check_host::process;
use mpi_check_host::slurm::Slurm;
use mpi_check_model::Environment;
use mpi_check_model::launch::Launch;
use mpi_check_model::record::{BATCH, Header, Job, Record};
use mpi_check_protocol::{BATCH_STEP, INSIDE_VARIABLE, Mode, TICKET_VARIABLE, TaskStart, now};

use super::Watcher;
use super::courier::Courier;
use super::report::Report;
use crate::supervisor::vouch_for_store;
use crate::ticket::{self, Tasks, Ticket};

#[derive(Default)]
pub struct Assignment {
    pub ticket: Ticket,
    pub supervised: bool,
    pub mode: Mode,
    pub trace: bool,
    pub node: String,
    /// Of the first task.
    pub environment: Environment,
    pub slurm: Option<Slurm>,
    /// Whether a batch script has started any launch.
    pub has_launched: bool,
}

impl Watcher<'_> {
    pub(super) fn take_assignment(&mut self, start: &TaskStart) {
        let environment = &start.environment;
        let variable = |name: &str| environment.get(name).map(String::as_str);
        let number = |name: &str| variable(name).and_then(|value| value.parse::<u32>().ok());
        // In a heterogeneous step the variable names the leading job, under which the whole step is filed.
        let job = variable("SLURM_JOB_ID").map_or(start.job.to_string(), str::to_owned);
        let step_name = if start.step == BATCH_STEP { BATCH.to_owned() } else { start.step.to_string() };
        let given = variable(TICKET_VARIABLE).and_then(|text| serde_json::from_str::<Ticket>(text).ok());
        // A batch script inherits the environment of whoever submitted it.
        let given = given.filter(|_| start.step != BATCH_STEP);
        let given = given.map(|ticket| Ticket { key: ticket.key_of(&job, &step_name, environment), ..ticket });
        let supervised = given.is_some();
        let kind = if start.step == BATCH_STEP { Tasks::BatchScript } else { Tasks::Ranks };
        let ticket = given.unwrap_or_else(|| Ticket {
            key: ticket::slurm_key(environment, &job, &step_name),
            kind,
            ..Ticket::default()
        });
        let is_run = ticket.kind == Tasks::RunRank;
        let choice = ticket::choice(
            self.config,
            start.option.as_deref(),
            variable("SLURM_JOB_PARTITION"),
            variable("SLURM_JOB_ACCOUNT"),
        );
        let is_ours = variable(INSIDE_VARIABLE).is_some() && !is_run;
        let mode = if is_ours { Mode::Off } else { ticket.mode.unwrap_or(choice.mode) };
        let node = variable("SLURMD_NODENAME").filter(|_| !is_run).map_or_else(process::host_name, str::to_owned);

        let mut step = Record {
            takes_requests: is_run || choice.trace,
            ..Header { mode, ..Header::new(ticket.key.clone(), now()) }.into()
        };
        let by_srun = ticket.kind == Tasks::Ranks || ticket.run_by_srun;
        step.header.launch = Launch {
            pmi: by_srun.then(|| variable("SLURM_MPI_TYPE").unwrap_or("none").to_owned()),
            pmi_chosen: ticket.pmi_chosen,
            several_programs: ticket.several_programs,
            tasks: match ticket.kind {
                Tasks::Daemons => None,
                Tasks::RunRank if !by_srun => rank_of(environment).and_then(|(_, size)| size),
                _ if is_run || ticket.heterogeneous => number("SLURM_NTASKS"),
                _ => Some(start.tasks.max(1)),
            },
            nodes: Some(start.nodes)
                .filter(|_| !is_run)
                .map(|nodes| if ticket.kind == Tasks::BatchScript { 1 } else { nodes }),
            ..Launch::default()
        };
        if !is_run || by_srun {
            step.header.job = Job {
                step_nodes: variable("SLURM_STEP_NODELIST").map(str::to_owned),
                ..ticket::slurm_job(environment)
            };
        }
        if ticket.kind == Tasks::Daemons {
            step.header.slurm_steps.push(step_name.clone());
        }
        if is_run && by_srun {
            step.header.slurm_steps.extend(variable("SLURM_STEP_ID").map(str::to_owned));
            step.header.job.id = Some(job);
        }
        // A node can hold several components of one step, and several ranks under `run`.
        let mut report = Report::new(step, &node, format!("{node}-{}", start.pid));
        // Components are jobs of their own, numbered on from the leader, unless they share an ordinary allocation.
        let leader =
            ticket.key.job.parse().ok().filter(|_| ticket.later_jobs > 0 || variable("SLURM_HET_SIZE").is_some());
        report.node.component = leader.and_then(|leader| start.job.checked_sub(leader));
        report.node.daemon_step = Some(step_name).filter(|_| ticket.kind == Tasks::Daemons);
        report.wanted =
            mode != Mode::Off && (ticket.recorded || (start.option.is_some() && ticket.kind != Tasks::Daemons));
        let srun_host = variable("SLURM_LAUNCH_NODE_IPADDR").and_then(|address| address.parse().ok());
        report.courier = Courier::to(ticket.gather.clone().zip(srun_host));
        if ticket.kind == Tasks::BatchScript && mode != Mode::Off {
            // Without it the job's supervisors go by what they see of the store.
            let _ = vouch_for_store(&ticket.key, self.config);
        }
        self.reports.push(report);
        self.tree.start(start.pid, ticket.kind);
        // Not the job's variables: what we start runs outside the job's limits, and must load nothing of the user's.
        let own_environment = process::own_environment();
        let slurm = (!is_run).then(|| Slurm::near(Path::new(&start.slurmstepd), &own_environment));
        let (trace, environment) = (ticket.trace || choice.trace, environment.clone());
        self.assignment = Assignment { ticket, supervised, mode, trace, node, environment, slurm, has_launched: false };
    }
}
