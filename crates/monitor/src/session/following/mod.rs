//! Has the launch's output read from time to time, and warns of what it shows.
//!
//! Each reading is done by a thread of its own, since a file system may freeze. None starts while another is out.

mod claim;
mod reader;
mod sources;

use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, thread};

use claim::Claims;
use mpi_check_analysis::applications::Applications;
use mpi_check_analysis::follow::{self, Warning};
use mpi_check_model::code::Code;
use mpi_check_model::followed::Followed;
use mpi_check_model::logged::Logged;
use mpi_check_model::record::{Header, Record};
use mpi_check_protocol::{Stream, now};
use reader::{News, Occasion, OutputReader};
pub use sources::Sources;

use super::asker::Asker;
use super::input::{Input, Reading};
use super::setting::Setting;
use crate::channel::{FromSession, RankOutput};

/// Output is read often while a launch is young, and ever more rarely, within these bounds.
const INTERVALS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));
/// From this age on, a reading is followed by a pause of so many times its CPU time, up to this long.
const RATION: (Duration, u32, Duration) = (Duration::from_secs(120), 10_000, Duration::from_secs(60));
/// A reading that takes longer is not waited for.
const PATIENCE: Duration = Duration::from_secs(2);
/// What was read is stored for a command that cannot reach the session: at this age, and then at least this often.
const STORING: (Duration, Duration) = (Duration::from_secs(20), Duration::from_secs(900));
const LIMIT_AGE: Duration = Duration::from_secs(30);

pub struct Following {
    /// `None` where output is not captured.
    reader: Option<Arc<Mutex<OutputReader>>>,
    claims: Claims,
    inputs: Sender<Input>,
    started: Instant,
    news: News,
    pub due: Option<Instant>,
    /// When the reading began that is still out.
    out_since: Option<Instant>,
    store_due: Duration,
    /// Commands that wait for the next reading.
    askers: Vec<Asker>,
    applications: Option<Arc<Applications>>,
    /// The header, the setups and the last reading of the whole record, which for a huge step takes long to put together.
    outline: Record,
    limit_asked: Option<Instant>,
}

impl Following {
    pub fn new(sources: Sources, planned: &Record, setting: &Setting, inputs: Sender<Input>) -> Following {
        // A process of the job must stay killable, so it touches no file.
        let is_wanted = setting.config.capture && setting.may_use_store;
        let (claims, must_mark) = (Claims::default(), sources.outputs.iter().any(|(_, from)| from.is_none()));
        let reader =
            is_wanted.then(|| OutputReader::new(sources, planned.header.started, &setting.config, claims.clone()));
        let mut following = Following {
            reader: reader.map(|reader| Arc::new(Mutex::new(reader))),
            claims,
            inputs,
            started: Instant::now(),
            news: News::default(),
            due: is_wanted.then(|| Instant::now() + INTERVALS.0),
            out_since: None,
            store_due: STORING.0,
            askers: Vec::new(),
            applications: None,
            outline: planned.clone(),
            limit_asked: None,
        };
        if must_mark {
            following.start(Occasion::Start);
        }
        following
    }

    pub fn take_rank_output(&mut self, output: RankOutput) {
        self.news.add_rank_output(output);
    }

    pub fn take_launcher_output(&mut self, stream: Stream, tail: &str) {
        self.news.add_tail(false, stream, tail, now());
    }

    fn start(&mut self, occasion: Occasion) {
        let Some(reader) = self.reader.clone().filter(|_| self.out_since.is_none()) else { return };
        self.news.add_launch(&self.outline);
        let (news, inputs) = (mem::take(&mut self.news), self.inputs.clone());
        let read = move || {
            let reading = reader.lock().unwrap_or_else(PoisonError::into_inner).read(news, occasion);
            drop(inputs.send(Input::Followed(reading.map(Box::new))));
        };
        let started = thread::Builder::new().name("follower".into()).spawn(read).or_log("the output is not read");
        self.out_since = started.map(|_| Instant::now());
    }

    /// Takes note of what the nodes have seen of the launch.
    pub fn describe(&mut self, record: &Record) {
        self.outline.header.clone_from(&record.header);
        self.outline.setups.clone_from(&record.setups);
    }

    /// The first reading compiles patterns, which the end of a brief step would otherwise have to wait for.
    pub fn read_ahead(&mut self) {
        self.start(Occasion::Ahead);
    }

    pub fn has_read(&self) -> bool {
        self.applications.is_some()
    }

    /// A step that is not recorded is not read.
    pub fn read(&mut self, is_recorded: bool) {
        self.due = self.due.map(|_| Instant::now() + (self.started.elapsed() / 20).clamp(INTERVALS.0, INTERVALS.1));
        if is_recorded {
            self.start(Occasion::Running);
        }
        match self.awaited_until() {
            Some(until) if !self.askers.is_empty() => self.due = Some(until),
            Some(_) => {}
            None => self.answer(),
        }
    }

    /// To be called once no other reading is out.
    pub fn read_last(&mut self, has_ended_well: bool) {
        self.start(if has_ended_well { Occasion::End } else { Occasion::CutShort });
    }

    /// The next launch of the script may write to the same files.
    pub fn release_files(&self) {
        self.claims.release();
    }

    /// Until when the reading that is out is worth waiting for.
    pub fn awaited_until(&self) -> Option<Instant> {
        self.out_since.map(|since| since + PATIENCE).filter(|&until| Instant::now() < until)
    }

    /// `planned` is the session's own part of the record.
    pub fn add_asker(&mut self, command: Asker, planned: &Record) {
        self.askers.push(command);
        self.update_outline(planned);
        self.read(true);
    }

    fn update_outline(&mut self, planned: &Record) {
        self.outline.followed.clone_from(&planned.followed);
        self.outline.header.time_limit = planned.header.time_limit;
        self.outline.header.time_limit_seconds = planned.header.time_limit_seconds;
    }

    fn answer(&mut self) {
        for command in self.askers.drain(..) {
            let Header { time_limit, time_limit_seconds, .. } = self.outline.header;
            let mut followed = self.outline.followed.clone().map(Box::new);
            followed.iter_mut().for_each(|followed| followed.mask_secrets());
            command.tell(&FromSession::Followed { followed, time_limit, time_limit_seconds });
        }
    }

    /// Puts a reading into the record.
    pub fn take(&mut self, reading: Option<Box<Reading>>, planned: &mut Record) {
        self.out_since = None;
        if let Some(reading) = reading {
            let rested = Instant::now() + (reading.cost * RATION.1).min(RATION.2);
            self.due = self.due.map(|due| if self.started.elapsed() < RATION.0 { due } else { due.max(rested) });
            (planned.followed, self.applications) = (Some(reading.followed), Some(reading.applications));
        }
        self.update_outline(planned);
        self.answer();
    }

    pub fn note_time_limit(&mut self) {
        self.limit_asked = Some(Instant::now());
    }

    /// What follows from the last reading. `said` holds the codes that the user has been told of, and gets the new ones.
    pub fn review(&mut self, planned: &Record, slow_after: Option<Duration>, said: &mut Vec<Code>) -> Review {
        let outline = &self.outline;
        let all = self.applications.iter().flat_map(|known| follow::warnings(outline, slow_after, known));
        let mut news: Vec<Warning> = all.filter(|warning| !said.contains(&warning.seen.code)).collect();
        // An admin may have extended the limit. Of a step that is not parallel, nobody else asks for it.
        let is_old = self.limit_asked.map_or(self.started.elapsed(), |asked| asked.elapsed()) > LIMIT_AGE;
        let has_total = planned.followed.as_ref().and_then(|it| it.progress.as_ref()?.total).is_some();
        let held_back = news.extract_if(.., |warning| is_old && warning.seen.code == Code::WillNotFinish).count();
        let asks_time_limit = held_back > 0 || (is_old && has_total && self.limit_asked.is_none());
        if asks_time_limit {
            self.limit_asked = Some(Instant::now());
        }
        said.extend(news.iter().map(|warning| warning.seen.code));
        let tell = |Warning { state, seen }| {
            let fix = seen.fix.map(|fix| format!("  {}", fix.text));
            [format!("job {} {state}: {}", outline.name(), seen.summary)].into_iter().chain(fix)
        };
        let lines: Vec<String> = news.into_iter().flat_map(tell).collect();
        let age = self.started.elapsed();
        let is_due = age >= self.store_due && planned.followed.as_ref().is_some_and(tells_something);
        if is_due {
            self.store_due = age + (age / 2).min(STORING.1);
        }
        Review { is_worth_storing: is_due || !lines.is_empty(), lines, asks_time_limit }
    }
}

pub struct Review {
    pub lines: Vec<String>,
    pub is_worth_storing: bool,
    pub asks_time_limit: bool,
}

fn tells_something(Followed { progress, non_finite, unconverged, restart_file, .. }: &Followed) -> bool {
    progress.is_some() || non_finite.is_some() || unconverged.is_some() || restart_file.is_some()
}

/// What the record of a launch that has ended keeps. Its ranks' last output is there already.
pub fn kept(followed: Option<Followed>) -> Option<Followed> {
    followed.filter(tells_something).map(|followed| Followed { latest: Vec::new(), ..followed })
}
