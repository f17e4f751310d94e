//! The parts of steps that are not merged yet.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::{fs, mem};

use mpi_check_model::record::{Record, StepKey};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{LIVE, Store, StoreError, file};

/// The writer of the part that describes the launch.
pub const SUPERVISOR: &str = "supervisor";
/// Starts the name of a part that holds many nodes' accounts. No node's name starts so.
const GATHERED: &str = "+";
const NOTE: &str = ".note";

impl Store {
    /// Replaces what `writer` stored before. Its versions count from 1.
    pub fn write_part(&self, part: &Record, writer: &str, version: u32) -> Result<(), StoreError> {
        let folder = self.live_folder(&part.header.key);
        let path = |version: u32| folder.join(format!("{}.{version}.json", safe_name(writer)));
        self.create(&folder)?;
        // A folder without a part would stand for a step.
        file::write_record(&path(version), part).inspect_err(|_| drop(fs::remove_dir(&folder)))?;
        if version > 1 {
            // Readers take the latest version, so one that stays does no harm.
            let _ = fs::remove_file(path(version - 1));
        }
        Ok(())
    }

    /// Stores the parts of many writers, oldest first, as one file. A `source` numbers its batches upwards.
    pub fn write_gathered(&self, parts: Vec<(String, Record)>, source: &str, batch: u32) -> Result<(), StoreError> {
        let mut seen = HashSet::new();
        let latest = parts.into_iter().rev().filter(|(writer, _)| seen.insert(writer.clone()));
        let signed = latest.map(|(writer, mut part)| {
            part.nodes.iter_mut().for_each(|node| node.writer = safe_name(&writer));
            part
        });
        let joined = signed.reduce(|mut joined, part| {
            joined.merge(part);
            joined
        });
        joined.map_or(Ok(()), |joined| self.write_part(&joined, &format!("{GATHERED}{source}-{batch:010}"), 1))
    }

    pub fn live_steps(&self) -> Result<Vec<StepKey>, StoreError> {
        let names = if self.exists()? { file::names(&self.folder.join(LIVE))? } else { Vec::new() };
        Ok(names.iter().filter_map(|name| StepKey::from_file_stem(name)).collect())
    }

    /// The names of a step's current parts. They change whenever a part does.
    pub fn part_names(&self, key: &StepKey) -> Result<Vec<String>, StoreError> {
        // Opening the parent makes NFS forget that it once did not find the step's folder.
        if !self.exists()? || fs::File::open(self.folder.join(LIVE)).is_err() {
            return Ok(Vec::new());
        }
        let mut latest: BTreeMap<&str, (u32, &String)> = BTreeMap::new();
        let names = file::names(&self.live_folder(key))?;
        for name in &names {
            let Some((writer, version)) = name.strip_suffix(".json").and_then(|stem| stem.rsplit_once('.')) else {
                continue;
            };
            let candidate = (version.parse().unwrap_or(0), name);
            latest.entry(writer).and_modify(|known| *known = candidate.max(*known)).or_insert(candidate);
        }
        Ok(latest.into_values().map(|(_, name)| name.clone()).collect())
    }

    /// The parts, merged. `None` if there are none.
    pub fn load_parts(&self, key: &StepKey) -> Result<Option<Record>, StoreError> {
        self.merge_parts(key, None)
    }

    /// The same, with the supervisor's part as its caller has it, which may be newer than the stored one.
    pub fn merge_parts(&self, key: &StepKey, supervisors: Option<Record>) -> Result<Option<Record>, StoreError> {
        const TRIES: usize = 3;
        let folder = self.live_folder(key);
        let mut done: HashSet<String> = supervisors.iter().map(|_| SUPERVISOR.to_owned()).collect();
        let mut merged = supervisors;
        // A part that is replaced between the listing and the reading is found by listing again.
        for _ in 0..TRIES {
            let mut missed = false;
            let mut names = self.part_names(key)?;
            // The first account of a node counts. One that writes for itself has given up sending.
            names.sort_by_key(|name| name.starts_with(GATHERED).then(|| Reverse(name.clone())));
            for name in names {
                let writer = name.rsplitn(3, '.').last().unwrap_or_default().to_owned();
                if done.contains(&writer) {
                    continue;
                }
                let Some(mut part) = file::read(&folder.join(&name))? else {
                    missed = true;
                    continue;
                };
                done.insert(writer);
                part.nodes.retain_mut(|node| node.writer.is_empty() || done.insert(mem::take(&mut node.writer)));
                part.parts = vec![name];
                match &mut merged {
                    Some(step) => step.merge(part),
                    None => merged = Some(part),
                }
            }
            if !missed {
                break;
            }
        }
        merged
            .iter_mut()
            .for_each(|step| step.nodes.sort_by_key(|node| node.groups.first().map(|group| group.ranks.first())));
        Ok(merged)
    }

    /// Leaves a note for those who watch a step's folder, such as a request to its watchers or a reply.
    pub fn post(&self, key: &StepKey, name: &str, content: &impl Serialize) -> Result<(), StoreError> {
        file::write(&self.live_folder(key).join(format!("{name}{NOTE}")), content)
    }

    /// The names of the notes. `None` where the step has no parts, as after it was merged.
    pub fn notes(&self, key: &StepKey) -> Result<Option<Vec<String>>, StoreError> {
        let names = file::names(&self.live_folder(key))?;
        let notes = names.iter().filter_map(|name| Some(name.strip_suffix(NOTE)?.to_owned()));
        Ok((!names.is_empty()).then(|| notes.collect()))
    }

    /// Reads a note and removes it.
    pub fn take_note<T: DeserializeOwned>(&self, key: &StepKey, name: &str) -> Option<T> {
        let path = self.live_folder(key).join(format!("{name}{NOTE}"));
        let bytes = file::bytes(&path).ok()??;
        fs::remove_file(path).ok()?;
        serde_json::from_slice(&bytes).ok()
    }

    pub(super) fn remove_parts(&self, key: &StepKey, step: &Record) {
        // What cannot be removed now expires later.
        let folder = self.live_folder(key);
        let notes = file::names(&folder)
            .unwrap_or_default()
            .into_iter()
            .filter(|name| name.ends_with(NOTE) || name.starts_with(SUPERVISOR));
        step.parts.iter().cloned().chain(notes).for_each(|name| drop(fs::remove_file(folder.join(name))));
        let _ = fs::remove_dir(folder);
    }
}

fn safe_name(writer: &str) -> String {
    writer.replace('/', "-")
}
