//! Batch jobs that a node fails are run again without it, and no others are.

use mpi_check_tests::*;

use crate::harm::helpers;
use crate::harm::store::{Frost, mount_store};

const ASKED: &str = "-N2 --mpi-check=warn,requeue";
const SRUN: &str = "srun --mpi=pmi2 -K";

/// Jobs on two nodes get n1 and n2, unless one is excluded.
fn three_nodes(config: &str) -> Cluster {
    let quick = "SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1\nReturnToService=0";
    Cluster::with().nodes(3).config(config).slurm_conf(quick).start()
}

fn stricken() -> String {
    Program::file("stricken.c").mpi(MPICH4).build()
}

/// A program whose library is in /tmp/lib on these nodes.
fn with_library(cluster: &Cluster, nodes: &[&str]) -> (String, String) {
    let library = Program::new("table.c", "int table;").flags("-shared -fPIC -Wl,-soname,table").build();
    nodes.iter().for_each(|node| _ = cluster.admin(node, format!("install -D -m 755 -t /tmp/lib {library}")));
    let flags = format!("-Wl,--no-as-needed,-rpath,/tmp/lib {library}");
    (Program::file("stricken.c").mpi(MPICH4).flags(flags).build(), library)
}

fn field(cluster: &Cluster, job: &str, name: &str) -> String {
    cluster.run(format!("scontrol show job {job} | grep -oPm1 ' {name}=\\K\\S+'")).succeeds().stdout.trim().to_owned()
}

/// Waits until the job is back in the queue, and not held.
#[track_caller]
fn assert_requeued_without(cluster: &Cluster, job: &str, nodes: &str) {
    cluster.wait_until(format!("! squeue -h -j {job} -o '%T %N' | grep -E 'RUNNING|COMPLETING'"));
    let fields = ["JobState", "Restarts", "ExcNodeList"].map(|name| field(cluster, job, name));
    assert_eq!(fields, ["PENDING", "1", nodes], "{}", cluster.run("tail slurm-*.out"));
    assert_ne!(field(cluster, job, "Priority"), "0");
}

/// Spares it Slurm's two minutes. A node refuses a job in the same second in which it has ended it.
fn start_now(cluster: &Cluster, job: &str) {
    // A slurmstepd of the last run can linger for seconds, and then kills the new step of the same number.
    cluster.wait_until(format!("id=$(squeue -h -j {job} -o %A) && ! pgrep -f \"^slurmstepd: .$id[.]\""));
    cluster.wait_until(format!("(( $(date +%s) > $(SLURM_TIME_FORMAT=%s squeue -h -j {job} -o %V) ))"));
    cluster.run(format!("scontrol update JobId={job} StartTime=now")).succeeds();
}

#[track_caller]
fn assert_failed_once(cluster: &Cluster, job: &Job) -> Ran {
    cluster.wait_until(format!("! squeue -h -j {} -o '%T %r' | grep -v BeginTime", job.id));
    assert_eq!(field(cluster, &job.id, "Restarts"), "0", "{}", job.so_far());
    job.wait()
}

#[test]
fn a_task_of_an_array_runs_again_without_the_node_that_lacks_its_library() {
    let cluster = three_nodes("");
    let (program, _) = with_library(&cluster, &["n1", "n3"]);
    // The last task has the ID of the whole array, and the first still runs when it fails.
    let script = format!(
        "if [ $SLURM_ARRAY_TASK_ID = 1 ]; then until [ -e end ]; do sleep 0.2; done; else {SRUN} {program} none; fi"
    );
    let array = cluster.sbatch(&format!("{ASKED} --array=1-2 -o task-%a.out"), script).id;
    let (first, task) = (format!("{array}_1"), format!("{array}_2"));
    let after = |how: &str| cluster.sbatch(&format!("--kill-on-invalid-dep=yes -d {how}:{task}"), "true");
    let (follower, rescuer) = (after("afterok"), after("afternotok"));

    cluster.wait_until(format!("grep 'job {task} is .*requeued' task-2.out"));
    assert_requeued_without(&cluster, &task, "n2");
    assert_eq!(["JobState", "Restarts"].map(|name| field(&cluster, &first, name)), ["RUNNING", "0"]);
    assert_eq!([follower.state(), rescuer.state()], ["PENDING", "PENDING"]);
    cluster.run(format!("mpi-check explain {task}")).prints("it was requeued without n2");
    cluster.write("end", "");
    start_now(&cluster, &task);
    follower.wait().succeeds();
    rescuer.wait();
    assert_eq!([follower.state(), rescuer.state()], ["COMPLETED", "CANCELLED"], "{}", cluster.run("cat task-2.out"));

    let output = cluster.read("task-2.out");
    let opening = format!(
        "mpi-check: this is run 2 of job {task}. Run 1 failed: {program} needs table, which is not found on n2"
    );
    assert!(output.starts_with(&opening) && output.contains("done on n3"), "{output}");
    let verdict = cluster.json(format!("mpi-check explain {task} --json"));
    assert_eq!((&verdict["outcome"], &verdict["also"][0]["nodes_at_fault"]), (&json!("ok"), &json!(["n2"])));
    assert!(verdict["also"][0]["summary"].as_str().unwrap().ends_with("it was requeued without n2"), "{verdict:#}");
}

#[test]
fn no_job_is_requeued_unasked_for_its_own_fault_or_without_a_place_to_go() {
    let cluster = three_nodes("requeue = true");
    let (program, library) = with_library(&cluster, &["n1"]);
    let launch = format!("{SRUN} {program} none");
    let staging = format!("mkdir /tmp/own; cp {library} /tmp/own; LD_LIBRARY_PATH=/tmp/own {launch}");
    let cases = [
        ("--mpi-check=warn", launch.clone(), None),
        ("", staging, None),
        ("", format!("{SRUN} {} trap", stricken()), None),
        ("--no-requeue", launch.clone(), Some("it has --no-requeue")),
        ("--exclude=n3", launch.clone(), Some("no other node of its partition can take the place of n2")),
        ("", format!("{launch}; echo on we go"), Some("its script went on and exited with 0")),
    ];
    let jobs = cases.map(|(options, script, why)| (cluster.sbatch(&format!("-N2 {options}"), script), why));
    let cancelled = cluster.sbatch("-N2", format!("{launch}; trap 'exit 1' TERM; echo waiting; sleep 300 & wait"));
    let twice = cluster.sbatch("-N2", &launch);
    cancelled.wait_for("waiting");
    cluster.run(format!("scancel {}", cancelled.id)).succeeds();
    twice.wait_for("is requeued without n2");
    assert_requeued_without(&cluster, &twice.id, "n2");
    start_now(&cluster, &twice.id);
    for (job, why) in jobs.iter().chain([&(cancelled, None)]) {
        let ran = assert_failed_once(&cluster, job);
        match why {
            Some(why) => ran.says(&format!("is not requeued: {why}")),
            None => ran.says("failed").omits("requeued"),
        };
    }
    twice.wait().fails().says("is not requeued: it met the same error on n2 before");
}

#[test]
fn a_node_that_is_lost_is_not_used_again() {
    let cluster = three_nodes("");
    let job = cluster.sbatch(ASKED, format!("{SRUN} {} exchange", stricken()));
    job.wait_for("started on n2");
    cluster.wait_until(format!("mpi-check show {} | grep n2", job.id));
    lose(&cluster, "n2");
    assert_requeued_without(&cluster, &job.id, "n2");
    start_now(&cluster, &job.id);
    job.wait().succeeds().says("Run 1 failed: the node n2 failed").prints("done on n3");
}

/// Kills the node's steps at one stroke, and tells Slurm what it would find out after `SlurmdTimeout`.
fn lose(cluster: &Cluster, node: &str) {
    let steps = "$(pgrep --ns $$ --nslist uts -x slurmstepd) $(pgrep --ns $$ --nslist uts -u alice)";
    let down = format!("scontrol update node={node} state=down reason=lost");
    cluster.admin(node, format!("pids=\"{steps}\"; kill -STOP $pids; {down}; kill -KILL $pids"));
}

#[test]
fn a_job_is_moved_off_a_frozen_mount() {
    let cluster = three_nodes("");
    let folder = mount_store(&cluster);
    cluster.set_config("hang_after = '1s'");
    let frost = Frost::on(&cluster, &folder);
    // The others keep a folder of the same name that works.
    for node in ["n1", "n3"] {
        cluster.admin(node, format!("mount -t tmpfs -o size=1M tmpfs {folder}"));
    }
    let job = cluster.sbatch(ASKED, format!("{SRUN} {} write {folder}/results; echo after", stricken()));
    job.wait_for("tries to requeue it without n2");
    // As on a busy node, where the requeue kills the supervisor before it has printed another line.
    cluster.run(format!("kill -STOP $({})", helpers(&cluster, "supervise")));
    job.wait_for("is requeued without n2").omits("after\n");
    drop(frost);
    assert_requeued_without(&cluster, &job.id, "n2");
    start_now(&cluster, &job.id);
    job.wait().succeeds().says(&format!("the file system does not answer for {folder}/results")).prints("done on n3");
}

#[test]
fn a_controller_that_does_not_answer_leaves_the_job_as_it_was() {
    let cluster = three_nodes("");
    let (program, _) = with_library(&cluster, &["n1", "n3"]);
    let job = cluster
        .sbatch(ASKED, format!("{SRUN} {program} none; echo failed; until [ -e end ]; do sleep 0.1; done; false"));
    job.wait_for("failed\n");
    cluster.admin("login", "kill -STOP $(</run/slurmctld.pid)");
    cluster.write("end", "");
    job.wait_for("is not requeued").says("it did not answer in time. Submit it again with --exclude=n2");
    cluster.admin("login", "kill -CONT $(</run/slurmctld.pid)");
    assert_failed_once(&cluster, &job).exits(1);
}
