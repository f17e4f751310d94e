//! Which MPI the running ranks have really loaded, and which process that is behind a script.

use std::path::{Path, PathBuf};
use std::time::Duration;

use mpi_check_analysis::inspect::may_be_mpi;
use mpi_check_host::process;
use mpi_check_host::process::Pid;
use mpi_check_host::process::output::OutputFile;
use mpi_check_model::launch::Basis;
use mpi_check_model::program::Program;
use mpi_check_model::record::Setup;
use mpi_check_model::variables::recordable;
use mpi_check_protocol::View;
use procfs::process::Process;

use super::report::{RankId, SOON};
use super::tree::Next;
use super::{OWN, Watcher};
use crate::ticket::Tasks;

/// At this age one rank is asked whether it has the MPI that was predicted, which a postponed check has told by then.
const FIRST_LOOK: Duration = Duration::from_millis(250);
/// MPI libraries load their components while they start, so its libraries are listed at these ages.
const LISTING_AGES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3)];

/// What each program, with each choice of MPI libraries, turned out to be. Ranks are mostly alike.
#[derive(Default)]
pub struct Sightings(Vec<(PathBuf, Vec<PathBuf>, Program)>);

impl Watcher<'_> {
    pub(super) fn look_at_rank(&mut self, id: RankId, pid: Pid, size: u64) -> Next {
        self.trace(id);
        let Some((process, executable)) = process::open(pid)
            .and_then(|process| Some((process.exe().ok()?, process)))
            .map(|(exe, process)| (process, exe))
        else {
            return Next::AsItAges;
        };
        let report = &self.reports[id.report];
        let rank = &report.ranks[id.index];
        if rank.mpi_pid == Some(pid) {
            return self.list_libraries(id, &process, &executable);
        }
        // Whatever an MPI process starts is not the rank.
        if rank.mpi_pid.is_some_and(|known| self.deaths.handle(known).is_some()) || rank.status.is_failure() {
            return Next::After(Duration::from_secs(60));
        }
        let predicted = &report.step.setups[rank.setup].program;
        let is_predicted = predicted.starts_mpi
            && rank.mpi_pid.is_none()
            && predicted
                .path
                .as_ref()
                .is_some_and(|path| Path::new(path).canonicalize().is_ok_and(|path| path == executable));
        if !is_predicted {
            let has_grown =
                self.tree.members.get_mut(&pid).is_some_and(|member| std::mem::replace(&mut member.size, size) != size);
            let Some(program) = has_grown.then(|| self.sight(&process, &executable)).flatten() else {
                return Next::AsItAges;
            };
            self.adopt_sighting(id, &process, program);
        }
        if !self.deaths.expect(pid) {
            return Next::Never;
        }
        let capture = self.config.capture;
        let rank = self.rank(id);
        (rank.mpi_pid, rank.status.inner_exit) = (Some(pid), None);
        // A wrapper may send each rank's output to a file of its own.
        if pid != rank.pid && capture {
            rank.files = OutputFile::both(pid);
        }
        let setup = rank.setup;
        if self.assignment.ticket.kind == Tasks::Ranks
            && self.reports[OWN].ranks.iter().all(|rank| rank.mpi_pid == Some(rank.pid))
        {
            self.tree.relax();
        }
        let setup = &mut self.reports[id.report].step.setups[setup];
        if setup.limits.is_empty() {
            setup.limits = process::limits(&process);
            return Next::After(FIRST_LOOK);
        }
        Next::Never
    }

    /// The program, once it has started MPI.
    fn sight(&mut self, process: &Process, executable: &Path) -> Option<Program> {
        let mapped = process::mapped_files(process);
        let libraries: Vec<PathBuf> = mapped.iter().filter(|path| may_be_mpi(path)).cloned().collect();
        let is_static = !mapped.is_empty() && !mapped.iter().any(|path| path.to_string_lossy().contains(".so"));
        if libraries.is_empty() && !is_static {
            return None;
        }
        let known = self.sightings.0.iter().find(|known| known.0 == executable && known.1 == libraries);
        if let Some((.., program)) = known {
            return Some(program.clone());
        }
        let program = Some(self.observe(process, executable, &mapped)).filter(|program| program.starts_mpi)?;
        self.sightings.0.push((executable.to_owned(), libraries, program.clone()));
        Some(program)
    }

    fn observe(&mut self, process: &Process, executable: &Path, mapped: &[PathBuf]) -> Program {
        // The process's own root holds its files even in a container, but is gone as soon as it ends.
        let is_contained = View::of(process.pid) != View::of("self");
        let root = if is_contained { format!("/proc/{}/root", process.pid) } else { "/".to_owned() };
        self.inspector.observe(Path::new(&root), executable, mapped, &process::environment(process))
    }

    fn adopt_sighting(&mut self, id: RankId, process: &Process, program: Program) {
        let report = &mut self.reports[id.report];
        let predicted = &report.step.setups[report.ranks[id.index].setup];
        let environment = Some(recordable(&process::environment(process))).filter(|seen| !seen.is_empty());
        let environment = environment.unwrap_or_else(|| predicted.environment.clone());
        let setup = Setup { program, basis: Basis::Observed, environment, ..predicted.clone() };
        report.ranks[id.index].setup = report.add_setup(setup);
        report.write_within(SOON * 3);
    }

    /// What was loaded takes the place of what was predicted, for all ranks of the same setup.
    fn list_libraries(&mut self, id: RankId, process: &Process, executable: &Path) -> Next {
        let age = self
            .tree
            .members
            .get(&process.pid.cast_unsigned())
            .map_or(Duration::MAX, |member| member.noticed.elapsed());
        let report = &self.reports[id.report];
        let predicted = report.step.setups[report.ranks[id.index].setup].program.mpi.as_ref();
        if age < LISTING_AGES[0] && predicted.is_some_and(|mpi| process::has_mapped(process, &mpi.library)) {
            return Next::After(LISTING_AGES[0] - age);
        }
        let seen = self.observe(process, executable, &process::mapped_files(process));
        let report = &mut self.reports[id.report];
        let setup = &mut report.step.setups[report.ranks[id.index].setup];
        let library = |program: &Program| program.mpi.as_ref().map(|mpi| mpi.library.clone());
        if library(&seen) == library(&setup.program) {
            setup.program.libraries = seen.libraries;
        } else if seen.starts_mpi {
            (setup.program, setup.basis) = (seen, Basis::Observed);
            report.write_within(SOON);
        }
        LISTING_AGES[1].checked_sub(age).map_or(Next::Never, Next::After)
    }
}
