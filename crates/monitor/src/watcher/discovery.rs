//! Finds out what each process below the tasks is: a rank, a launcher, or a helper of one.
//!
//! Under `mpirun`, Slurm knows only the launcher's daemons, and the launcher often blames the wrong rank.

use std::time::{Duration, Instant};

use anyhow::Result;
use mpi_check_analysis::inspect::Inspector;
use mpi_check_analysis::inspect::command::{is_daemon, is_launcher, launchers, rank_of};
use mpi_check_host::process::cgroup::MemoryCgroup;
use mpi_check_host::process::output::OutputFile;
use mpi_check_host::process::{self, Handle, Pid};
use mpi_check_host::unwind::{Tracer, Unwinder};
use mpi_check_model::logged::Logged;
use mpi_check_model::record::{Address, Header, Setup, StepKey};
use mpi_check_protocol::now;
use procfs::process::{Process, Stat};

use super::assignment::Assignment;
use super::deaths::Deaths;
use super::loaded::Loaded;
use super::rank::{Rank, RankId};
use super::report::{Launcher, OWN, Report};
use super::sender::Route;
use super::tree::{Next, Place, Tree};
use crate::instructions::{self, Tasks};
use crate::session::Plan;
use crate::setup::predict_running;

/// Besides its rank, these tell a rank's descendants from the processes of any other launch.
const LAUNCH_MARKS: [&str; 3] = ["SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE"];
/// Their children are watched by someone else.
const BOUNDARIES: [&str; 3] = ["srun", "ssh", "mpi-check"];
const RARELY: Next = Next::After(Duration::from_secs(60));

pub struct Discovery {
    pub tree: Tree,
    /// Whether a task has started any launch.
    pub has_launched: bool,
    loaded: Loaded,
    unwinder: Unwinder,
}

/// One round of looks, with what it needs of the watcher.
struct Round<'r, 'a> {
    own: &'r mut Discovery,
    assignment: &'r Assignment<'a>,
    inspector: &'r mut Inspector<'a>,
    deaths: &'r mut Deaths,
    reports: &'r mut Vec<Report>,
}

impl Discovery {
    pub fn new(assignment: &Assignment) -> Discovery {
        let tree = Tree::new(assignment.first_task.pid, assignment.kind() == Tasks::Script);
        Discovery { tree, has_launched: false, loaded: Loaded::default(), unwinder: crate::symbols::unwinder() }
    }

    /// For a process of which we were told, and which `/proc` may still hide.
    pub fn follow(&mut self, pid: Pid, birth: u64, place: Place, deaths: &mut Deaths) {
        self.tree.add(pid, birth, place);
        self.tree.hurry();
        deaths.expect_of(Handle::of_living(pid, birth));
    }

    pub fn look_around<'a>(
        &mut self,
        assignment: &Assignment<'a>,
        inspector: &mut Inspector<'a>,
        deaths: &mut Deaths,
        reports: &mut Vec<Report>,
    ) {
        let (now, mut round) = (Instant::now(), Round { own: self, assignment, inspector, deaths, reports });
        for pid in round.own.tree.due(now) {
            let next = round.look_at(pid);
            round.own.tree.plan_look(pid, next, now);
        }
    }
}

impl Round<'_, '_> {
    fn look_at(&mut self, pid: Pid) -> Next {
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
        member.name.clone_from(&stat.comm);
        member.is_boundary = BOUNDARIES.contains(&stat.comm.as_str());
        let place = member.place;
        if member.is_boundary {
            self.own.has_launched |= stat.comm != "ssh";
            return RARELY;
        }
        let parent = tree.members.get(&stat.ppid.cast_unsigned());
        let starter = parent.filter(|parent| is_launcher(&parent.name) || is_daemon(&parent.name));
        let is_new_program = starter.is_some_and(|starter| starter.name != stat.comm);
        // A child that was adopted before its parent was known as a launcher follows it now.
        match (place, starter.map(|starter| starter.place)) {
            // A task is a copy of slurmstepd until it starts its program.
            _ if stat.comm == "slurmstepd" => Next::AsItAges,
            (Place::Rank(id), _) if id.report != OWN || self.assignment.kind() == Tasks::Daemons => {
                self.look_at_rank(id, &stat)
            }
            (_, Some(Place::Launcher(report))) | (Place::Launcher(report), _) => {
                self.look_at_helper(report, &stat, is_new_program)
            }
            (Place::Rank(id), _) if is_launcher(&stat.comm) => {
                self.look_at_launcher(id, &stat)
                    .unwrap_or_else(|error| log::debug!("{} is not followed: {error:#}", stat.comm));
                Next::AsItAges
            }
            (Place::Rank(id), _) => self.look_at_rank(id, &stat),
        }
    }

    /// A process of the task `owner` that has a launcher's name. It becomes a launch of its own, with a session here.
    fn look_at_launcher(&mut self, owner: RankId, stat: &Stat) -> Result<()> {
        let (pid, process, assignment) = (stat.pid.cast_unsigned(), Process::new(stat.pid)?, self.assignment);
        // Intel's mpirun is a script, whose child is the launcher.
        let is_real = process.exe()?.file_name().is_some_and(|name| is_launcher(&name.to_string_lossy()));
        if !is_real || process.cmdline()?.is_empty() || assignment.kind() == Tasks::RunRank || !self.deaths.expect(pid)
        {
            return Ok(());
        }
        let own = &self.reports[OWN];
        let key = StepKey { step: instructions::launcher_step(pid, stat.starttime), ..own.facts.header.key.clone() };
        let header = Header {
            mode: assignment.mode,
            slurm_steps: vec![own.facts.header.key.step.clone()],
            ..Header::new(key, now())
        };
        let mut plan = Plan::of_launcher(header.clone(), stat.starttime, &process, self.inspector);
        let writers = [pid, own.ranks[owner.index].pid].into_iter().filter(|_| assignment.config.capture);
        plan.output_files = writers.flat_map(OutputFile::both).flatten().collect();
        plan.output_files.sort_by(|a, b| a.path.cmp(&b.path));
        plan.output_files.dedup_by(|a, b| a.path == b.path);

        let index = self.reports.len();
        let mut report = Report::new(header, &assignment.node, pid, index, &assignment.inbox);
        report.wanted = plan.is_recorded;
        report.launcher = Some(Launcher { pid, end: None, session: assignment.host.start(plan, None)? });
        let here = |address: &Address| Route::At(Address { host: "127.0.0.1".into(), ..*address });
        report.route = assignment.host.hub().address.as_ref().map_or(Route::None, here);
        self.reports.push(report);
        self.own.has_launched = true;
        self.own.tree.place(pid, Place::Launcher(index));
        self.own.tree.hurry();
        Ok(())
    }

    /// A process below a launcher or daemon. `is_new_program` tells that it is their child and no longer their copy.
    fn look_at_helper(&mut self, index: usize, stat: &Stat, is_new_program: bool) -> Next {
        let (pid, report) = (stat.pid.cast_unsigned(), &mut self.reports[index]);
        self.own.tree.place(pid, Place::Launcher(index));
        let may_be_rank = is_new_program && !is_launcher(&stat.comm) && !is_daemon(&stat.comm) && !report.closed;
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
        self.look_at_rank(id, stat)
    }

    /// A rank's first process, or a descendant of it.
    fn look_at_rank(&mut self, id: RankId, stat: &Stat) -> Next {
        let (pid, report, assignment) = (stat.pid.cast_unsigned(), &mut self.reports[id.report], self.assignment);
        let rank = &mut report.ranks[id.index];
        if assignment.trace && rank.tracer.is_none() && (id.report != OWN || assignment.kind() != Tasks::Script) {
            rank.tracer = Tracer::attach(&self.own.unwinder, rank.pid).or_log("no trace");
        }
        let has_parent = self.own.tree.members.contains_key(&stat.ppid.cast_unsigned());
        let Some(member) = self.own.tree.members.get_mut(&pid) else { return Next::Never };
        let Some(mut seen) = self.own.loaded.of(pid, assignment.view, self.inspector) else { return Next::AsItAges };
        if rank.process_id() == Some(pid) {
            return seen.list_libraries(report, id.index, member.noticed.elapsed());
        }
        // Whatever a rank's process starts is not the rank.
        if rank.process_id().is_some_and(|known| self.deaths.handle(known).is_some()) {
            return RARELY;
        }
        // After a failure, only what the script starts next is: not a child that the failed process has left behind.
        let noticed = now().saturating_sub(member.noticed.elapsed().as_micros() as u64);
        let is_next = has_parent && rank.status.exit.is_none() && rank.ended.is_some_and(|ended| ended < noticed);
        if rank.status.is_failure() && (!is_next || rank.status.out_of_memory) {
            return RARELY;
        }
        let has_grown = std::mem::replace(&mut member.size, stat.vsize) != stat.vsize;
        if !seen.runs_the_workload(report, id.index, has_grown) {
            return Next::AsItAges;
        } else if !self.deaths.expect(pid) {
            return Next::Never;
        }
        let next = seen.become_rank(report, id.index, assignment.config.capture);
        let is_settled = |rank: &Rank| rank.process_id() == Some(rank.pid);
        if assignment.kind() == Tasks::Ranks && self.reports[OWN].ranks.iter().all(is_settled) {
            self.own.tree.relax();
        }
        next
    }
}
