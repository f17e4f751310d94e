//! In srun, as the user: asks the supervisor before the queue, when the step exists, and at the end.

use std::collections::BTreeMap;
use std::ffi::{OsString, c_int, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;
use std::{env, io, iter, ptr};

use mpi_check_protocol::channel::Pending;
use mpi_check_protocol::{Answer, INSIDE_VARIABLE, LaunchRequest, Question, REFUSED, WITHDRAWN_VARIABLE};
use slurm_spank::Count;
use slurm_spank::srun::{Setting, next_argument, setting};

use crate::guard::{self, Hook, Result};
use crate::option;
use crate::site::Site;
use crate::spawn::{self, Helper};

/// Marks an srun that replaced another, so that no repair can loop.
const RELAUNCHED_VARIABLE: &str = "MPI_CHECK_RELAUNCHED";

const CHECK_DEADLINE: Duration = Duration::from_secs(5);
/// After a step that succeeded, and after one that failed.
const VERDICT_DEADLINES: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(10)];
/// Added to the verdict's deadline: the supervisor reads one file per node.
const VERDICT_TIME_PER_NODE: Duration = Duration::from_millis(5);

/// The environment before srun writes its options into it.
static ENVIRONMENT: OnceLock<Vec<(OsString, OsString)>> = OnceLock::new();
static SUPERVISOR: Mutex<Option<Supervisor>> = Mutex::new(None);

struct Supervisor {
    helper: Helper,
    srun_pid: u32,
    nodes: u32,
    /// The answer to the check before the queue, where srun has not waited for it.
    check: Option<Pending>,
}

unsafe extern "C" {
    /// glibc's `atexit` that also tells the exit status, which no SPANK hook does.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

pub fn init(hook: &Hook) -> Result {
    ENVIRONMENT.get_or_init(|| env::vars_os().collect());
    option::register(hook)
}

pub fn check_launch(hook: &Hook) -> Result {
    // The hook runs for each heterogeneous component; the supervisor reads them all from the first.
    static CHECKED: AtomicBool = AtomicBool::new(false);
    if CHECKED.swap(true, Ordering::Relaxed) || env::var_os(INSIDE_VARIABLE).is_some() {
        return Ok(());
    }
    let relaunched = env::var_os(RELAUNCHED_VARIABLE).is_some();
    set_variables(&[RELAUNCHED_VARIABLE, WITHDRAWN_VARIABLE].map(|name| (name.to_owned(), None)).into());
    let Some(site) = Site::find(hook, false)? else { return Ok(()) };
    // Hydra starts srun without standard input. Our descriptors must not take the place of a closed stream.
    let open_null = || File::options().read(true).write(true).open("/dev/null").ok();
    let stand_ins: Vec<File> = iter::from_fn(open_null).take_while(|file| file.as_raw_fd() <= 2).collect();
    let helper = spawn::start(&site, "supervise", None)?;

    let is_newer_slurm = hook.is_newer_slurm();
    let setting = |name| if is_newer_slurm { Some(Setting::default()) } else { setting(name) };
    let pmi = setting(c"mpi").ok_or("this srun does not tell its --mpi type")?;
    let request = LaunchRequest {
        line: env::args_os().map(|word| lossy(&word)).collect(),
        command_index: next_argument(),
        environment: as_text(original_environment()),
        pmi: pmi.value.unwrap_or_else(|| "none".into()),
        pmi_chosen: pmi.chosen,
        option: option::value(),
        partition: setting(c"partition").and_then(|partition| partition.value),
        account: setting(c"account").and_then(|account| account.value),
        srun_pid: process::id(),
        srun: env::current_exe()?.to_string_lossy().into_owned(),
        relaunched,
        is_newer_slurm,
    };
    // A check that can only warn goes on while srun asks for resources. Heterogeneous components need its variables now,
    // and so does a step with `--async`, for which no later hook runs.
    let is_urgent = |word: &String| word == ":" || ["--het", "--pack", "--as"].iter().any(|it| word.starts_with(it));
    let can_wait = site.only_warns && !request.line.iter().any(is_urgent);
    let check = helper.channel.pose(&Question::Launch(request), CHECK_DEADLINE).map_err(withdraw_nodes)?;
    drop(stand_ins);
    *SUPERVISOR.lock()? = Some(Supervisor { helper, srun_pid: process::id(), nodes: 0, check: Some(check) });
    // SAFETY: the handler stays loaded (`-z nodelete`) and ignores its argument.
    unsafe { on_exit(finish, ptr::null_mut()) };
    if can_wait { Ok(()) } else { await_check() }
}

fn await_check() -> Result {
    obey(|supervisor| supervisor.check.take().map_or(Ok(Answer::default()), |check| check.wait(CHECK_DEADLINE)))
}

pub fn announce_step(hook: &Hook) -> Result {
    await_check()?;
    let get = |item| hook.spank.get(item);
    let nodes = get(Count::Nodes)?;
    SUPERVISOR.lock()?.iter_mut().for_each(|supervisor| supervisor.nodes = nodes);
    let (job, step, tasks) = (get(Count::Job)?, get(Count::Step)?, get(Count::Tasks)?);
    let environment = as_text(&env::vars_os().collect::<Vec<_>>());
    let question = Question::StepCreated { job, step, tasks, nodes, environment };
    obey(|supervisor| supervisor.helper.channel.ask(&question, CHECK_DEADLINE))
}

extern "C" fn finish(status: c_int, _: *mut c_void) {
    if guard::has_withdrawn() {
        return;
    }
    // A child that srun forked has a copy of this handler, and perhaps of a lock that is held.
    let Some(mut supervisor) = SUPERVISOR.try_lock().ok().and_then(|mut supervisor| supervisor.take()) else { return };
    guard::contain(|| {
        if supervisor.srun_pid != process::id() {
            return Ok(());
        }
        // An srun that made no step has not heard the check yet.
        let check = supervisor.check.take().map(|check| check.wait(CHECK_DEADLINE)).transpose().map_err(lost)?;
        if check.is_some_and(|answer| answer.done) {
            return Ok(());
        }
        let deadline = VERDICT_DEADLINES[usize::from(status != 0)] + VERDICT_TIME_PER_NODE * supervisor.nodes;
        if supervisor.helper.channel.ask(&Question::LaunchEnded { status }, deadline).map_err(lost)?.refuse {
            // SAFETY: `exit` may not be called again, so this does what is left of it.
            unsafe {
                libc::fflush(ptr::null_mut());
                libc::_exit(REFUSED.into());
            }
        }
        Ok(())
    });
}

/// Gets an answer of the supervisor, if there still is one, and does as it says.
fn obey(ask: impl FnOnce(&mut Supervisor) -> io::Result<Answer>) -> Result {
    // Taken out meanwhile, so that a failure, a refusal or a relaunch ends it.
    let Some(mut supervisor) = SUPERVISOR.lock()?.take() else { return Ok(()) };
    let Answer { refuse, relaunch, variables, done, .. } = ask(&mut supervisor).map_err(withdraw_nodes)?;
    if refuse {
        process::exit(REFUSED.into());
    }
    if let Some(line) = relaunch {
        return Err(format!("cannot start the repaired launch: {}", replace_srun(&line)).into());
    }
    set_variables(&variables);
    *SUPERVISOR.lock()? = Some(supervisor).filter(|_| !done);
    Ok(())
}

fn withdraw_nodes(error: io::Error) -> &'static str {
    set_variables(&Answer::withdrawal().variables);
    lost(error)
}

fn lost(error: io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::TimedOut => "the mpi-check command did not answer in time",
        _ => "the mpi-check command ended without an answer",
    }
}

fn lossy(text: &OsString) -> String {
    text.to_string_lossy().into_owned()
}

fn as_text(variables: &[(OsString, OsString)]) -> BTreeMap<String, String> {
    variables.iter().map(|(name, value)| (lossy(name), lossy(value))).collect()
}

fn original_environment() -> &'static [(OsString, OsString)] {
    ENVIRONMENT.get().map_or(&[], Vec::as_slice)
}

fn set_variables(variables: &BTreeMap<String, Option<String>>) {
    for (name, value) in variables {
        // SAFETY: srun itself sets variables on this thread around both hooks; its other threads do not read them.
        unsafe {
            match value {
                Some(value) => env::set_var(name, value),
                None => env::remove_var(name),
            }
        }
    }
}

/// srun has chosen its PMI before any hook can tell it otherwise, so it has to start again.
fn replace_srun(line: &[String]) -> io::Error {
    let typed: Vec<OsString> = env::args_os().collect();
    // Words that are not UTF-8 came back altered.
    let exact = |word: &String| typed.iter().find(|typed| typed.to_string_lossy() == *word).cloned();
    let mut srun = Command::new(env::current_exe().unwrap_or_else(|_| "srun".into()));
    srun.arg0(&typed[0]).args(line.iter().skip(1).map(|word| exact(word).unwrap_or_else(|| word.into())));
    srun.env_clear().envs(original_environment().iter().cloned()).env(RELAUNCHED_VARIABLE, "1").exec()
}
