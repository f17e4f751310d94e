//! Real MPI ranks, under each stack's own launcher.

use std::process::Command;
use std::time::Duration;

use mpi_check_analysis::stacks::{Activity, Assessment, RankStack, SnapshotExt, StackGroupExt, assess, place};
use mpi_check_model::rankset::RankSet;
use mpi_check_model::snapshot::Snapshot;
use mpi_check_model::verdict::Confidence;
use mpi_check_tests::{MPICH4, OMPI4, Program, Stack, stacks};

use super::Running;
use crate::unwind::Unwinder;

/// Snapshots of two ranks that print "RANK PID" and then settle.
fn watch(stack: Stack, program: &[&str]) -> Vec<Snapshot> {
    let mut launcher = Command::new(stack.mpiexec());
    launcher.args(["-n", "2"]).args(program).envs([
        ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
        ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
        ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
        ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
        // Shared memory alone, so that the machine's networks play no part.
        ("OMPI_MCA_btl", "self,vader"),
        ("UCX_TLS", "self,sm"),
        ("FI_PROVIDER", "shm"),
        ("I_MPI_FABRICS", "shm"),
    ]);
    let mut launcher = Running::start(&mut launcher);
    let numbers = |line: String| line.split_whitespace().map(|word| word.parse().ok()).collect::<Option<Vec<u32>>>();
    let ranks: Vec<Vec<u32>> = launcher.lines().filter_map(numbers).take(2).collect();
    assert_eq!(ranks.len(), 2, "{stack} did not start {program:?}");
    let unwinder = Unwinder::default();
    let snapshot = |second: u64| {
        std::thread::sleep(Duration::from_millis(if second == 0 { 500 } else { 100 }));
        let stacks = ranks.iter().map(|rank| RankStack { rank: rank[0], threads: unwinder.stack_of(rank[1]) });
        Snapshot::of_node(second * 1_000_000, "here", stacks)
    };
    (0..4).map(snapshot).collect()
}

fn waits(stack: Stack, how: &str) -> Vec<Snapshot> {
    watch(stack, &[&Program::file("waits.c").mpi(stack).flags("-O2 -pthread").build(), how])
}

fn activities(samples: &[Snapshot]) -> Vec<Activity> {
    samples[3].groups.iter().map(|group| group.activity()).collect()
}

#[track_caller]
fn assert_barrier_against_receive(stack: Stack, samples: &[Snapshot]) {
    let expected = ["MPI_Barrier", "MPI_Recv"].map(|call| Activity::Waiting(Some(call.into())));
    assert_eq!(activities(samples), expected, "{stack}: {samples:#?}");
    assert_eq!(assess(samples), Assessment::Deadlock(Confidence::Likely), "{stack}: {samples:#?}");
}

#[test]
fn a_deadlock_is_seen_under_every_stack() {
    for stack in stacks() {
        let samples = waits(stack, "deadlock");
        assert_barrier_against_receive(stack, &samples);
        assert_eq!(place(&samples[0].groups[1].frames).unwrap(), "in MPI_Recv, called from main (waits.c:27)");
    }
}

#[test]
fn a_job_that_only_communicates_is_no_deadlock() {
    for stack in stacks() {
        assert_eq!(assess(&waits(stack, "chatter")), Assessment::Computing, "{stack}");
    }
}

#[test]
fn a_rank_in_finalize_is_told_apart() {
    for stack in stacks() {
        assert_eq!(activities(&waits(stack, "finalize"))[0], Activity::Finalizing, "{stack}");
    }
}

#[test]
fn a_rank_with_a_computing_thread_is_a_straggler() {
    let Assessment::Straggler { ranks, groups } = assess(&waits(OMPI4, "thread")) else { panic!("no straggler") };
    assert_eq!((ranks, place(&groups[0].frames).unwrap().as_str()), (RankSet::one(1), "at compute (waits.c:9)"));
}

#[test]
fn fortran_and_python_ranks_are_understood() {
    let fortran = "program p
        use mpi_f08
        integer :: rank
        call MPI_Init()
        call MPI_Comm_rank(MPI_COMM_WORLD, rank)
        print *, rank, getpid()
        flush(6)
        if (rank == 1) call MPI_Recv(rank, 1, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
        call MPI_Barrier(MPI_COMM_WORLD)
        end";
    for stack in [OMPI4, MPICH4] {
        assert_barrier_against_receive(stack, &watch(stack, &[&Program::new("p.f90", fortran).mpi(stack).build()]));
    }
    let python = "import os\nfrom mpi4py.MPI import COMM_WORLD as world
os.write(1, b'%d %d\\n' % (world.rank, os.getpid()))
world.Recv(bytearray(1), 0) if world.rank else world.Barrier()";
    assert_barrier_against_receive(OMPI4, &watch(OMPI4, &["/usr/bin/python3", "-c", python]));
}
