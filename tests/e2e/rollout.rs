//! A site turns mpi-check on bit by bit and off at once, and its records do not pile up.

use mpi_check_tests::*;

const INJECTS: &str = "[[env]]\nset = { FROM_CONFIG = 'yes' }";

/// Whether the site's mode holds for a launch: its ranks would run alone, and so draw a warning.
#[track_caller]
fn is_included(cluster: &Cluster, user: &str, launch: &str) -> bool {
    let injected = cluster.shell(format!("{launch} -n1 printenv FROM_CONFIG")).user(user).run().stdout.contains("yes");
    let ran = cluster.shell(format!("{launch} -n2 {}", MPICH4.faults())).user(user).run();
    assert_eq!(ran.succeeds().output().contains("mpi-check:"), injected, "{ran}");
    injected
}

#[test]
fn only_the_named_partitions_accounts_and_users_are_included() {
    let cluster = Cluster::with().nodes(1).slurm_conf("PartitionName=pilot Nodes=ALL").start();
    let only = |lists: &str| cluster.set_config(format!("{INJECTS}\n[only]\n{lists}"));
    only("partitions = ['pilot']");
    assert!(is_included(&cluster, "alice", "srun -p pilot"));
    assert!(is_included(&cluster, "alice", "salloc -Q -n2 -p pilot srun"));
    assert!(!is_included(&cluster, "alice", "srun"));
    assert!(is_included(&cluster, "alice", "srun --mpi-check=warn"), "a user can opt in");

    // srun learns of the default partition only once the job exists.
    only("partitions = ['main']");
    assert!(is_included(&cluster, "alice", "srun"));
    assert!(!is_included(&cluster, "alice", "srun -p pilot"));
    cluster.set_config("mode = 'strict'\n[only]\npartitions = ['main']");
    cluster.run(format!("srun -n2 {}", MPICH4.faults())).exits(78).says("--mpi=pmi2").omits("rank 0 of 1\n");

    only("accounts = ['chemistry']\nusers = ['bob']");
    assert!(is_included(&cluster, "alice", "srun -A chemistry"));
    assert!(!is_included(&cluster, "alice", "srun -A physics"));
    assert!(is_included(&cluster, "bob", "srun"));
}

#[test]
fn one_edit_turns_everything_off() {
    let cluster = Cluster::with().nodes(1).config(format!("mode = 'off'\n{INJECTS}")).start();
    assert!(!is_included(&cluster, "alice", "srun"));
    cluster.run("test ! -e .local").succeeds();
    assert!(is_included(&cluster, "bob", "srun --mpi-check=warn"));

    // Also for the later steps of a job that is running, and whatever else is wrong with the config.
    cluster.set_config(INJECTS);
    let script =
        "srun printenv FROM_CONFIG; until test -e go; do sleep 0.1; done; srun printenv FROM_CONFIG || echo off";
    let job = cluster.sbatch("", script);
    job.wait_for("yes");
    cluster.set_config(format!("enabled = false\nmode = 'loud'\n{INJECTS}"));
    cluster.run("touch go").succeeds();
    job.wait().succeeds().prints("off").says_nothing();
    assert!(!is_included(&cluster, "alice", "srun --mpi-check"));
    cluster.run(format!("test ! -e .local && ! srun pgrep -f '^{}'", cluster.command_path())).succeeds();
}

#[test]
fn records_expire_by_themselves_and_with_prune() {
    let cluster = Cluster::with().nodes(1).start();
    let record = |task: &str| cluster.run(format!("srun --mpi-check {task}")).succeeds().says_nothing().status;
    let count = || cluster.json("mpi-check list --json")["jobs"].as_array().unwrap().len();
    let age = |pattern: &str| cluster.run(format!("touch -d '40 days ago' .local/state/mpi-check/*/{pattern}")).status;
    record("true");
    age("*.json");
    record("true");
    assert_eq!(count(), 2, "once a day is enough");
    let running = cluster.spawn("srun --mpi-check sleep 60");
    cluster.wait_until("ls .local/state/mpi-check/*/live/*/n1*");
    age("{live/*,.pruned}");
    record("sleep 1");
    assert_eq!(count(), 3, "the old record went, and the running step stayed");
    cluster.run("ls .local/state/mpi-check/*/live/*/n1*").succeeds();
    drop(running);
    cluster.wait_until_idle();

    age("live/*");
    cluster.set_config("keep = 'never'\nmax_records = 2");
    assert_eq!(cluster.json("mpi-check prune --dry-run --json")["merged"], 1);
    assert_eq!(count(), 3);
    cluster.run("mpi-check prune").succeeds().prints("Removed 1 record").prints("Merged the files of 1 step");
    cluster.set_config("max_size = '1K'");
    let pruned = cluster.json("mpi-check prune --json");
    assert_eq!([&pruned["schema"], &pruned["removed"], &pruned["kept"]], [1, 1, 1]);
}
