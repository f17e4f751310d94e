//! Where a user's records are.

use anyhow::Context;
use mpi_check_model::config::Config;
use mpi_check_store::{Journal, Store};

/// The default store is in the home that the password database names: `HOME` differs between jobs and shells.
pub fn open_store(config: &Config, uid: u32) -> anyhow::Result<Store> {
    let account = config.store.is_none().then(|| mpi_check_host::user::account(uid)).transpose();
    let home = account.context("cannot find the folder of records")?.map(|account| account.home);
    Ok(Store::new(config.store.as_deref(), &home.unwrap_or_default(), uid))
}

/// The summaries, which lie beside the users' folders.
pub fn journal(store: &Store, config: &Config) -> Journal {
    Journal::new(store.folder().parent().unwrap_or(store.folder()), config.keep_summaries)
}
