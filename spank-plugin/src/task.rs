//! In each task, as the user, just before its program starts: asks the watcher, and applies its answer.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::Duration;
use std::{env, fs, process};

use mpi_check_protocol::{OutputFile, Question, REFUSED, TaskStart, View};
use slurm_spank::Count;

use crate::guard::{Hook, Result};
use crate::option;
use crate::stepd::{RELAY, WATCHER};

/// All tasks of a node wait at the same time, so this is also the longest delay of the step.
const CHECK_DEADLINE: Duration = Duration::from_secs(5);

pub fn prepare(hook: &Hook) -> Result {
    let (Some(watcher), Some(relay)) = (WATCHER.get(), RELAY.get()) else { return Ok(()) };
    let spank = &hook.spank;
    let lossy = |text: OsString| text.to_string_lossy().into_owned();
    let variable = |entry: String| entry.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
    let environment: BTreeMap<_, _> = spank.environment()?.into_iter().map(lossy).filter_map(variable).collect();

    let task = spank.get(Count::LocalTask)?;
    let start = TaskStart {
        task,
        component_task: spank.get(Count::GlobalTask)?,
        pid: process::id(),
        job: spank.get(Count::Job)?,
        step: spank.get(Count::Step)?,
        local_tasks: spank.get(Count::LocalTasks)?,
        tasks: spank.get(Count::Tasks)?,
        nodes: spank.get(Count::Nodes)?,
        command: spank.command()?.into_iter().map(lossy).collect(),
        environment,
        directory: lossy(env::current_dir().unwrap_or_default().into()),
        option: option::value(),
        slurmstepd: lossy(env::current_exe().unwrap_or_default().into()),
        view: View::of("self"),
        stat: fs::read_to_string("/proc/self/stat").unwrap_or_default(),
        cgroups: fs::read_to_string("/proc/self/cgroup").unwrap_or_default(),
        output_files: OutputFile::both("self"),
        is_newer_slurm: hook.is_newer_slurm(),
    };
    let answer = watcher.channel.ask(&Question::Task(start), CHECK_DEADLINE);
    let answer = answer.map_err(|error| format!("the watcher did not answer: {error}"))?;
    if answer.refuse {
        // SAFETY: this forked copy of slurmstepd must end without running slurmstepd's exit handlers.
        unsafe { libc::_exit(REFUSED.into()) }
    }
    for (name, value) in &answer.variables {
        match value {
            Some(value) => spank.set_variable(name, value)?,
            None => spank.unset_variable(name)?,
        }
    }
    if let Some(watcher) = answer.tracer {
        // SAFETY: it only sets an attribute of this process. It fails where the kernel has no Yama, which needs none.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::c_ulong::from(watcher), 0, 0, 0) };
    }
    if answer.capture {
        relay.interpose(task)?;
    }
    Ok(())
}
