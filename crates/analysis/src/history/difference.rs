//! One thing that differs between two steps.

use serde::Serialize;

/// In the order in which they are told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Aspect {
    Mpi,
    Launch,
    Binary,
    Library,
    Module,
    Environment,
    Limit,
    Layout,
    Binding,
    Nodes,
    Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    pub aspect: Aspect,
    pub name: String,
    /// `None` where it was not set.
    pub before: Option<String>,
    pub after: Option<String>,
    /// Whether it could well break a program, and so belongs in a verdict.
    pub relevant: bool,
    pub summary: String,
}

/// Longer values would drown a sentence.
const LONGEST_VALUE: usize = 100;

impl Difference {
    /// `None` where they are equal.
    pub(super) fn of(aspect: Aspect, name: &str, before: Option<String>, after: Option<String>) -> Option<Difference> {
        let summary = match (&before, &after) {
            _ if before == after => return None,
            _ if before.iter().chain(&after).any(|value| value.len() > LONGEST_VALUE) => format!("{name} changed"),
            (Some(before), Some(after)) => format!("{name} was {before}, is now {after}"),
            (Some(before), None) => format!("{name} was {before}, is now unset"),
            (None, after) => format!("{name} is now set to {}", after.as_deref()?),
        };
        Some(Difference { aspect, name: name.to_owned(), before, after, relevant: true, summary })
    }

    /// For what may go unrecorded: not knowing is no change.
    pub(super) fn of_known(aspect: Aspect, name: &str, values: [Option<String>; 2]) -> Option<Difference> {
        let [before, after] = values;
        Difference::of(aspect, name, Some(before?), Some(after?))
    }

    pub(super) fn saying(self, summary: String) -> Difference {
        Difference { summary, ..self }
    }

    pub(super) fn minor(self) -> Difference {
        Difference { relevant: false, ..self }
    }
}
