//! Whatever is wrong with mpi-check, a job runs as it would without it.

mod endings;
mod faults;
mod frozen;
mod hazards;
mod output;
mod questions;
pub mod store;
mod threads;

use mpi_check_tests::*;

/// A failing step without MPI that writes to both streams on both nodes.
pub const PLAIN: &str =
    "srun -N2 -n2 sh -c 'echo out $SLURM_PROCID; echo err $SLURM_PROCID >&2; exit $((SLURM_PROCID * 3))'";

/// A recorded step, whose two tasks print `up` and end once the file `go` exists.
pub const WAITING: &str =
    "srun --mpi-check=warn -N2 -n2 sh -c 'echo up $SLURM_PROCID; until test -e go; do sleep 0.1; done; echo done'";

/// A small MPI step that succeeds.
pub fn healthy() -> String {
    format!("srun -N2 -n2 --mpi=pmi2 {}", MPICH4.faults())
}

/// Runs something while Slurm does not load the plugin.
fn without_plugin<T>(cluster: &Cluster, run: impl FnOnce() -> T) -> T {
    let (file, line) = (cluster.path("plugstack.conf"), cluster.read(&cluster.path("plugstack.conf")));
    cluster.write(&file, "");
    let result = run();
    cluster.write(&file, line);
    result
}

/// The status, and each stream's lines but for ours. They are sorted, as tasks race, and without those that name the job.
fn seen(ran: &Ran) -> (i32, [Vec<&str>; 2]) {
    let lines = [&ran.stdout, &ran.stderr].map(|text| {
        let is_kept = |line: &&str| !["mpi-check:", "srun: job ", "StepId="].iter().any(|part| line.contains(part));
        let mut lines: Vec<&str> = text.lines().filter(is_kept).map(without_time).collect();
        lines.sort_unstable();
        lines
    });
    (ran.status, lines)
}

/// Slurm 26.05 starts its messages with one.
fn without_time(line: &str) -> &str {
    line.split_once("] ").filter(|_| line.starts_with("[20")).map_or(line, |(_, rest)| rest)
}

/// Slurm's messages name the node, and it avoids one on which the last job is still completing.
fn when_idle(cluster: &Cluster) -> &Cluster {
    cluster.wait_until_idle();
    cluster
}

/// Lines, and what they did without the plugin.
pub struct Baseline<'a> {
    cluster: &'a Cluster,
    runs: Vec<(String, Ran)>,
}

impl<'a> Baseline<'a> {
    pub fn of(cluster: &'a Cluster, lines: &[&str]) -> Baseline<'a> {
        let run = |line: &&str| ((*line).to_owned(), when_idle(cluster).run(*line));
        Baseline { cluster, runs: without_plugin(cluster, || lines.iter().map(run).collect()) }
    }

    /// Each line does the same now, with at most `most` lines of ours. Gives all of those.
    #[track_caller]
    pub fn holds(&self, case: &str, most: usize) -> String {
        let mut ours = String::new();
        for (line, expected) in &self.runs {
            let ran = when_idle(self.cluster).shell(line).timeout(30).run();
            assert_eq!(seen(&ran), seen(expected), "{case}: {ran}");
            assert!(ran.ours().len() <= most, "{case}: {ran}");
            ours.extend(ran.ours());
        }
        ours
    }
}

/// A line that prints the pids of this cluster's `watch` or `supervise` processes; of both for "".
pub fn helpers(cluster: &Cluster, role: &str) -> String {
    format!("pgrep -f '^{} {role}'", cluster.command_path())
}

#[track_caller]
fn assert_nothing_is_left(cluster: &Cluster) {
    cluster.wait_until_idle();
    cluster.shell(format!("while {}; do sleep 0.2; done", helpers(cluster, ""))).timeout(15).run();
}

/// Starts a line with [`WAITING`]'s output, and waits until both nodes have written their parts.
#[track_caller]
pub fn start_waiting<'a>(cluster: &'a Cluster, line: &str) -> Background<'a> {
    let running = cluster.shell(format!("rm -f go; {line}")).timeout(30).spawn();
    running.wait_for("up 0");
    running.wait_for("up 1");
    wait_for_parts(cluster, &cluster.last_job());
    running
}

#[track_caller]
fn wait_for_parts(cluster: &Cluster, job: &str) {
    cluster.wait_for_json(format!("mpi-check show {job} --json"), "any(.steps[]; .running and (.nodes | length) == 2)");
}
