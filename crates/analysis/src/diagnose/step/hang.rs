//! The cause of a standstill in words, as the ranks' stacks show it.

use std::time::Duration;

use mpi_check_model::code::Code;
use mpi_check_model::observation::{Observation, Role};
use mpi_check_model::rankset::RankSet;
use mpi_check_model::record::Record;
use mpi_check_model::verdict::{Confidence, Evidence};
use mpi_check_model::{SECOND, hostlist, text};

use super::wait_graph::WaitGraph;
use crate::stacks::{Activity, Assessment, Missing, Snapshot, StackGroup};

pub fn observe(step: &Record, snapshot: &Snapshot, assessment: Assessment, is_running: bool) -> Option<Observation> {
    let is_training = step.is_training();
    let hang = Hang { snapshot, graph: WaitGraph::new(snapshot), is_training, is_running };
    let (code, confidence, summary) = match &assessment {
        Assessment::Deadlock(confidence) => hang.deadlock(*confidence),
        Assessment::Straggler { ranks, confidence } => hang.straggler(ranks, *confidence)?,
        Assessment::FileSystem => (Code::FileSystemHang, Confidence::Likely, hang.file_system()?),
        Assessment::NoProgress => {
            let summary = format!(
                "no rank {} any sign of progress, so it most likely {}",
                hang.tense("shows", "showed"),
                hang.tense("hangs", "hung")
            );
            (Code::NoProgress, Confidence::Likely, summary)
        }
        Assessment::Computing | Assessment::Unknown => return None,
    };
    let mut details = hang.graph.lines();
    let doubt =
        snapshot.doubt(Missing::Nobody).filter(|_| code == Code::Deadlock && snapshot.is_overdue() && !is_training);
    details.extend(doubt.map(|doubt| format!("that is not certain, as {}", doubt.reason())));
    details.extend(
        snapshot.unreadable.iter().map(|some| format!("{} could not be seen, as {}", some.ranks.phrase(), some.why)),
    );
    details.extend(advice_to_learn(step).filter(|_| code == Code::Deadlock && hang.graph.lacks_layout()));
    Some(Observation {
        nodes: hang.graph.odd_nodes(),
        details,
        waits: hang.graph.waits(),
        evidence: vec![hang.evidence(&assessment)],
        still_seconds: Some(snapshot.still_for() / SECOND).filter(|_| confidence > Confidence::Possible),
        ranks: hang.graph.odd,
        ..Observation::new(code, Role::Cause, confidence, summary)
    })
}

fn advice_to_learn(step: &Record) -> Option<String> {
    let program = &step.main_setup()?.program;
    // An interpreter's file does not tell which MPI it loads.
    let path = program.path.as_ref().filter(|_| program.script.is_none()).unwrap_or(&program.mpi.as_ref()?.library);
    let command = text::shell_line(&["mpi-check".into(), "learn".into(), path.clone()]);
    Some(format!("to see whom each rank waits for with this MPI, run once: {command}"))
}

struct Hang<'a> {
    snapshot: &'a Snapshot,
    graph: WaitGraph<'a>,
    is_training: bool,
    is_running: bool,
}

impl Hang<'_> {
    fn tense(&self, present: &'static str, past: &'static str) -> &'static str {
        if self.is_running { present } else { past }
    }

    fn deadlock(&self, confidence: Confidence) -> (Code, Confidence, String) {
        let (is, wait) = (self.tense("is", "was"), self.tense("wait", "waited"));
        if self.snapshot.groups.iter().all(StackGroup::is_initializing) {
            let place = if self.is_training { "to meet each other" } else { "in MPI_Init" };
            return (Code::StartUpHang, confidence, format!("all ranks {wait} {place}"));
        }
        let place = if self.is_training { "for each other" } else { "inside MPI" };
        let summary = match confidence {
            Confidence::Certain => {
                format!("it {is} deadlocked, and more time {}", self.tense("will not help", "would not have helped"))
            }
            Confidence::Likely => format!("all ranks {wait} {place}, so it {is} most likely deadlocked"),
            Confidence::Possible => format!("all ranks {wait} {place}, so it {is} perhaps deadlocked"),
        };
        (Code::Deadlock, confidence, summary)
    }

    fn straggler(&self, odd: &RankSet, confidence: Confidence) -> Option<(Code, Confidence, String)> {
        let (waiting, nodes) =
            (self.snapshot.ranks_where(StackGroup::is_stuck), hostlist::phrase(&self.graph.odd_nodes()));
        let wait = self.tense(if waiting.len() == 1 { "waits" } else { "wait" }, "waited");
        let others =
            format!("{} {wait} in {} for {} on {nodes}", waiting.phrase(), self.snapshot.usual_call()?, odd.phrase());
        let stopped = self.snapshot.ranks_where(|group| group.activity == Activity::Suspended);
        Some(match self.file_system() {
            _ if confidence == Confidence::Possible => (Code::Straggler, confidence, others),
            _ if !stopped.is_empty() => {
                let is = if stopped.len() == 1 { self.tense("is", "was") } else { self.tense("are", "were") };
                (Code::RankStopped, confidence, format!("{} {is} stopped by a signal, and {others}", stopped.phrase()))
            }
            Some(reason) => (Code::FileSystemHang, confidence, format!("{reason}, and {others}")),
            None => (Code::Straggler, confidence, others),
        })
    }

    /// `None` where no rank waits for it.
    fn file_system(&self) -> Option<String> {
        let waiting = self.snapshot.groups.iter().filter(|group| group.activity == Activity::InFileSystem);
        let path =
            waiting.map(|group| group.file.as_ref()).max()?.map(|path| format!(" for {}", text::printable(path)));
        Some(format!("the file system {} not answer{}", self.tense("does", "did"), path.unwrap_or_default()))
    }

    fn evidence(&self, assessment: &Assessment) -> Evidence {
        let waited = self.snapshot.groups.iter().filter(|group| group.is_stuck()).map(|group| group.still_for).min();
        let (source, what, time) = match waited.filter(|_| *assessment != Assessment::NoProgress) {
            Some(waited) if self.is_training => ("the ranks' stacks", "call", waited),
            Some(waited) => ("the ranks' stacks", "MPI call", waited),
            None => ("the ranks' counters", "rank", self.snapshot.still_for()),
        };
        let text = format!("no {what} got any further in {}", text::duration(Duration::from_micros(time)));
        Evidence { source: source.into(), text }
    }
}
