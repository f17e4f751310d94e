//! A healthy job cannot tell that its stacks are taken.

use mpi_check_tests::{Cluster, MPICH4, Program};

fn fragile(flags: &str) -> String {
    Program::file("fragile.c").mpi(MPICH4).flags(format!("-pthread {flags}")).build()
}

#[test]
fn fragile_system_calls_and_step_numbers_are_the_same_when_sampled() {
    let cluster = Cluster::with().config("debug = true\ngrace = \"1s\"\nhang_after = \"1s\"").start();
    let outcome = |mode: &str, reason: &str| {
        let launch = format!("srun --mpi=pmi2 --mpi-check={mode} {} {reason}", fragile(""));
        let job =
            cluster.spawn(format!("rm -f end; salloc -Q -N2 -n2 sh -c '{launch} && srun printenv SLURM_STEP_ID'"));
        job.wait_for("working");
        if mode != "off" {
            job.wait_for("Sample(Suspicion)");
            let stacks = format!("for _ in 1 2 3; do mpi-check stacks {} || exit; done", cluster.last_job());
            cluster.run(stacks).succeeds().prints("(fragile.c:");
        }
        cluster.write("end", "");
        let ran = job.wait();
        let errors: Vec<String> =
            ran.stderr.lines().filter(|line| !line.contains("mpi-check: debug:")).map(Into::into).collect();
        (ran.status, ran.stdout, errors)
    };
    for reason in ["finalize", "error"] {
        let without = outcome("off", reason);
        assert_eq!((without.0, without.1.as_str()), (0, "working\ndone\n1\n1\n"));
        assert_eq!(outcome("strict", reason), without);
    }
}

#[test]
fn a_job_near_its_memory_limit_survives_its_huge_debug_information() {
    let cluster = Cluster::start();
    let program = fragile("-gz -DDEBUG_BYTES=\"200000000\"");
    // Asked from inside the job, so that the lines are looked up within its limit.
    let ask = "until test -e ask; do sleep 0.1; done; mpi-check stacks $SLURM_JOB_ID; touch end";
    let job = cluster.sbatch("-N1 -n1 --mem=256M", format!("({ask}) & srun --mpi=pmi2 {program} error 205"));
    job.wait_for("working");
    cluster.wait_until(format!("mpi-check stacks {} | grep 'rank 0 on n1'", job.id));
    cluster.write("ask", "");
    job.wait().succeeds().prints("rank 0 on n1").prints("done").says_nothing();
}
