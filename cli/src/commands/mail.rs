//! `mpi-check mail`: Slurm's MailProg. Whatever goes wrong here, the mail is passed on.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::Context as _;
use mpi_check_model::logged::Logged;
use mpi_check_model::text::printable;

use super::config_file;
use super::ended_job::EndedJob;

/// Where Slurm itself looks.
const USUAL_PROGRAMS: [&str; 2] = ["/bin/mail", "/usr/bin/mail"];
/// It fits a pipe, so a mail program that reads nothing cannot hold us.
const MOST_BYTES: usize = 32 << 10;

/// For Slurm's MailProg: pass a job's mail on, with the verdict in it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  MailProg=/usr/bin/mpi-check        In slurm.conf
  mpi-check mail -s SUBJECT ADDRESS  As Slurm then calls it, with the mail on its input")]
pub struct Arguments {
    /// What Slurm gives its mail program
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    pub words: Vec<OsString>,
}

pub fn run(words: &[OsString]) -> anyhow::Result<ExitCode> {
    let config = mpi_check_host::config::load(config_file().as_deref()).or_log("the config is left out");
    let body = config.as_ref().filter(|config| config.enabled).and_then(|_| body(words)).unwrap_or_default();
    let usual = USUAL_PROGRAMS.iter().map(PathBuf::from);
    let start =
        |program: &Path| Command::new(program).args(words).stdin(Stdio::piped()).spawn().or_log(program.display());
    let mut programs = config.and_then(|config| config.mail_program).into_iter().chain(usual);
    let mut mailer = programs.find_map(|program| start(&program)).context("no mail program can be started")?;
    mailer.stdin.take().map(|mut input| input.write_all(body.as_bytes()).or_log("the mail lacks its verdict"));
    Ok(ExitCode::from(mailer.wait()?.code().map_or(1, |code| code as u8)))
}

fn body(words: &[OsString]) -> Option<String> {
    let job = EndedJob::from_environment()?;
    let is_end = |kind: &&String| ["Ended", "Failed"].contains(&kind.as_str());
    job.environment.get("SLURM_JOB_MAIL_TYPE").filter(is_end)?;
    let is_summary = words.get(1)?.to_string_lossy().starts_with("Slurm Array Summary");
    let name = job.environment.get("SLURM_ARRAY_JOB_ID").filter(|_| is_summary).cloned().unwrap_or_else(|| job.name());
    // At the start of a line, some mail programs take `~` for a command and `.` for the end.
    let mut body: String = job.verdict(&name, &[])?.lines().map(|line| format!("  {}\n", printable(line))).collect();
    body.truncate((0..=MOST_BYTES.min(body.len())).rfind(|&end| body.is_char_boundary(end))?);
    Some(format!("mpi-check says:\n\n{body}"))
}
