//! A store that is missing, read-only, full or frozen.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use mpi_check_tests::*;

use super::*;

/// Mounts one small file system on all hosts, as the store. It goes away with them.
pub fn mount_store(cluster: &Cluster) -> String {
    let (image, store) = (cluster.path("store.img"), cluster.path("store"));
    let make =
        format!("mkdir {store} && truncate -s 4M {image} && mkfs.ext4 -q -m0 {image} && losetup -f --show {image}");
    let device = cluster.admin("login", make).stdout.trim().to_owned();
    for host in ["login", "n1", "n2"] {
        cluster.admin(host, format!("mount {device} {store}"));
    }
    cluster.admin("login", format!("losetup -d {device} && chmod 1777 {store}"));
    cluster.set_config(format!("store = '{store}'"));
    store
}

/// The store is frozen until this is dropped or the test's process dies.
pub struct Frost(Child);

impl Frost {
    pub fn on(cluster: &Cluster, store: &str) -> Frost {
        let login = cluster.read(&cluster.path("hosts/login/pid"));
        let script =
            "exec 3<\"$0\" && fsfreeze -f /dev/fd/3 && { trap '' PIPE; echo frozen; cat; fsfreeze -u /dev/fd/3; }";
        let folder = format!("/proc/{}/root{store}", login.trim());
        // Never the machine's own file system.
        cluster.admin("login", format!("findmnt -n -o SOURCE --mountpoint {store} | grep ^/dev/loop"));
        let mut shell = Command::new("sh");
        shell.args(["-c", script, &folder]).stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
        let mut frost = Frost(shell.spawn().unwrap());
        assert_eq!(BufReader::new(frost.0.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "frozen");
        frost
    }
}

impl Drop for Frost {
    fn drop(&mut self) {
        // Waiting closes its input.
        self.0.wait().unwrap();
    }
}

#[test]
fn a_missing_full_or_read_only_store() {
    let cluster = Cluster::with().required().start();
    let (plain, mpi) = (Baseline::of(&cluster, &[PLAIN]), Baseline::of(&cluster, &[&healthy()]));
    let check = |case: &str, complaint: &str| {
        plain.holds(case, 0);
        let said = mpi.holds(case, 1);
        assert!(said.contains(complaint), "{case}: {said}");
        let job = cluster.sbatch("-N2", healthy()).wait();
        assert_eq!(job.succeeds().is_one_world(2).ours().len(), 1, "{case}: {job}");
    };
    cluster.set_config(format!("store = '{}'", cluster.path("nowhere")));
    check("missing", "Permission denied");
    let store = mount_store(&cluster);
    cluster.run(format!("for n in 1 2 3; do dd if=/dev/zero of={store}/filler.$n bs=1K; sync -f {store}; done; for n in $(seq 50); do mkdir {store}/filler$n; done"));
    check("full", "No space left");
    // With room for a step's folder, but not for its files.
    cluster.admin("login", format!("rm {store}/filler.*"));
    cluster.run(format!("{}; mkdir {store}/filler-room; dd if=/dev/zero of={store}/filler.1 bs=1K; sync -f {store}; dd if=/dev/zero of={store}/filler.2 bs=1K; sync -f {store}; rmdir {store}/filler-room", healthy()));
    mpi.holds("nearly full", 1);
    assert_eq!(cluster.run("mpi-check list").succeeds().stderr, "");
    cluster.admin("login", format!("rm -r {store}/filler* && mount -o remount,ro {store}"));
    check("read-only", "Read-only");
    assert_nothing_is_left(&cluster);
}

#[test]
fn a_frozen_store_holds_up_no_reader() {
    let cluster = Cluster::with().required().start();
    let plain = Baseline::of(&cluster, &[PLAIN]);
    let captured = format!("all=$({} 2>&1 | cat); echo \"$all\"", healthy());
    let mpi = Baseline::of(&cluster, &[&captured]);
    let store = mount_store(&cluster);
    let frost = Frost::on(&cluster, &store);
    plain.holds("frozen", 0);
    assert!(mpi.holds("frozen", 1).contains("does not answer"));
    cluster.wait_until_idle();
    drop(frost);
    assert_nothing_is_left(&cluster);
}

/// Slurm drains a node on which a job's process cannot be killed.
#[test]
fn a_frozen_store_holds_up_no_batch_job() {
    let cluster = Cluster::with().required().slurm_conf("UnkillableStepTimeout=15").start();
    let store = mount_store(&cluster);
    let midway = cluster.sbatch("-N2", WAITING);
    wait_for_parts(&cluster, &midway.id);
    // Its supervisor will have stacks to write, for a rank that is gone while the other waits.
    let stuck = cluster.sbatch("-N2", format!("srun -N2 -n2 --mpi=pmi2 --mpi-check {} segv 1", MPICH4.faults()));
    wait_for_parts(&cluster, &stuck.id);
    cluster.wait_until(format!("mpi-check show {} | grep SIGSEGV", stuck.id));
    let frost = Frost::on(&cluster, &store);
    let throughout = cluster.sbatch("-N2", healthy());
    let launcher = cluster.sbatch("-N2 -n2", format!("{} {}", MPICH4.mpiexec(), MPICH4.faults()));
    // The header of the running step has been written, and no more is due.
    cluster.run("sleep 1; touch go").succeeds();
    for job in [midway, throughout, launcher] {
        let ran = job.wait();
        assert!(ran.succeeds().ours().len() <= 1 && job.state() == "COMPLETED", "{ran}");
    }
    stuck.wait_for("mpi-check ends the step in");
    cluster.run(format!("scancel {}", stuck.id)).succeeds();
    stuck.wait();
    drop(frost);
    assert_nothing_is_left(&cluster);
}
