//! `mpi-check prune`: expires my old records now.

use std::process::ExitCode;

use mpi_check_model::logged::Logged;
use mpi_check_model::text::{count, size};
use mpi_check_monitor::user;
use mpi_check_protocol::{SECOND, now};
use mpi_check_store::{Pruned, Store};
use serde::Serialize;

use super::Context;
use crate::render;

/// Remove my records that are past the site's limits on age, size and number
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mpi-check prune --dry-run  What would go
  mpi-check prune            Remove it now")]
pub struct Arguments {
    /// Tell what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Answer {
    store: String,
    dry_run: bool,
    #[serde(flatten)]
    pruned: Pruned,
}

pub fn run(&Arguments { dry_run }: &Arguments, context: &Context) -> anyhow::Result<ExitCode> {
    let jobs = context.jobs()?;
    let prune = |store: &Store| store.prune(&context.config, dry_run, |step| !jobs.is_running(step));
    let mut pruned = prune(&jobs.store)?;
    if let Some(earlier) = jobs.store.earlier().and_then(|store| prune(store).or_log("the home is not pruned")) {
        (pruned.removed, pruned.removed_bytes) =
            (pruned.removed + earlier.removed, pruned.removed_bytes + earlier.removed_bytes);
    }
    if !dry_run {
        // Root also clears away the summaries of users who run no more jobs.
        let only = Some(rustix::process::getuid()).filter(|uid| !uid.is_root()).map(|uid| uid.as_raw());
        // A store that cannot be listed has no summaries for us to remove.
        user::journal(&jobs.store, &context.config).expire(only, now() / SECOND).or_log("no summary expires");
    }
    let store = jobs.store.folder().display().to_string();
    if context.json {
        render::json(&Answer { store, dry_run, pruned })?;
        return Ok(ExitCode::SUCCESS);
    }
    let [remove, merge] = if dry_run { ["Would remove", "Would merge"] } else { ["Removed", "Merged"] };
    let records = |number, bytes| format!("{} ({})", count(number, "record"), size(bytes));
    let (removed, kept) = (records(pruned.removed, pruned.removed_bytes), records(pruned.kept, pruned.kept_bytes));
    let mut lines = vec![format!("{remove} {removed}, leaving {kept} in {store}.")];
    if pruned.merged > 0 {
        lines.push(format!("{merge} the files of {} whose srun was killed.", count(pruned.merged, "step")));
    }
    render::prose(&lines)?;
    Ok(ExitCode::SUCCESS)
}
