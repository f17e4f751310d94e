//! Finds a launch's outputs, logs and input, and gives the follower what is new in them.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use mpi_check_analysis::applications::Applications;
use mpi_check_analysis::follow::{Follower, Origin, SourceId, read_input, restart_patterns};
use mpi_check_host::growing_file::{GrowingFile, Piece, small_text, written};
use mpi_check_host::process::threads::own_cpu_time;
use mpi_check_model::config::Config;
use mpi_check_model::logged::Logged;
use mpi_check_model::record::{Record, last_lines};
use mpi_check_protocol::{Micros, SECOND, Stream, TAIL_BYTES, now};

use super::claim::Claims;
use super::sources::Sources;
use crate::channel::RankOutput;
use crate::session::input::Reading;
use crate::session::own_logs::paths_named;

/// The bytes that may be read of each file at once, and how many that grows back by in a second.
const CREDIT: (u64, u64) = (512 << 10, 1 << 10);
/// A longer pause is there to save CPU time, and must not make the next reading larger.
const LONGEST_GROWTH: Micros = 10 * SECOND;
const LARGEST_INPUT: u64 = 256 << 10;
const MOST_FILES: usize = 8;
/// Of the tails that come between two readings.
const MOST_TAILS: usize = 8;
const LONGEST_TAIL: usize = 4 * TAIL_BYTES;
const INPUT_AGE: Micros = 60 * SECOND;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// Only notes where the files end.
    Start,
    /// Leaves less to do for the next reading, which tells what both have found.
    Ahead,
    Running,
    End,
    CutShort,
}

/// What the session has learned since the last reading.
#[derive(Default)]
pub struct News {
    /// As the launch line has it, and as rank 0 was seen to run.
    planned: Option<Command>,
    seen: Option<Command>,
    files: Vec<(PathBuf, u64)>,
    /// With its stream's name and when it was written.
    tails: Vec<(&'static str, String, Micros)>,
}

#[derive(Clone, Default, PartialEq)]
struct Command {
    program: String,
    arguments: Vec<String>,
    directory: PathBuf,
}

pub struct OutputReader {
    sources: Sources,
    started: Micros,
    config: Config,
    claims: Claims,
    /// Made once a node reports, which none does of a step that is not recorded.
    state: Option<State>,
}

struct State {
    applications: Arc<Applications>,
    follower: Follower<Arc<Applications>>,
    command: Command,
    is_command_seen: bool,
    /// When the input was read, and for which application.
    input_read: Option<(Micros, Option<String>)>,
    files: Vec<Watched>,
    streams: HashMap<&'static str, SourceId>,
    last_reading: Micros,
}

struct Watched {
    file: GrowingFile,
    source: SourceId,
    credit: u64,
}

impl News {
    pub fn add_launch(&mut self, record: &Record) {
        self.planned = Some(Command {
            program: record.main_setup().map(|setup| setup.program.name.clone()).unwrap_or_default(),
            arguments: record.header.launch.line.clone(),
            directory: record.main_setup().map(|setup| PathBuf::from(&setup.directory)).unwrap_or_default(),
        });
    }

    pub fn add_rank_output(&mut self, RankOutput { command, directory, files, tails }: RankOutput) {
        if let Some((program, directory)) = command.first().cloned().zip(directory) {
            self.seen = Some(Command { program, arguments: command, directory: directory.into() });
        }
        self.files = files.into_iter().map(|file| (file.path, file.from)).collect();
        tails.iter().for_each(|(stream, tail, age)| self.add_tail(true, *stream, tail, now().saturating_sub(*age)));
    }

    pub fn add_tail(&mut self, is_of_rank: bool, stream: Stream, tail: &str, at: Micros) {
        let names = [["the launcher's stdout", "the launcher's stderr"], ["stdout of rank 0", "stderr of rank 0"]];
        let name = names[usize::from(is_of_rank)][usize::from(stream == Stream::Stderr)];
        if self.tails.len() == MOST_TAILS {
            self.tails.remove(self.tails.iter().position(|(other, ..)| *other == name).unwrap_or(0));
        }
        // A progress bar has no newlines.
        let whole_lines = Some(last_lines(tail, LONGEST_TAIL)).filter(|lines| !lines.is_empty());
        let start = (tail.len().saturating_sub(LONGEST_TAIL)..tail.len()).find(|&at| tail.is_char_boundary(at));
        self.tails.extend(whole_lines.or(start.map(|at| &tail[at..])).map(|tail| (name, tail.to_owned(), at)));
    }
}

/// The built-in ones are shared, so that a script's launches compile each pattern once.
fn applications(config: &Config) -> Arc<Applications> {
    static BUILT_IN: LazyLock<Arc<Applications>> =
        LazyLock::new(|| Applications::load(&Config::default()).unwrap_or_default().into());
    let of_site = config.knowledge.as_ref().and_then(|_| Applications::load(config).or_log("the site's are left out"));
    of_site.map_or_else(|| Arc::clone(&BUILT_IN), Arc::new)
}

impl OutputReader {
    pub fn new(sources: Sources, started: Micros, config: &Config, claims: Claims) -> OutputReader {
        OutputReader { sources, started, config: config.clone(), claims, state: None }
    }

    pub fn read(&mut self, news: News, occasion: Occasion) -> Option<Reading> {
        for (path, from) in &mut self.sources.outputs {
            from.get_or_insert_with(|| fs::metadata(path).map_or(0, |file| file.len()));
        }
        if occasion == Occasion::Start {
            return None;
        }
        let (started, began, cpu_time) = (self.started, now(), own_cpu_time());
        let state = self.state.get_or_insert_with(|| State::new(applications(&self.config), started));
        let mut words = news.planned.iter().flat_map(|launch| &launch.arguments);
        self.sources.is_signalled |= words.any(|word| word.starts_with("--signal"));
        state.take_command(news.planned, news.seen);
        let outputs = self.sources.outputs.iter().map(|(path, from)| (path.clone(), from.unwrap_or(0)));
        outputs.chain(news.files).for_each(|(path, from)| state.watch(path, from, Origin::OutputFile));
        state.read_input(self.sources.stdin.as_deref());
        state.find_logs(started);
        // A clock that is off cannot put a write outside the time since the last reading.
        let since = state.last_reading.min(began);
        let seconds = |time: Micros| (time.saturating_sub(started) / 1000) as f64 / 1000.0;
        state.read_files(&self.claims, began - since, &|time| seconds(time.min(now()).max(since)));
        news.tails.iter().for_each(|(name, tail, at)| state.read_tail(name, tail, seconds(*at)));
        state.last_reading = began;
        match occasion {
            Occasion::Start | Occasion::Ahead => return None,
            Occasion::Running => {}
            Occasion::End | Occasion::CutShort => state.follower.finish(),
        }
        let mut followed = state.follower.followed(seconds(now()));
        followed.stops_after = self.sources.is_signalled.then_some(0.0).or(followed.stops_after);
        followed.restart_file = (occasion == Occasion::CutShort).then(|| state.restart_file(started)).flatten();
        Some(Reading { followed, applications: Arc::clone(&state.applications), cost: own_cpu_time() - cpu_time })
    }
}

impl State {
    fn new(applications: Arc<Applications>, started: Micros) -> State {
        State {
            follower: Follower::new(Arc::clone(&applications)),
            applications,
            command: Command::default(),
            is_command_seen: false,
            input_read: None,
            files: Vec::new(),
            streams: HashMap::new(),
            last_reading: started,
        }
    }

    fn take_command(&mut self, planned: Option<Command>, seen: Option<Command>) {
        self.is_command_seen |= seen.is_some();
        let Some(command) = seen.or(planned.filter(|_| !self.is_command_seen)) else { return };
        if command != self.command {
            self.follower.recognise(&command.program);
            (self.command, self.input_read) = (command, None);
        }
    }

    fn watch(&mut self, path: PathBuf, from: u64, origin: Origin) {
        if self.files.len() < MOST_FILES && self.files.iter().all(|known| known.file.path != path) {
            let source = self.follower.add_source(&path.file_name().unwrap_or_default().to_string_lossy(), origin);
            self.files.push(Watched { file: GrowingFile::new(path, from), source, credit: CREDIT.0 });
        }
    }

    fn read_input(&mut self, stdin: Option<&Path>) {
        let (application, Command { arguments, directory, .. }) = (self.follower.application(), &self.command);
        let name = application.map(|known| known.name.clone());
        let is_old = |at: Micros| self.follower.input().is_reread && now().saturating_sub(at) > INPUT_AGE;
        if self.input_read.as_ref().is_none_or(|(at, read_for)| *read_for != name || is_old(*at)) {
            let read = |path: &Path| small_text(&directory.join(path), LARGEST_INPUT);
            let input = read_input(application, arguments, stdin, &read);
            self.follower.set_input(input);
            self.input_read = Some((now(), name));
        }
    }

    /// A log counts once it has been written during the launch. Those that an option names replace the usual ones.
    fn find_logs(&mut self, started: Micros) {
        let Some(application) = self.follower.application().filter(|known| known.follows_logs()) else { return };
        let Command { arguments, directory, .. } = &self.command;
        let is_fresh = |path: &PathBuf| fs::metadata(path).is_ok_and(|file| written(&file) >= started);
        let paths = |names: &[String]| -> Vec<PathBuf> {
            names.iter().filter(|name| !name.contains('*')).map(|name| directory.join(name)).collect()
        };
        let named = paths(&application.named_logs(arguments));
        let usual = if named.iter().any(|path| path.exists()) { Vec::new() } else { paths(application.usual_logs()) };
        let mut logs = [named, usual, paths(&self.follower.input().logs)].concat();
        logs.retain(|path| self.files.iter().all(|known| known.file.path != *path) && is_fresh(path));
        logs.into_iter().for_each(|path| self.watch(path, 0, Origin::OwnLog));
    }

    fn read_files(&mut self, claims: &Claims, elapsed: Micros, seconds: &dyn Fn(Micros) -> f64) {
        for Watched { file, source, credit } in &mut self.files {
            if claims.is_shared(&file.path) {
                self.follower.discard(*source);
                continue;
            }
            *credit = CREDIT.0.min(*credit + CREDIT.1 * elapsed.min(LONGEST_GROWTH) / SECOND);
            for piece in file.read(credit).or_log("a file is not followed").unwrap_or_default() {
                match piece {
                    Piece::Start(lines) => self.follower.start_at(*source, lines),
                    Piece::Gap => self.follower.skip(*source),
                    Piece::Bytes(bytes, at) => self.follower.feed(*source, &bytes, at.map(seconds)),
                }
            }
        }
    }

    fn read_tail(&mut self, name: &'static str, tail: &str, at: f64) {
        let source = *self.streams.entry(name).or_insert_with(|| {
            let source = self.follower.add_source(name, Origin::Tails);
            // A tail that is full has lost the stream's start.
            if tail.len() > TAIL_BYTES / 8 * 7 {
                self.follower.skip(source);
            }
            source
        });
        self.follower.feed_tail(source, tail.as_bytes(), Some(at));
    }

    fn restart_file(&self, started: Micros) -> Option<String> {
        let (folder, patterns) =
            (&self.command.directory, restart_patterns(self.follower.application(), self.follower.input()));
        let paths = patterns.iter().flat_map(|pattern| {
            let (inner, name) = pattern.rsplit_once('/').unwrap_or(("", pattern));
            paths_named(&folder.join(inner), name)
        });
        let dated = paths.filter_map(|path| Some((written(&fs::metadata(&path).ok()?), path)));
        let (_, newest) = dated.filter(|(time, _)| *time >= started).max()?;
        Some(newest.strip_prefix(folder).unwrap_or(&newest).to_string_lossy().into_owned())
    }
}
