//! A question that got no answer is not a "no", and an order that failed is not done.

use mpi_check_tests::*;

use super::*;
use crate::verdicts::IMPATIENT;

/// On the login host, `before` runs ahead of the real command, with its arguments.
fn wrap(cluster: &Cluster, command: &str, before: &str) {
    let real = cluster.path(&format!("real-{command}"));
    let wrapper = cluster.write(&cluster.path(command), format!("#!/bin/sh\n{before}\nexec {real} \"$@\""));
    cluster.admin("login", format!("file=$(which {command}); cp $file {real} && mount --bind {wrapper} $file"));
}

#[test]
fn a_controller_that_does_not_answer_ends_no_step() {
    let cluster = Cluster::start();
    let (running, job) = (start_waiting(&cluster, WAITING), cluster.last_job());
    // Any report would make the step look fresh again.
    cluster.run(format!("kill -STOP $({})", helpers(&cluster, ""))).succeeds();
    cluster.run("touch -d '2 hours ago' .local/state/mpi-check/*/live/*").succeeds();
    wrap(&cluster, "scontrol", "exec sleep 20");
    let pruned = cluster.run("mpi-check -v prune --json");
    assert_eq!(pruned.says("it is taken to run: scontrol").says("did not answer in time").json()["merged"], 0);
    assert_eq!(cluster.json(format!("mpi-check show {job} --json"))["steps"][0]["running"], true);
    cluster.run(format!("kill -CONT $({}); touch go", helpers(&cluster, ""))).succeeds();
    running.wait().succeeds().says_nothing();
}

#[test]
fn a_cancel_that_fails_is_tried_again() {
    let cluster = Cluster::with().config(IMPATIENT).start();
    wrap(&cluster, "scancel", &format!("mkdir {} 2>/dev/null && exit 1", cluster.home("failed-once")));
    let ran = cluster.run(format!("srun -N2 -n2 --mpi=pmi2 --mpi-check {} segv 1", MPICH4.faults()));
    ran.fails().says("rank 1 on n2 crashed").says("until mpi-check ended the step");
    cluster.run("test -d failed-once").succeeds();
}

#[test]
fn run_asks_slurm_only_about_the_job_that_slurm_made() {
    let cluster = Cluster::with().no_plugin().start();
    wrap(&cluster, "scontrol", &format!("echo \"$@\" >>{}", cluster.home("asked")));
    let running = cluster.spawn("mpi-check run -- srun -N2 sh -c 'echo up; exec sleep 60'");
    running.wait_for("up\nup");
    cluster.wait_until("ls .local/state/mpi-check/*/live/*/n1* .local/state/mpi-check/*/live/*/n2*");
    let job = cluster.last_job();
    cluster.run(format!("scancel {job}")).succeeds();
    running.wait().fails();
    assert_eq!(cluster.read("asked"), format!("--all show job {job}\n"));
}

#[test]
fn under_run_no_file_ends_a_rank() {
    let cluster = Cluster::with().no_plugin().start();
    let task = "echo up; until test -e go; do sleep 0.1; done; echo done";
    let running = cluster.spawn(format!("mpi-check run -- {} -n 2 sh -c '{task}'", MPICH4.mpiexec()));
    cluster.wait_until("test $(ls .local/state/mpi-check/*/live/*/login* | wc -l) = 2");
    // As expiry would have left it, had it taken the launch for ended.
    let finish = "cd .local/state/mpi-check/*/live && for step in *; do cp $step/supervisor* ../$step.json; done";
    cluster.run(format!("({finish}) && sleep 2 && touch go")).succeeds();
    assert_eq!(running.wait().succeeds().stdout.matches("done").count(), 2);
}

#[test]
fn a_session_listens_on_after_it_could_not_accept() {
    let cluster = Cluster::start();
    let (_running, job) = (start_waiting(&cluster, WAITING), cluster.last_job());
    let limit = |files: u32| format!("prlimit --nofile={files}: --pid $({})", helpers(&cluster, "supervise"));
    cluster.run(format!("{} && mpi-check stacks {job}", limit(3))).exits(2).says("does not answer");
    cluster.run(format!("{} && mpi-check stacks {job}", limit(1024))).succeeds().prints("rank");
}
