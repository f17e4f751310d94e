//! Supervises a launch without the plugin. Each rank gets a parent of ours, which does for it what the plugin does
//! for a task, on whichever host the launcher starts it.

mod child;
mod identity;
mod line;
mod passage;
mod rank;

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::Context as _;
use mpi_check_host::process::Handle;
use mpi_check_host::process::output::OutputFile;
use mpi_check_host::{process, slurm};
use mpi_check_model::config::Config;
use mpi_check_model::record::{Ending, Exit, Header, Record, Stop};
use mpi_check_protocol::{Choice, INSIDE_VARIABLE, Mode, REFUSED, now};

use crate::lines;
use crate::preflight::{Preflight, Request};
use crate::supervisor::{Follower, Following, LAUNCHER_TAIL_BYTES, Stopper, admit, header};
use crate::ticket::{Tasks, Ticket};
use child::{Child, Signals};
use passage::Passages;
pub use rank::parent_rank;

const VERDICT_DEADLINE: Duration = Duration::from_secs(20);

/// `config_file` is what the other hosts are to read.
pub fn run(
    line: Vec<String>,
    choice: Choice,
    config: &Config,
    config_file: Option<PathBuf>,
) -> anyhow::Result<ExitCode> {
    let mut request = Request::here(line)?;
    if choice.mode == Mode::Off {
        return Err(child::replace_by(&request.line)).with_context(|| format!("cannot start {}", request.line[0]));
    }
    let mut preflight = Preflight::new(request.clone(), config)?;
    let (mut said, mut variables) = (Vec::new(), Default::default());
    if let Some(repair) = (choice.mode == Mode::Fix).then(|| preflight.repair()).flatten() {
        lines::say(&[repair.summary]);
        request.line = repair.line.unwrap_or(request.line);
        request.environment.extend(repair.variables.clone());
        (preflight, variables) = (Preflight::new(request.clone(), config)?, repair.variables);
    }
    let (lines, refuse) = admit(preflight.problems(), choice.mode, &mut said);
    lines::say(&lines);
    if refuse {
        return Ok(ExitCode::from(REFUSED));
    }

    let signals = Signals::hold()?;
    let (key, job) = identity::of_launch(&request.environment, config, preflight.launch.launcher.is_none());
    let ticket = Ticket {
        key: key.clone(),
        kind: Tasks::RunRank,
        recorded: true,
        pmi_chosen: preflight.launch.pmi_chosen,
        several_programs: preflight.launch.several_programs,
        mode: Some(choice.mode),
        trace: choice.trace,
        run_by_srun: preflight.launch.launcher.is_none(),
        config: config_file,
        ..Ticket::default()
    };
    let line = line::with_parents(&preflight, &request.environment, &ticket.encode())?;
    let mut command = Command::new(&line[0]);
    command.args(&line[1..]).envs(variables).env(INSIDE_VARIABLE, "1");
    let own = std::process::id();
    let supervisor = Handle::open(own).map(|handle| (process::host_name(), own, handle.birth));
    let step = Record {
        takes_requests: true,
        supervisor,
        ..Header { mode: choice.mode, job, ..Header::new(key, now()) }.into()
    };
    let output_files = OutputFile::both(own).into_iter().flatten().filter(|_| config.capture).collect();
    let passages = Passages::for_launcher(&mut command, config.capture, LAUNCHER_TAIL_BYTES)?;
    let launcher = Child::spawn(command).with_context(|| format!("cannot start {}", line[0]))?;
    let following = Following {
        header: header(&preflight, &request.directory.to_string_lossy(), step),
        recorded: true,
        config: config.clone(),
        slurm: ticket.key.cluster.ne(identity::NO_CLUSTER).then(|| slurm::Slurm::on_path(&request.environment)),
        stopper: Stopper::Launcher(Handle::open(launcher.pid()).context("/proc is not mounted")?),
        output_files,
        said,
    };
    let follower = Follower::start(following, lines::say, || {});
    let sink = follower.output_sink();
    let copying =
        passages.start(move |stream, tail| sink(stream, process::output::tail_text(tail, LAUNCHER_TAIL_BYTES)));
    let (exit, interruption) = launcher.wait(&signals, true, || false)?;
    let at = now();
    copying.finish();
    let (interrupted_by, signalled) = interruption.filter(|_| exit.is_failure()).unzip();
    follower.ender(Ending { at, exit: Some(exit), interrupted_by, signalled, ..Ending::default() })();
    Ok(match follower.wait(Instant::now() + VERDICT_DEADLINE).and_then(|concluded| concluded.stopped) {
        Some(Stop::Refused) => ExitCode::from(REFUSED),
        // A launcher that we told to stop may call that a success.
        Some(Stop::Stuck) if exit == Exit::Code(0) => ExitCode::FAILURE,
        _ => child::end_like(exit),
    })
}
