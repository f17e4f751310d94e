//! Faults under `srun` on every stack: the step ends by itself, and the verdict has the right rank and class.
//! Replay has more faults than these, which differ in how they are collected.

use mpi_check_tests::{Cluster, OMPI5, Stack, stacks};

use crate::verdicts::{IMPATIENT, last_cause};

fn is_named(fault: &str, class: &str, stacks: impl IntoIterator<Item = Stack>) {
    let cluster = Cluster::with().config(IMPATIENT).start();
    for (stack, rank) in stacks.into_iter().zip([3, 0, 1, 2].into_iter().cycle()) {
        let ran = cluster.run(format!("{} --mpi-check --mem=400M {} {fault} {rank}", stack.srun(), stack.faults()));
        let (cause, node) = (last_cause(&cluster), if rank == 3 { "n2" } else { "n1" });
        let found = (cause["class"].as_str(), cause["rank"].as_u64(), cause["node"].as_str());
        let shown = || cluster.run(format!("mpi-check show {}", cluster.last_job())).stdout;
        assert_eq!(found, (Some(class), Some(rank), Some(node)), "{stack}: {cause:#}\n{}\n{}", ran.stderr, shown());
        ran.fails().says(&format!("rank {rank} on {node}"));
    }
}

/// Only the order of the deaths and Slurm's signals tells this rank from those that are killed for it.
#[test]
fn kill() {
    is_named("kill", "rank-crash", stacks());
}

/// Its peers notice its loss, and have the step killed, long before it is dead.
#[test]
fn a_killed_rank_that_is_slow_to_die() {
    is_named("slow-kill", "rank-crash", [OMPI5; 2]);
}

/// Only the other ranks' stacks, or PMIx, tell that this exit was a fault.
#[test]
fn quit() {
    is_named("quit", "mpi-usage", stacks().into_iter().take(3));
}

#[test]
fn oom() {
    is_named("oom", "out-of-memory", stacks().into_iter().take(1));
}
