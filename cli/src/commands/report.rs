//! `mpi-check report`: one file to hand to support.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, ensure};
use mpi_check_analysis::logs::Signatures;
use mpi_check_analysis::redact::Redactor;
use mpi_check_host::{process, user};
use mpi_check_model::record::{JobSpec, Record};
use mpi_check_model::secrets;
use mpi_check_monitor::jobs::Jobs;

use super::{Context, access, explain_job};
use crate::render;
use crate::report::{self, html, markdown};

/// Write one file about a job, to hand to support
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mpi-check report                       On my latest failed job, or else my latest
  mpi-check report 4711                  Writes mpi-check-4711.html here
  mpi-check report 4711 --redact         Without the names of users, hosts and folders
  mpi-check report 4711 --markdown -o -  To paste into a ticket")]
pub struct Arguments {
    /// As Slurm spells it. Of several steps, the one that `explain` tells of is taken
    job: Option<JobSpec>,
    /// Write Markdown instead of HTML
    #[arg(long)]
    markdown: bool,
    /// Replace the names of users, hosts and folders
    #[arg(long)]
    redact: bool,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, context: &Context) -> anyhow::Result<ExitCode> {
    let signatures = Signatures::load(&context.config)?;
    let spec = &arguments.job.clone().map_or_else(|| default_job(&context.jobs()?, &signatures), Ok)?;
    let name = || format!("mpi-check-{spec}.{}", if arguments.markdown { "md" } else { "html" }).into();
    let file: PathBuf = arguments.output.clone().unwrap_or_else(name);
    let (path, is_to_stdout) = (std::path::absolute(&file)?, file.as_os_str() == "-");
    ensure!(!(is_to_stdout && context.json), "standard output cannot take both the report and --json");
    // It holds what the record does, which is the user's alone. A name that we chose must not lead elsewhere.
    let flags = if arguments.output.is_some() { 0 } else { libc::O_NOFOLLOW };
    let open =
        || OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).custom_flags(flags).open(&file);
    // Root opens it while it is still root.
    let owner = access::owner(spec, context)?;
    let opened = (owner.is_some() && access::is_root() && !is_to_stdout).then(open);
    owner.map_or(Ok(()), |uid| access::turn_to(uid, context))?;

    let jobs = context.jobs()?;
    let explained = explain_job::explain(spec, &jobs, &signatures)?;
    let mut explained = explained
        .with_context(|| format!("there is no record of job {spec}; `mpi-check list` shows the jobs that have one"))?;
    // An older release's record, and a job's output file, still hold their secrets.
    explained.step.iter_mut().for_each(Record::mask_secrets);
    explained
        .verdict
        .cause
        .iter_mut()
        .flat_map(|cause| &mut cause.fix.command)
        .for_each(|line| secrets::mask_command(line));
    let step = explained.step.as_ref();
    let mut report = report::compose(
        &explained.subject,
        &explained.verdict,
        step,
        explained.script.as_ref(),
        step.is_some_and(|step| jobs.is_running(step)),
    );
    report.rewrite(|text| secrets::mask(text).into_owned());
    if arguments.redact {
        let mut redactor = redactor(
            step.with_context(|| format!("job {spec} has no record that tells which names to replace"))?,
            context.user.get(),
        )?;
        report.rewrite(|text| redactor.redact(text));
    }
    let (format, page) = match arguments.markdown {
        true => ("markdown", markdown::page(&report)),
        false => ("html", html::page(report)),
    };
    if is_to_stdout {
        io::stdout().write_all(page.as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }
    let write = |mut out: File| {
        if out.metadata()?.is_file() {
            out.set_len(0)?;
        }
        out.write_all(page.as_bytes())
    };
    opened.unwrap_or_else(open).and_then(write).with_context(|| format!("cannot write {}", file.display()))?;
    if context.json {
        render::json(
            &serde_json::json!({ "file": path.to_string_lossy(), "format": format, "redacted": arguments.redact }),
        )?;
    } else {
        let hint = if arguments.redact { "" } else { "; --redact replaces the names of users, hosts and folders" };
        render::prose(&[format!(
            "Wrote {}. It quotes the job's output, so read it before you send it{hint}.",
            file.display()
        )])?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The one that `explain` takes, if there is one.
fn default_job(jobs: &Jobs, signatures: &Signatures) -> anyhow::Result<JobSpec> {
    explain_job::find_failure(jobs, signatures)?.map_or_else(|| explain_job::latest_job(jobs), |(_, spec)| Ok(spec))
}

fn redactor(step: &Record, uid: u32) -> anyhow::Result<Redactor> {
    let (mut names, mut home) = (Vec::from_iter(std::env::var("USER")), String::new());
    if let Ok(account) = user::account(uid) {
        names.extend(account.description.split(',').next().map(String::from));
        names.push(account.name);
        home = account.home.to_string_lossy().into_owned();
    }
    Ok(Redactor::new(step, &names, &process::host_name(), &home)?)
}
