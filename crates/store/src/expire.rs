//! Expiry by age, size and number. It works from the oldest record on, so a run that is cut short has still helped.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use mpi_check_model::config::Config;
use mpi_check_model::logged::Logged;
use mpi_check_model::record::{Record, StepKey};
use serde::Serialize;

use crate::file::set_modified;
use crate::{LIVE, Store, StoreError, file};

const STAMP: &str = ".pruned";
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);
/// Parts of which nobody can tell whether their step still runs are kept at least this long.
const LONGEST_STEP: Duration = Duration::from_secs(90 * DAY.as_secs());

/// Counts of steps, and the space that they take on disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Pruned {
    pub removed: u64,
    pub removed_bytes: u64,
    /// Abandoned in parts, and now one file.
    pub merged: u64,
    pub kept: u64,
    pub kept_bytes: u64,
}

struct Pruning<'a> {
    store: &'a Store,
    config: &'a Config,
    dry_run: bool,
    pruned: Pruned,
}

impl Store {
    /// A day after the last time, or an hour after a try that was cut short.
    pub fn is_expiry_due(&self) -> bool {
        !fs::symlink_metadata(self.folder.join(STAMP)).is_ok_and(|stamp| age(&stamp) < DAY)
    }

    /// Whether the caller is the one to prune now.
    pub fn claim_expiry(&self) -> bool {
        self.is_expiry_due() && self.exists().unwrap_or(false) && self.stamp(SystemTime::now() - DAY + HOUR).is_ok()
    }

    fn stamp(&self, time: SystemTime) -> Result<(), StoreError> {
        let stamp = self.folder.join(STAMP);
        self.create(&stamp)?;
        set_modified(&stamp, time)
    }

    /// Touches only records and their parts, and no step for which `is_over` is false.
    pub fn prune(
        &self,
        config: &Config,
        dry_run: bool,
        is_over: impl Fn(&Record) -> bool,
    ) -> Result<Pruned, StoreError> {
        let mut pruning = Pruning { store: self, config, dry_run, pruned: Pruned::default() };
        if !self.exists()? {
            return Ok(pruning.pruned);
        }
        self.refuse_links(&self.folder.join(LIVE))?;
        for key in self.live_steps()? {
            pruning.settle(&key, &is_over)?;
        }
        pruning.expire()?;
        if !dry_run {
            self.remove_unfinished_writes();
            self.stamp(SystemTime::now())?;
        }
        Ok(pruning.pruned)
    }

    /// Those of writers that were killed before their rename.
    fn remove_unfinished_writes(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let stem = name.to_str().and_then(|name| name.strip_prefix('.')?.rsplit_once(".json."));
            let is_ours = stem.is_some_and(|(stem, _)| StepKey::from_file_stem(stem).is_some());
            if is_ours && entry.metadata().is_ok_and(|file| age(&file) > DAY) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

impl Pruning<'_> {
    fn is_expired(&self, entry: &Metadata) -> bool {
        self.config.keep.is_some_and(|keep| age(entry) > keep)
    }

    /// Merges or removes the parts of a step that nobody will finish.
    fn settle(&mut self, key: &StepKey, is_over: impl Fn(&Record) -> bool) -> Result<(), StoreError> {
        let folder = self.store.live_folder(key);
        let quiet = self.config.keep.map_or(HOUR, |keep| keep.min(HOUR));
        let Some(entry) = fs::symlink_metadata(&folder).ok().filter(|entry| entry.is_dir() && age(entry) > quiet)
        else {
            return Ok(());
        };
        let step = self.store.load(key).or_log("its parts are not merged");
        let is_abandoned = step.as_ref().is_some_and(is_over) || file::names(&folder)?.is_empty();
        if self.is_expired(&entry) && (is_abandoned || age(&entry) > LONGEST_STEP) {
            let parts = fs::read_dir(&folder).into_iter().flatten().flatten();
            self.pruned.removed_bytes +=
                parts.filter_map(|part| part.metadata().ok()).map(|part| size(&part)).sum::<u64>();
            self.pruned.removed += u64::from(!self.store.is_finished(key));
        } else if let Some(step) = step.filter(|_| is_abandoned) {
            self.pruned.merged += 1;
            if !self.dry_run {
                self.store.finish(key, &step)?;
                set_modified(
                    &self.store.finished_file(&step.header.key),
                    entry.modified().unwrap_or(SystemTime::now()),
                )?;
            }
        } else {
            return Ok(());
        }
        self.remove(&folder, |folder| fs::remove_dir_all(folder))
    }

    fn expire(&mut self) -> Result<(), StoreError> {
        let finished =
            self.store.entries()?.filter(|entry| !entry.live && self.store.earlier_holder(&entry.key).is_none());
        let files: Vec<PathBuf> = finished.map(|entry| self.store.finished_file(&entry.key)).collect();
        let mut kept = Vec::new();
        for (newer, path) in files.iter().enumerate().rev() {
            let Some(entry) = fs::symlink_metadata(path).ok().filter(|entry| !entry.is_dir()) else { continue };
            if self.is_expired(&entry) || newer >= self.config.max_records.max(1) {
                self.remove_record(path, size(&entry))?;
            } else {
                kept.push((path, size(&entry)));
            }
        }
        (self.pruned.kept, self.pruned.kept_bytes) = (kept.len() as u64, kept.iter().map(|(_, bytes)| bytes).sum());
        for (path, bytes) in kept {
            // The latest stays, however large: its verdict has just pointed to it.
            if self.pruned.kept == 1 || self.config.max_size.is_none_or(|most| self.pruned.kept_bytes <= most) {
                break;
            }
            self.remove_record(path, bytes)?;
            self.pruned.kept -= 1;
            self.pruned.kept_bytes -= bytes;
        }
        Ok(())
    }

    fn remove_record(&mut self, path: &Path, bytes: u64) -> Result<(), StoreError> {
        self.pruned.removed += 1;
        self.pruned.removed_bytes += bytes;
        self.remove(path, |path| fs::remove_file(path))
    }

    /// Another run may have been first.
    fn remove(&self, path: &Path, remove: fn(&Path) -> io::Result<()>) -> Result<(), StoreError> {
        match if self.dry_run { Ok(()) } else { remove(path) } {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(StoreError::Io { verb: "remove", path: path.to_owned(), error })
            }
            _ => Ok(()),
        }
    }
}

/// A time ahead of our clock counts as now.
fn age(entry: &Metadata) -> Duration {
    entry.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

/// As a quota counts it.
fn size(entry: &Metadata) -> u64 {
    entry.len().max(entry.blocks() * 512)
}
