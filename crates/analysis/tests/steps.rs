//! Verdicts on simulated records, for what the lab cannot produce at will: races, clocks that disagree, and kernels that do not tell
//! how another process's children ended.

use mpi_check_analysis::diagnose::explain_step;
use mpi_check_analysis::logs::Signatures;
use mpi_check_model::config::Config;
use mpi_check_model::program::{MpiStack, Program};
use mpi_check_model::record::{Ending, Exit, Life, Node, RankReport, RankStatus, Record, Setup, StepKey};
use mpi_check_model::verdict::{Outcome, Verdict};

const MILLISECOND: u64 = 1000;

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
        step.nodes.push(Node { name: format!("n{rank}"), complete: true, groups, ..Node::default() });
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
fn with_unknown_exits_the_order_and_the_launchers_output_decide() {
    let ranks = step(&[(Exit::Unknown, 2100, ""), (Exit::Unknown, 2000, ""), (Exit::Unknown, 2200, "")], 139);
    assert_cause(&under_mpirun(ranks.clone(), ""), "rank-vanished", Some(1));
    for rank in [1, 2] {
        let told = format!(
            "mpirun noticed that process rank {rank} with PID 7 on node n{rank} exited on signal 11 (Segmentation fault).\n"
        );
        assert_cause(&under_mpirun(ranks.clone(), &told), "segmentation-fault", Some(rank));
    }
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
    let lost = "error: mpi/pmix_v4: _errhandler: Error handler invoked: status = -61, source = [slurm.pmix.7.0:1]";
    step.nodes[2].slurm_messages = vec![(2990 * MILLISECOND, lost.into()), (3005 * MILLISECOND, told.into())];
    assert_cause(&step, "exit-without-finalize", Some(1));
}
