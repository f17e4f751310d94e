//! A second MPI program in one task. The first has closed the task's only PMI-2 connection, so it dies without a word.

use super::signal::BROKEN_PIPE;
use crate::diagnose::{Confidence, Observation, Role};
use crate::launch::Basis;
use crate::record::{Exit, Step};

/// Only a suspicion, since a pipe such as `| head` ends a rank in the same way.
pub fn suspect(step: &Step) -> Option<Observation> {
    let ranks = step.ranks_where(|group| {
        let is_behind_script = step.setups.get(group.setup).is_some_and(|setup| setup.basis == Basis::Observed);
        is_behind_script
            && [Exit::Signal(BROKEN_PIPE), Exit::Code(128 + BROKEN_PIPE)].map(Some).contains(&group.fate.exit)
    });
    let summary = format!("{} hit a broken pipe, as a second MPI program in one task does under PMI-2", ranks.phrase());
    let is_likely = step.launch.pmi.as_deref() == Some("pmi2") && !ranks.is_empty();
    is_likely.then(|| Observation {
        ranks,
        ..Observation::new("pmi-used-twice", Role::Warning, Confidence::Likely, summary)
    })
}
