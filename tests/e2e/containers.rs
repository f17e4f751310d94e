//! MPI programs inside real Apptainer containers, whose files no host has.

use mpi_check_tests::*;

use crate::verdicts::{IMPATIENT, last_cause};

fn contained(mpi: &str) -> String {
    let folder = extra("apptainer");
    format!("env PATH={folder}/bin:$PATH apptainer --silent exec {folder}/image.sif /app/{mpi}/faults")
}

/// Users may mount an image wherever udev has set the node up, which it has not in every virtual machine.
fn lab(config: &str) -> Cluster {
    let cluster = Cluster::with().config(config).start();
    let own_device = "mkdir /run/dev && mount -t tmpfs -o dev tmpfs /run/dev && mknod -m 666 /run/dev/fuse c 10 229";
    ["n1", "n2"]
        .iter()
        .for_each(|node| _ = cluster.admin(node, format!("{own_device} && mount --bind /run/dev/fuse /dev/fuse")));
    cluster
}

/// UCX then needs no way into another container's processes.
const CURE: &str = "UCX_POSIX_USE_PROC_LINK=n UCX_TLS=^cma";

#[test]
fn the_mpi_and_the_source_lines_come_from_the_image() {
    let cluster = lab(&format!("hang_after = '2s'\n{IMPATIENT}"));
    let launch = format!("{CURE} srun -N2 -n2 --mem=1G --mpi=pmi2 {}", contained("mpich"));
    cluster.run(&launch).succeeds().is_one_world(2).says_nothing();
    let job = cluster.spawn(format!("{launch} hang 1"));
    job.wait_for("rank 1 sleeps in fail (faults.c:19)");
    let step = cluster.json(format!("mpi-check show {} --json", cluster.last_job()))["steps"][0].clone();
    assert_eq!((&step["mpi"]["family"], &step["mpi"]["in_image"]), (&json!("mpich"), &json!(true)));
    cluster.run("scancel --me");
    job.wait();
    let crashed = cluster.run(format!("{} segv 1", launch.replace("srun", "srun --mpi-check=strict")));
    crashed.fails().says("rank 1 on n2 crashed").says("write_through (faults.c:10)");
}

#[test]
fn a_host_launcher_that_does_not_suit_the_image_is_named() {
    let cluster = lab("");
    let line = format!("{} -n 2 {} hang 0", OMPI4.mpiexec(), contained("mpich"));
    let job = cluster.sbatch("-N2 --ntasks-per-node=1 --mem=1G", line);
    job.wait_for("from its container").says("srun --mpi=pmi2 -n2 ");
    cluster.run("scancel --me");
    job.wait();
    assert_eq!(last_cause(&cluster)["code"], "foreign-launcher");
}

#[test]
fn containers_that_may_not_share_memory_are_no_failure_of_the_network() {
    let cluster = lab("");
    let launch = format!("srun -N1 -n2 --mem=1G -K --mpi=pmi2 {}", contained("mpich"));
    cluster.run(&launch).fails().says("UCX_POSIX_USE_PROC_LINK=n");
    assert_eq!(last_cause(&cluster)["code"], "containers-isolated");
    cluster.run(format!("{CURE} {launch}")).succeeds().is_one_world(2).says_nothing();
}
