//! A healthy job cannot tell that its stacks are taken.

use mpi_check_tests::{Cluster, MPICH4, Program, Ran};

/// What the debug log says when samples are taken unasked.
const SAMPLED: &str = "Sample(Suspicion)";

fn fragile(flags: &str) -> String {
    Program::file("fragile.c").mpi(MPICH4).flags(format!("-pthread {flags}")).build()
}

/// The status and the job's own lines of a batch job that goes on to a second step.
fn outcome(
    cluster: &Cluster,
    options: &str,
    launch: &str,
    meanwhile: impl Fn(&mpi_check_tests::Job),
) -> (i32, Vec<String>) {
    let job = cluster.sbatch(options, format!("set -e; rm -f end; {launch}; srun -N1 -n1 printenv SLURM_STEP_ID"));
    job.wait_for("working");
    meanwhile(&job);
    cluster.write("end", "");
    let ran: Ran = job.wait();
    ran.omits("mpi-check: job");
    let mut lines: Vec<String> =
        ran.stdout.lines().filter(|line| !line.contains("mpi-check")).map(Into::into).collect();
    lines.sort();
    (ran.status, lines)
}

#[test]
fn fragile_system_calls_and_step_numbers_are_the_same_when_sampled() {
    let cluster = Cluster::with().config("debug = true\ngrace = \"1s\"\nhang_after = \"1s\"").start();
    for reason in ["finalize", "error"] {
        let launch = |mode| format!("srun --mpi=pmi2 --mpi-check={mode} {} {reason}", fragile(""));
        let without = outcome(&cluster, "-N2 -n2", &launch("off"), |_| {});
        let with = outcome(&cluster, "-N2 -n2", &launch("strict"), |job| {
            job.wait_for(SAMPLED);
            cluster
                .run(format!("for _ in 1 2 3; do mpi-check stacks {} || exit; done", job.id))
                .succeeds()
                .prints("fragile.c");
        });
        assert_eq!(with, without);
        assert_eq!((with.0, with.1[0].as_str()), (0, "1"), "{with:?}");
    }
}

#[test]
fn a_job_near_its_memory_limit_survives_its_huge_debug_information() {
    let cluster = Cluster::with().config("debug = true\ngrace = \"1s\"").start();
    let program = fragile("-gz -DDEBUG_BYTES=\"200000000\"");
    // The lines are wanted inside the job, where the supervisor runs too.
    let ask = "until test -e ask; do sleep 0.1; done; mpi-check stacks $SLURM_JOB_ID >stacks; mv stacks asked";
    let launch = format!("({ask}) & srun --mpi=pmi2 {program} error 205");
    let (status, lines) = outcome(&cluster, "-N1 -n1 --mem=256M", &launch, |job| {
        job.wait_for(SAMPLED);
        cluster.write("ask", "");
        cluster.wait_until("cat asked").prints("rank 0 on n1").prints("(fragile");
    });
    assert_eq!((status, lines.contains(&"done".to_owned())), (0, true), "{lines:?}");
}
