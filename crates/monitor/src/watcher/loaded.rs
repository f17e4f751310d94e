//! What a running process has really loaded, which tells the rank's own process from the script around it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use mpi_check_analysis::inspect::{Inspector, may_be_mpi, python_script};
use mpi_check_host::process::output::OutputFile;
use mpi_check_host::process::static_data::has_filled_static_data;
use mpi_check_host::process::{self, Pid};
use mpi_check_model::launch::Basis;
use mpi_check_model::program::{Kind, Program};
use mpi_check_model::record::Setup;
use mpi_check_model::variables::recordable;
use mpi_check_model::workload::RankProcess;
use mpi_check_protocol::View;
use procfs::process::Process;

use super::report::{Report, SOON};
use super::tree::Next;

/// At this age one rank is asked whether it has the MPI that was predicted, which a postponed check has told by then.
const FIRST_LOOK: Duration = Duration::from_millis(250);
/// MPI libraries load their components while they start, so its libraries are listed at these ages.
const LISTING_AGES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3)];

/// What each program, with each choice of MPI libraries, turned out to be. Ranks are mostly alike.
#[derive(Default)]
pub struct Loaded(Vec<(PathBuf, Vec<PathBuf>, Program)>);

/// One process, for the time of one look.
pub struct Seen<'s, 'a> {
    known: &'s mut Loaded,
    inspector: &'s mut Inspector<'a>,
    own_view: View,
    process: Process,
    executable: PathBuf,
}

impl Loaded {
    /// `None` if it has just ended.
    pub fn of<'s, 'a>(
        &'s mut self,
        pid: Pid,
        own_view: View,
        inspector: &'s mut Inspector<'a>,
    ) -> Option<Seen<'s, 'a>> {
        let process = process::open(pid)?;
        Some(Seen { known: self, inspector, own_view, executable: process.exe().ok()?, process })
    }
}

impl Seen<'_, '_> {
    /// Whether it is the parallel program that was predicted, or has turned out to be one, which is then the rank's setup.
    pub fn runs_the_workload(&mut self, report: &mut Report, rank: usize, has_grown: bool) -> bool {
        let is_first = report.ranks[rank].process.is_none();
        let predicted = report.setup_of(rank);
        let is_this = |path: &String| Path::new(path).canonicalize().is_ok_and(|path| path == self.executable);
        if is_first && predicted.program.workload().is_some() && predicted.program.path.as_ref().is_some_and(is_this) {
            return true;
        }
        let Some(program) = has_grown.then(|| self.parallel_program()).flatten() else { return false };
        crate::symbols::keep_binaries(&self.root(), &program);
        let environment = Some(recordable(&process::environment(&self.process))).filter(|seen| !seen.is_empty());
        let environment = environment.unwrap_or_else(|| predicted.environment.clone());
        let setup = Setup { program, basis: Basis::Observed, environment, ..predicted.clone() };
        report.ranks[rank].setup = report.add_setup(setup);
        report.send_within(SOON * 3);
        true
    }

    pub fn become_rank(&self, report: &mut Report, index: usize, capture: bool) -> Next {
        let (pid, rank) = (self.process.pid.cast_unsigned(), &mut report.ranks[index]);
        // A script that goes on to another program has allowed for the failure of the last.
        if let Some(failure) = rank.status.inner_exit.filter(|exit| exit.is_failure()) {
            rank.status.earlier_exit.get_or_insert(failure);
            rank.ended = None;
            report.facts.crashes.retain(|crash| crash.rank != rank.number);
        }
        (rank.process, rank.status.inner_exit) =
            (Some(RankProcess { rank: rank.number, pid, root: self.root() }), None);
        // A wrapper may send each rank's output to a file of its own.
        if pid != rank.pid && capture {
            rank.files = OutputFile::both(pid);
        }
        report.note_living_ranks();
        let limits = &mut report.setup_of(index).limits;
        if !limits.is_empty() {
            return Next::Never;
        }
        *limits = process::limits(&self.process);
        Next::After(FIRST_LOOK)
    }

    /// What was loaded takes the place of what was predicted, for all ranks of the same setup.
    pub fn list_libraries(&mut self, report: &mut Report, rank: usize, age: Duration) -> Next {
        let setup = report.setup_of(rank);
        let library = |program: &Program| program.mpi.as_ref().map(|mpi| mpi.library.clone());
        if age < LISTING_AGES[0] && library(&setup.program).is_some_and(|mpi| process::has_mapped(&self.process, &mpi))
        {
            return Next::After(LISTING_AGES[0] - age);
        }
        let seen = self.observe(&process::mapped_files(&self.process));
        crate::symbols::keep_binaries(&self.root(), &seen);
        if library(&seen) == library(&setup.program) {
            setup.program.libraries = seen.libraries;
        } else if seen.workload().is_some() {
            (setup.program, setup.basis) = (seen, Basis::Observed);
            report.send_within(SOON);
        }
        LISTING_AGES[1].checked_sub(age).map_or(Next::Never, Next::After)
    }

    fn parallel_program(&mut self) -> Option<Program> {
        let mapped = process::mapped_files(&self.process);
        let libraries: Vec<PathBuf> = mapped.iter().filter(|path| may_be_mpi(path)).cloned().collect();
        let is_static = !mapped.is_empty() && !mapped.iter().any(|path| path.to_string_lossy().contains(".so"));
        if libraries.is_empty() && !is_static {
            return None;
        }
        if let Some((.., program)) =
            self.known.0.iter().find(|known| known.0 == self.executable && known.1 == libraries)
        {
            return Some(Program { script: self.script(), ..program.clone() });
        }
        let program = Some(self.observe(&mapped)).filter(|program| program.workload().is_some())?;
        self.known.0.push((self.executable.clone(), libraries, program.clone()));
        Some(program)
    }

    /// The process's own root holds its files even in a container, but is gone as soon as it ends.
    fn root(&self) -> PathBuf {
        let is_contained = View::of(self.process.pid) != self.own_view;
        if is_contained { format!("/proc/{}/root", self.process.pid).into() } else { "/".into() }
    }

    fn observe(&mut self, mapped: &[PathBuf]) -> Program {
        let environment = process::environment(&self.process);
        let root = self.root();
        let mut program = self.inspector.observe(&root, &self.executable, mapped, &environment);
        if let Some(mpi) = program.mpi.as_ref().filter(|_| !program.starts_mpi && program.kind == Kind::Compiled) {
            program.starts_mpi = has_filled_static_data(self.process.pid.cast_unsigned(), &root, &mpi.library);
        }
        Program { script: self.script(), ..program }
    }

    fn script(&self) -> Option<String> {
        python_script(&self.process.cmdline().ok()?)
    }
}
