//! The knowledge and logic of mpi-check. Data flows one way: [`inspect`] → [`launch`] → record → [`diagnose`],
//! with [`logs`] as a second source for the last.
#![forbid(unsafe_code)]

pub mod config;
pub mod diagnose;
pub mod history;
pub mod hostlist;
pub mod inspect;
mod knowledge;
pub mod launch;
pub mod logs;
pub mod rankset;
pub mod record;
pub mod redact;
pub mod stacks;
pub mod stats;
pub mod text;

/// A process's environment variables. Bytes that are not UTF-8 are replaced.
pub type Environment = std::collections::BTreeMap<String, String>;

/// For serde: records leave out what is empty.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
