//! Whom the MPI call of a rank that stands still waits for. It is read only for a report.

use std::collections::HashMap;
use std::time::Instant;

use mpi_check_analysis::stacks::requests::{Layout, OpenCall, RequestReader, telling_arguments};
use mpi_check_analysis::stacks::{Activity, EnvelopeArguments, is_c_function_of, mpi_call};
use mpi_check_host::process::threads;
use mpi_check_host::unwind::{ArgumentReader, Arguments, Library, LiveProcess};
use mpi_check_model::sample::{Envelope, Pending};
use mpi_check_model::workload::RankProcess;

use super::thread::ThreadWatch;
use crate::layouts::{self, View};

/// A stack shows the saved registers only while the library is deep enough in its loop.
const MOST_TRIES: usize = 8;

/// What all ranks of a node share.
#[derive(Default)]
pub struct CallReader {
    arguments: ArgumentReader,
    requests: RequestReader,
    /// By the library's path.
    layouts: HashMap<String, Option<Layout>>,
}

impl CallReader {
    /// The user may run `learn` while the job hangs.
    pub fn forget_missing_layouts(&mut self) {
        self.layouts.retain(|_, layout| layout.is_some());
    }
}

#[derive(Default)]
pub struct CallWatch {
    /// The start of the standstill that `call` was read in.
    read_in: Option<Instant>,
    /// With the path of its library.
    call: Option<(OpenCall, String)>,
    pub envelope: Option<Envelope>,
    pub pending: Option<Pending>,
}

impl CallWatch {
    /// The arguments are read once in each standstill, and never of a rank that moves or waits in several threads. Its
    /// requests are read each time, since some may have completed.
    pub fn read(
        &mut self,
        reader: &mut CallReader,
        (rank, process): (&RankProcess, &mut LiveProcess),
        threads: &[ThreadWatch],
        still_since: Option<Instant>,
    ) {
        if self.read_in != still_since {
            *self = CallWatch { read_in: still_since, ..CallWatch::default() };
            let waiting: Vec<_> = threads.iter().filter(|thread| thread.activity.waits_in_mpi()).collect();
            if let ([thread], Some(_)) = (&waiting[..], still_since) {
                self.read_arguments(&mut reader.arguments, rank.rank, process, thread);
            }
        }
        let pending = self.call.as_ref().and_then(|(call, path)| {
            let view = View(Library::open(rank.pid, path)?);
            let search = || layouts::find_in_time(view.0.key()?);
            let learned = || reader.layouts.entry(path.clone()).or_insert_with(search).clone();
            reader.requests.read(&view, rank.rank, call, learned)
        });
        // One that was killed meanwhile has lost its memory, and would seem to wait for nothing.
        if threads::status(rank.pid).is_some() {
            self.pending = pending;
        }
    }

    /// The most that two stacks agree on. A loop that polls may call with other arguments each time.
    fn read_arguments(
        &mut self,
        reader: &mut ArgumentReader,
        rank: u32,
        process: &mut LiveProcess,
        thread: &ThreadWatch,
    ) -> Option<()> {
        let name = mpi_call(&thread.seen.frames)?;
        let (telling, polls) = (telling_arguments(&name)?, thread.activity == Activity::Polling);
        let known = |read: &Arguments| telling.iter().filter(|&&index| read.values[index].is_some()).count();
        let (mut seen, mut agreed) = (Vec::<Arguments>::new(), Vec::new());
        // A loop that polls is often found between two calls.
        for _ in 0..if polls { 3 * MOST_TRIES } else { MOST_TRIES } {
            let Some(read) = reader.read(process, thread.id, &|function| is_c_function_of(&name, function)) else {
                continue;
            };
            let is_whole = known(&read) == telling.len();
            match seen.iter().any(|other| telling.iter().all(|&index| other.values[index] == read.values[index])) {
                false => seen.push(read),
                true if is_whole && !polls => {
                    agreed = vec![read];
                    break;
                }
                true => agreed.push(read),
            }
        }
        let best = agreed.into_iter().max_by_key(known)?;
        log::debug!("of rank {rank}'s {name}, {} of {} arguments are known", known(&best), telling.len());
        let positions = EnvelopeArguments::of(&name);
        self.envelope = positions.and_then(|it| it.envelope(rank, &best.values, &best.library, best.open_mpi_world));
        let arguments =
            if polls { seen.iter().map(|read| read.values.into()).collect() } else { vec![best.values.into()] };
        self.call = Some((OpenCall { name, arguments, frames: best.frames }, best.library));
        Some(())
    }
}
