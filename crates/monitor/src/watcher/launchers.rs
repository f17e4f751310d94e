//! The ranks under `mpirun`. Slurm knows only the launcher's daemons, and the launcher often blames the wrong rank.

use mpi_check_analysis::inspect::command::{is_daemon, is_launcher, launchers, rank_of};
use mpi_check_host::process;
use mpi_check_host::process::output::{JobOutput, OutputFile};
use mpi_check_host::process::{Handle, Pid};
use mpi_check_model::record::{Exit, Header, Record, Setup, StepKey};
use mpi_check_protocol::now;

use super::deaths::Death;
use super::report::{Rank, RankId, Report};
use super::tree::{Next, Place};
use super::{OWN, Watcher};
use crate::lines;
use crate::setup::predict_running;
use crate::supervisor::{Follower, Following, Stopper, launcher_header};
use crate::ticket::{self, Tasks};

/// Besides its rank, these tell a rank's descendants from the processes of any other launch.
const LAUNCH_MARKS: [&str; 3] = ["SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE"];

pub struct Launcher {
    pub pid: Pid,
    pub end: Option<(Exit, u64)>,
}

impl Watcher<'_> {
    /// A process of the task `owner` that has a launcher's name. It becomes a launch of its own, supervised from here.
    pub(super) fn look_at_launcher(&mut self, owner: RankId, pid: Pid) -> Next {
        let Some((process, handle)) = process::open(pid).zip(Handle::open(pid)) else { return Next::AsItAges };
        // Intel's mpirun is a script, whose child is the launcher.
        let is_real =
            process.exe().is_ok_and(|exe| exe.file_name().is_some_and(|name| is_launcher(&name.to_string_lossy())));
        if !is_real
            || process.cmdline().unwrap_or_default().is_empty()
            || self.assignment.ticket.kind == Tasks::RunRank
            || !self.deaths.expect(pid)
        {
            return Next::AsItAges;
        }
        let own = &self.reports[OWN].step;
        let key = StepKey { step: ticket::launcher_step(pid, handle.birth), ..own.header.key.clone() };
        let header =
            Header { mode: own.header.mode, slurm_steps: vec![own.header.key.step.clone()], ..Header::new(key, now()) };
        let part = Record { takes_requests: own.takes_requests, ..header.into() };
        let task = self.rank(owner).pid;
        let output =
            self.rank(owner).files.iter().flatten().next_back().map_or_else(|| JobOutput::of(task), JobOutput::from);
        let mut files: Vec<OutputFile> = [pid, task].into_iter().flat_map(OutputFile::both).flatten().collect();
        files.sort_by(|a, b| a.path.cmp(&b.path));
        files.dedup_by(|a, b| a.path == b.path);
        let header = launcher_header(&mut self.inspector, &process, part.clone());
        let following = Following {
            recorded: header.setups.iter().any(|setup| setup.program.starts_mpi),
            header,
            config: self.config.clone(),
            slurm: self.assignment.slurm.clone(),
            stopper: Stopper::Launcher(handle),
            output_files: if self.config.capture { files } else { Vec::new() },
            said: Vec::new(),
        };
        let mut report = Report::new(part, &self.assignment.node, format!("{}-{pid}", self.assignment.node));
        report.wanted = following.recorded;
        report.follower = Some(Follower::start(following, move |lines| output.append(&lines::prefixed(lines)), || {}));
        report.launcher = Some(Launcher { pid, end: None });
        self.reports.push(report);
        self.assignment.has_launched = true;
        let place = Place::Launcher(self.reports.len() - 1);
        self.tree.members.entry(pid).and_modify(|member| member.place = place);
        self.tree.hurry();
        Next::AsItAges
    }

    /// A process below a launcher or daemon. `is_new_program` tells that it is their child and no longer their copy.
    pub(super) fn look_at_helper(&mut self, index: usize, pid: Pid, is_new_program: bool) -> Next {
        let Some(member) = self.tree.members.get_mut(&pid) else { return Next::Never };
        member.place = Place::Launcher(index);
        if !is_new_program || is_launcher(&member.name) || is_daemon(&member.name) || self.reports[index].closed {
            return Next::AsItAges;
        }
        let Some(process) = process::open(pid) else { return Next::AsItAges };
        let mut environment = process::environment(&process);
        let Some((number, size)) = rank_of(&environment).filter(|_| self.deaths.expect(pid)) else {
            return Next::AsItAges;
        };
        let injected =
            self.reports[index].step.setups.first().map(|daemon| daemon.injected.clone()).unwrap_or_default();
        let report = &mut self.reports[index];
        let setup = predict_running(&mut self.inspector, &process, &report.step.setups);
        let setup = report.add_setup(Setup { injected, ..setup });
        report.step.header.launch.tasks = report.step.header.launch.tasks.max(size);
        let is_mark = |name: &String| {
            LAUNCH_MARKS.contains(&name.as_str()) || launchers().iter().any(|kind| kind.rank_variables.contains(name))
        };
        environment.retain(|name, _| is_mark(name));
        let rank = Rank { marks: environment, ..Rank::new(number, setup, pid) };
        let id = RankId { report: index, index: report.add_rank(rank) };
        self.tree.members.entry(pid).and_modify(|member| member.place = Place::Rank(id));
        self.tree.hurry();
        self.look_at_rank(id, pid, 1)
    }

    pub(super) fn on_launcher_death(&mut self, index: usize, death: &Death) {
        if let Some(launcher) = self.reports[index].launcher.as_mut().filter(|launcher| launcher.pid == death.pid) {
            launcher.end = Some((death.exit, death.at));
            self.on_rank_end(index);
        }
    }
}
