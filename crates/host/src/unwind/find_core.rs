//! Finds the core file that a crash left.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use mpi_check_model::record::{ANYTHING, core_name};

/// A file server's clock may be behind the node's.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// What is known of the process that crashed.
#[derive(Clone, Copy, Debug)]
pub struct CoreSearch<'a> {
    pub pid: u32,
    /// Its working directory.
    pub directory: &'a Path,
    /// The program's name or path.
    pub executable: &'a str,
    /// `ulimit -c` in bytes. `None` is unlimited.
    pub limit: Option<u64>,
    /// The node's `/proc/sys/kernel/core_pattern`.
    pub pattern: &'a str,
    /// Older files are another run's.
    pub started: SystemTime,
}

/// Where the pattern has no `%p`, ranks overwrite each other's file: compare [`super::Crash::pid`].
pub fn find_core(search: &CoreSearch) -> Option<PathBuf> {
    if search.pattern.starts_with(['|', '@']) || search.limit == Some(0) {
        return None;
    }
    let wanted = search.directory.join(core_name(search.pattern, search.pid, search.executable));
    // kernel.core_uses_pid adds this to a pattern without %p.
    let with_pid = PathBuf::from(format!("{}.{}", wanted.display(), search.pid));
    let written =
        |path: &PathBuf| path.metadata().ok().filter(|file| file.is_file() && file.len() > 0)?.modified().ok();
    let newest = |wanted: &Path| {
        let files = matching(wanted).into_iter().filter_map(|path| Some((written(&path)?, path)));
        files.filter(|(written, _)| *written + CLOCK_SKEW >= search.started).max().map(|(_, path)| path)
    };
    newest(&with_pid).or_else(|| newest(&wanted))
}

fn matching(wanted: &Path) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::new()];
    for part in wanted {
        let text = part.to_string_lossy();
        if !text.contains(ANYTHING) {
            paths.iter_mut().for_each(|path| path.push(part));
            continue;
        }
        let entries = paths.iter().filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
        paths = entries.filter(|entry| fits(&text, &entry.file_name().to_string_lossy())).map(|e| e.path()).collect();
    }
    paths
}

fn fits(wanted: &str, name: &str) -> bool {
    let Some((start, rest)) = wanted.split_once(ANYTHING) else { return wanted == name };
    let (middle, end) = rest.rsplit_once(ANYTHING).unwrap_or(("", rest));
    let inside = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
    middle.split(ANYTHING).fold(inside, |rest, piece| Some(rest?.split_once(piece)?.1)).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_followed() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("n1")).unwrap();
        for name in ["core", "core.42", "core.421", "n1/core-worker-42-1700", "n1/core-solver-421-1700", "solver.core"]
        {
            fs::write(folder.path().join(name), "x").unwrap();
        }
        let started = SystemTime::now();
        let search = CoreSearch {
            pid: 42,
            directory: folder.path(),
            executable: "./solver",
            limit: None,
            pattern: "core\n",
            started,
        };
        for (pattern, file) in
            [("core\n", "core.42"), ("%h/core-%e-%p-%t", "n1/core-worker-42-1700"), ("%e.core", "solver.core")]
        {
            assert_eq!(find_core(&CoreSearch { pattern, ..search }), Some(folder.path().join(file)));
        }
        assert_eq!(find_core(&CoreSearch { limit: Some(0), ..search }), None);
        assert_eq!(find_core(&CoreSearch { started: started + 2 * CLOCK_SKEW, ..search }), None);
    }
}
