//! The lab itself, on which every other test relies.

use std::path::Path;

use mpi_check_tests::*;

#[test]
fn every_stack_runs_as_one_world() {
    let cluster = Cluster::with().no_plugin().start();
    for stack in stacks() {
        cluster.run(format!("{} {}", stack.srun(), stack.faults())).succeeds().is_one_world(4);
    }
}

#[test]
fn hosts_are_apart_and_reach_each_other_by_ssh() {
    let cluster = Cluster::with().no_plugin().nodes(3).sshd().start();
    cluster.run("ssh n3 'hostname; touch /tmp/mine; mpi-check --version'").succeeds().prints("n3\nmpi-check");
    cluster.shell("test -e /tmp/mine").host("n2").run().fails();
    assert_eq!(cluster.admin("n1", "cat /proc/[0-9]*/comm | grep -c slurmd").stdout, "3\n");
    cluster.run(format!("{} -hosts n1,n2 -n 4 {}", MPICH4.mpiexec(), MPICH4.faults())).is_one_world(4);
}

#[test]
fn memory_limits_are_enforced() {
    let cluster = Cluster::with().no_plugin().start();
    cluster.run(format!("srun -n1 --mem=100M {} oom", MPICH4.faults())).fails().prints("Out Of Memory");
}

#[test]
fn batch_jobs_give_their_output_and_status() {
    let cluster = Cluster::with().no_plugin().slurm_conf("KillWait=1\nPartitionName=other Nodes=n2").start();
    cluster.write("in/job.sh", "#!/bin/sh\ntouch in/mine && hostname; exit 3");
    let job = cluster.sbatch("-p other", "in/job.sh");
    assert_eq!(job.wait().exits(3).stdout, "n2\n");
    assert_eq!((job.state().as_str(), cluster.last_job()), ("FAILED", job.id));
}

#[test]
fn nothing_is_left_of_a_cluster_that_was_busy() {
    let cluster = Cluster::with().no_plugin().start();
    let folder = cluster.path("");
    cluster.sbatch("-N2", "srun sh -c 'echo started; sleep 600'").wait_for("started");
    let sleeper = cluster.spawn("echo ready; exec sleep 600");
    sleeper.wait_for("ready");
    sleeper.signal(Signal::INT);
    sleeper.wait().exits(130);
    let init = format!("/proc/{}/cwd", cluster.read(&cluster.path("hosts/n2/pid")).trim());
    drop(cluster);
    assert!(!Path::new(&folder).exists());
    wait_until("n2 is gone", || !Path::new(&init).exists());
}

#[test]
#[should_panic(expected = "a node drained")]
fn a_drained_node_fails_the_test() {
    Cluster::with().no_plugin().start().admin("login", "scontrol update node=n1 state=drain reason=test");
}
