//! `mpi-check diff`, and what earlier jobs add to a verdict.

use mpi_check_tests::*;

#[test]
fn a_swapped_mpi_is_shown_with_both_versions() {
    let cluster = Cluster::start();
    let (srun, program) = (MPICH3.srun(), MPICH3.faults());
    cluster.run(format!("{srun} {program}")).is_one_world(4);
    let worked = cluster.last_job();
    cluster.run(format!("mpi-check diff {worked}")).exits(2).prints("no recent record shows");

    let ran = cluster.run(format!("LD_LIBRARY_PATH={}/lib UCX_TLS=all {srun} -K {program} segv 3", MPICH5.prefix()));
    let told = format!("since it last worked (job {worked}): MPICH 3.3.2 became MPICH 5.");
    ran.fails().says(&told).says("UCX_TLS is now set to all");
    let failed = cluster.last_job();
    cluster.run("mpi-check explain").prints(&told);
    cluster.run(format!("mpi-check diff {failed}")).succeeds().prints("MPICH 3.3.2 became MPICH 5.");
    let change = &cluster.json(format!("mpi-check diff {worked} {failed} --json"))["changes"][0];
    assert!(change["aspect"] == "mpi" && change["before"].as_str().unwrap().starts_with("MPICH 3.3.2 in "), "{change}");
}

#[test]
fn the_same_launch_twice_is_no_change() {
    let cluster = Cluster::start();
    let mut launches = vec![format!("{} {}", OMPI4.srun(), OMPI4.faults())];
    let families = stacks().into_iter().filter(|stack| [OMPI4, OMPI5, MPICH4, IMPI].contains(stack));
    launches.extend(families.map(|stack| format!("{} -n 2 {}", stack.mpiexec(), stack.faults())));
    for launch in launches {
        let jobs = [(); 2].map(|()| {
            cluster.run(format!("salloc -Q -N2 -n4 {launch}")).succeeds().says_nothing();
            cluster.last_job()
        });
        let answer = cluster.json(format!("mpi-check diff {} --json", jobs[1]));
        assert_eq!((&answer["before"]["job"], &answer["changes"]), (&json!(jobs[0]), &json!([])), "{launch}");
    }
}
