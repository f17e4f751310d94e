//! `mpi-check show`: what was recorded of a job. The JSON here is a stable interface, unlike the record's own layout.

use std::collections::{BTreeMap, HashMap};
use std::process::ExitCode;

use mpi_check_analysis::logs::Signatures;
use mpi_check_analysis::slowness;
use mpi_check_analysis::stacks::{Snapshot, why_no_core};
use mpi_check_model::record::{BATCH, Crash, Exit, Group, JobSpec, Life, Node, Record};
use mpi_check_model::text::hundredths;
use mpi_check_model::usage::Usage;
use mpi_check_model::verdict::CommandPlace;
use mpi_check_monitor::jobs::Jobs;
use mpi_check_monitor::symbols::add_lines_to_calls;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Context, access, explain_job};
use crate::render::time::iso;
use crate::render::{self, step};

/// Debug information is read anew for each step.
const STEPS_WITH_LINES: usize = 16;
const GPU_VARIABLES: [&str; 4] =
    ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"];

/// Show what was recorded: the MPI, the injected environment, every rank's exit and last output
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mpi-check show                My latest job
  mpi-check show 4711           Every recorded step of a job
  mpi-check show 4711.0 --json  One step, with every rank")]
pub struct Arguments {
    /// As Slurm spells it: 123, 123.0, 123.batch, 123_4, 123+1
    job: Option<JobSpec>,
}

#[derive(Serialize)]
struct Answer<'a> {
    job: String,
    complete: bool,
    failed_command: Option<CommandPlace>,
    steps: Vec<StepView<'a>>,
}

#[derive(Serialize)]
struct StepView<'a> {
    #[serde(flatten)]
    facts: Value,
    ranks: Vec<RankView<'a>>,
}

#[derive(Serialize)]
struct RankView<'a> {
    rank: u32,
    node: &'a str,
    exit_code: Option<i32>,
    signal: Option<i32>,
    /// How a script or wrapper around the rank ended, where that differs.
    #[serde(skip_serializing_if = "Option::is_none")]
    wrapper: Option<Exit>,
    out_of_memory: bool,
    pid: Option<u32>,
    start: Option<String>,
    end: Option<String>,
    /// Its place in the order of deaths, from 1.
    order: Option<usize>,
    /// An index into `setups`.
    setup: usize,
    /// As its variables name them.
    #[serde(skip_serializing_if = "Option::is_none")]
    visible_gpus: Option<&'a str>,
    /// Left out for a step that was too short to be measured.
    #[serde(flatten)]
    usage: Option<UsageView>,
}

#[derive(Serialize)]
struct UsageView {
    cpus: Option<String>,
    /// Its age when the figures were last read.
    measured_seconds: f32,
    busy_threads: f32,
    cpu_seconds: f32,
    cpu_wait_seconds: f32,
    waiting_share: Option<f32>,
    peak_memory_bytes: u64,
    read_bytes: u64,
    written_bytes: u64,
}

impl UsageView {
    fn of(rank: u32, usage: &Usage) -> Option<UsageView> {
        let figures = usage.of_rank(rank)?;
        Some(UsageView {
            cpus: usage.binding.iter().find(|(own, _)| *own == rank).map(|(_, cpus)| cpus.to_string()),
            measured_seconds: figures.seconds,
            busy_threads: figures.busy_threads,
            cpu_seconds: figures.cpu_seconds,
            cpu_wait_seconds: figures.cpu_wait_seconds,
            waiting_share: figures.waiting().map(|(_, share)| hundredths(share)),
            peak_memory_bytes: figures.peak_memory,
            read_bytes: figures.read_bytes,
            written_bytes: figures.written_bytes,
        })
    }
}

pub fn run(arguments: &Arguments, context: &Context) -> anyhow::Result<ExitCode> {
    let job = arguments.job.clone().map_or_else(|| explain_job::latest_job(&context.jobs()?), Ok)?;
    access::turn_to_owner(&job, context)?;
    let jobs = context.jobs()?;
    let mut steps = jobs.steps(&job)?;
    let running = steps.iter_mut().filter(|step| jobs.may_open_files && !step.is_batch() && jobs.is_running(step));
    running.for_each(|step| jobs.follow_and_measure(step));
    steps.iter_mut().rev().take(STEPS_WITH_LINES).filter(|_| jobs.may_open_files).for_each(add_lines_to_calls);
    let failed = failed_command(&job, &jobs, context)?;
    if context.json {
        let views = steps.iter().map(|step| StepView { facts: facts(step, jobs.is_running(step)), ranks: ranks(step) });
        render::json(&Answer {
            job: job.job.clone(),
            complete: steps.iter().all(Record::is_complete),
            failed_command: failed,
            steps: views.collect(),
        })?;
    } else {
        let first = failed.map(|it| vec![format!("The script first went wrong at line {}: {}", it.line, it.text)]);
        let pages: Vec<Vec<String>> =
            first.into_iter().chain(steps.iter().map(|step| step::lines(step, jobs.is_running(step)))).collect();
        render::print(&pages.join(&String::new()))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The command of the batch script that `explain` names.
fn failed_command(job: &JobSpec, jobs: &Jobs, context: &Context) -> anyhow::Result<Option<CommandPlace>> {
    let keys = jobs.keys(job)?;
    if keys.iter().all(|key| key.step != BATCH) || keys.iter().any(|key| key.job != keys[0].job) {
        return Ok(None);
    }
    let judged =
        explain_job::judge(&keys, jobs, &Signatures::load(&context.config)?, |_| None, |step| jobs.is_running(step))?;
    Ok(judged.and_then(|job| job.verdict.failed_command().cloned()))
}

fn facts(step: &Record, is_running: bool) -> Value {
    let (exit_code, signal) = split(step.ending.as_ref().and_then(|ending| ending.exit));
    let output = |(ranks, stream, text)| json!({ "ranks": format!("{ranks}"), "stream": stream, "text": text });
    let node = |node: &Node| json!({ "name": node.name, "complete": node.complete, "memory": node.memory, "leftovers": node.leftovers, "shared_memory": node.shared_memory });
    let crash = |crash: &Crash| json!({ "rank": crash.rank, "frames": crash.frames, "core_file": crash.core_file, "no_core": why_no_core(step, crash) });
    json!({
        "job": step.header.key.job_name(),
        "step": step.step_name(),
        "cluster": step.header.key.cluster,
        "restart": step.header.key.restart,
        "complete": step.is_complete(),
        "running": is_running,
        "mode": step.header.mode,
        "command": step.header.launch.line,
        "pmi": step.header.launch.pmi,
        "launcher": step.header.launch.launcher,
        "mpi": step.mpi(),
        "injected": step::injected(step),
        "start": iso(step.header.started),
        "end": step.ending.as_ref().map(|ending| iso(ending.at)),
        "exit_code": exit_code,
        "signal": signal,
        "setups": step.setups,
        "nodes": step.nodes.iter().map(node).collect::<Vec<_>>(),
        "output": step::grouped_outputs(step).into_iter().map(output).collect::<Vec<_>>(),
        "latest_output": step::latest_output(step, is_running),
        "launcher_output": step.launcher_output,
        "crashes": step.crashes.iter().map(crash).collect::<Vec<_>>(),
        "profile": slowness::profile(step),
        "stacks": Snapshot::of(&step.samples),
    })
}

fn split(exit: Option<Exit>) -> (Option<i32>, Option<i32>) {
    match exit {
        Some(Exit::Code(code)) => (Some(code), None),
        Some(Exit::Signal(number)) => (None, Some(number)),
        Some(Exit::Unknown) | None => (None, None),
    }
}

fn ranks(step: &Record) -> Vec<RankView<'_>> {
    let order = step::death_order(step);
    let mut ranks: Vec<RankView> = Vec::new();
    let mut usage: HashMap<&String, Vec<&Usage>> = HashMap::new();
    step.usage.iter().for_each(|like| like.nodes.iter().for_each(|node| usage.entry(node).or_default().push(like)));
    for (node, group) in step.groups() {
        let environment = step.setups.get(group.setup).map(|setup| &setup.environment);
        let visible_gpus = GPU_VARIABLES.iter().find_map(|name| environment?.get(*name)).map(String::as_str);
        let usage = |rank| usage.get(&node.name)?.iter().find_map(|usage| UsageView::of(rank, usage));
        let view =
            |(rank, life)| RankView { visible_gpus, usage: usage(rank), ..view(rank, life, node, group, &order) };
        let lives = group.lives.iter().map(Some).chain(std::iter::repeat(None));
        ranks.extend(group.ranks.iter().zip(lives).map(view));
    }
    ranks.sort_by_key(|view| view.rank);
    ranks
}

fn view<'a>(
    rank: u32,
    life: Option<&Life>,
    node: &'a Node,
    group: &Group,
    order: &BTreeMap<u32, usize>,
) -> RankView<'a> {
    let (exit_code, signal) = split(group.status.real_exit());
    RankView {
        rank,
        node: &node.name,
        exit_code,
        signal,
        wrapper: group.status.exit.filter(|_| group.status.exit != group.status.real_exit()),
        out_of_memory: group.status.out_of_memory,
        pid: life.map(|life| life.0),
        start: life.map(|life| iso(life.1)),
        end: life.and_then(Life::ended).map(iso),
        order: order.get(&rank).copied(),
        setup: group.setup,
        visible_gpus: None,
        usage: None,
    }
}
