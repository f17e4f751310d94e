//! One user's folder in the store, and the names within it.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use mpi_check_model::record::StepKey;

use crate::file::StoreError;

pub const LIVE: &str = "live";

/// Where the store is in a home folder, unless the site names a shared one.
const IN_HOME: &str = ".local/state/mpi-check";

#[derive(Clone, Debug)]
pub struct Store {
    pub(crate) folder: PathBuf,
    uid: u32,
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
    pub(crate) fn exists(&self) -> Result<bool, StoreError> {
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

    pub(crate) fn create(&self, inside: &Path) -> Result<(), StoreError> {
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
    pub(crate) fn refuse_links(&self, inside: &Path) -> Result<(), StoreError> {
        let link = inside.ancestors().take_while(|folder| *folder != self.folder).find(|folder| folder.is_symlink());
        link.map_or(Ok(()), |link| Err(StoreError::NotOwn(link.to_owned())))
    }

    pub(crate) fn finished_file(&self, key: &StepKey) -> PathBuf {
        self.folder.join(key.file_stem() + ".json")
    }

    pub(crate) fn live_folder(&self, key: &StepKey) -> PathBuf {
        self.folder.join(LIVE).join(key.file_stem())
    }
}
