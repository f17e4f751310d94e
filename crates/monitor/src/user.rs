//! The user whom we run as.

use mpi_check_model::config::Config;
use mpi_check_store::{Journal, Store};
use nix::unistd::{Uid, User};

pub fn account() -> Option<User> {
    User::from_uid(Uid::current()).ok().flatten()
}

/// The default store is in the home that the password database names: `HOME` differs between jobs and shells.
pub fn store(config: &Config) -> Store {
    let home = if config.store.is_some() { None } else { account().map(|user| user.dir) };
    Store::new(config.store.as_deref(), &home.unwrap_or_else(|| "/nonexistent".into()), Uid::current().as_raw())
}

/// The summaries, which lie beside the users' folders.
pub fn journal(store: &Store, config: &Config) -> Journal {
    Journal::new(store.folder().parent().unwrap_or(store.folder()), config.keep_summaries)
}
