//! Whether records can be kept. Nothing is created, so that root's visit leaves no folder behind.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use mpi_check_model::config::Config;
use mpi_check_monitor::user;
use rustix::fs::{Access, FsWord, Mode, access, statfs, statvfs};

use super::Check;
use super::Status::{Problem, Warning};
use super::Topic::Store;

const TMPFS: FsWord = libc::TMPFS_MAGIC as FsWord;

pub fn examine(config: &Config) -> Check {
    if let Some(fault) = config.store.as_deref().and_then(shared_fault) {
        return fault;
    }
    let store = match user::open_store(config, mpi_check_host::user::own_id()) {
        Ok(store) => store,
        Err(error) => return Store.found(Problem, format!("{error:#}"), "Set `store` in the config."),
    };
    let name = store.folder().display();
    if let Err(error) = store.live_steps() {
        return Store.found(Problem, error.to_string(), "Have root remove it; the next job makes a new one.");
    }
    let nearest = store.folder().ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("/"));
    if let Err(error) = access(nearest, Access::WRITE_OK | Access::EXEC_OK) {
        let summary = format!("your records cannot be kept in {name}: {}: {error}", nearest.display());
        // Root is squashed on shared storage, and runs no jobs.
        let status = if rustix::process::geteuid().is_root() { Warning } else { Problem };
        return Store.found(
            status,
            summary,
            "Set `store` in the config to a folder that all users and nodes can write.",
        );
    }
    if statvfs(nearest)
        .is_ok_and(|space| (space.f_blocks > 0 && space.f_bavail == 0) || (space.f_files > 0 && space.f_favail == 0))
    {
        return Store.found(Problem, format!("the file system of {name} is full"), "Free some space there.");
    }
    if statfs(nearest).is_ok_and(|system| system.f_type == TMPFS) || nearest.starts_with("/tmp") {
        let summary = format!("{name} seems to be on this host alone, where the nodes cannot write");
        return Store.found(Warning, summary, "Set `store` in the config to a folder that all hosts share.");
    }
    if let Some(staff) = &config.staff {
        let lacks_lists = rustix::fs::getxattr(nearest, "system.posix_acl_default", &mut [0u8; 0])
            == Err(rustix::io::Errno::OPNOTSUPP);
        let fault = match user::staff(config) {
            None if config.store.is_none() => {
                Some(("there is no shared `store`".to_owned(), "Set `store` in the config."))
            }
            None => Some(("there is no such group".to_owned(), "Correct `staff` in the config.")),
            Some(_) => lacks_lists
                .then(|| (format!("the file system of {name} has no POSIX ACLs"), "Have staff use `sudo mpi-check`.")),
        };
        if let Some((why, fix)) = fault {
            return Store.found(Warning, format!("the group {staff} cannot read users' records: {why}"), fix);
        }
    }
    let reach = if config.store.is_some() { "the whole site" } else { "your own jobs only" };
    Store.ok(format!("your records are kept in {name}; `stats` covers {reach}"))
}

fn shared_fault(root: &Path) -> Option<Check> {
    let name = root.display();
    let problem = |what: &str, fix: String| Some(Store.found(Problem, format!("the store {name} {what}"), fix));
    let open_up = format!("As root: chmod 1777 {name}");
    let metadata = match root.metadata() {
        Ok(metadata) if metadata.is_dir() => metadata,
        Ok(_) => return problem("is no folder", "Set `store` in the config to a folder.".into()),
        Err(error) => {
            return problem(&format!("cannot be used: {error}"), format!("As root: install -d -m 1777 {name}"));
        }
    };
    let is_shared = metadata.mode() & 0o022 != 0;
    if is_shared && metadata.mode() & Mode::SVTX.bits() == 0 {
        return problem("is not sticky, so users can move each other's records away", open_up);
    }
    // A site may make each user's folder itself.
    let has_users = || {
        let mut entries = root.read_dir().into_iter().flatten().flatten();
        entries.any(|entry| entry.metadata().is_ok_and(|entry| entry.uid() != 0))
    };
    match (is_shared, metadata.uid()) {
        (false, 0) if has_users() => Some(Store.found(
            Warning,
            format!("users cannot write to the store {name}, so `stats` gets no summaries"),
            open_up,
        )),
        (false, 0) => problem("can be written by root alone, so no user's job is recorded", open_up),
        (true, 1..) => {
            let summary = format!("the store {name} is not root's, so its owner can move everyone's records away");
            Some(Store.found(Warning, summary, format!("As root: chown root {name}")))
        }
        _ => None,
    }
}
