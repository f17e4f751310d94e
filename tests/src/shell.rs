//! Shell lines on the cluster's hosts.

use std::fs;
use std::io::{Read, Write};
use std::marker::PhantomData;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::{Ran, TIMEOUT, holds_within, repository};

/// How long output may stay open after its command has ended, as it does when a process was left behind.
const LINGER: Duration = Duration::from_secs(2);

pub(crate) fn lab_script(lab: &str) -> Command {
    // As in a script's background job, so that no test depends on how the suite was started.
    let mut script = Command::new("env");
    script.arg("--ignore-signal=INT,QUIT").arg(repository().join("tests/lab/cluster")).env("LAB", lab);
    script
}

#[must_use]
pub struct Shell<'a> {
    lab: &'a str,
    line: String,
    user: String,
    host: String,
    input: Vec<u8>,
    timeout: Duration,
}

impl<'a> Shell<'a> {
    pub(crate) fn new(lab: &'a str, line: String) -> Shell<'a> {
        Shell { lab, line, user: "alice".into(), host: "login".into(), input: Vec::new(), timeout: TIMEOUT }
    }

    pub fn user(self, user: &str) -> Self {
        Shell { user: user.into(), ..self }
    }

    pub fn host(self, host: &str) -> Self {
        Shell { host: host.into(), ..self }
    }

    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Shell { input: input.into(), ..self }
    }

    /// The test fails if a wait for this line takes longer.
    pub fn timeout(self, seconds: u64) -> Self {
        Shell { timeout: Duration::from_secs(seconds), ..self }
    }

    #[track_caller]
    pub fn run(self) -> Ran {
        self.spawn().wait()
    }

    pub fn spawn(self) -> Background<'a> {
        let mut script = lab_script(self.lab);
        script.args(["as", &self.user, &self.host, "bash", "-c", &self.line]).process_group(0);
        let mut child = script.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        thread::spawn(move || stdin.write_all(&self.input));
        Background {
            line: format!("{}@{}$ {}", self.user, self.host, self.line),
            stdout: Capture::of(child.stdout.take().unwrap()),
            stderr: Capture::of(child.stderr.take().unwrap()),
            child,
            timeout: self.timeout,
            lab: PhantomData,
        }
    }
}

/// A line that is running. It is killed when this is dropped.
pub struct Background<'a> {
    line: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
    timeout: Duration,
    /// It must not outlive its cluster.
    lab: PhantomData<&'a str>,
}

impl Background<'_> {
    /// What it has printed so far, with a status of -1.
    pub fn so_far(&self) -> Ran {
        Ran { line: self.line.clone(), status: -1, stdout: self.stdout.text(), stderr: self.stderr.text() }
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits until either stream holds a text.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> Ran {
        holds_within(self.timeout, || self.is_closed() || self.so_far().output().contains(text));
        let ran = self.so_far();
        ran.prints(text);
        ran
    }

    /// Signals the line's shell, which a single command, or one after `exec`, has replaced.
    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        holds_within(self.timeout, || self.is_closed() || self.shell_pid().is_some());
        let pid = self.shell_pid().unwrap_or_else(|| panic!("it has ended: {}", self.so_far()));
        kill_process(pid, signal).unwrap();
    }

    #[track_caller]
    pub fn wait(mut self) -> Ran {
        assert!(holds_within(self.timeout, || !self.is_running()), "it did not end in time: {}", self.so_far());
        holds_within(LINGER, || self.is_closed());
        let status = self.child.wait().unwrap();
        Ran { status: status.code().unwrap_or_else(|| 128 + status.signal().unwrap()), ..self.so_far() }
    }

    fn is_closed(&self) -> bool {
        self.stdout.reader.is_finished() && self.stderr.reader.is_finished()
    }

    /// Our child becomes nsenter, whose only child is the shell.
    fn shell_pid(&self) -> Option<Pid> {
        let read = |file| fs::read_to_string(format!("/proc/{0}/task/{0}/{file}", self.child.id())).ok();
        read("comm").filter(|name| name == "nsenter\n")?;
        Pid::from_raw(read("children")?.trim().parse().ok()?)
    }
}

impl Drop for Background<'_> {
    fn drop(&mut self) {
        // nsenter stops itself when its child stops, and must go on to reap it.
        holds_within(TIMEOUT, || {
            let ended = !self.is_running();
            if !ended && let Some(shell) = self.shell_pid() {
                let _ = kill_process(shell, Signal::KILL);
                let _ = kill_process(Pid::from_child(&self.child), Signal::CONT);
            }
            ended
        });
    }
}

struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn of(mut stream: impl Read + Send + 'static) -> Capture {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let shared = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut buffer = [0; 1 << 16];
            while let Ok(length @ 1..) = stream.read(&mut buffer) {
                shared.lock().unwrap().extend_from_slice(&buffer[..length]);
            }
        });
        Capture { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}
