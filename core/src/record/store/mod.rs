//! One user's records on disk.
//!
//! ```text
//! STORE/UID/KEY.json                     a finished step
//! STORE/UID/live/KEY/WRITER.VERSION.json the parts of a step that runs, or whose supervisor was killed
//! STORE/UID/.pruned/                     empty; its time is that of the last expiry
//! ```
//!
//! Every file appears by a rename, so no reader sees half of one. A part gets a new name with each version: NFS
//! caches by name, and one listing then tells what has changed. There are no locks.

mod expire;
mod file;
mod live;

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub use expire::Pruned;
pub use file::StoreError;
pub use live::SUPERVISOR;

use super::{JobSpec, Step, StepKey};

const LIVE: &str = "live";

/// Where the store is in a home folder, unless the site names a shared one.
const IN_HOME: &str = ".local/state/mpi-check";

#[derive(Clone, Debug)]
pub struct Store {
    folder: PathBuf,
    uid: u32,
}

/// A step in the store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: StepKey,
    /// It is still in parts.
    pub live: bool,
}

impl Store {
    /// Touches no file.
    pub fn new(site_store: Option<&Path>, home: &Path, uid: u32) -> Store {
        let root = site_store.map_or_else(|| home.join(IN_HOME), Path::to_owned);
        Store { folder: root.join(uid.to_string()), uid }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Whether the user's folder exists. Anyone can make one of that name in a shared store, so it must be the user's
    /// own and no link; the store's sticky bit then keeps it so.
    fn exists(&self) -> Result<bool, StoreError> {
        let entry = match fs::symlink_metadata(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            entry => entry.map_err(StoreError::reading(&self.folder))?,
        };
        if !entry.is_dir() || entry.uid() != self.uid {
            return Err(StoreError::NotOwn(self.folder.clone()));
        }
        if entry.mode() & 0o077 != 0 {
            fs::set_permissions(&self.folder, PermissionsExt::from_mode(0o700))
                .map_err(StoreError::writing(&self.folder))?;
        }
        Ok(true)
    }

    fn create(&self, inside: &Path) -> Result<(), StoreError> {
        let create = |folder: &Path| {
            DirBuilder::new().recursive(true).mode(0o700).create(folder).map_err(StoreError::writing(folder))
        };
        if !self.exists()? {
            create(&self.folder)?;
            self.exists()?;
        }
        self.refuse_links(inside)?;
        create(inside)
    }

    /// Others may have planted links while the folder was open to them.
    fn refuse_links(&self, inside: &Path) -> Result<(), StoreError> {
        let link = inside.ancestors().take_while(|folder| *folder != self.folder).find(|folder| folder.is_symlink());
        link.map_or(Ok(()), |link| Err(StoreError::NotOwn(link.to_owned())))
    }

    fn finished_file(&self, key: &StepKey) -> PathBuf {
        self.folder.join(key.file_stem() + ".json")
    }

    fn live_folder(&self, key: &StepKey) -> PathBuf {
        self.folder.join(LIVE).join(key.file_stem())
    }

    /// Stores the whole step as one file, and removes its parts.
    pub fn finish(&self, parts_key: &StepKey, step: &Step) -> Result<(), StoreError> {
        self.create(&self.folder)?;
        file::write(&self.finished_file(&step.key), step)?;
        // Only the parts that went into it: a node that reports late is still read together with the rest.
        self.remove_parts(parts_key, step);
        Ok(())
    }

    pub fn is_finished(&self, key: &StepKey) -> bool {
        self.finished_file(key).exists()
    }

    /// Every step, the latest submitted first.
    pub fn entries(&self) -> Result<Vec<Entry>, StoreError> {
        if !self.exists()? {
            return Ok(Vec::new());
        }
        let finished = file::names(&self.folder)?;
        let keys = finished.iter().filter_map(|name| StepKey::from_file_stem(name.strip_suffix(".json")?));
        let mut entries: Vec<Entry> = keys.map(|key| Entry { key, live: false }).collect();
        entries.extend(self.live_steps()?.into_iter().map(|key| Entry { key, live: true }));
        entries.sort_unstable_by(|a, b| age_order(b).cmp(&age_order(a)));
        entries.dedup_by(|live, finished| live.key == finished.key);
        Ok(entries)
    }

    /// The steps of the latest job that has this name, oldest first; those of `cluster` if it has any.
    pub fn find(&self, spec: &JobSpec, cluster: Option<&str>) -> Result<Vec<StepKey>, StoreError> {
        let mut keys: Vec<StepKey> =
            self.entries()?.into_iter().map(|entry| entry.key).filter(|key| spec.names_job(key)).collect();
        let latest = keys.iter().find(|key| Some(key.cluster.as_str()) == cluster).or(keys.first()).cloned();
        let Some(latest) = latest else { return Ok(keys) };
        keys.retain(|key| key.cluster == latest.cluster && (key.submitted == latest.submitted || key.submitted == 0));
        keys.reverse();
        Ok(keys)
    }

    /// A step as far as it is recorded.
    pub fn load(&self, key: &StepKey) -> Result<Step, StoreError> {
        // Parts first: if they vanish meanwhile, the finished file is there by then.
        let parts = self.load_parts(key);
        let file = self.finished_file(key);
        match (file::read(&file)?, parts) {
            (Some(mut step), Ok(Some(late))) => {
                step.take_late_nodes(late);
                Ok(step)
            }
            (Some(step), _) => Ok(step),
            (None, parts) => parts?.ok_or_else(|| StoreError::reading(&file)(io::ErrorKind::NotFound.into())),
        }
    }
}

/// Numbers compare by length first. A finished step sorts after its late parts.
fn age_order(entry: &Entry) -> impl Ord {
    let key = &entry.key;
    (key.submitted, key.job.len(), &key.job, &key.cluster, key.restart, key.step.len(), &key.step, !entry.live)
}
