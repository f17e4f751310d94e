//! Tries each way of looking into a process, on a child of our own.

use std::fs::File;
use std::io;
use std::process::{Command, Stdio};

use super::perf::{Breakpoint, PendingSample};
use super::ptrace;

pub struct Access {
    /// The stack of a thread that runs, through a performance event.
    pub sampling: io::Result<()>,
    pub breakpoints: io::Result<()>,
    pub memory: io::Result<()>,
    /// The same from a process that is neither its ancestor nor named by it, which Yama's scope 1 refuses.
    pub memory_of_others: bool,
    pub attaching: io::Result<()>,
}

impl Access {
    pub fn try_all() -> io::Result<Access> {
        let mut child = Command::new("/bin/sh").args(["-c", "read line"]).stdin(Stdio::piped()).spawn()?;
        let (pid, memory) = (child.id(), format!("/proc/{}/mem", child.id()));
        let sibling = Command::new("/bin/sh").args(["-c", ": <\"$0\"", &memory]).stderr(Stdio::null()).status();
        let access = sibling.map(|sibling| Access {
            sampling: PendingSample::request(pid).map(drop),
            // Any address will do, as only the setting is tried.
            breakpoints: Breakpoint::set(pid, 0x10000).map(drop),
            memory: File::open(&memory).map(drop),
            memory_of_others: sibling.success(),
            attaching: ptrace::seize(pid, false),
        });
        child.kill()?;
        child.wait()?;
        access
    }
}
