//! Finds the core file that a crash left, or says why there is none.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use mpi_check_model::text::{file_name, size};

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

/// The file, or a sentence on why there is none and how to get one. Where the pattern has no `%p`, ranks overwrite
/// each other's file: compare [`super::Crash::pid`].
pub fn find_core(search: &CoreSearch) -> Result<PathBuf, String> {
    const OR_TRACE: &str = "run again with --mpi-check=warn,trace";
    let pattern = search.pattern.trim();
    if let Some(handler) = pattern.strip_prefix(['|', '@']) {
        let handler = handler.split_whitespace().next().unwrap_or_default();
        return Err(if handler.contains("systemd") {
            format!("the node hands core files to systemd: try `coredumpctl info {}` there, or {OR_TRACE}", search.pid)
        } else {
            format!("the node hands core files to {handler}: ask your admins for it, or {OR_TRACE}")
        });
    }
    if let Some(limit) = search.limit.filter(|&limit| limit < 4096) {
        let limit = if limit == 0 { "0".to_owned() } else { size(limit) };
        return Err(format!(
            "no core file was written, as their size is limited to {limit}: put `ulimit -c unlimited` before the launch, or {OR_TRACE}"
        ));
    }
    if pattern.is_empty() || pattern.starts_with("/dev/null") {
        return Err(format!("core files are turned off on the node: {OR_TRACE}"));
    }
    let wanted = search.directory.join(expand(pattern, search));
    // kernel.core_uses_pid adds this to a pattern without %p.
    let with_pid = PathBuf::from(format!("{}.{}", wanted.display(), search.pid));
    let written =
        |path: &PathBuf| path.metadata().ok().filter(|file| file.is_file() && file.len() > 0)?.modified().ok();
    let newest = |wanted: &Path| {
        let files = matching(wanted).into_iter().filter_map(|path| Some((written(&path)?, path)));
        files.filter(|(written, _)| *written + CLOCK_SKEW >= search.started).max().map(|(_, path)| path)
    };
    newest(&with_pid).or_else(|| newest(&wanted)).ok_or_else(|| {
        let wanted = wanted.display().to_string().replace(ANYTHING, "*");
        format!("there is no core file at {wanted}: see that the folder is writable and has room, or {OR_TRACE}")
    })
}

/// Stands for what we cannot know, such as the time of the crash. No file name holds it.
const ANYTHING: char = '\0';

fn expand(pattern: &str, search: &CoreSearch) -> String {
    let program = file_name(search.executable);
    let (mut name, mut letters) = (String::new(), pattern.chars());
    while let Some(letter) = letters.next() {
        match (letter == '%').then(|| letters.next()) {
            None | Some(Some('%')) => name.push(letter),
            Some(Some('p')) => name += &search.pid.to_string(),
            // The thread's name, which a program may have changed. With a process ID to go by it is not needed.
            Some(Some('e')) if !pattern.contains("%p") => name.extend(program.chars().take(15)),
            Some(Some('f')) => name += program,
            Some(_) => name.push(ANYTHING),
        }
    }
    name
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
    fn patterns_are_followed_and_absences_explained() {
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
            assert_eq!(find_core(&CoreSearch { pattern, ..search }), Ok(folder.path().join(file)));
        }
        for (search, reason) in [
            (CoreSearch { limit: Some(0), ..search }, "ulimit -c unlimited"),
            (CoreSearch { pattern: "|/usr/lib/systemd/systemd-coredump %P", ..search }, "coredumpctl info 42"),
            (CoreSearch { pattern: "dump.%t", ..search }, "/dump.*:"),
            (CoreSearch { started: started + 2 * CLOCK_SKEW, ..search }, "there is no core file"),
        ] {
            assert!(find_core(&search).is_err_and(|why| why.contains(reason)), "{reason}");
        }
    }
}
