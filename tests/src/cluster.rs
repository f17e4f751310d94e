//! One test's own Slurm cluster.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Instant;
use std::{env, thread};

use crate::{Background, Ran, Shell, TIMEOUT, Value, holds_within, must_run};

pub(crate) const PLUGIN: &str = "install/lib/slurm/spank_mpi_check.so";

/// The hosts `login`, `n1`, `n2`, …, each with its own `/tmp`; the users `alice`, `bob`, `carol` and `root`; and a copy of the
/// product that a test may tamper with. The hosts see each other's processes, and no others.
/// Dropping it fails the test if a node drained.
pub struct Cluster {
    pub(crate) lab: String,
    pub(crate) server: Child,
    pub(crate) may_drain: bool,
    pub(crate) started: Instant,
}

impl Cluster {
    /// A bash line, for alice in her home on the login host unless told otherwise. `mpi-check` is on the `PATH`.
    pub fn shell(&self, line: impl Into<String>) -> Shell<'_> {
        Shell::new(&self.lab, line.into())
    }

    #[track_caller]
    pub fn run(&self, line: impl Into<String>) -> Ran {
        self.shell(line).run()
    }

    /// Runs a line as root on a host. It must succeed.
    #[track_caller]
    pub fn admin(&self, host: &str, line: impl Into<String>) -> Ran {
        let ran = self.shell(line).user("root").host(host).run();
        ran.succeeds();
        ran
    }

    pub fn spawn(&self, line: impl Into<String>) -> Background<'_> {
        self.shell(line).spawn()
    }

    /// What a line prints, as JSON.
    #[track_caller]
    pub fn json(&self, line: impl Into<String>) -> Value {
        self.run(line).json()
    }

    /// Repeats a line until it succeeds.
    #[track_caller]
    pub fn wait_until(&self, line: impl Into<String>) -> Ran {
        let line = line.into();
        let mut last = None;
        holds_within(TIMEOUT, || last.insert(self.run(&line)).status == 0);
        let last = last.unwrap();
        last.succeeds();
        last
    }

    /// Repeats a line until it prints JSON of which the jq filter is true.
    #[track_caller]
    pub fn wait_for_json(&self, line: impl Into<String>, filter: &str) {
        // Without `input`, jq 1.6 succeeds on a line that printed nothing.
        self.wait_until(format!("{} | jq -en 'input | {filter}'", line.into()));
    }

    /// Waits until no job is queued, running or completing.
    #[track_caller]
    pub fn wait_until_idle(&self) {
        self.wait_until("jobs=$(squeue -h) && echo \"$jobs\" && test -z \"$jobs\"");
    }

    /// The ID of the job that was submitted last.
    #[track_caller]
    pub fn last_job(&self) -> String {
        self.run("squeue -h -t all -o %A | sort -n | tail -n 1 | grep .").succeeds().stdout.trim().to_owned()
    }

    /// A path in the folder that all hosts share, which is root's: `config.toml`, `plugstack.conf`, `log/n1.log`.
    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.lab)
    }

    /// A path in alice's home. An absolute path stays as it is.
    pub fn home(&self, name: &str) -> String {
        Path::new(&self.path("home/alice")).join(name).display().to_string()
    }

    pub fn command_path(&self) -> String {
        self.path("install/bin/mpi-check")
    }

    pub fn plugin_path(&self) -> String {
        self.path(PLUGIN)
    }

    /// Replaces the config, which the plugin gets as `config=FILE` and commands as `MPI_CHECK_CONFIG`.
    pub fn set_config(&self, text: impl AsRef<[u8]>) {
        write_file(&self.path("config.toml"), text.as_ref());
    }

    /// Writes a file and the folders above it, and gives its path. A relative name is in alice's home and hers;
    /// an absolute one is root's. A script with `#!` is made executable.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.home(name);
        write_file(&path, content.as_ref());
        if let Some(top) = name.split('/').next().filter(|top| !top.is_empty()) {
            must_run(Command::new("chown").args(["-R", "--reference", &self.home(""), &self.home(top)]));
        }
        path
    }

    /// The text of a file, named as for [`Cluster::write`].
    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        let bytes = fs::read(self.home(name)).unwrap_or_else(|error| panic!("cannot read {name}: {error}"));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// For `./test`, which names the slowest tests. A test's thread has its name.
    fn note_time(&self) {
        // `tests/lab/release` makes the checkout read-only.
        if let Some(mut times) = env::var_os("TEST_TIMES").and_then(|file| File::options().append(true).open(file).ok())
        {
            let (seconds, test) = (self.started.elapsed().as_secs(), thread::current());
            times.write_all(format!("{seconds:5} s  {}\n", test.name().unwrap_or_default()).as_bytes()).unwrap();
        }
    }

    fn print_logs(&self) {
        for log in fs::read_dir(self.path("log")).into_iter().flatten().flatten() {
            let text = fs::read_to_string(log.path()).unwrap_or_default();
            let has_any = |line: &str, words: &[&str]| words.iter().any(|word| line.contains(word));
            // Every new controller misses its saved state.
            let lines = text.lines().filter(|line| !has_any(line, &["state file", "state save file"]));
            let notable = lines.filter(|line| has_any(line, &["error", "fatal", "mpi-check"]));
            notable.take(20).for_each(|line| eprintln!("{}: {line}", log.file_name().display()));
        }
    }

    /// A race may not come again, so its logs, output and records must outlast the cluster.
    fn keep_evidence(&self) {
        let Some(folder) = env::var_os("TEST_EVIDENCE") else { return };
        let archive = Path::new(&folder).join(format!("{}.tar.gz", thread::current().name().unwrap_or_default()));
        let mut tar = Command::new("timeout");
        tar.args(["20", "tar", "--force-local", "--one-file-system", "-czf"]).arg(archive);
        // Files that change meanwhile make it fail, but the rest is kept.
        let _ = tar.args(["-C", &self.lab, "log", "home"]).output();
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let mut drained = String::new();
        if thread::panicking() {
            self.print_logs();
            self.keep_evidence();
        } else if !self.may_drain {
            drained = self.admin("login", "sinfo -h -N -t drain -o '%N: %E'").stdout;
        }
        // Waiting closes the server's input.
        let removed = self.server.wait().is_ok_and(|status| status.success());
        self.note_time();
        assert!(drained.is_empty(), "a node drained:\n{drained}");
        assert!(removed || thread::panicking(), "{} was not removed", self.lab);
    }
}

pub(crate) fn write_file(path: &str, content: &[u8]) {
    fs::create_dir_all(Path::new(path).parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
    let executable = content.starts_with(b"#!") || content.starts_with(b"\x7fELF");
    fs::set_permissions(path, Permissions::from_mode(if executable { 0o755 } else { 0o644 })).unwrap();
}
