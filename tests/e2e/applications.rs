//! Real programs' failures, with their own words quoted, and where they crashed.

use mpi_check_tests::{Cluster, MPICH4, OMPI4, Program, Ran};

use crate::verdicts::{IMPATIENT, applications, assert_cause, last_cause};

const MELT: &str = "units lj\nlattice fcc 0.8442\nregion box block 0 4 0 4 0 4\ncreate_box 1 box\ncreate_atoms 1 box\n\
                    mass 1 1.0\nvelocity all create 3.0 87287\n";
const FORCES: &str = "pair_style lj/cut 2.5\npair_coeff 1 1 1.0 1.0 2.5\nfix 1 all nve\nthermo 1\n";

fn strictly() -> Cluster {
    Cluster::with().config(format!("mode = \"strict\"\n{IMPATIENT}")).start()
}

#[track_caller]
fn expect(cluster: &Cluster, line: String, class: &str, rank: Option<u64>, words: &str) -> Ran {
    let ran = cluster.run(line);
    ran.says(words);
    assert_cause(&last_cause(cluster), class, rank);
    ran
}

#[test]
fn lammps_fails_on_all_ranks_together() {
    let cluster = strictly();
    let srun = OMPI4.srun();
    cluster.write("in.bad", format!("{MELT}pair_style nosuch\n"));
    cluster.write("in.lost", format!("{MELT}{FORCES}timestep 0.5\nrun 100\n"));
    cluster.write("in.full", format!("{MELT}{FORCES}neigh_modify one 10 page 100\nrun 1\n"));
    expect(&cluster, format!("{srun} lmp -in in.bad"), "app-error", None, "Unrecognized pair style");
    expect(&cluster, format!("{srun} lmp -in in.lost"), "app-error", None, "Lost atoms");
    expect(&cluster, format!("{srun} lmp -in in.lost -screen none"), "app-error", None, "Lost atoms");
    cluster.run(format!("{srun} lmp -in in.full")).says("Neighbor list overflow");
    assert_eq!(last_cause(&cluster)["class"], "app-error");
    expect(
        &cluster,
        format!("{srun} bash -c 'lmp -in in.bad | tee log'"),
        "app-error",
        None,
        "Unrecognized pair style",
    )
    .succeeds();
}

#[test]
fn fortran_runtime_errors_and_stop() {
    let source = "program p\nuse mpi\ninteger :: rank, e\ncharacter(9) :: how\ncall get_command_argument(1, how)\n\
                  call MPI_Init(e)\ncall MPI_Comm_rank(MPI_COMM_WORLD, rank, e)\ncall MPI_Barrier(MPI_COMM_WORLD, e)\n\
                  if (rank == 2 .and. how == 'open') open(9, file='nosuch.dat', status='old')\n\
                  if (rank == 2) stop 'mesh is too coarse'\ncall MPI_Barrier(MPI_COMM_WORLD, e)\ncall MPI_Finalize(e)\nend\n";
    let cluster = strictly();
    for stack in [OMPI4, MPICH4] {
        let launch = format!("{} {}", stack.srun(), Program::new("stops.f90", source).mpi(stack).build());
        expect(&cluster, format!("{launch} open"), "app-error", Some(2), "nosuch.dat");
        expect(&cluster, format!("{launch} stop"), "app-error", Some(2), "mesh is too coarse");
    }
}

#[test]
fn uncaught_exceptions() {
    let cluster = strictly();
    let srun = OMPI4.srun();
    cluster.write("e.py", "from mpi4py import MPI\nw = MPI.COMM_WORLD\nw.Barrier()\nif w.rank == 2:\n    raise ValueError('bad cell')\nw.Barrier()\n");
    // Nobody exits: rank 2 waits in MPI_Finalize.
    expect(&cluster, format!("{srun} /usr/bin/python3 e.py"), "app-error", Some(2), "ValueError: bad cell")
        .says("-m mpi4py");
    expect(&cluster, format!("{srun} /usr/bin/python3 -m mpi4py e.py"), "app-error", Some(2), "ValueError: bad cell");
    let source = "#include <mpi.h>\n#include <stdexcept>\nint main() { int rank; MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &rank);\n\
                  if (rank == 2) throw std::runtime_error(\"negative density\"); MPI_Barrier(MPI_COMM_WORLD); return MPI_Finalize(); }";
    let throws = Program::new("throws.cpp", source).mpi(OMPI4).build();
    expect(&cluster, format!("{srun} {throws}"), "app-error", Some(2), "negative density");
}

#[test]
fn failures_that_only_the_text_or_only_the_exit_shows() {
    let cluster = strictly();
    expect(&cluster, format!("{} {} truncate", MPICH4.srun(), applications(MPICH4)), "mpi-usage", Some(3), "rank 3");
    let launch = format!("ulimit -s 8192; {} {}", OMPI4.srun(), applications(OMPI4));
    expect(&cluster, format!("{launch} overflow 3"), "rank-crash", Some(3), "ulimit -s");
    expect(&cluster, format!("{launch} return2 1"), "app-error", Some(1), "exited with code 2")
        .exits(2)
        .omits("fallout");
}

#[test]
fn wrappers_do_not_hide_the_real_exit() {
    let cluster = strictly();
    let (srun, faults) = (MPICH4.srun(), MPICH4.faults());
    cluster.write("wrap.sh", "#!/bin/bash\n\"$@\"\necho done\n");
    cluster.write("quiet.sh", "#!/bin/bash\n\"$@\" >rank.$SLURM_PROCID.txt 2>&1\nexit $?\n");
    expect(&cluster, format!("{srun} -K /usr/bin/time {faults} segv 2"), "rank-crash", Some(2), "segmentation fault");
    expect(&cluster, format!("{srun} ./wrap.sh {faults} segv 2"), "rank-crash", Some(2), "segmentation fault");
    expect(&cluster, format!("{srun} ./quiet.sh {faults} exit 1"), "app-error", Some(1), "cannot read mesh.dat");
    expect(&cluster, format!("{srun} -o out.%t {faults} exit 3"), "app-error", Some(3), "cannot read mesh.dat");
}

#[test]
fn a_script_that_fails_in_mpi_init_at_once_gets_a_verdict() {
    let cluster = Cluster::start();
    cluster.run(format!("srun -N2 -n2 sh -c 'exec {}'", OMPI4.faults())).fails().says("failed");
    assert_eq!(last_cause(&cluster)["class"], "pmi-mismatch");
}

#[test]
fn a_crash_is_placed_at_its_line() {
    let cluster = strictly();
    let place = "at write_through (faults.c:10), called from fail (faults.c:13)";
    cluster.run(format!("{} {} segv 2", OMPI4.srun(), OMPI4.faults())).says(place);
    // Without UCX's handler MPICH prints no backtrace.
    let silent = |options: &str| format!("UCX_ERROR_SIGNALS= {} {options} {} segv 2", MPICH4.srun(), MPICH4.faults());
    cluster.run(format!("ulimit -c 0; {}", silent(""))).omits("faults.c").says("trace");
    cluster.run(silent("--mpi-check=strict,trace")).says(place);
}

#[test]
fn an_abort_that_prints_nothing_is_no_cancellation() {
    let cluster = Cluster::start();
    cluster.run(format!("{} sh -c 'exec {} abort 1 2>/dev/null'", OMPI4.srun(), OMPI4.faults())).exits(7);
    assert_eq!(last_cause(&cluster)["class"], "app-error");
}

#[test]
fn an_error_that_the_program_outlived_is_not_blamed() {
    let cluster = Cluster::start();
    let launch = format!("{} {}", MPICH4.srun(), applications(MPICH4));
    expect(&cluster, format!("{launch} restart-abort 2"), "app-error", Some(2), "called MPI_Abort");
    assert!(!last_cause(&cluster).to_string().contains("no restart file"));
    for step in ["", ".0"] {
        let running = cluster.spawn(format!("{launch} restart"));
        running.wait_for("no restart file");
        cluster.run(format!("scancel {}{step}", cluster.last_job())).succeeds();
        running.wait().says("cancelled");
        assert_cause(&last_cause(&cluster), "cancelled", None);
    }
}

#[test]
fn a_bad_argument_is_not_blamed_on_the_install() {
    let cluster = Cluster::start();
    for case in ["unset", "split"] {
        expect(
            &cluster,
            format!("{} {} {case} 1", MPICH4.srun(), applications(MPICH4)),
            "mpi-usage",
            Some(1),
            "MPI_Send",
        );
    }
}

#[test]
fn a_wrong_call_is_placed_at_its_line_in_the_way_that_the_verdict_tells() {
    let cluster = strictly();
    for (stack, variable, option) in [
        (OMPI4, "OMPI_MCA_opal_abort_print_stack=1", ""),
        (MPICH4, "MPIR_CVAR_COREDUMP_ON_ABORT=1", "--mpi-check=strict,trace"),
    ] {
        let launch = |option: &str| format!("srun -n2 --mpi={} {option} {} split 1", stack.pmi, applications(stack));
        cluster.run(launch("")).says(variable);
        let place = "in MPI_Send, called from main (applications.c:";
        expect(&cluster, format!("{variable} {}", launch(option)), "mpi-usage", Some(1), place);
    }
}

#[test]
fn a_killed_rank_is_named_although_srun_then_cancels_the_step() {
    let cluster = Cluster::start();
    expect(&cluster, format!("{} -K {} kill 3", MPICH4.srun(), MPICH4.faults()), "rank-crash", Some(3), "SIGKILL");
}
