//! `mpi-check stats`: what fails at this site.

use std::collections::HashSet;
use std::process::ExitCode;

use anyhow::{Context as _, ensure};
use mpi_check_analysis::stats::{Key, Row, Tally};
use mpi_check_host::user::{name_of, own_id};
use mpi_check_model::config::Config;
use mpi_check_model::summary::Summary;
use mpi_check_monitor::user;
use mpi_check_protocol::{SECOND, now};
use mpi_check_store::Store;

use super::{Context, access};
use crate::render;
use crate::render::stats::Answer;

/// Show what fails at this site: by cause, MPI, partition, program, week and node
#[derive(clap::Args)]
#[command(after_help = "\
It covers all users where the config names a shared `store`, and otherwise your own jobs.
Root and staff also see each user, and everyone's programs.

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
    let (config, is_staff) = (&context.config, access::is_staff(&context.config));
    let store = user::open_store(config, own_id())?;
    let is_site = config.store.is_some() && (is_staff || user::are_jobs_private() != Some(true));
    let private = private_summaries(arguments.weeks, is_staff, config)?;
    let (mut tally, mut named, mut public_weeks) = (Tally::default(), Tally::default(), HashSet::new());
    let add = |week: &str, uid: u32, summaries: Vec<Summary>| {
        let own = private.iter().find(|(user, its_week, _)| (*user, its_week.as_str()) == (uid, week));
        // The private copy has all, unless the week began under an older release.
        if (!is_site && uid != own_id()) || own.is_some_and(|(.., own)| own.len() > summaries.len()) {
            return 0;
        }
        public_weeks.insert((uid, week.to_owned()));
        tally.add(week, uid, summaries)
    };
    let mut skipped = user::journal(&store, config)
        .read(now() / SECOND, arguments.weeks, add)
        .with_context(|| format!("cannot read the summaries beside {}", store.folder().display()))?;
    for (uid, week, summaries) in private {
        named.add(&week, uid, summaries.clone());
        if !public_weeks.contains(&(uid, week.clone())) {
            skipped += tally.add(&week, uid, summaries);
        }
    }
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
        scope: if is_site { "site" } else { "user" },
        total: tally.by(|_| Some(all())).pop().unwrap_or_default(),
        causes: costliest(tally.by(|key| Some(Key { class: Some(key.class?), code: key.code.clone(), ..all() }))),
        stacks: costliest(tally.by(|key| Some(Key { mpi: key.mpi.clone(), ..all() }))),
        partitions: costliest(tally.by(|key| Some(Key { partition: key.partition.clone(), ..all() }))),
        users: costliest(tally.by(|key| {
            let name = name_of(key.user.as_ref().filter(|_| is_staff && is_site)?.parse().ok()?);
            Some(Key { user: Some(name), ..all() })
        })),
        programs: costliest(
            (if config.store.is_some() { &named } else { &tally })
                .by(|key| Some(Key { program: Some(key.program.clone()?), ..all() })),
        ),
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

/// By user and week: those of everyone for staff, and else our own. They are kept only in a site's store.
fn private_summaries(
    weeks: Option<u32>,
    is_staff: bool,
    config: &Config,
) -> anyhow::Result<Vec<(u32, String, Vec<Summary>)>> {
    let Some(store) = &config.store else { return Ok(Vec::new()) };
    let (users, weeks) = (if is_staff { Store::users(store)? } else { vec![own_id()] }, weeks.map(|it| it.to_string()));
    let question = [Some("summaries"), weeks.as_deref()].into_iter().flatten().collect::<Vec<_>>();
    let answers: Vec<(u32, String)> =
        users.into_iter().filter_map(|uid| Some((uid, access::ask_as(uid, &question)?))).collect();
    access::give_up_root()?;
    let mut all = Vec::new();
    for (uid, answer) in answers {
        let weeks: Vec<(String, Vec<Summary>)> = serde_json::from_str(&answer)?;
        all.extend(weeks.into_iter().map(|(week, summaries)| (uid, week, summaries)));
    }
    Ok(all)
}
