//! What real sites have: a hidden `/proc`, hidden partitions, Yama, firewalls, and users who opt in.

use mpi_check_tests::*;

use crate::harm::{WAITING, healthy, helpers, start_waiting};
use crate::verdicts::{IMPATIENT, assert_cause, last_cause};

#[test]
fn with_hidepid_scripts_launchers_and_memory_kills_are_seen() {
    let cluster = Cluster::with().config(format!("mode = 'strict'\n{IMPATIENT}")).start();
    for host in ["login", "n1", "n2"] {
        cluster.admin(host, "mount -o remount,hidepid=2 /proc");
    }
    cluster.run("srun -N2 test ! -e /proc/1/stat").succeeds();
    let faults = MPICH4.faults();
    cluster.run(format!("{} --mem=200M {faults} oom 3", MPICH4.srun())).fails();
    assert_cause(&last_cause(&cluster), "out-of-memory", Some(3));
    cluster.run(format!("{} bash -c '{faults} segv 3; exit $?'", MPICH4.srun())).fails().says("rank 3 on n2 crashed");
    let job = cluster.sbatch("-N2 --ntasks-per-node=2", format!("{} -n 4 {faults} kill 3", MPICH4.mpiexec()));
    job.wait().says("rank 3 on n2");
    assert_eq!(cluster.json(format!("mpi-check show {} --json", job.id))["steps"][0]["ranks"][3]["node"], "n2");
}

#[test]
fn a_job_in_a_hidden_partition_runs_and_a_suspended_one_is_answered() {
    let cluster = Cluster::with().slurm_conf("PartitionName=secret Nodes=ALL Hidden=YES").start();
    let nap = "from mpi4py import MPI; import time; print('up', flush=True); time.sleep(300)";
    let job = cluster.sbatch("-p secret -N2", format!("srun --mpi=pmix /usr/bin/python3 -c \"{nap}\""));
    job.wait_for("up");
    let explain = format!("mpi-check explain {} --json", job.id);
    cluster
        .wait_for_json(format!("mpi-check show {} --json", job.id), ".steps[0] | .running and (.nodes | length) == 2");
    cluster.admin("login", format!("scontrol suspend {}", job.id));
    cluster.wait_until("test $(pgrep -r T,D -fc 'python3 -c from') -ge 2");
    let verdict = cluster.shell(explain).timeout(15).run().json();
    assert_eq!((&verdict["outcome"], &verdict["cause"]), (&json!("running"), &Value::Null), "{verdict:#}");
}

/// This shows that the call is made. Only a kernel with Yama shows that it is enough.
#[test]
fn a_task_names_its_watcher_as_its_tracer() {
    let cluster = Cluster::with().nodes(1).start();
    let slurmd = cluster.admin("n1", "cat /run/slurmd.pid").stdout.trim().to_owned();
    let tracer = cluster.shell(format!("strace -f -e prctl -p {slurmd}")).user("root").host("n1").spawn();
    tracer.wait_for("attached");
    let watcher = cluster.run(format!("srun --mpi-check {}", helpers(&cluster, "watch"))).succeeds().stdout.clone();
    tracer.wait_for(&format!("prctl(PR_SET_PTRACER, {}", watcher.trim()));
}

#[test]
fn behind_a_closed_port_a_step_is_recorded_and_told_of_through_the_store() {
    let cluster = Cluster::with().config(format!("gather_from = 2\nhang_after = '1s'\n{IMPATIENT}")).start();
    let script = format!("echo up; until test -e go; do sleep 0.1; done; exec {} segv 1", MPICH4.faults());
    let running = cluster.spawn(format!("srun -N2 -n2 --mpi=pmi2 bash -c '{script}'"));
    running.wait_for("up\nup");
    let port = format!("$(ss -Hltnp | grep pid=$({}), | grep -oPm1 ':\\K[0-9]+(?= )')", helpers(&cluster, "supervise"));
    let rule = format!(
        "add table inet t; add chain inet t c {{ type filter hook input priority 0; }}; add rule inet t c tcp dport {port} counter drop"
    );
    cluster.admin("login", format!("nft \"{rule}\""));
    cluster.run("touch go").succeeds();
    running.wait_for("To end it: scancel").says("rank 1 on n2 crashed");
    cluster.admin("login", "nft list ruleset").omits("packets 0");
    cluster.run(format!("scancel {}", cluster.last_job())).succeeds();
    running.wait().fails().says("failed: rank 1 on n2 crashed");
    assert_eq!(cluster.json(format!("mpi-check show {} --json", cluster.last_job()))["complete"], true);
}

#[test]
fn an_srun_that_opts_in_is_recorded_in_a_job_that_has_not() {
    let cluster = Cluster::with().config("mode = 'off'").start();
    let job = cluster.sbatch("-N2", format!("{} && {}", healthy(), healthy().replace("srun", "srun --mpi-check")));
    job.wait().succeeds().says_nothing();
    let shown = cluster.json(format!("mpi-check show {} --json", job.id));
    assert_eq!(json!([shown["complete"], shown["steps"][0]["step"], shown["steps"][1]]), json!([true, "1", null]));
    assert_eq!(cluster.run("find .local -type f -name '*.json'").stdout.lines().count(), 1);
}

#[test]
fn a_batch_job_keeps_its_verdict_and_record_when_the_supervisor_is_killed() {
    let cluster = Cluster::start();
    let launch = format!(
        "srun -K -N2 -n2 --mpi=pmix bash -c 'echo up; until test -e go; do sleep 0.1; done; exec {} exit 1'",
        OMPI4.faults()
    );
    let job = cluster.sbatch("-N2 --mpi-check=warn", launch);
    job.wait_for("up\nup");
    cluster.run(format!("kill -KILL $({}) && touch go", helpers(&cluster, "supervise"))).succeeds();
    job.wait().fails().says("rank 1 on n2 exited with code 3");
    let ranks = &cluster.json(format!("mpi-check show {}.0 --json", job.id))["steps"][0]["ranks"];
    assert_eq!(ranks[1]["exit_code"], 3);
    cluster.run("test -z \"$(ls .local/state/mpi-check/*/live)\"").succeeds();
}

#[test]
fn the_debug_log_says_why_a_helper_kept_silent() {
    let cluster = Cluster::with().nodes(1).config("debug = true").start();
    cluster.run("srun true").succeeds().says("debug: the program cannot come to use MPI");
    cluster.run("srun sh -c true").succeeds().says("debug: no node has seen a parallel program");
    cluster.set_config("");
    cluster.run("srun sh -c true").succeeds().says_nothing();
}

#[test]
fn samples_take_no_step_number() {
    let cluster = Cluster::with().slurm_conf("MaxStepCount=2").start();
    let running = start_waiting(
        &cluster,
        &format!("salloc -Q -N2 bash -c \"{}; srun printenv SLURM_STEP_ID\"", WAITING.replace('$', "\\$")),
    );
    cluster.run(format!("mpi-check stacks {} && touch go", cluster.last_job())).succeeds().prints("rank");
    assert!(running.wait().succeeds().stdout.ends_with("\n1\n1\n"));
}
