//! What the supervisor works out from srun's line, before the step exists.

use mpi_check_analysis::inspect::command::is_launcher;
use mpi_check_analysis::launch::srun::SrunLine;
use mpi_check_host::process;
use mpi_check_model::Environment;
use mpi_check_model::code::Code;
use mpi_check_model::config::Config;
use mpi_check_model::launch::Basis;
use mpi_check_model::program::Kind;
use mpi_check_model::record::StepKey;
use mpi_check_protocol::{Choice, LaunchRequest, SECOND, now};
use procfs::process::Stat;

use crate::instructions::{self, Instructions, Tasks};
use crate::preflight::{Preflight, Request, SrunFacts};

pub struct Checked {
    pub preflight: Preflight,
    pub instructions: Instructions,
    /// The `mpirun` whose daemons this srun starts.
    pub launcher: Option<Stat>,
}

/// Until the job exists, its partition and account are known only if they were given.
pub fn choice(request: &LaunchRequest, config: &Config, job: &Environment) -> Choice {
    let partition = job.get("SLURM_JOB_PARTITION").or(request.partition.as_ref());
    let account = job.get("SLURM_JOB_ACCOUNT").or(request.account.as_ref());
    let choice = instructions::choice(
        config,
        request.option.as_deref(),
        partition.map(String::as_str),
        account.map(String::as_str),
    );
    Choice { mode: choice.mode.on_slurm(request.is_newer_slurm), ..choice }
}

impl Checked {
    pub fn new(request: &LaunchRequest, config: &Config, choice: Choice) -> anyhow::Result<Checked> {
        let LaunchRequest { line, environment, command_index, pmi, pmi_chosen, srun, .. } = request.clone();
        let pmi = (!request.is_newer_slurm).then_some((pmi, pmi_chosen));
        let from_srun = Some(SrunFacts { command_index, pmi, srun: srun.into() });
        let directory = std::env::current_dir().unwrap_or_default();
        let preflight = Preflight::new(Request { line, environment, directory, from_srun }, config)?;
        let launcher = starts_daemons(&preflight)
            .then(|| process::ancestors(request.srun_pid).find(|stat| is_launcher(&stat.comm)));
        let launcher = launcher.flatten();
        let instructions = instruct(request, &preflight, choice, launcher.as_ref());
        Ok(Checked { preflight, instructions, launcher })
    }
}

pub fn starts_daemons(preflight: &Preflight) -> bool {
    preflight.programs().any(|program| program.kind == Kind::Daemon)
}

fn instruct(request: &LaunchRequest, preflight: &Preflight, choice: Choice, launcher: Option<&Stat>) -> Instructions {
    let LaunchRequest { line, environment, option, command_index, .. } = request;
    let parsed = SrunLine::parse(line, Some(*command_index)).ok();
    let components = parsed.as_ref().map_or(1, |parsed| parsed.components.len()) as u32;
    let given = |option: &str| parsed.as_ref().and_then(|parsed| parsed.value(option));
    let outer = environment.get("SLURM_JOB_ID").map(String::as_str);
    // What it has inherited describes another job if it joins one, and none if it makes one.
    let mut key = match (given("jobid"), outer) {
        (Some(joined), _) if Some(joined) != outer => StepKey::default(),
        (_, Some(_)) => instructions::slurm_key(environment, "", ""),
        (_, None) => StepKey { submitted: now() / SECOND, ..StepKey::default() },
    };
    key.step.extend(launcher.map(|launcher| StepKey::launcher_step(launcher.pid.cast_unsigned(), launcher.starttime)));
    let has_own_jobs = outer.is_none() || environment.contains_key("SLURM_HET_SIZE");
    // The launches that each copy of a launcher starts cannot know of the others.
    let repeats_launcher = || preflight.problems_here().iter().any(|seen| seen.code == Code::LauncherUnderSrun);
    let is_parallel = preflight.programs().any(|program| program.workload().is_some())
        || (preflight.launch.has_several_tasks()
            && preflight.programs().any(|program| program.launches.is_some())
            && repeats_launcher());
    Instructions {
        key,
        later_jobs: if has_own_jobs { components.saturating_sub(1) } else { 0 },
        kind: if launcher.is_some() { Tasks::Daemons } else { Tasks::Ranks },
        recorded: launcher.is_none() && (option.is_some() || is_parallel),
        pmi_chosen: preflight.launch.pmi_chosen,
        is_async: parsed.as_ref().is_some_and(|parsed| parsed.has("async")),
        task_prolog: preflight.basis == Basis::NodeUnsure,
        files_differ: preflight.files_differ,
        several_programs: preflight.launch.several_programs,
        heterogeneous: components > 1 || given("het-group").is_some(),
        mode: Some(choice.mode),
        trace: choice.trace,
        program: match preflight.prepared() {
            [only] if only.program.starts_mpi && !preflight.files_differ => only.program.path.clone(),
            _ => None,
        },
        ..Instructions::default()
    }
}
