//! However a step is cut short, its record opens, and is `complete` exactly where nothing is missing.

use mpi_check_tests::*;

use super::*;

/// Step 0 of each run of the job, and the job's verdict.
#[track_caller]
fn record(cluster: &Cluster, job: &str) -> (Vec<Value>, Value) {
    assert_nothing_is_left(cluster);
    let steps = cluster.json(format!("mpi-check show {job}.0 --json"))["steps"].as_array().unwrap().clone();
    for step in &steps {
        let has_end = |part: &Value| !part["exit_code"].is_null() || !part["signal"].is_null();
        let ended_ranks = step["ranks"].as_array().unwrap().iter().filter(|rank| has_end(rank)).count();
        assert_eq!(step["complete"], ended_ranks == 2 && has_end(step), "{step:#}");
        assert_eq!(step["running"], false, "{step:#}");
    }
    (steps, cluster.json(format!("mpi-check explain {job}.0 --json")))
}

#[test]
fn scancel_and_a_killed_srun() {
    let cluster = Cluster::start();
    for suffix in ["", ".0"] {
        let (running, job) = (start_waiting(&cluster, WAITING), cluster.last_job());
        cluster.run(format!("scancel {job}{suffix}")).succeeds();
        running.wait().fails();
        let (steps, verdict) = record(&cluster, &job);
        assert_eq!(
            (&steps[0]["complete"], &verdict["cause"]["class"]),
            (&json!(true), &json!("cancelled")),
            "{verdict:#}"
        );
    }
    let (running, job) = (start_waiting(&cluster, &format!("exec {WAITING}")), cluster.last_job());
    running.signal(Signal::KILL);
    running.wait().exits(137);
    let (steps, verdict) = record(&cluster, &job);
    assert_eq!((&steps[0]["complete"], &verdict["complete"]), (&json!(false), &json!(false)));

    cluster.set_config("keep = '2s'");
    cluster.wait_until("mpi-check prune >/dev/null && test -z \"$(find .local -type f ! -name '*.summary')\"");
}

#[test]
fn a_requeued_and_then_cancelled_batch_job() {
    let cluster = Cluster::start();
    let job = cluster.sbatch("-N2 --requeue", WAITING);
    wait_for_parts(&cluster, &job.id);
    cluster.run(format!("scontrol requeue {}", job.id)).succeeds();
    wait_until("the job is back in the queue", || job.state() == "PENDING");
    // MUNGE refuses a second launch within the second in which the first was revoked.
    cluster.admin("login", format!("sleep 2; scontrol update job {} StartTime=now", job.id));
    wait_for_parts(&cluster, &job.id);
    cluster.run(format!("scancel {}", job.id)).succeeds();
    let (steps, _) = record(&cluster, &job.id);
    assert_eq!(steps.iter().map(|step| &step["restart"]).collect::<Vec<_>>(), [0, 1]);
}

#[test]
fn a_memory_kill_and_a_lost_node() {
    let cluster = Cluster::start();
    cluster.run(format!("srun --mem=200M -K -N2 -n2 --mpi=pmi2 {} oom 1", MPICH4.faults())).fails();
    let (steps, verdict) = record(&cluster, &cluster.last_job());
    assert_eq!(
        (&steps[0]["complete"], &verdict["cause"]["class"]),
        (&json!(true), &json!("out-of-memory")),
        "{verdict:#}"
    );

    let (running, job) = (start_waiting(&cluster, WAITING), cluster.last_job());
    let on_n2 = "$(pgrep --ns $$ --nslist uts -x slurmstepd) $(pgrep --ns $$ --nslist uts -u alice)";
    cluster.admin(
        "n2",
        format!("pids=\"{on_n2}\"; kill -STOP $pids; kill -KILL $pids; scontrol update node=n2 state=down reason=lost"),
    );
    running.wait().fails();
    let (steps, verdict) = record(&cluster, &job);
    assert_eq!((&steps[0]["complete"], &verdict["complete"]), (&json!(false), &json!(false)));
    assert_eq!(verdict["cause"]["class"], "node-failure", "{verdict:#}");
}
