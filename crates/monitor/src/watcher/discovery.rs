//! Finds out what each process below the tasks is: a rank, a launcher, or a helper of one.
//!
//! Under `mpirun`, Slurm knows only the launcher's daemons, and the launcher often blames the wrong rank.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mpi_check_analysis::inspect::Inspector;
use mpi_check_analysis::inspect::command::{is_daemon, is_launcher, launchers, rank_of};
use mpi_check_host::process::cgroup::MemoryCgroup;
use mpi_check_host::process::output::OutputFile;
use mpi_check_host::process::{self, Handle, Pid, headroom};
use mpi_check_host::unwind::{Tracer, Unwinder};
use mpi_check_model::launch::Basis;
use mpi_check_model::logged::Logged;
use mpi_check_model::record::{Address, Header, Setup, StepKey};
use mpi_check_model::variables::recordable;
use mpi_check_protocol::now;
use procfs::process::{Process, Stat};

use super::assignment::Assignment;
use super::commands::Commands;
use super::deaths::Deaths;
use super::inbox::Poster;
use super::lifecycle::EndedBy;
use super::link::Route;
use super::loaded::Loaded;
use super::rank::{Rank, RankId, Role};
use super::report::{Launcher, Report};
use super::reports::{OWN, Reports};
use super::tree::{Next, Place, Tree};
use super::workers::NewWorker;
use crate::instructions::Tasks;
use crate::lines::NO_HEADROOM;
use crate::session::{Plan, Sources};
use crate::setup::predict_running;

/// Besides its rank, these tell a rank's descendants from the processes of any other launch.
const LAUNCH_MARKS: [&str; 3] = ["SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE"];
/// Their children are watched by someone else.
const BOUNDARIES: [&str; 3] = ["srun", "ssh", "mpi-check"];
const BEFORE_EXEC: Duration = Duration::from_secs(1);
const RARELY: Next = Next::After(Duration::from_secs(60));

pub struct Discovery {
    pub tree: Tree,
    /// Whether a task has started any launch.
    pub has_launched: bool,
    /// Only of a batch script.
    pub commands: Option<Commands>,
    loaded: Loaded,
    unwinder: Unwinder,
}

/// One pass over the processes that are due, with what it needs of the watcher.
struct Scan<'r, 'a> {
    own: &'r mut Discovery,
    assignment: &'r Assignment<'a>,
    inspector: &'r mut Inspector<'a>,
    deaths: &'r mut Deaths,
    reports: &'r mut Reports,
}

impl Discovery {
    pub fn new(assignment: &Assignment) -> Discovery {
        let tree = Tree::new(assignment.first_task.pid, assignment.kind() == Tasks::Script);
        Discovery {
            tree,
            has_launched: false,
            commands: None,
            loaded: Loaded::default(),
            unwinder: crate::symbols::unwinder(),
        }
    }

    /// For a process of which we were told, and which `/proc` may still hide.
    pub fn follow(&mut self, pid: Pid, birth: u64, place: Place, deaths: &mut Deaths) {
        self.tree.add(pid, birth, place);
        self.tree.hurry();
        deaths.expect_of(Handle::of_living(pid, birth));
    }

    pub fn scan<'a>(
        &mut self,
        assignment: &Assignment<'a>,
        inspector: &mut Inspector<'a>,
        deaths: &mut Deaths,
        reports: &mut Reports,
    ) {
        let (now, mut scan) = (Instant::now(), Scan { own: self, assignment, inspector, deaths, reports });
        for pid in scan.own.tree.due(now) {
            let next = scan.examine(pid);
            scan.own.tree.plan_visit(pid, next, now);
        }
    }
}

impl Scan<'_, '_> {
    fn examine(&mut self, pid: Pid) -> Next {
        let tree = &mut self.own.tree;
        let Some(member) = tree.members.get_mut(&pid) else { return Next::Never };
        let Some(stat) = process::stat(pid).filter(|stat| stat.starttime == member.birth && process::is_alive(stat))
        else {
            // One that is only hidden shows once it has started its program. If it has died, we hear of that next.
            if self.deaths.handle(pid).is_none() {
                tree.remove(pid);
            }
            return Next::AsItAges;
        };
        // The script goes on when its command ends. Without `capture` only an srun's end is worth a descriptor.
        let is_command = self.own.commands.as_mut().is_some_and(|commands| commands.note(&stat))
            || (stat.comm == "srun" && self.assignment.kind() == Tasks::Script);
        if is_command && self.deaths.handle(pid).is_none() {
            // Not by `expect`, as a node full of serial jobs would use up the user's inotify instances.
            Handle::open(pid).into_iter().for_each(|handle| self.deaths.expect_of(handle));
        }
        member.name.clone_from(&stat.comm);
        member.is_boundary = BOUNDARIES.contains(&stat.comm.as_str());
        let place = member.place;
        if member.is_boundary {
            self.own.has_launched |= stat.comm != "ssh";
            return RARELY;
        }
        let parent = tree.members.get(&stat.ppid.cast_unsigned());
        // One that was adopted together with its parent, which has since turned out to be a rank, is that rank's.
        let of_rank = parent.map(|parent| parent.place).filter(|it| matches!(it, Place::Rank(_)));
        if let Some(of_rank) = of_rank.filter(|it| matches!(place, Place::Launcher(_)) && it.report() == place.report())
        {
            tree.place(pid, of_rank);
            return self.examine(pid);
        }
        let starter = parent.filter(|parent| is_launcher(&parent.name) || is_daemon(&parent.name));
        let is_new_program = starter.is_some_and(|starter| starter.name != stat.comm);
        // A child that was adopted before its parent was known as a launcher follows it now.
        match (place, starter.map(|starter| starter.place)) {
            // A task is a copy of slurmstepd until it starts its program.
            _ if stat.comm == "slurmstepd" => Next::AsItAges,
            (Place::Unwatched, _) => RARELY,
            (Place::Rank(id), _) if id.report != OWN || self.assignment.kind() == Tasks::Daemons => {
                self.examine_rank(id, &stat)
            }
            (_, Some(Place::Launcher(report))) | (Place::Launcher(report), _) => {
                self.examine_helper(report, &stat, is_new_program)
            }
            (Place::Rank(id), _) if is_launcher(&stat.comm) => {
                self.examine_launcher(id, &stat)
                    .unwrap_or_else(|error| log::debug!("{} is not followed: {error:#}", stat.comm));
                Next::AsItAges
            }
            (Place::Rank(id), _) => self.examine_rank(id, &stat),
        }
    }

    /// A process of the task `owner` that has a launcher's name. It becomes a launch of its own, with a session here.
    fn examine_launcher(&mut self, owner: RankId, stat: &Stat) -> Result<()> {
        let (pid, process, assignment) = (stat.pid.cast_unsigned(), Process::new(stat.pid)?, self.assignment);
        // Intel's mpirun is a script, whose child is the launcher.
        let is_real = process.exe()?.file_name().is_some_and(|name| is_launcher(&name.to_string_lossy()));
        if !is_real || process.cmdline()?.is_empty() || assignment.kind() == Tasks::RunRank || !self.deaths.expect(pid)
        {
            return Ok(());
        }
        self.own.tree.place(pid, Place::Unwatched);
        let index = self.start_launch(owner, stat, &process, false)?;
        self.own.tree.place(pid, Place::Launcher(index));
        Ok(())
    }

    /// Gives the index of its report. The output of a launcher with `has_workers` is shared out here, and not read by its session.
    fn start_launch(&mut self, owner: RankId, stat: &Stat, process: &Process, has_workers: bool) -> Result<usize> {
        let (pid, assignment, own) = (stat.pid.cast_unsigned(), self.assignment, &self.reports[OWN]);
        ensure!(headroom::has_room(process::limits(process).get("processes").copied()), NO_HEADROOM);
        let key = StepKey { step: StepKey::launcher_step(pid, stat.starttime), ..own.facts.header.key.clone() };
        let header = Header {
            mode: assignment.mode,
            slurm_steps: vec![own.facts.header.key.step.clone()],
            ..Header::new(key, now())
        };
        let mut plan = Plan::of_launcher(header.clone(), stat.starttime, process, self.inspector);
        let files_of = |pid| assignment.config.capture.then(|| OutputFile::both(pid)).into_iter().flatten().flatten();
        let [its, inherited] = [pid, own.ranks[owner.index].pid].map(|pid| Vec::from_iter(files_of(pid)));
        plan.sources = Sources::of_launcher(pid, &its, &inherited);
        plan.output_files = if has_workers { Vec::new() } else { [its, inherited].concat() };
        plan.output_files.sort_by(|a, b| a.path.cmp(&b.path));
        plan.output_files.dedup_by(|a, b| a.path == b.path);

        let index = self.reports.next_index();
        let mut report =
            Report::new(header, &assignment.node, pid, EndedBy::Launcher, Poster::new(&assignment.inbox, index));
        report.wanted = plan.is_recorded;
        let is_relayed = assignment.kind() == Tasks::Ranks && assignment.config.capture;
        report.launcher = Some(Launcher { pid, end: None, is_relayed, session: assignment.host.start(plan, None)? });
        let here = |address: &Address| Route::At(Address { host: "127.0.0.1".into(), ..*address });
        report.route = assignment.host.hub()?.address.as_ref().map_or(Route::None, here);
        // Launches side by side share the CPUs in a way that we cannot know.
        let is_shared = self.reports.open_launches().map(|rival| rival.allotment.cpus.take()).count() > 0;
        report.hardware.describe(&assignment.first_task.environment);
        report.allotment = assignment.allotment();
        report.allotment.cpus.take_if(|_| is_shared);
        self.reports.add(report);
        self.own.has_launched = true;
        self.own.tree.hurry();
        Ok(index)
    }

    /// A launcher such as torchrun is a launch of its own too, unless it is what the step's tasks are there to run.
    fn set_apart(&mut self, owner: RankId, pid: Pid) -> Option<RankId> {
        let (own, assignment) = (&self.reports[OWN], self.assignment);
        let is_in_a_shell =
            own.facts.header.launch.tasks == Some(1) && own.ranks.get(owner.index)?.pid != pid && !own.wanted;
        let is_apart = assignment.kind() == Tasks::Script || (assignment.kind() == Tasks::Ranks && is_in_a_shell);
        (owner.report == OWN && is_apart && self.deaths.expect(pid)).then_some(())?;
        let (stat, process) = (process::stat(pid)?, process::open(pid)?);
        let seen = self.own.loaded.of(pid, assignment.view, self.inspector)?;
        let setup = Setup {
            program: seen.worker_launcher().unwrap_or_else(|| seen.plain_program()),
            basis: Basis::Observed,
            directory: process.cwd().unwrap_or_default().to_string_lossy().into_owned(),
            environment: recordable(&process::environment(&process)),
            ..Setup::default()
        };
        let index = self.start_launch(owner, &stat, &process, true).or_log("a launcher is not followed")?;
        let report = &mut self.reports[index];
        (report.facts.header.launch.tasks, report.facts.header.launch.nodes) = (Some(1), Some(1));
        let mut rank = Rank::new(0, report.add_setup(setup), pid, MemoryCgroup::of(pid));
        rank.files = if assignment.config.capture { OutputFile::both(pid) } else { Default::default() };
        let id = RankId { report: index, index: report.add_rank(rank, stat.starttime) };
        self.own.tree.place(pid, Place::Rank(id));
        Some(id)
    }

    /// A child of a Python process that belongs to `owner`.
    fn adopt_worker(&mut self, owner: RankId, stat: &Stat) -> Option<Next> {
        let (pid, parent, report) =
            (stat.pid.cast_unsigned(), stat.ppid.cast_unsigned(), &mut self.reports[owner.report]);
        let is_free = !matches!(report.ranks[owner.index].role, Role::Worker { .. }) && !report.is_closed();
        let is_free = is_free && !report.setup_of(owner.index).program.starts_mpi;
        let worker = is_free.then(|| NewWorker::of(stat))?.filter(|_| self.deaths.expect(pid))?;
        // An earlier worker may have set its launcher apart since this one was born.
        let Place::Rank(owner) = self.own.tree.members.get(&parent)?.place else { return None };
        let owner = self.set_apart(owner, parent).unwrap_or(owner);
        let report = &mut self.reports[owner.report];
        let index = worker.join(report, owner.index, stat);
        self.own.tree.place(pid, Place::Rank(RankId { index, ..owner }));
        let seen = self.own.loaded.of(pid, self.assignment.view, self.inspector);
        seen.map(|seen| seen.become_rank(report, index, false)).or(Some(Next::Never))
    }

    /// A process below a launcher or daemon. `is_new_program` tells that it is their child and no longer their copy.
    fn examine_helper(&mut self, index: usize, stat: &Stat, is_new_program: bool) -> Next {
        let (pid, report) = (stat.pid.cast_unsigned(), &mut self.reports[index]);
        self.own.tree.place(pid, Place::Launcher(index));
        let may_be_rank = is_new_program && !is_launcher(&stat.comm) && !is_daemon(&stat.comm) && !report.is_closed();
        let Some(process) = may_be_rank.then(|| process::open(pid)).flatten() else { return Next::AsItAges };
        let mut marks = process::environment(&process);
        let Some((number, size)) = rank_of(&marks).filter(|_| self.deaths.expect(pid)) else { return Next::AsItAges };
        let injected = report.facts.setups.first().map(|daemon| daemon.injected.clone()).unwrap_or_default();
        let setup = predict_running(self.inspector, &process, &report.facts.setups);
        let setup = report.add_setup(Setup { injected, ..setup });
        report.facts.header.launch.tasks = report.facts.header.launch.tasks.max(size);
        marks.retain(|name, _| {
            LAUNCH_MARKS.contains(&name.as_str()) || launchers().iter().any(|kind| kind.rank_variables.contains(name))
        });
        let rank = Rank { marks, ..Rank::new(number, setup, pid, MemoryCgroup::of(pid)) };
        let id = RankId { report: index, index: report.add_rank(rank, stat.starttime) };
        self.own.tree.place(pid, Place::Rank(id));
        self.own.tree.hurry();
        self.examine_rank(id, stat)
    }

    /// A rank's first process, or a descendant of it.
    fn examine_rank(&mut self, id: RankId, stat: &Stat) -> Next {
        let (pid, assignment) = (stat.pid.cast_unsigned(), self.assignment);
        let is_spawned = self.own.tree.members.get(&stat.ppid.cast_unsigned()).is_some_and(|parent| parent.is_python);
        if let Some(next) = is_spawned.then(|| self.adopt_worker(id, stat)).flatten() {
            return next;
        }
        let seen = self.own.loaded.of(pid, assignment.view, self.inspector);
        let (is_python, is_launcher) = seen
            .map(|seen| (seen.is_python(), id.report == OWN && seen.worker_launcher().is_some()))
            .unwrap_or_default();
        let id = is_launcher.then(|| self.set_apart(id, pid)).flatten().unwrap_or(id);
        let report = &mut self.reports[id.report];
        report.find_cgroup(id.index);
        let rank = &mut report.ranks[id.index];
        if assignment.trace && rank.tracer.is_none() && (id.report != OWN || assignment.kind() != Tasks::Script) {
            rank.tracer = Tracer::attach(&self.own.unwinder, rank.pid).or_log("no trace");
        }
        let has_parent = self.own.tree.members.contains_key(&stat.ppid.cast_unsigned());
        let Some(member) = self.own.tree.members.get_mut(&pid) else { return Next::Never };
        member.is_python = is_python;
        let Some(mut seen) = self.own.loaded.of(pid, assignment.view, self.inspector) else { return Next::AsItAges };
        if rank.process_id() == Some(pid) {
            return seen.follow(report, id.index, member.noticed.elapsed());
        }
        // Whatever a rank's process starts is not the rank.
        if rank.process_id().is_some_and(|known| self.deaths.handle(known).is_some()) {
            // A worker is a copy of its launcher until it starts its program.
            let may_be_worker =
                is_spawned && member.noticed.elapsed() < BEFORE_EXEC && rank.launches_workers(&report.facts.setups);
            return if may_be_worker { Next::AsItAges } else { RARELY };
        }
        // After a failure, only what the script starts next is: not a child that the failed process has left behind.
        let noticed = now().saturating_sub(member.noticed.elapsed().as_micros() as u64);
        let is_next = has_parent && rank.status.exit.is_none() && rank.ended.is_some_and(|ended| ended < noticed);
        if rank.status.is_failure() && (!is_next || rank.status.out_of_memory) {
            return RARELY;
        }
        let has_grown = std::mem::replace(&mut member.size, stat.vsize) != stat.vsize;
        if !seen.runs_the_workload(report, id.index, has_grown, is_spawned) || !self.deaths.expect(pid) {
            return Next::AsItAges;
        }
        let next = seen.become_rank(report, id.index, assignment.config.capture);
        let setups = &self.reports[OWN].facts.setups;
        let is_settled = |rank: &Rank| rank.process_id() == Some(rank.pid) && !rank.launches_workers(setups);
        if assignment.kind() == Tasks::Ranks && self.reports[OWN].ranks.iter().all(is_settled) {
            self.own.tree.relax();
        }
        next
    }
}
