//! Every stack by every fault: the step ends by itself, and the verdict has the right rank and class.

use mpi_check_tests::{Cluster, OMPI5, slurm_release, stacks};

use crate::verdicts::{IMPATIENT, last_cause};

fn on_every_stack(fault: &str, first_rank: usize, class: &str) {
    let cluster = Cluster::with().config(IMPATIENT).start();
    for (stack, rank) in stacks().into_iter().zip((0..4).cycle().skip(first_rank)) {
        let ran = cluster.run(format!("{} --mpi-check --mem=400M {} {fault} {rank}", stack.srun(), stack.faults()));
        let cause = last_cause(&cluster);
        // Slurm may kill Open MPI 5's ranks before the one that aborts has printed anything.
        if stack == OMPI5 && fault == "abort" && !ran.output().contains("MPI_ABORT") {
            // From 26.05 on it sends SIGTERM, which the others may catch. Then nothing tells an abort from an exit.
            let has_exited = slurm_release() >= (26, 5) && cause["code"] == "nonzero-exit";
            assert!(cause["code"] == "mpi-abort" || has_exited, "{cause:#}{ran}");
            continue;
        }
        // Its survivors have Slurm kill the step so fast that, on a busy node, the first rank may be the last to die.
        if stack == OMPI5 && fault == "kill" && cause["rank"].is_null() {
            let holds_it = |range: &str| {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                (first.parse().unwrap()..=last.parse().unwrap()).contains(&rank)
            };
            let is_among = cause["ranks"].as_str().is_some_and(|ranks| ranks.split(',').any(holds_it));
            assert!(cause["code"] == "rank-killed" && is_among, "{cause:#}{ran}");
            ran.fails().says("one of ranks");
            continue;
        }
        let node = if rank == 3 { "n2" } else { "n1" };
        let found = (cause["class"].as_str(), cause["rank"].as_u64(), cause["node"].as_str());
        let shown = || cluster.run(format!("mpi-check show {}", cluster.last_job())).stdout;
        assert_eq!(found, (Some(class), Some(rank), Some(node)), "{stack}: {cause:#}\n{}\n{}", ran.stderr, shown());
        ran.fails().says(&format!("rank {rank} on {node}"));
    }
}

#[test]
fn segv() {
    on_every_stack("segv", 3, "rank-crash");
}

#[test]
fn sigill() {
    on_every_stack("sigill", 0, "illegal-instruction");
}

#[test]
fn abort() {
    on_every_stack("abort", 1, "app-error");
}

#[test]
fn exit() {
    on_every_stack("exit", 2, "app-error");
}

#[test]
fn quit() {
    on_every_stack("quit", 3, "mpi-usage");
}

#[test]
fn kill() {
    on_every_stack("kill", 0, "rank-crash");
}

#[test]
fn oom() {
    on_every_stack("oom", 1, "out-of-memory");
}
