//! Finds the output of a job that only the accounting database remembers.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mpi_check_host::slurm::{Accounted, conf};

/// Clocks differ, and the last lines come after the end.
const SLACK_SECONDS: u64 = 300;
const MOST_NAMES: usize = 200_000;

/// By its pattern if that is known or still stands in its script, and else by its ID in a file's name.
pub fn find(job: &Accounted) -> Vec<PathBuf> {
    let directory = Path::new(&job.directory);
    let submitted: Vec<&str> = job.submit_line.split_whitespace().collect();
    let script =
        submitted.iter().skip(1).filter_map(|word| conf::read(&directory.join(word))).find(|it| it.starts_with("#!"));
    let directives = script.iter().flat_map(|text| text.lines()).filter_map(|line| line.strip_prefix("#SBATCH"));
    let directives: Vec<&str> = directives.flat_map(str::split_whitespace).collect();
    let usual = vec!["slurm-%j.out".to_owned(), "slurm-%A_%a.out".to_owned()];
    let files = |patterns: Vec<String>| {
        let globs = patterns.into_iter().map(|pattern| expand(&directory.join(pattern).to_string_lossy(), job));
        let mut files: Vec<PathBuf> =
            globs.filter_map(|pattern| glob::glob(&pattern).ok()).flatten().flatten().collect();
        files.retain(|file| is_of(file, job));
        files.dedup();
        files
    };
    let mut by_pattern =
        [job.outputs.clone(), named_in(&submitted), named_in(&directives), usual].into_iter().map(files);
    by_pattern.find(|files| !files.is_empty()).unwrap_or_else(|| by_id(directory, job))
}

/// The values of `--output` and `--error`.
fn named_in(words: &[&str]) -> Vec<String> {
    let value = |(at, word): (usize, &&str)| {
        let rest = ["--output", "--error", "-o", "-e"].iter().find_map(|option| word.strip_prefix(option))?;
        let value = if rest.is_empty() { words.get(at + 1)? } else { rest.trim_start_matches('=') };
        Some(value.trim_matches(['"', '\'']).to_owned())
    };
    words.iter().enumerate().filter_map(value).collect()
}

/// Slurm's pattern as one for `glob`.
fn expand(pattern: &str, job: &Accounted) -> String {
    let (array, task) = job.printed_id.split_once('_').unwrap_or((&job.id, "4294967294"));
    let (mut expanded, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once('%') {
        let mut letters = after.trim_start_matches(|c: char| c.is_ascii_digit()).chars();
        let width = after[..after.len() - letters.as_str().len()].parse().unwrap_or(0).min(10);
        expanded += &glob::Pattern::escape(before);
        expanded += &match letters.next() {
            Some('j' | 'J') => format!("{:0>width$}", job.id),
            Some('A') => format!("{array:0>width$}"),
            Some('a') => format!("{task:0>width$}"),
            Some('x') => glob::Pattern::escape(&job.name),
            Some('u') => glob::Pattern::escape(&job.user),
            Some('%') | None => "%".into(),
            _ => "?*".into(),
        };
        rest = letters.as_str();
    }
    expanded + &glob::Pattern::escape(rest)
}

fn lifetime(job: &Accounted) -> std::ops::Range<u64> {
    job.start.unwrap_or(0).saturating_sub(SLACK_SECONDS)..job.end.map_or(u64::MAX, |end| end + SLACK_SECONDS)
}

/// A later job may have written to a file of the same name.
fn is_of(file: &Path, job: &Accounted) -> bool {
    let is_named = file.file_name().is_some_and(|name| has_id(&name.to_string_lossy(), job));
    file.metadata().is_ok_and(|it| it.is_file() && (is_named || lifetime(job).contains(&it.mtime().cast_unsigned())))
}

fn has_id(name: &str, job: &Accounted) -> bool {
    let numbers =
        |text: &str| text.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect::<Vec<u64>>();
    let (found, printed) = (numbers(name), numbers(&job.printed_id));
    found.windows(printed.len().max(1)).any(|some| some == printed)
        || (job.id != job.printed_id.split('_').next().unwrap_or("") && found.contains(&job.id.parse().unwrap_or(0)))
}

/// In its folder and those just below. Of several files, the two that were written last.
fn by_id(directory: &Path, job: &Accounted) -> Vec<PathBuf> {
    let entries = |folder: &Path| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let all = entries(directory).flat_map(|path| entries(&path).chain([path]).collect::<Vec<_>>()).take(MOST_NAMES);
    let is_named = |path: &PathBuf| path.file_name().is_some_and(|name| has_id(&name.to_string_lossy(), job));
    let written = |path: PathBuf| Some((path.metadata().ok().filter(|it| it.is_file())?.mtime().cast_unsigned(), path));
    let mut found: Vec<_> =
        all.filter(is_named).filter_map(written).filter(|(time, _)| lifetime(job).contains(time)).collect();
    found.sort();
    found.into_iter().rev().take(2).map(|(_, path)| path).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_filled_in_as_slurm_does() {
        let job =
            Accounted { id: "121".into(), printed_id: "120_3".into(), name: "a*b".into(), ..Accounted::default() };
        assert_eq!(expand("%x-%j.%N/%A_%3a%%[", &job), "a[*]b-121.?*/120_003%[[]");
        assert_eq!(
            ["x-120_003.out", "121.log", "x-120_4.out", "1210"].map(|name| has_id(name, &job)),
            [true, true, false, false]
        );
    }
}
