//! The proof: a small job on two nodes, and its record.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use mpi_check_host::command::ask;
use mpi_check_model::config::Config;
use mpi_check_model::hostlist;
use mpi_check_model::logged::Logged;
use mpi_check_model::program::MpiStack;
use mpi_check_monitor::user;

use super::Status::{Problem, Warning};
use super::Topic::Run;
use super::shell::Shell;
use super::{Check, TIMEOUT, plugin, pmi};

const SRUN_OPTIONS: [&str; 6] =
    ["--nodes=2", "--ntasks=2", "--time=1", "--immediate=60", "--kill-on-bad-exit", "--job-name=mpi-check-doctor"];
/// Longer than the wait for nodes and the time limit together.
const JOB_TIMEOUT: Duration = Duration::from_secs(200);

/// Each prints what trial.c does.
const IN_PYTHON: &str = "import os; from mpi4py import MPI; \
    os.write(1, 'trial {SLURM_JOB_ID}.{SLURM_STEP_ID} {}\\n'.format(MPI.COMM_WORLD.allreduce(1), **os.environ).encode())";
const WITHOUT_MPI: &str = "echo trial $SLURM_JOB_ID.$SLURM_STEP_ID $SLURM_NTASKS";
/// Runs the trial, on a node that may not see the file which we have put in the store.
const LOOK_FIRST: &str = r#"test -e "$0" || echo "no store on $SLURMD_NODENAME"; exec "$@""#;

pub fn run(shell: &Shell, slurm: &plugin::Found, types: &[String], config: &Config) -> Vec<Check> {
    if !slurm.has_srun {
        return vec![Run.found(Warning, "no job was run, since srun does not work here", "Run this on a login host.")];
    }
    // The nodes must see the program, and the working directory may be this host's alone.
    let home = std::env::home_dir().unwrap_or_default();
    let binary = home.join(format!(".mpi-check-doctor-{}", std::process::id()));
    let mut checks = Vec::new();
    let startable =
        |mpi: &Option<MpiStack>| mpi.as_ref().and_then(|mpi| Some((mpi.title(), pmi::best(mpi, types)?.as_str())));
    let compiled = startable(&shell.mpicc).filter(|_| compile(&binary).map_err(|check| checks.push(check)).is_ok());
    let path = binary.to_string_lossy();
    let (title, pmi, command) = match (compiled, startable(&shell.mpi4py)) {
        (Some((title, pmi)), _) => (title, pmi, vec![&*path]),
        (None, Some((title, pmi))) => (format!("mpi4py with {title}"), pmi, vec!["python3", "-c", IN_PYTHON]),
        (None, None) => {
            let summary = "this shell has no mpicc or mpi4py whose programs srun can start, so the job tries no MPI";
            checks.push(Run.found(Warning, summary, "Load an MPI, and run this again."));
            ("a script".to_owned(), "none", vec!["sh", "-c", WITHOUT_MPI])
        }
    };
    let mut srun = Command::new("srun");
    srun.args(SRUN_OPTIONS).arg(format!("--mpi={pmi}")).args(slurm.is_loaded.then_some("--mpi-check=warn"));
    let mark = mark_store(config).or_log("the nodes do not look for the store");
    if let Some(mark) = &mark {
        srun.args(["sh", "-c", LOOK_FIRST]).arg(mark);
    }
    let reply = ask(srun.args(command).current_dir(&home), JOB_TIMEOUT);
    mark.iter().chain([&binary]).for_each(|file| _ = fs::remove_file(file));
    let Ok(reply) = reply else { return checks };
    let answers: Vec<&str> =
        reply.stdout.lines().filter_map(|line| line.split_once("trial ")?.1.strip_suffix(" 2")).collect();
    let launch = format!("srun --mpi={pmi}");
    match answers.as_slice() {
        [step, _] if reply.succeeded => {
            checks.push(Run.ok(format!("job {step} ran two ranks of {title} together on two nodes, by {launch}")));
            let blind: Vec<&str> =
                reply.stdout.lines().filter_map(|line| Some(line.split_once("no store on ")?.1)).collect();
            checks.extend(slurm.is_loaded.then(|| record(step, &blind, config)));
        }
        _ if reply.is_late
            || ["Unable to allocate resources", "Unable to create step"]
                .iter()
                .any(|sign| reply.text().contains(sign)) =>
        {
            let fix = "Try later, or choose with SLURM_PARTITION and SLURM_ACCOUNT, or run this inside `salloc -N2`.";
            checks.push(Run.found(Warning, format!("the job did not get two nodes: {}", reply.complaint()), fix));
        }
        _ => {
            let verdict = reply.stderr.lines().find_map(|line| line.strip_prefix("mpi-check: "));
            let summary = format!(
                "two ranks of {title} did not run together by {launch}: {}",
                verdict.unwrap_or(reply.complaint())
            );
            checks.push(Run.found(Problem, summary, "`mpi-check explain` tells more."));
        }
    }
    checks
}

fn compile(binary: &Path) -> Result<(), Check> {
    let source = binary.with_extension("c");
    let failed = |why: &str| {
        Run.found(Warning, format!("mpicc did not build a small program: {why}"), "Load the compiler that it needs.")
    };
    fs::write(&source, include_str!("trial.c")).map_err(|error| failed(&format!("{}: {error}", source.display())))?;
    let reply = ask(Command::new("mpicc").arg(&source).arg("-o").arg(binary), TIMEOUT * 3);
    let _ = fs::remove_file(source);
    let reply = reply.map_err(|error| failed(&format!("it does not start: {error}")))?;
    if reply.succeeded { Ok(()) } else { Err(failed(reply.complaint())) }
}

fn mark_store(config: &Config) -> anyhow::Result<PathBuf> {
    let store = user::open_store(config, mpi_check_host::user::own_id())?;
    store.try_writing()?;
    let mark = store.folder().join(format!(".doctor-{}", std::process::id()));
    fs::write(&mark, "")?;
    Ok(mark)
}

/// The `blind` nodes do not see the store. They still report to a session, but a batch job's records would stay there.
fn record(step: &str, blind: &[&str], config: &Config) -> Check {
    let store = match user::open_store(config, mpi_check_host::user::own_id()) {
        Ok(store) => store,
        Err(error) => return Run.found(Problem, format!("{error:#}"), "Set `store` in the config."),
    };
    let keys = step.parse().ok().and_then(|spec| store.find(&spec, None).ok()).unwrap_or_default();
    let recorded = keys
        .iter()
        .rev()
        .filter_map(|key| store.load(key).or_log("a record is passed over"))
        .find(|found| found.name() == step);
    let fix =
        "The plugin, the config and the store must be at the same paths on every node; slurmd's log there tells more.";
    match recorded {
        _ if !blind.is_empty() => {
            let summary = format!("not every node sees {}: {}", store.folder().display(), hostlist::compress(blind));
            Run.found(Problem, summary, fix)
        }
        Some(found) if found.is_complete() => {
            let nodes = hostlist::compress(found.nodes.iter().map(|node| &node.name));
            Run.ok(format!("{nodes} reported, and the step is recorded"))
        }
        Some(_) => {
            Run.found(Problem, format!("not every node of job {step} reported to {}", store.folder().display()), fix)
        }
        None => Run.found(Problem, format!("job {step} left no record in {}", store.folder().display()), fix),
    }
}
