//! Where the time goes. Each program runs until its profile shows what is asked for; `bench/profile` measures how exactly.

use mpi_check_tests::*;

/// Starts a launch that runs until there is a file named `stop`, and gives its finished job once `explain` has shown a
/// profile of which the jq filter is true.
fn run_until(cluster: &Cluster, launch: &str, filter: &str) -> String {
    let running = cluster.spawn(format!("rm -f stop; OMPI_MCA_mpi_yield_when_idle=1 {launch}"));
    let has_profile = format!(".profile | .samples > 40 and {filter}");
    cluster.wait_for_json("sleep 1; mpi-check explain $(squeue -ho %i) --json", &has_profile);
    cluster.run("touch stop");
    running.wait().succeeds().says_nothing();
    cluster.last_job()
}

#[test]
fn functions_calls_and_files_are_named_while_it_runs_and_afterwards() {
    let cluster = Cluster::with().nodes(1).start();
    let program = Program::file("timed.c").mpi(OMPI4).flags("-O2").build();
    let named = r#".mpi * .samples > 8 and any(.functions[]?; .name == "pair_forces") and any(.files[]?; .path | test("/dump.[01]$"))
        and any(.calls[]?; .call == "MPI_Allreduce" and (.at | test("^main .timed.c:[0-9]+")))"#;
    let job = run_until(&cluster, &format!("srun -n2 --mpi=pmix {program} 0 10 32768"), named);
    let profile = cluster.json("mpi-check show --json")["steps"][0]["profile"].clone();
    let sum: f64 = ["compute", "mpi", "io", "other"].iter().map(|part| profile[part].as_f64().unwrap()).sum();
    assert!((sum - 1.0).abs() < 0.02 && profile["uncertainty"]["mpi"].as_f64() > Some(0.0), "{profile:#}");
    cluster
        .run(format!("mpi-check explain {job}"))
        .prints("% computing, ")
        .prints("% MPI_Allreduce from main (timed.c:");
    cluster.run("mpi-check report -o -").prints("Flame graph").prints("title=\"pair_forces: ");
}

#[test]
fn a_scripts_functions_are_named_and_its_messages_are_no_files() {
    let cluster = Cluster::start();
    let script = "import os, numpy\nfrom mpi4py import MPI\ndata = numpy.ones(1 << 18)
def smooth():\n    for _ in range(8): numpy.sin(data)
while not MPI.COMM_WORLD.bcast(os.path.exists('stop')):\n    smooth()\n    MPI.COMM_WORLD.Allreduce(data, data * 0)\n";
    cluster.write("smooth.py", script);
    let launch = "OMPI_MCA_btl=self,tcp srun -N2 -n2 --mpi=pmix /usr/bin/python3 smooth.py";
    let named = r#"any(.functions[]?; .name == "smooth") and any(.calls[]?; .at // "" | test("smooth.py:"))"#;
    run_until(&cluster, launch, named);
    let ranks = cluster.json("mpi-check show --json")["steps"][0]["ranks"].clone();
    assert!(ranks[0]["written_bytes"].as_u64().is_some_and(|bytes| bytes < 8 << 20), "{ranks:#}");
}

#[test]
fn openmp_waits_are_told_from_work_and_sleep_from_both_without_perf_events() {
    let source = r#"#include <mpi.h>
        #include <omp.h>
        #include <unistd.h>
        int main() {
            for (MPI_Init(0, 0); access("stop", F_OK); usleep(50000))
                #pragma omp parallel num_threads(2)
                if (omp_get_thread_num()) usleep(50000);
            return MPI_Finalize();
        }"#;
    let launch =
        format!("srun -c2 --mpi=pmix {}", Program::new("idles.c", source).mpi(OMPI4).flags("-fopenmp").build());
    let cluster = Cluster::with().nodes(1).profile(Profile::Linux5_14NoPerf).start();
    run_until(&cluster, &format!("OMP_WAIT_POLICY=passive {launch}"), ".openmp_waiting > 0.2 and .asleep > 0.2");
    let busy = format!("srun --mpi=pmix {} 0 40 0", Program::file("timed.c").mpi(OMPI4).flags("-O2").build());
    let job = run_until(&cluster, &busy, ".unseen > 0.8 and .compute == null and .mpi == null");
    cluster.run(format!("mpi-check explain {job}")).prints("% computing or MPI").omits("Hottest");
}

#[test]
fn show_has_the_profile_of_a_running_step_whether_or_not_its_reports_are_gathered() {
    let program = Program::file("timed.c").mpi(OMPI4).flags("-O2").build();
    for config in ["", "gather_from = 1"] {
        let cluster = Cluster::with().nodes(1).config(config).start();
        let running = cluster.spawn(format!("srun --mpi=pmix {program} 0 10 0"));
        cluster.wait_for_json("sleep 1; mpi-check show --json", ".steps[0] | .running and .profile.samples > 25");
        cluster.run("touch stop");
        running.wait().succeeds().says_nothing();
    }
}
