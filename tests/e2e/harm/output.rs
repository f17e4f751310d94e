//! The relay stands in the way of every byte that a task prints.

use mpi_check_tests::*;

use super::*;

#[test]
fn output_is_unchanged_in_every_mode() {
    let cluster = Cluster::start();
    cluster.run("head -c 3000000 /dev/urandom >noise").succeeds();
    let kinds = "stat -Lc %F /dev/stdin /dev/stdout /dev/stderr; ls /proc/$$/fd; grep -E ^Sig[BI] /proc/self/status";
    cluster.write("task", format!("#!/bin/sh\n{kinds}\necho err >&2; printf unfinished; exit 3"));
    let lines = [
        "srun ./task",
        "srun --label ./task",
        "srun --unbuffered ./task",
        "script -qec 'srun --pty ./task 2>/dev/null' /dev/null < <(sleep 5 2>&-)",
        "srun -N2 -o out.%t -e err.%t ./task; cat out.[01] err.[01]",
        "srun -N2 --label -o out.%t -e err.%t ./task; cat out.[01] err.[01]",
        "srun -o out -e err ./task; cat out err",
        "srun cat <noise | cmp - noise",
        "srun sh -c 'cat noise >&2' 2>&1 | cmp - noise",
        "srun --unbuffered cat noise | cksum",
        "srun sh -c 'exec >&- 2>&-; sleep 0.2'",
        "srun sh -c 'sleep 60 & echo left behind'",
        "srun -N2 no-such-program",
        "srun echo no input <&-",
        "srun echo no errors 2>&-",
    ];
    Baseline::of(&cluster, &lines).holds("output", 1);
    assert_nothing_is_left(&cluster);
}

#[test]
fn a_reader_that_closes_the_pipe_or_stalls() {
    let cluster = Cluster::start();
    cluster.run("mkfifo slow.0").succeeds();
    let lines = [
        "srun seq 3000000 2>/dev/null | head -n 1; echo ${PIPESTATUS[*]}",
        "srun sh -c 'seq 3000000 >&2' 2>&1 | head -n 1; echo ${PIPESTATUS[*]}",
        "srun head -c 20000000 /dev/zero | (sleep 3; cksum); echo ${PIPESTATUS[*]}",
        // The task is over long before its output is read. With labels slurmstepd does the writing, and not srun,
        // which in Slurm 22.05 sometimes loses the end of such output by itself.
        "srun --label -e slow.%t sh -c 'seq 100000 >&2' & (sleep 3; cksum) <slow.0; wait $!",
    ];
    Baseline::of(&cluster, &lines).holds("reader", 0);
    assert_nothing_is_left(&cluster);
}

/// The output is more than one pipe holds, and less than two do.
#[test]
fn a_slow_reader_of_a_named_pipe_gets_everything() {
    let cluster = Cluster::start();
    cluster.run("mkfifo named.0").succeeds();
    let whole = cluster.run("seq 15000 | cksum");
    for launch in [
        "srun -o named.%t seq 15000",
        "srun -e named.%t sh -c 'seq 15000 >&2'",
        "sbatch -Q -o named.0 --wrap 'seq 15000'",
    ] {
        let ran = cluster.run(format!("{launch} & (sleep 3; cksum) <named.0; wait $!"));
        assert_eq!(ran.succeeds().stdout, whole.succeeds().stdout, "{ran}");
    }
    assert_nothing_is_left(&cluster);
}

/// slurmstepd's own standard error passes through the relay too.
#[test]
fn what_slurm_tells_the_user_still_arrives() {
    let cluster = Cluster::start();
    let running = start_waiting(&cluster, WAITING);
    cluster.run(format!("scancel {}", cluster.last_job())).succeeds();
    let ran = running.wait();
    assert_eq!(ran.stderr.lines().filter(|line| line.contains("CANCELLED AT")).count(), 1, "{ran}");
    Baseline::of(&cluster, &["srun -Q --chdir=/nowhere pwd", "srun -Q --task-epilog=/nowhere true"])
        .holds("slurmstepd", 0);
}
