//! Jobs that waste their allocation or run short of memory, with LAMMPS, NumPy and PyTorch.

use mpi_check_tests::*;

use crate::verdicts::last_cause;

const QUICK: &str = "slow_after = '6s'";
const LAMMPS: &str = "lmp -log none -screen none -in in.melt";
const NUMPY: &str = "/usr/bin/python3 wastes.py";

const THREADED: &str = "#include <mpi.h>\n#include <unistd.h>\nint main() {\nMPI_Init(0, 0);\n#pragma omp parallel\nsleep(1);\nreturn MPI_Finalize(); }";

fn lab(config: &str) -> Cluster {
    let cluster = Cluster::with().config(config).start();
    let endless = "s/^run.*/timer timeout ${seconds} every 1\\nrun 100000000/";
    cluster.run(format!("sed '{endless}' /usr/share/lammps/examples/melt/in.melt >in.melt")).succeeds();
    cluster.write("wastes.py", std::fs::read(repository().join("tests/programs/wastes.py")).unwrap());
    cluster
}

fn explained(cluster: &Cluster) -> Value {
    cluster.json(format!("mpi-check explain {} --json", cluster.last_job()))
}

/// Those that `explain` gives of a job that ended well.
#[track_caller]
fn slow_codes(cluster: &Cluster) -> Vec<String> {
    let verdict = explained(cluster);
    assert_eq!((&verdict["outcome"], &verdict["cause"]), (&json!("ok"), &json!(null)), "{verdict:#}");
    let slow = verdict["also"].as_array().unwrap().iter().filter(|finding| finding["class"] == "slow");
    slow.map(|finding| finding["code"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn too_many_threads_are_told_once_and_the_advice_removes_them() {
    let cluster = lab("mode = 'strict'");
    let torchrun = format!("{}/bin/torchrun --standalone", extra("training"));
    cluster.write("threads.py", std::fs::read(repository().join("tests/programs/threads.py")).unwrap());
    let line = |cpus, seconds| format!("OMP_NUM_THREADS=8 srun -n1 -c{cpus} --mem=2G {torchrun} threads.py {seconds}");
    let ran = cluster.run(line(1, 20));
    ran.succeeds()
        .says("is slow: each rank runs 8 busy threads on 1 CPU,")
        .says("--cpus-per-task=8, or set OMP_NUM_THREADS=1");
    assert_eq!((ran.ours().len(), slow_codes(&cluster)), (2, vec!["too-many-threads".to_owned()]), "{ran}");
    let wasted = cluster.json("mpi-check stats --json")["slow"][0].clone();
    assert!(wasted["code"] == "too-many-threads" && wasted["wasted_core_hours"].as_f64() > Some(0.0), "{wasted}");
    cluster.run(line(8, 6)).succeeds().says_nothing();
    assert!(!slow_codes(&cluster).contains(&"too-many-threads".into()));

    let crowded = format!(
        "srun -n1 -c2 --mpi=pmix {}",
        Program::new("threaded.c", THREADED).mpi(OMPI4).flags("-fopenmp").build()
    );
    let words = "OMP_NUM_THREADS is 6, but each task has 2 CPUs";
    cluster.run(format!("OMP_NUM_THREADS=6 mpi-check check -- {crowded}")).succeeds().prints(words);
    cluster.run(format!("OMP_NUM_THREADS=2 mpi-check check -- {crowded}")).prints("looks right");
    assert_eq!(cluster.run(format!("OMP_NUM_THREADS=6 {crowded}")).succeeds().says(words).ours().len(), 1);
}

#[test]
fn ranks_on_one_core_are_told_and_the_corrected_line_removes_that() {
    let cluster = lab(QUICK);
    let ran = cluster.run(format!("srun -N1 -n2 --mpi=pmix taskset -c 0 {LAMMPS} -var seconds 9"));
    ran.succeeds().says("ranks 0-1 on n1 are all bound to CPU 0, while the step has 2 there");
    let (pinned, codes) = (cluster.last_job(), slow_codes(&cluster));
    assert_eq!(codes, ["ranks-share-cores"]);
    let rank = cluster.json(format!("mpi-check show {pinned} --json"))["steps"][0]["ranks"][1].clone();
    assert!(rank["cpus"] == "0" && rank["cpu_wait_seconds"].as_f64() > Some(2.0), "{rank:#}");
    assert!(
        rank["cpu_seconds"].as_f64() > Some(0.0) && rank["peak_memory_bytes"].as_u64() > Some(10 << 20),
        "{rank:#}"
    );
    cluster.run(format!("mpi-check report {pinned} -o -")).prints("<polyline").prints("CPU 0: ranks 0-1");

    let corrected = ran.ours().last().unwrap().replace("mpi-check:", "");
    cluster.run(corrected).succeeds().says_nothing();
    assert!(!slow_codes(&cluster).contains(&codes[0]));
    let diff = cluster.run(format!("mpi-check diff {} {pinned}", cluster.last_job())).stdout;
    assert!(
        diff.split("Less likely").next().unwrap().contains("the binding was the default, is now taskset -c 0"),
        "{diff}"
    );
    let told = cluster.run(format!("mpi-check explain {}", cluster.last_job()));
    told.prints("ended well")
        .prints(" of 2 CPUs over ")
        .prints("of the limit of 512 MiB")
        .prints("--time=0:02:00 would have done");
}

#[test]
fn idle_cpus_and_nodes_are_named() {
    let cluster = lab(QUICK);
    let ran = cluster.sbatch("-N2 -c16", format!("srun -N1 -n1 -c16 --mpi=pmix {LAMMPS} -var seconds 9")).wait();
    ran.succeeds().says("each has 16 CPUs and runs at most 1 busy thread").says("--cpus-per-task=1,");
    assert_eq!(slow_codes(&cluster), ["cpus-idle", "nodes-unused"]);
    cluster.sbatch("-N1 -c1", format!("srun --mpi=pmix {LAMMPS} -var seconds 9")).wait().succeeds().says_nothing();
    assert_eq!(slow_codes(&cluster), [""; 0]);
}

#[test]
fn the_rank_that_the_others_wait_for_is_named() {
    let cluster = lab("slow_after = '12s'");
    let launch = format!("OMPI_MCA_mpi_yield_when_idle=1 srun -N2 -n3 --mpi=pmix {NUMPY}");
    cluster.run(format!("{launch} uneven 18")).succeeds().says("waiting for rank 1 on n1");
    assert_eq!(slow_codes(&cluster), ["load-imbalance"]);
}

#[test]
fn a_serial_phase_and_a_manager_get_no_warning() {
    let cluster = Cluster::with().config("slow_after = '3s'").start();
    let program = Program::file("phases.c").mpi(OMPI4).build();
    let launch =
        |kind| format!("OMPI_MCA_mpi_yield_when_idle=1 srun -N1 -n2 -t10 --mem=200M --mpi=pmix {program} {kind} 6");
    let running = ["reads", "streams", "writes", "waits", "probes", "polls"].map(|kind| cluster.spawn(launch(kind)));
    running.into_iter().for_each(|running| _ = running.wait().succeeds().says_nothing());
}

/// The fabric is simulated, by the files that show a port.
#[test]
fn tcp_beside_a_fabric_is_named() {
    let cluster = lab("");
    let port = "/sys/class/infiniband/mlx5_0/ports/1";
    let show = format!(
        "mount -t tmpfs tmpfs /sys/class; mkdir -p {port}; cd {port}; echo '4: ACTIVE' >state; echo InfiniBand >link_layer
        mkdir counters; echo 0 | tee counters/port_{{xmit,rcv}}_data"
    );
    ["n1", "n2"].iter().for_each(|node| _ = cluster.admin(node, &show));
    cluster.run(format!("OMPI_MCA_btl=self,tcp srun -N2 -n2 --mpi=pmix {NUMPY} talks 6")).succeeds().omits("slow");
    cluster.run(format!("mpi-check explain {}", cluster.last_job())).prints("talk over TCP").prints("OMPI_MCA_btl");
}

#[test]
fn a_leak_is_told_before_the_kill_and_named_after_it() {
    let cluster = lab("");
    let launch = format!("srun -N2 -n2 --mem=300M -K --mpi=pmix {NUMPY}");
    let ran = cluster.run(format!("{launch} leak 50"));
    ran.fails().says("is running out of memory: the memory of rank 1 on n2 grows by").says("it looks like a leak");
    assert_eq!(ran.omits("Ask for more memory").stderr.matches("is running out").count(), 1);
    assert_eq!(last_cause(&cluster)["code"], "oom-kill");
    // So little that even a starved rank fills it in the time in which nothing counts as a leak.
    let launch = launch.replace("300M", "160M");
    cluster.run(format!("{launch} large 50")).fails().says("Ask for more memory").omits("leak");
    cluster.run(format!("{launch} allocates 10")).succeeds().says_nothing();
}
