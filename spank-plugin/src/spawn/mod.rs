//! Starts the command as the job's user. Nothing else in the plugin forks.

mod child;
mod detach;

use std::ffi::{CString, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::{env, fs, io};

use mpi_check_protocol::channel::Sender;
use mpi_check_protocol::{SLURMS_VARIABLES, VERSION, socket};

use crate::guard::Result;
use crate::site::Site;
pub use child::User;
use child::{Child, Strings};
use detach::Memory;

/// A running supervisor or watcher.
pub struct Helper {
    pub channel: Sender,
    /// When this closes, as it does however we end, the kernel kills the helper, even a stopped or hung one.
    _lifeline: OwnedFd,
}

/// `user` is whom root becomes; srun, which already is the user, passes `None` and shares its standard error.
/// A command that cannot start is noticed when it does not answer.
pub fn start(site: &Site, role: &str, user: Option<User>) -> Result<Helper> {
    let (ours, theirs) = socket::pair()?;
    let (lifeline_end, lifeline) = io::pipe()?;
    let words = [site.command.clone().into(), role.into(), format!("--protocol={VERSION}").into()];
    // The watcher runs outside the job's limits, where the job's own values would let a user have code loaded.
    let variables = SLURMS_VARIABLES
        .iter()
        .filter(|_| user.is_some())
        .filter_map(|name| Some(OsString::from_iter([name.into(), "=".into(), env::var_os(name)?])));
    let child = Child {
        command: c_strings(words.into_iter().chain(site.config.clone().map(OsString::from)))?,
        environment: c_strings(variables)?,
        channel: theirs.as_fd(),
        lifeline: lifeline_end.as_fd(),
        cgroup: user.as_ref().and_then(|_| cgroup_outside_step()),
        user,
    };
    // A process of the user's must never share root's memory.
    let memory = if child.user.is_some() { Memory::Copied } else { Memory::Shared };
    // SAFETY: `exec` makes only system calls, on data prepared before.
    unsafe { detach::run(memory, || drop(child.exec())) }
        .map_err(|error| format!("cannot start {}: {error}", site.command.display()))?;
    Ok(Helper { channel: Sender(ours), _lifeline: lifeline.into() })
}

fn c_strings(texts: impl Iterator<Item = OsString>) -> Result<Strings> {
    Ok(Strings::new(texts.map(|text| CString::new(text.into_vec())).collect::<std::result::Result<_, _>>()?))
}

/// Under cgroup v2 Slurm kills whatever shares slurmstepd's cgroup together with the tasks, and drains the node if
/// it cannot. The watcher has to outlive the tasks, so it goes where slurmstepd itself starts out.
fn cgroup_outside_step() -> Option<CString> {
    let cgroups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let step = cgroups.lines().find_map(|line| line.strip_prefix("0::"))?.strip_suffix("/slurm")?;
    let scope = step.rsplitn(3, '/').nth(2)?;
    CString::new(format!("/sys/fs/cgroup{scope}/system/cgroup.procs")).ok()
}
