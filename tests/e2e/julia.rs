//! Real Julia. MPI.jl needs Julia's package server, so a script calls MPICH as it does, from where it keeps its own.

use mpi_check_tests::*;

use crate::verdicts::{IMPATIENT, assert_cause, last_cause};

/// One of its libraries asks for that, which glibc 2.41 refuses by default.
const STACK_MAY_EXECUTE: &str = "GLIBC_TUNABLES=glibc.rtld.execstack=2";

fn lab() -> (Cluster, String) {
    let cluster = Cluster::with().config(IMPATIENT).start();
    let library = cluster.home(&format!(".julia/artifacts/{}/lib/libmpi.so.12", "0a1b".repeat(10)));
    cluster.write("ranks.jl", std::fs::read(repository().join("tests/programs/ranks.jl")).unwrap());
    cluster.run(format!("install -D /usr/lib/*/libmpich.so.12 {library}")).succeeds();
    (cluster, format!("env {STACK_MAY_EXECUTE} {}/bin/julia ranks.jl {library}", extra("julia")))
}

#[test]
fn its_bundled_mpi_under_another_launcher_is_named() {
    let (cluster, julia) = lab();
    let ran = cluster.sbatch("-N2 --ntasks-per-node=1 --mem=1G", format!("{} {julia}", OMPI4.mpiexec())).wait();
    assert_eq!(ran.says("from Julia's packages").ranks_of(1), [0, 0]);
    cluster.run(format!("mpi-check explain {}", cluster.last_job())).prints("mpiexecjl").omits("mpi4py");
    cluster.run(format!("srun -N2 -n2 --mem=1G --mpi=pmi2 {julia}")).succeeds().is_one_world(2).says_nothing();
}

#[test]
fn an_exception_is_named_with_its_line_even_if_torn_across_ranks() {
    let (cluster, julia) = lab();
    let job = cluster.spawn(format!("srun -N2 -n2 --mem=1G --mpi=pmi2 --mpi-check=strict {julia} 1"));
    // Julia's own threads may wake a rank, so the other is not ended.
    job.wait_for("To end it: scancel");
    cluster.run(format!("scancel {}", cluster.last_job()));
    job.wait().fails().says("rank 1 on n2").says("the mesh has no cells").says("ranks.jl:8");
    assert_cause(&last_cause(&cluster), "app-error", Some(1));
    let torn = cluster.sbatch("-N1 -n2 --mem=2G", format!("{} {julia} 0 1", MPICH4.mpiexec())).wait();
    torn.fails().says("the mesh has no cells");
    assert_eq!(last_cause(&cluster)["code"], "uncaught-exception");
}
