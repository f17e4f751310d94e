//! Steps that are stuck, steps that only look so, and steps that are ended from outside.

use mpi_check_tests::{Cluster, MPICH4, OMPI4, Value};

use crate::harm::helpers;
use crate::verdicts::{IMPATIENT, applications, assert_cause, last_cause};

/// The verdict on the last job, once all four of its ranks are on record.
fn while_running(cluster: &Cluster) -> Value {
    let job = cluster.last_job();
    cluster.wait_until(format!("test $(mpi-check show {job} --json | grep -c '\"rank\":') = 4"));
    let verdict = cluster.json(format!("mpi-check explain {job} --json"));
    assert_eq!(verdict["outcome"], "running", "{verdict:#}");
    verdict
}

#[test]
fn a_deadlock_is_explained_while_it_runs() {
    let cluster = Cluster::with().config(IMPATIENT).start();
    let mut job = cluster.spawn(format!("{} --mpi-check {} deadlock", MPICH4.srun(), applications(MPICH4)));
    job.wait_for("started");
    let verdict = while_running(&cluster);
    assert_eq!(verdict["cause"]["code"], "deadlock", "{verdict:#}");
    let id = cluster.last_job();
    cluster.run(format!("mpi-check stacks {id}")).prints("ranks 0-3").prints("MPI_Recv").prints("applications.c");
    assert!(job.is_running(), "no job is ended for being quiet");
    cluster.run(format!("scancel {id}.0"));
    job.wait().fails();
    assert_cause(&last_cause(&cluster), "hang", None);
}

#[test]
fn a_straggler_is_told_from_a_deadlock() {
    let cluster = Cluster::start();
    let _job = cluster.spawn(format!("{} {} hang 1", OMPI4.srun(), OMPI4.faults()));
    // The others also wait for a rank that is slow to start.
    cluster.wait_until("mpi-check stacks $(squeue -h -o %i) | grep -zq 'wait in MPI for rank 1.*pause.*MPI_Allreduce'");
    assert_cause(&while_running(&cluster)["cause"], "hang", Some(1));
    let stacks = cluster.json(format!("mpi-check stacks {} --json", cluster.last_job()));
    assert_eq!([&stacks["groups"][0]["ranks"], &stacks["groups"][1]["ranks"]], ["1", "0,2-3"], "{stacks:#}");
}

#[test]
fn computing_is_no_hang() {
    let cluster = Cluster::start();
    let job = cluster.spawn(format!("{} {} compute", MPICH4.srun(), applications(MPICH4)));
    job.wait_for("started");
    assert_eq!(while_running(&cluster)["cause"], Value::Null);
    cluster.run(format!("scancel {}", cluster.last_job()));
    job.wait().says("cancelled");
    assert_cause(&last_cause(&cluster), "cancelled", None);
}

#[test]
fn warn_tells_of_a_rank_that_is_gone_and_ends_nothing() {
    let cluster = Cluster::with().config(IMPATIENT).start();
    let mut job = cluster.spawn(format!("{} {} segv 3", OMPI4.srun(), OMPI4.faults()));
    job.wait_for("To end it: scancel").says("rank 3 on n2 crashed").says("MPI_Allreduce");
    assert!(job.is_running());
    cluster.run(format!("scancel {}", cluster.last_job()));
    job.wait();
    assert_cause(&last_cause(&cluster), "rank-crash", Some(3));
}

#[test]
fn strict_saves_the_stacks_of_a_step_that_it_ends() {
    let cluster = Cluster::with().config(IMPATIENT).start();
    cluster
        .run(format!("{} --mpi-check {} segv 3", OMPI4.srun(), OMPI4.faults()))
        .fails()
        .says("until mpi-check ended the step");
    cluster.run(format!("mpi-check stacks {}", cluster.last_job())).prints("ranks 0-2").prints("MPI_Allreduce");
}

#[test]
fn ranks_that_do_their_own_work_are_never_ended() {
    let cluster = Cluster::with().config(format!("mode = \"strict\"\n{IMPATIENT}")).start();
    let launch = format!("{} {}", MPICH4.srun(), applications(MPICH4));
    assert_eq!(cluster.run(format!("{launch} abandon 3")).exits(3).stdout.matches("own work done").count(), 3);
    cluster.run(format!("{launch} postprocess 0")).succeeds().prints("postprocessed").says_nothing();
    cluster.run(format!("{launch} warn")).succeeds().says_nothing();
}

#[test]
fn a_failed_node_and_preemption_are_named() {
    let lines = "ReturnToService=0\nPreemptType=preempt/partition_prio\nPreemptMode=CANCEL\nPartitionName=urgent Nodes=ALL PriorityTier=9";
    let cluster = Cluster::with().slurm_conf(lines).may_drain().start();
    let launch = format!("{} --exclusive nice {} compute", MPICH4.srun(), applications(MPICH4));
    let job = cluster.spawn(&launch);
    job.wait_for("started");
    let preempted = cluster.last_job();
    cluster.run("srun -p urgent -N2 true").succeeds();
    job.wait().says("preempted");
    assert_eq!(cluster.json(format!("mpi-check explain {preempted} --json"))["cause"]["code"], "preempted");

    let job = cluster.spawn(&launch);
    job.wait_for("started");
    cluster.admin("login", "scontrol update NodeName=n2 State=down Reason=test");
    job.wait().says("n2");
    let cause = last_cause(&cluster);
    assert_cause(&cause, "node-failure", None);
    assert_eq!(cause["node"], "n2");
}

#[test]
fn the_time_limit_is_named_unless_the_stacks_show_a_deadlock() {
    let cluster = Cluster::start();
    let nap = "from mpi4py import MPI; import time; time.sleep(300)";
    let working = cluster.sbatch("-t 1 -N2 -n2", format!("srun --mpi=pmix /usr/bin/python3 -c '{nap}'"));
    // Its ranks spin, so it starts late and yields.
    let stuck = cluster.sbatch(
        "-t 1 -n2",
        format!("sleep 25; OMPI_MCA_mpi_yield_when_idle=1 srun --mpi=pmix nice -19 {} deadlock", applications(OMPI4)),
    );
    let cause = |id: &str| cluster.json(format!("mpi-check explain {id} --json"))["cause"].clone();
    working.wait().says("time limit");
    assert_cause(&cause(&working.id), "time-limit", None);
    stuck.wait().says("deadlocked");
    assert_cause(&cause(&stuck.id), "hang", None);
}

/// The watchers are stopped, so nobody answers the request.
#[test]
fn a_step_that_ends_while_stacks_are_asked_for_gets_its_verdict() {
    let cluster = Cluster::with().config("debug = true").start();
    let job = cluster.spawn(format!("{} {} segv 3", OMPI4.srun(), OMPI4.faults()));
    job.wait_for("Segmentation fault");
    let (id, signals) = (cluster.last_job(), "[.steps[0].ranks[].signal] == [null, null, null, 11]");
    cluster.wait_for_json(format!("mpi-check show {id} --json"), signals);
    cluster.run(format!("kill -STOP $({})", helpers(&cluster, "watch"))).succeeds();
    job.wait_for("leads to Sample(Suspicion)");
    cluster.run(format!("scancel {id}.0"));
    job.wait().fails().says("failed: rank 3 on n2 crashed");
}
