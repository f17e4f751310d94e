//! Uses that look like mistakes and are not. Under `fix`, each runs as it would without us, and we say nothing.

use mpi_check_tests::{Cluster, IMPI, MPICH3, MPICH4, MPICH5, OMPI4, OMPI5, Program, stacks};

use crate::hidden::{LAMMPS, MPI4PY};
use crate::libraries::{fortran, with_extra};

fn fixing() -> Cluster {
    Cluster::with().config("mode = 'fix'").start()
}

#[test]
fn compatible_swaps() {
    let cluster = fixing();
    let swaps = [(MPICH3, MPICH5), (MPICH5, MPICH3), (IMPI, MPICH3), (IMPI, MPICH5), (MPICH3, IMPI), (OMPI4, OMPI5)];
    for (built, got) in swaps.into_iter().filter(|(built, got)| stacks().contains(built) && stacks().contains(got)) {
        let line = format!("LD_LIBRARY_PATH={}/lib {} {}", got.prefix(), got.srun(), built.faults());
        cluster.run(line).succeeds().is_one_world(4).says_nothing();
    }
    let newer = format!("LD_LIBRARY_PATH={}/lib", OMPI5.prefix());
    for line in [
        format!("LD_LIBRARY_PATH=/usr/lib/$(gcc -print-multiarch) {} {}", OMPI4.srun(), OMPI5.faults()),
        format!("{newer} {} {}", OMPI5.srun(), fortran(OMPI4)),
        format!("{newer} {} {}", MPICH5.srun(), MPICH5.faults()),
        format!("{} env LD_PRELOAD={}/lib/libmpi.so.12 {}", MPICH5.srun(), MPICH5.prefix(), MPICH4.faults()),
        format!("I_MPI_PMI_LIBRARY=libpmi2.so.0 srun -N2 -n4 --mpi=pmi2 {}", IMPI.faults()),
    ] {
        cluster.run(line).succeeds().is_one_world(4).says_nothing();
    }
}

#[test]
fn real_applications() {
    let cluster = fixing();
    cluster.write("in.lj", LAMMPS);
    cluster.write("ranks.py", MPI4PY);
    for variables in [String::new(), format!("LD_LIBRARY_PATH={}/lib", OMPI5.prefix())] {
        let srun = format!("{variables} {}", OMPI4.srun());
        cluster.run(format!("{srun} lmp -in in.lj -log none")).succeeds().prints("on 4 procs").says_nothing();
        cluster.run(format!("{srun} /usr/bin/python3 ranks.py")).succeeds().is_one_world(4).says_nothing();
    }
    cluster.run("srun -n1 --mpi=pmix lmp -h").succeeds().says_nothing();
}

#[test]
fn farms_and_single_tasks() {
    let cluster = fixing();
    let program = MPICH4.faults();
    cluster.write("farm.conf", format!("0-2 hostname\n3 {program}\n"));
    for (line, singletons) in [
        (format!("srun -N2 -n4 --mpi=none {program}"), 4),
        (format!("srun -N2 -n4 --mpi=none bash -c '{program} >case$SLURM_PROCID; cat case$SLURM_PROCID'"), 4),
        (format!("srun -N2 -n4 --mpi=none bash -c '{program}; {program}'"), 8),
        (format!("srun -N2 -n4 bash -c '((SLURM_PROCID == 0)) || {program}'"), 3),
        ("srun -N2 -n4 --multi-prog farm.conf".to_owned(), 1),
        (format!("srun -n1 {program}"), 1),
        (format!("srun -n1 {}", OMPI5.faults()), 1),
    ] {
        assert_eq!(cluster.run(&line).succeeds().says_nothing().ranks_of(1).len(), singletons, "{line}");
    }
}

#[test]
fn mpi_that_is_there_but_not_started() {
    let cluster = fixing();
    let links = Program::new("links.c", "#include <mpi.h>\nint main(void) { int yes; return MPI_Initialized(&yes); }");
    for command in [
        format!("md5sum {}", OMPI4.faults()),
        links.mpi(OMPI4).build(),
        "/usr/bin/python3 -c 'import mpi4py, time; time.sleep(1)'".to_owned(),
        "/usr/bin/python3 -c 'import ctypes, time; ctypes.CDLL(\"libmpi.so.40\"); time.sleep(1)'".to_owned(),
    ] {
        cluster.run(format!("srun -N2 -n4 {command}")).succeeds().says_nothing();
    }
}

#[test]
fn tasks_that_end_at_different_times() {
    let cluster = Cluster::with().config("mode = 'fix'\ngrace = '1s'").start();
    for option in ["", "--mpi=pmix"] {
        let farm = format!("srun -N2 -n4 {option} bash -c '((SLURM_PROCID != 1)) || exit 1; sleep 3; echo done'");
        assert_eq!(cluster.run(farm).exits(1).says_nothing().stdout.lines().count(), 3);
    }
    let source = "#include <mpi.h>\n#include <stdio.h>\n#include <unistd.h>
        int main(void) { int rank; MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &rank); MPI_Finalize();
        if (!rank) { sleep(3); puts(\"written\"); } }";
    for stack in [OMPI5, MPICH4] {
        let program = Program::new("late.c", source).mpi(stack).build();
        cluster.run(format!("{} {program}", stack.srun())).succeeds().prints("written").says_nothing();
    }
}

#[test]
fn a_task_prolog_may_bring_the_library() {
    let cluster = fixing();
    let program = with_extra(&cluster, MPICH4, Program::new("extra.c", "int extra;").flags("-shared"), "");
    let prolog = cluster.write("prolog", format!("#!/bin/sh\necho export LD_LIBRARY_PATH={}", cluster.home("extra")));
    cluster
        .run(format!("{} --task-prolog={prolog} {program}", MPICH4.srun()))
        .succeeds()
        .is_one_world(4)
        .says_nothing();
}

#[test]
fn the_steps_of_launchers() {
    let cluster = fixing();
    for stack in [OMPI4, OMPI5, MPICH4, IMPI] {
        let unbound = "PRTE_MCA_hwloc_default_binding_policy=none";
        let job = cluster.sbatch("-N2 -n4", format!("{unbound} {} -n 4 {}", stack.mpiexec(), stack.faults()));
        job.wait().succeeds().is_one_world(4).says_nothing();
    }
}

#[test]
fn a_program_whose_file_is_gone_once_it_runs() {
    let cluster = Cluster::start();
    let source = "#include <mpi.h>\n#include <unistd.h>\n\
        int main(int n, char **v) { usleep(40000); unlink(v[0]); MPI_Init(0, 0); sleep(n - 1); return MPI_Finalize(); }";
    let program = Program::new("vanishing.c", source).mpi(MPICH4).build();
    for lingers in ["", "yes"] {
        cluster.run(format!("cp {program} app && srun -n1 ./app {lingers}")).succeeds().says_nothing();
        assert_eq!(cluster.json(format!("mpi-check explain {} --json", cluster.last_job()))["outcome"], "ok");
    }
}
