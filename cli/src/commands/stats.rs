//! `mpi-check stats`: what fails at this site.

use std::process::ExitCode;

use anyhow::{Context as _, ensure};
use mpi_check_analysis::stats::{Key, Row, Tally};
use mpi_check_monitor::user;
use mpi_check_protocol::{SECOND, now};

use super::Context;
use crate::render;
use crate::render::stats::Answer;

/// Show what fails at this site: by cause, MPI, partition, week and node
#[derive(clap::Args)]
#[command(after_help = "\
It covers all users where the config names a shared `store`, and otherwise your own jobs.

Examples:
  mpi-check stats                          All the weeks that are kept
  mpi-check stats --weeks 1                Since Monday
  mpi-check stats --prometheus > mpi.prom  For node_exporter's textfile collector")]
pub struct Arguments {
    /// Only the last so many weeks, this one included
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    weeks: Option<u32>,
    /// Answer in Prometheus' text format
    #[arg(long)]
    prometheus: bool,
}

pub fn run(arguments: &Arguments, context: &Context) -> anyhow::Result<ExitCode> {
    ensure!(!(arguments.prometheus && context.json), "choose one of --json and --prometheus");
    let store = user::open_store(&context.config, mpi_check_host::user::own_id())?;
    let mut tally = Tally::default();
    let skipped = user::journal(&store, &context.config)
        .read(now() / SECOND, arguments.weeks, |week, uid, summaries| tally.add(week, uid, summaries))
        .with_context(|| format!("cannot read the summaries beside {}", store.folder().display()))?;
    if arguments.prometheus {
        render::print(&render::stats::prometheus(&tally))?;
        return Ok(ExitCode::SUCCESS);
    }
    let costliest = |mut rows: Vec<Row>| {
        rows.sort_by(|a, b| b.lost_core_hours.total_cmp(&a.lost_core_hours).then(b.steps.cmp(&a.steps)));
        rows
    };
    let all = Key::default;
    let answer = Answer {
        scope: if context.config.store.is_some() { "site" } else { "user" },
        total: tally.by(|_| Some(all())).pop().unwrap_or_default(),
        causes: costliest(tally.by(|key| Some(Key { class: Some(key.class?), code: key.code.clone(), ..all() }))),
        stacks: costliest(tally.by(|key| Some(Key { mpi: key.mpi.clone(), ..all() }))),
        partitions: costliest(tally.by(|key| Some(Key { partition: key.partition.clone(), ..all() }))),
        weeks: tally.by(|key| Some(Key { week: key.week.clone(), ..all() })),
        slow: tally.slow(),
        nodes: tally.suspect_nodes(),
        skipped,
    };
    if context.json {
        render::json(&answer)?;
    } else {
        render::print(&render::stats::tables(&answer))?;
    }
    Ok(ExitCode::SUCCESS)
}
