//! Large steps, whose nodes send their parts to the supervisor.

use mpi_check_tests::*;

use crate::harm::{WAITING, helpers, start_waiting};
use crate::verdicts::{IMPATIENT, assert_cause, last_cause};

fn cluster() -> Cluster {
    Cluster::with().config(format!("gather_from = 2\n{IMPATIENT}")).slurm_conf("SrunPortRange=60001-60100").start()
}

/// Who has written the parts that are in the store. `+` stands for a gathered one.
fn writers(cluster: &Cluster) -> String {
    cluster.run("find .local -path '*/live/*.json' -printf '%f\\n' | grep -oE '^(\\+|n[12])' | sort -u | xargs").stdout
}

#[test]
fn nodes_write_no_file_and_verdicts_are_the_same() {
    let cluster = cluster();
    let running = start_waiting(&cluster, WAITING);
    assert_eq!(writers(&cluster), "+\n");
    cluster.run("ss -Hltn 'sport = 60100' | grep . && touch go").succeeds();
    running.wait().succeeds().says_nothing();
    let shown = cluster.json(format!("mpi-check show {} --json", cluster.last_job()));
    assert!(shown["complete"] == true && shown["steps"][0]["ranks"].as_array().unwrap().len() == 2, "{shown:#}");

    cluster
        .run(format!("{} --mpi-check {} segv 3", MPICH4.srun(), MPICH4.faults()))
        .fails()
        .says("rank 3 on n2 crashed");
    cluster.sbatch("-N2 -n4", format!("{} {} kill 3", MPICH4.mpiexec(), MPICH4.faults())).wait().says("rank 3 on n2");
    assert_cause(&last_cause(&cluster), "rank-crash", Some(3));
}

#[test]
fn nodes_write_for_themselves_once_the_supervisor_is_gone() {
    let cluster = cluster();
    for signal in ["KILL", "STOP"] {
        let running = start_waiting(&cluster, &format!("rm -rf .local; {WAITING}"));
        cluster.run(format!("kill -{signal} $({}) && touch go", helpers(&cluster, "supervise"))).succeeds();
        assert!(running.wait().succeeds().ours().len() <= 1);
        assert_eq!(writers(&cluster), "+ n1 n2\n", "{signal}");
        let ranks = &cluster.json(format!("mpi-check show {} --json", cluster.last_job()))["steps"][0]["ranks"];
        assert_eq!(ranks.as_array().unwrap().iter().map(|rank| &rank["exit_code"]).collect::<Vec<_>>(), [0, 0]);
    }
}
