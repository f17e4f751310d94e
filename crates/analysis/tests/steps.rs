//! Verdicts on simulated records, some with the times of real runs, for races that the lab cannot produce at will.

use mpi_check_analysis::diagnose::{JudgedStep, Standstill, explain_job, explain_step, standstill};
use mpi_check_analysis::logs::Signatures;
use mpi_check_model::config::Config;
use mpi_check_model::frame::Frame;
use mpi_check_model::launch::Basis;
use mpi_check_model::program::{MpiStack, Program};
use mpi_check_model::rankset::RankSet;
use mpi_check_model::record::{
    ClockOffset, Ending, Exit, Group, Life, Node, RankReport, RankStatus, Record, Setup, StepKey, Stop,
};
use mpi_check_model::sample::{RankGroup, Sample, Thread, Wakers};
use mpi_check_model::verdict::{Outcome, Verdict};

const MILLISECOND: u64 = 1000;

fn node(name: String, groups: Vec<Group>) -> Node {
    let clock_offset = Some(ClockOffset { ahead: 0, uncertainty: 500 });
    Node { name, complete: true, groups, clock_offset, ..Node::default() }
}

/// One rank on each node, with its exit, the millisecond of its end by its node's clock, and its standard error.
fn step(ranks: &[(Exit, u64, &str)], launcher_exit: i32) -> Record {
    let mut step = Record::new(StepKey::default(), 1);
    step.add_setup(Setup { program: Program { starts_mpi: true, ..Program::default() }, ..Setup::default() });
    step.header.launch.tasks = Some(ranks.len() as u32);
    step.ending = Some(Ending { at: 9000 * MILLISECOND, exit: Some(Exit::Code(launcher_exit)), ..Ending::default() });
    for (rank, &(exit, ended, stderr)) in (0..).zip(ranks) {
        let (status, life) =
            (RankStatus { exit: Some(exit), ..RankStatus::default() }, Life(100, 1, ended * MILLISECOND));
        let groups =
            Node::group(1, &[RankReport { rank, status, life, stderr: stderr.into(), ..RankReport::default() }]);
        step.nodes.push(node(format!("n{rank}"), groups));
    }
    step
}

fn under_mpirun(mut step: Record, output: &str) -> Record {
    (step.header.launch.launcher, step.launcher_output) = (Some(Program::default()), output.into());
    step
}

fn verdict(step: &Record) -> Verdict {
    explain_step(step, false, &Signatures::load(&Config::default()).unwrap())
}

#[track_caller]
fn assert_cause(step: &Record, code: &str, rank: Option<u32>) {
    let cause = verdict(step).cause.expect("a cause");
    assert_eq!((cause.code.as_str(), cause.rank), (code, rank), "{cause:#?}");
}

#[test]
fn a_crash_is_the_cause_although_its_victims_clocks_are_behind() {
    let killed = |at| (Exit::Signal(9), at, "");
    assert_cause(
        &step(&[killed(2000), killed(2010), (Exit::Signal(11), 5000, "")], 137),
        "segmentation-fault",
        Some(2),
    );
    let lost = "[n0][[5,1],0] mca_btl_tcp_frag_recv: readv failed: Connection reset by peer (104)\n";
    assert_cause(
        &step(&[(Exit::Code(1), 2000, lost), (Exit::Code(3), 5000, "no mesh\n")], 3),
        "program-error",
        Some(1),
    );
}

fn waiting_in_a_barrier(ranks: &str, millisecond: u64) -> Sample {
    waiting_in("MPI_Barrier", "/lib/libmpi.so.40", ranks, millisecond)
}

fn waiting_in(call: &str, library: &str, ranks: &str, millisecond: u64) -> Sample {
    let ranks: RankSet = ranks.parse().unwrap();
    let frame = |function: &str, module: &str| Frame {
        function: Some(function.into()),
        module: Some(module.into()),
        ..Frame::default()
    };
    let frames = vec![frame(call, library), frame("main", "/app")];
    let waiting = RankGroup {
        nodes: ranks.iter().map(|rank| format!("n{rank}")).collect(),
        ranks,
        threads: vec![Thread { frames, has_breakpoint: true, is_confirmed: true, ..Thread::default() }],
        still_for: 500 * MILLISECOND,
        wakers: Some(Wakers::default()),
        ..RankGroup::default()
    };
    Sample { taken: millisecond * MILLISECOND, groups: vec![waiting], ..Sample::default() }
}

#[test]
fn samples_of_a_wait_that_has_ended_blame_no_rank_that_then_finished() {
    for last in [Exit::Signal(9), Exit::Unknown, Exit::Code(1)] {
        let unsampled = step(&[(Exit::Code(0), 5000, ""), (Exit::Code(0), 5000, ""), (last, 5010, "")], 1);
        let cause = verdict(&Record { samples: vec![waiting_in_a_barrier("0-2", 1000)], ..unsampled.clone() }).cause;
        assert_eq!(cause, verdict(&unsampled).cause, "{last:?}");
        assert_eq!(cause.unwrap().rank, Some(2), "{last:?}");
    }
}

#[test]
fn a_launcher_that_hangs_after_its_ranks_have_ended_changes_no_blame() {
    let ranks = [
        (Exit::Code(14), 2064, ""),
        (Exit::Signal(15), 2091, ""),
        (Exit::Code(0), 2000, ""),
        (Exit::Code(14), 2110, ""),
    ];
    let mut step = under_mpirun(step(&ranks, 14), "[n0:00000] *** An error occurred in Socket closed\n");
    step.setups[0].program.mpi = Some(MpiStack { family: "openmpi".into(), ..MpiStack::default() });
    assert_cause(&step, "exit-without-finalize", Some(2));
    let (at, exit) = (23_000 * MILLISECOND, Some(Exit::Unknown));
    step.ending = Some(Ending { at, exit, stopped: Some(Stop::Stuck), stopped_at: Some(at), ..Ending::default() });
    assert_cause(&step, "exit-without-finalize", Some(2));
}

#[test]
fn a_rank_that_came_early_to_its_rendezvous_gets_the_time_to_try_again() {
    let after = |seconds: u64, call: &str| {
        let mut running = step(&[(KILL, 0, ""); 2], 0);
        running.ending = None;
        for node in &mut running.nodes {
            (node.complete, node.groups[0].status.exit) = (false, None);
        }
        let mut sample = waiting_in(call, "/lib/libtorch_cpu.so", "0-1", 1000 * seconds);
        (sample.hang_after, sample.groups[0].still_for) = (Some(3000 * MILLISECOND), 1000 * seconds * MILLISECOND);
        running.samples = vec![sample];
        standstill(&running, &Signatures::load(&Config::default()).unwrap())
    };
    assert_eq!(after(90, "c10d::detail::Socket::connect"), Standstill::Moving);
    assert_eq!(after(100, "c10d::detail::Socket::connect"), Standstill::Waiting);
    assert_eq!(after(90, "c10d::TCPStore::doWait"), Standstill::Waiting);
}

/// MPICH 3 exits with 0 when it loses its peers.
#[test]
fn a_rank_that_ends_for_its_peers_before_our_kill_reaches_its_node_is_not_blamed() {
    let ranks = [(KILL, 5010, ""), (Exit::Code(0), 5040, ""), (Exit::Code(0), 2000, "")];
    let mut step = step(&ranks, 137);
    for (node, was_signalled) in step.nodes.iter_mut().zip([true, false, false]) {
        node.signalled_first = Some(was_signalled);
    }
    step.samples = vec![waiting_in_a_barrier("0-1", 4900)];
    let ending = step.ending.as_mut().unwrap();
    (ending.stopped, ending.stopped_at) = (Some(Stop::Stuck), Some(5000 * MILLISECOND));
    assert_cause(&step, "exit-without-finalize", Some(2));
    assert_eq!(verdict(&step).cause.unwrap().ranks.to_string(), "2");
}

#[test]
fn sigterm_under_a_launcher_is_a_cause_only_before_the_first_victim() {
    for (terminated, is_cause) in [(2030, true), (2090, false)] {
        let mut step = under_mpirun(step(&[(Exit::Code(14), 2060, ""), (Exit::Signal(15), terminated, "")], 14), "");
        step.setups[0].program.mpi = Some(MpiStack { family: "openmpi".into(), ..MpiStack::default() });
        let cause = verdict(&step).cause.unwrap();
        assert_eq!(cause.rank == Some(1), is_cause, "{cause:#?}");
    }
}

#[test]
fn ranks_that_fail_together_have_no_first() {
    assert_cause(&step(&[(Exit::Code(1), 2001, ""), (Exit::Code(1), 2000, "")], 1), "nonzero-exit", None);
}

#[test]
fn unknown_exits_under_a_launcher_that_succeeded_are_no_failure() {
    let verdict = verdict(&under_mpirun(step(&[(Exit::Unknown, 2000, ""), (Exit::Unknown, 5000, "")], 0), ""));
    assert_eq!((verdict.outcome, verdict.cause), (Outcome::Ok, None));
}

#[test]
fn unknown_exits_under_a_launcher_whose_own_is_unknown_fail_only_by_its_output() {
    for first in [Exit::Unknown, Exit::Code(0)] {
        let mut ranks = step(&[(first, 2000, ""), (Exit::Unknown, 2010, ""), (Exit::Unknown, 2020, "")], 0);
        ranks.ending.as_mut().unwrap().exit = Some(Exit::Unknown);
        for output in ["", "ERROR: no restart file, so starting afresh\ndone\n"] {
            let verdict = verdict(&under_mpirun(ranks.clone(), output));
            assert_eq!((verdict.outcome, verdict.cause), (Outcome::Ok, None), "{first:?} {output}");
        }
        let told =
            "mpirun noticed that process rank 1 with PID 7 on node n1 exited on signal 11 (Segmentation fault).\n";
        if first == Exit::Unknown {
            assert_cause(&under_mpirun(ranks.clone(), told), "segmentation-fault", Some(1));
            let abort =
                "Abort(7) on node 1 (rank 1 in comm 0): application called MPI_Abort(MPI_COMM_WORLD, 7) - process 1\n";
            assert_cause(&under_mpirun(ranks, abort), "mpi-abort", Some(1));
        }
    }
}

#[test]
fn with_unknown_exits_the_order_and_the_launchers_output_decide() {
    let ranks = step(&[(Exit::Unknown, 2100, ""), (Exit::Unknown, 2000, ""), (Exit::Unknown, 2200, "")], 139);
    assert_cause(&under_mpirun(ranks.clone(), ""), "unknown", Some(1));
    for rank in [1, 2] {
        let told = format!(
            "mpirun noticed that process rank {rank} with PID 7 on node n{rank} exited on signal 11 (Segmentation fault).\n"
        );
        assert_cause(&under_mpirun(ranks.clone(), &told), "segmentation-fault", Some(rank));
    }
}

#[test]
fn a_rank_that_a_launcher_kills_for_anothers_abort_is_not_the_cause() {
    let abort = "Abort(7) on node 2 (rank 2 in comm 0): application called MPI_Abort(MPI_COMM_WORLD, 7) - process 2\n";
    for aborter in [KILL, Exit::Unknown] {
        let ranks = |first| step(&[(KILL, first, ""), (KILL, 25_016, ""), (aborter, 25_012, "")], 7);
        assert_cause(&under_mpirun(ranks(21_000), abort), "mpi-abort", Some(2));
        assert_cause(&under_mpirun(ranks(1000), abort), "rank-killed", Some(0));
    }
}

#[test]
fn a_crash_that_is_told_by_its_pid_is_that_ranks_although_another_died_sooner() {
    let of_hydra =
        "=   BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES\n=   PID 100 RUNNING AT n1\n=   EXIT CODE: 11\n";
    let of_ucx =
        "[n1:100  :0:100] Caught signal 11 (Segmentation fault: address not mapped to object at address (nil))\n";
    for (first, told) in [(KILL, of_hydra), (KILL, of_ucx), (Exit::Unknown, of_hydra)] {
        let ranks = step(&[(first, 5000, ""), (Exit::Unknown, 5003, "")], 255);
        assert_cause(&under_mpirun(ranks, told), "segmentation-fault", Some(1));
    }
}

#[test]
fn the_crash_of_a_launcher_or_its_daemon_is_not_that_of_the_rank_that_failed() {
    let crash = |process: &str| {
        format!("[{process}] *** Process received signal ***\n[{process}] Signal: Segmentation fault (11)\n")
    };
    // The last may be the rank's program, below a wrapper that hid it.
    for (process, code) in
        [("n0:00470", "nonzero-exit"), ("n1:00460", "nonzero-exit"), ("n1:00470", "segmentation-fault")]
    {
        let mut step = under_mpirun(step(&[(KILL, 6000, ""), (Exit::Code(3), 5000, "")], 139), &crash(process));
        step.header.key.step = "mpirun-77-460".into();
        assert_cause(&step, code, Some(1));
    }
}

#[test]
fn a_killed_rank_is_named_although_another_aborts_for_it_or_dies_sooner() {
    let aborted = "[n0:00000] *** An error occurred in Socket closed\n[n0:00000] *** reported by process [1731788801,0]\n\
                   [n0:00000] *** MPI_ERRORS_ARE_FATAL (processes in this communicator will now abort,\n\
                   prterun has exited due to process rank 0 with PID 0 on node n0 calling\n\
                   \"abort\". This may have caused other processes in the application to be\n";
    let mut ranks = step(&[(Exit::Code(14), 5002, ""), (KILL, 5000, "")], 14);
    ranks.setups[0].program.mpi = Some(MpiStack { family: "openmpi".into(), ..MpiStack::default() });
    assert_cause(&under_mpirun(ranks, aborted), "rank-killed", Some(1));
    let of_hydra =
        "=   BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES\n=   PID 100 RUNNING AT n1\n=   EXIT CODE: 9\n";
    assert_cause(&under_mpirun(step(&[(KILL, 5000, ""), (KILL, 5009, "")], 255), of_hydra), "rank-killed", Some(1));
}

#[test]
fn ranks_that_die_after_a_silent_launcher_are_not_blamed() {
    let mut ranks = step(&[(KILL, 9003, ""), (Exit::Unknown, 9010, "")], 0);
    ranks.ending.as_mut().unwrap().exit = Some(Exit::Unknown);
    let ranks = under_mpirun(ranks, "");
    assert_cause(&ranks, "unknown", None);
    assert!(!verdict(&ranks).cause.unwrap().fix.text.contains("which records"), "it has a record already");
}

#[test]
fn a_launchers_exit_code_tells_of_an_abort_whose_message_is_lost() {
    for exit in [KILL, Exit::Unknown] {
        let ranks = |launcher| step(&[(exit, 5000, ""), (KILL, 5016, "")], launcher);
        assert_cause(&under_mpirun(ranks(7), "step 1\n"), "mpi-abort", None);
        let mut of_daemons = under_mpirun(ranks(7), "");
        of_daemons.ending.as_mut().unwrap().is_of_daemons = true;
        for killed in [under_mpirun(ranks(9), "step 1\n"), of_daemons] {
            assert_eq!(verdict(&killed).cause.unwrap().rank, Some(0));
        }
    }
}

#[test]
fn an_abort_whose_code_looks_like_sigterm_is_no_cancellation() {
    let term = Exit::Signal(15);
    let message = "[0] ARMCI Error: 0:usage: task <string theory>:\n";
    for (exit, launcher) in [(Exit::Code(143), 143), (term, 143), (term, 7)] {
        let ranks = step(&[(exit, 5000, ""), (term, 5016, "")], launcher);
        assert_eq!(verdict(&under_mpirun(ranks, message)).cause.unwrap().code.as_str(), "program-error");
    }
    let mut ranks = step(&[(Exit::Code(143), 5000, ""), (term, 5016, "")], 143);
    ranks.setups[0].basis = Basis::Node;
    assert_cause(&under_mpirun(ranks, ""), "mpi-abort", None);
    let outlived = under_mpirun(step(&[(term, 5000, ""), (term, 5016, "")], 1), "ERROR: no restart file\n");
    assert_cause(&outlived, "cancelled", None);
}

#[test]
fn the_sigterm_that_follows_the_loss_of_the_first_node_is_not_the_cause() {
    let mut lost = step(&[(KILL, 0, ""), (Exit::Signal(15), 5000, "")], 0);
    (lost.ending, lost.header.job.step_nodes) = (None, Some("n[0-1]".into()));
    lost.nodes[0].complete = false;
    lost.nodes[0].groups[0].status.exit = None;
    let cause = verdict(&lost).cause.unwrap();
    assert_eq!((cause.code.as_str(), cause.node.as_deref()), ("node-failure", Some("n0")));
    let running = explain_step(&lost, true, &Signatures::load(&Config::default()).unwrap());
    assert!(running.cause.is_none_or(|cause| cause.code.as_str() != "node-failure"));
    lost.nodes[1].groups[0].status.exit = Some(Exit::Signal(11));
    assert_cause(&lost, "segmentation-fault", Some(1));
}

#[test]
fn when_all_are_killed_in_silence_the_exit_code_of_srun_tells_why() {
    let killed = |at| (Exit::Signal(9), at, "");
    for (srun, code, rank) in [(137, "cancelled", None), (7, "mpi-abort", None), (14, "rank-killed", Some(1))] {
        let mut step = step(&[killed(2010), killed(2000), killed(2020)], srun);
        step.header.launch.pmi = Some("pmix".into());
        step.setups[0].program.mpi = Some(MpiStack { family: "openmpi".into(), ..MpiStack::default() });
        assert_cause(&step, code, rank);
    }
}

#[test]
fn ranks_that_exit_when_slurm_ends_a_failed_step_are_victims() {
    let mut step = step(&[(Exit::Code(1), 3000, ""), (Exit::Code(0), 2000, ""), (Exit::Code(1), 3010, "")], 1);
    let told = "error: *** STEP 7.0 ON n2 CANCELLED AT 2026-06-01T10:00:00 DUE TO TASK FAILURE ***";
    let lost = "error: mpi/pmix_v4: _errhandler: n1 [1]: pmixp_client_v2.c:212: Error handler invoked: status = -61, source = [slurm.pmix.7.0:1]";
    step.nodes[2].slurm_messages = vec![(2990 * MILLISECOND, lost.into()), (3005 * MILLISECOND, told.into())];
    assert_cause(&step, "exit-without-finalize", Some(1));
}

const KILL: Exit = Exit::Signal(9);
const TERM: Exit = Exit::Signal(15);

/// Ranks as a real run recorded them: each with its node, its exit and the microsecond of its end. n1 announced the teardown.
fn raced(family: &str, pmi: &str, ranks: &[(&str, Exit, u64)], announced: u64, srun: i32) -> Record {
    let mut step = step(&[], srun);
    (step.header.launch.tasks, step.header.launch.pmi) = (Some(ranks.len() as u32), Some(pmi.into()));
    step.setups[0].program.mpi = Some(MpiStack { family: family.into(), ..MpiStack::default() });
    for name in ["n1", "n2"] {
        let report = |(rank, &(_, exit, ended)): (u32, &(&str, Exit, u64))| RankReport {
            rank,
            status: RankStatus { exit: Some(exit), ..RankStatus::default() },
            life: Life(100, 1, ended),
            ..RankReport::default()
        };
        let reports: Vec<RankReport> = (0..).zip(ranks).filter(|(_, rank)| rank.0 == name).map(report).collect();
        step.nodes.push(node(name.into(), Node::group(2, &reports)));
    }
    announce(step, announced)
}

fn announce(mut step: Record, at: u64) -> Record {
    let told = "slurmstepd-n1: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-06-01T10:00:00 ***";
    step.nodes[0].slurm_messages.push((at, told.into()));
    step
}

#[test]
fn a_cancelled_step_has_no_culprit_although_a_death_is_noticed_before_the_announcement() {
    assert_cause(&raced("", "none", &[("n1", KILL, 139_100), ("n2", KILL, 149_300)], 142_700, 137), "cancelled", None);
    // The same on nodes that are far busier.
    for exit in [KILL, TERM] {
        assert_cause(
            &raced("", "none", &[("n1", exit, 1_100_000), ("n2", exit, 200_000)], 900_000, 137),
            "cancelled",
            None,
        );
    }
}

#[test]
fn ranks_that_exit_after_slurms_answer_to_their_mpi_error_were_not_cancelled() {
    let error = "[n1:9] *** An error occurred in MPI_Gather\n[n1:9] *** MPI_ERR_COUNT: invalid count argument\n";
    let step = step(&[(Exit::Code(2), 844, error), (Exit::Code(2), 842, error)], 2);
    assert_eq!(verdict(&announce(step, 840 * MILLISECOND)).cause.unwrap().code.as_str(), "mpi-bad-argument");
}

#[test]
fn a_rank_killed_long_before_the_cancellation_is_named() {
    let step = raced("mpich", "pmi2", &[("n1", KILL, 8_001_000), ("n2", KILL, 200_000)], 8_000_000, 137);
    assert_cause(&step, "rank-killed", Some(1));
}

#[test]
fn of_two_kills_on_different_nodes_within_moments_neither_is_named() {
    // Rank 0 had been killed, and Slurm's kill of rank 3 was noticed first.
    let ranks = [("n1", KILL, 3_091_600), ("n1", KILL, 3_109_300), ("n1", KILL, 3_108_100), ("n2", KILL, 3_082_900)];
    let cause = verdict(&raced("openmpi", "pmix", &ranks, 3_096_000, 14)).cause.unwrap();
    assert_eq!((cause.code.as_str(), cause.rank, cause.ranks.to_string()), ("rank-killed", None, "0,3".into()));
}

#[test]
fn whether_slurm_had_signalled_a_node_tells_a_killed_rank_from_a_cancelled_step() {
    // Under `scancel`, too, a rank on n1 may notice that rank 3 is gone, and make srun exit with 14.
    let ranks = [("n1", KILL, 2_393_000), ("n1", KILL, 2_397_700), ("n1", KILL, 2_380_900), ("n2", KILL, 2_372_900)];
    for (signalled, code, rank) in [
        ([true, true], "cancelled", None),
        ([true, false], "rank-killed", Some(3)),
        ([false, true], "rank-killed", Some(2)),
    ] {
        let mut step = raced("openmpi", "pmix", &ranks, 2_387_200, 14);
        step.nodes.iter_mut().zip(signalled).for_each(|(node, signalled)| node.signalled_first = Some(signalled));
        assert_cause(&step, code, rank);
    }
}

#[test]
fn a_killed_rank_that_slurms_kills_have_overtaken_is_one_of_several() {
    // Rank 2 had been killed. Rank 3 aborted for it, before its own node was signalled or after.
    // In the last case rank 1 seems to die first, but before Slurm had announced any kill.
    for (signalled, aborted, announced) in
        [(false, 813_786, 818_566), (true, 820_000, 818_566), (true, 826_000, 827_000)]
    {
        let ranks =
            [("n1", KILL, 828_117), ("n1", KILL, 825_111), ("n1", KILL, 828_380), ("n2", Exit::Code(14), aborted)];
        let mut step = raced("openmpi", "pmix", &ranks, announced, 14);
        (step.nodes[0].signalled_first, step.nodes[1].signalled_first) = (Some(true), Some(signalled));
        let cause = verdict(&step).cause.unwrap();
        assert_eq!((cause.code.as_str(), cause.rank), ("rank-killed", None));
        assert!(cause.summary.starts_with("one of ranks 0-2 on n1 was killed"), "{}", cause.summary);
    }
}

#[test]
fn a_rank_that_aborts_for_a_peer_that_slurm_has_killed_does_not_hide_the_cancellation() {
    // `scancel` reached n2 first. Rank 1 exited before its own node was signalled, or after.
    for (signalled, aborted) in [(false, 280_000), (true, 285_000), (true, 295_000)] {
        let ranks =
            [("n1", KILL, 289_000), ("n1", Exit::Code(14), aborted), ("n1", KILL, 293_000), ("n2", KILL, 266_000)];
        let mut step = raced("openmpi", "pmix", &ranks, 281_000, 14);
        (step.nodes[0].signalled_first, step.nodes[1].signalled_first) = (Some(signalled), Some(true));
        let cause = verdict(&step).cause.unwrap();
        assert_eq!(cause.code.as_str(), "cancelled", "{aborted}");
        assert!(cause.details.concat().contains("if nobody cancelled it"), "{:?}", cause.details);
    }
}

#[test]
fn a_node_whose_first_rank_only_lost_its_peer_does_not_hold_the_culprit() {
    let lost = Exit::Code(14);
    let ranks = [("n1", lost, 3_020_400), ("n1", KILL, 3_027_500), ("n1", KILL, 3_032_100), ("n2", KILL, 3_008_600)];
    assert_cause(&raced("openmpi", "pmix", &ranks, 3_033_200, 14), "rank-killed", Some(3));
}

#[test]
fn under_kill_on_bad_exit_the_rank_that_got_sigkill_is_named() {
    let ranks = [("n1", TERM, 832_500), ("n1", TERM, 832_500), ("n1", KILL, 651_800), ("n2", TERM, 809_500)];
    assert_cause(&raced("mpich", "pmi2", &ranks, 820_100, 143), "rank-killed", Some(2));
    // One that ignores SIGTERM gets Slurm's SIGKILL later.
    assert_cause(
        &raced("mpich", "pmi2", &[("n1", TERM, 830_000), ("n2", KILL, 2_900_000)], 820_000, 143),
        "cancelled",
        None,
    );
}

#[test]
fn under_kill_on_bad_exit_a_rank_is_named_although_its_exit_is_noticed_after_the_announcement() {
    let ranks = [("n1", TERM, 700_001), ("n1", Exit::Code(3), 700_000), ("n2", TERM, 610_000)];
    assert_cause(&raced("mpich", "pmi2", &ranks, 600_000, 143), "nonzero-exit", Some(1));
}

#[test]
fn under_kill_on_bad_exit_a_rank_that_is_terminated_for_anothers_network_error_is_not_blamed() {
    let mut step = raced("mpich", "pmi2", &[("n1", TERM, 715_000), ("n2", Exit::Code(1), 700_000)], 710_000, 143);
    step.nodes[1].groups[0].stderr = "Transport retry count exceeded on mlx5_0:1/IB\n".into();
    assert_cause(&step, "fabric-error", Some(1));
}

#[test]
fn a_rank_that_aborts_in_silence_may_exit_before_it_is_killed() {
    let ranks = [("n1", KILL, 720_000), ("n1", Exit::Code(7), 700_000), ("n2", KILL, 715_000)];
    for (srun, code) in [(7, "mpi-abort"), (137, "nonzero-exit")] {
        assert_cause(&raced("openmpi", "pmix", &ranks, 710_000, srun), code, Some(1));
    }
}

#[test]
fn a_second_crash_is_fallout_only_once_the_teardown_has_begun() {
    let crashes = step(&[(Exit::Signal(11), 2000, ""), (Exit::Signal(8), 2300, ""), (KILL, 5000, "")], 139);
    let told = verdict(&announce(crashes.clone(), 4990 * MILLISECOND));
    assert_eq!((told.cause.unwrap().rank, told.also[0].rank), (Some(0), Some(1)));
    assert_eq!((told.also[0].code.as_str(), told.fallout[0].rank), ("floating-point-exception", Some(2)));
    assert!(verdict(&announce(crashes, 2200 * MILLISECOND)).also.is_empty());
}

#[test]
fn an_error_inside_mpi_is_no_reaction_while_all_peers_live() {
    let failed = "Assertion failed in file src/mpi/datatype/typerep/src/typerep_yaksa_pack.c at line 286: FALSE\n\
                  Abort(1) on node 0: Internal error\n";
    let step = announce(step(&[(Exit::Code(1), 460, failed), (KILL, 3764, "")], 137), 3762 * MILLISECOND);
    assert_cause(&step, "mpi-error", Some(0));
}

#[test]
fn an_error_that_rank_0_outlived_is_told_but_not_blamed() {
    let early = (KILL, 5010, "ERROR: no restart file\n");
    let abort = "Abort(7) on node 1 (rank 1 in comm 0): application called MPI_Abort(MPI_COMM_WORLD, 7) - process 1\n";
    for (other, code, rank) in [("", "cancelled", None), (abort, "mpi-abort", Some(1))] {
        let step = announce(step(&[early, (KILL, 5020, other)], 137), 5000 * MILLISECOND);
        assert_cause(&step, code, rank);
        assert_eq!(verdict(&step).also[0].summary, "rank 0 had printed \"ERROR: no restart file\"");
    }
}

#[test]
fn an_exception_before_a_crash_is_told_beside_it_and_is_no_fallout() {
    let traceback = "Traceback (most recent call last):\n  File \"a.py\", line 3, in <module>\nValueError: no cells\n";
    let step = step(&[(KILL, 5020, ""), (Exit::Signal(11), 5000, traceback)], 139);
    assert_cause(&step, "segmentation-fault", Some(1));
    let Verdict { also, fallout, .. } = verdict(&step);
    assert_eq!(
        also[0].summary,
        "before the crash, rank 1 raised an exception that nothing caught: ValueError: no cells"
    );
    assert!(fallout.iter().all(|finding| finding.code != also[0].code), "{fallout:#?}");
}

/// The outcome and the cause's step of a job whose launches exited one after the other. Its script's exit comes last.
fn job(launches: &[i32], script: Option<i32>, state: Option<Outcome>) -> (Outcome, Option<String>, usize) {
    let named = (0..).map(|number: u64| number.to_string()).zip(launches.iter().copied());
    let steps = (1..).zip(named.chain(script.map(|exit| ("batch".into(), exit)))).map(|(second, (name, exit))| {
        let mut record = step(&[(Exit::Code(exit), second * 1000 + 500, "")], exit);
        record.header.started = if name == "batch" { 1 } else { second * 1000 * MILLISECOND };
        record.header.key.step = name;
        JudgedStep { verdict: verdict(&record), record }
    });
    let job = explain_job(steps.collect(), state).unwrap();
    (job.verdict.outcome, job.verdict.cause.map(|_| job.step.header.key.step), job.verdict.also.len())
}

#[test]
fn a_jobs_outcome_is_its_scripts_and_other_failures_are_told_beside_it() {
    let step = |name: &str| Some(name.to_owned());
    assert_eq!(job(&[3, 0], Some(0), None), (Outcome::Ok, None, 1));
    assert_eq!(job(&[0, 3], Some(0), None), (Outcome::Ok, step("1"), 0));
    assert_eq!(job(&[0], Some(1), None), (Outcome::Failed, step("batch"), 0));
    assert_eq!(job(&[3, 0], Some(1), None), (Outcome::Failed, step("batch"), 1));
    assert_eq!(job(&[3, 0], Some(3), None), (Outcome::Failed, step("0"), 0));
    assert_eq!(job(&[3, 0, 4, 5], Some(5), None), (Outcome::Failed, step("2"), 2));
    assert_eq!(job(&[3, 0], None, Some(Outcome::Running)), (Outcome::Running, None, 1));
    assert_eq!(job(&[0, 3], None, None), (Outcome::Failed, step("1"), 0));
}
