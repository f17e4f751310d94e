//! Which MPI each tool of this shell leads to, and whether they belong together.

use std::path::{Path, PathBuf};
use std::process::Command;

use mpi_check_analysis::inspect::{Inspector, may_be_mpi};
use mpi_check_host::command::ask;
use mpi_check_model::Environment;
use mpi_check_model::config::Config;
use mpi_check_model::program::{Fit, MpiStack, Program};

use super::Status::{Advice, Problem, Warning};
use super::{Check, TIMEOUT, Topic, julia};

const TOPIC: Topic = Topic::Shell;
const LIBRARY_NAMES: [&str; 5] = ["libmpi.so.40", "libmpi.so.12", "libmpich.so.12", "libmpi.so.0", "libmpi.so"];
/// Distributions install each MPI's launcher under a name of its own.
const OTHER_LAUNCHERS: [&str; 2] = ["mpiexec.openmpi", "mpiexec.mpich"];
const ONE_MPI: &str =
    "Load one MPI only: `module purge`, leave any conda or virtual environment, then load the one you want.";

/// mpi4py may choose its library when it is imported, so it is imported, without starting MPI.
const ASK_MPI4PY: &str = "\
import importlib.util, sys
if importlib.util.find_spec('mpi4py'):
    import mpi4py
    mpi4py.rc.initialize = False
    from mpi4py import MPI
    print(open('/proc/self/maps').read())";

pub struct Shell {
    pub checks: Vec<Check>,
    /// Each different MPI that was found.
    pub stacks: Vec<MpiStack>,
    pub mpicc: Option<MpiStack>,
    pub mpi4py: Option<MpiStack>,
}

struct Finder<'a> {
    inspector: Inspector<'a>,
    environment: &'a Environment,
    directory: &'a Path,
    checks: Vec<Check>,
    /// Each tool's name and MPI.
    tools: Vec<(&'static str, MpiStack)>,
}

impl Shell {
    pub fn examine(config: &Config, environment: &Environment, directory: &Path) -> Shell {
        let inspector = Inspector::new(config);
        let mut finder = Finder { inspector, environment, directory, checks: Vec::new(), tools: Vec::new() };
        let mpicc = finder.mpicc();
        let launchers = ["mpirun", "mpiexec"].map(|name| finder.launcher(name));
        finder.libmpi();
        let mpi4py = finder.mpi4py();
        finder.julia();
        let agreement = finder.agreement(launchers.iter().flatten().next());
        let mut stacks: Vec<MpiStack> = finder.tools.iter().map(|(_, mpi)| mpi.clone()).collect();
        stacks.extend(OTHER_LAUNCHERS.iter().filter_map(|name| finder.inspect(name).mpi));
        stacks.sort_by_key(MpiStack::title);
        stacks.dedup_by_key(|mpi| mpi.title());
        finder.checks.extend(agreement);
        Shell { checks: finder.checks, stacks, mpicc, mpi4py }
    }
}

impl Finder<'_> {
    fn inspect(&mut self, name: &str) -> Program {
        self.inspector.predict(&[name.to_owned()], self.environment, self.directory)
    }

    fn first_mpi(&mut self, files: impl IntoIterator<Item = PathBuf>) -> Option<MpiStack> {
        files.into_iter().filter(|file| file.is_file()).find_map(|file| self.inspect(&file.to_string_lossy()).mpi)
    }

    fn library_path(&self) -> Vec<PathBuf> {
        self.environment.get("LD_LIBRARY_PATH").into_iter().flat_map(std::env::split_paths).collect()
    }

    fn note(&mut self, tool: &'static str, place: &str, mpi: Option<MpiStack>) -> Option<MpiStack> {
        let title = mpi.as_ref().map_or("an MPI that we cannot tell".into(), MpiStack::title);
        self.checks.push(TOPIC.ok(format!("{tool}: {title} ({place})")));
        self.tools.extend(mpi.clone().map(|mpi| (tool, mpi)));
        mpi
    }

    /// Every compiler wrapper prints its link line for `-show`.
    fn mpicc(&mut self) -> Option<MpiStack> {
        let path = self.inspect("mpicc").path?;
        let shown = ask(Command::new(&path).arg("-show"), TIMEOUT).map(|reply| reply.text()).unwrap_or_default();
        let values = |option| shown.split_whitespace().filter_map(move |word| word.strip_prefix(option));
        let folders: Vec<&str> =
            values("-L").map(|folder| folder.trim_matches('"')).chain(["/usr/lib64", "/usr/lib"]).collect();
        let files = values("-l")
            .flat_map(|name| folders.iter().map(move |folder| Path::new(folder).join(format!("lib{name}.so"))));
        // Intel's may print a line that leads nowhere until its variables are set. Under /usr, several MPIs share a folder.
        let real = Path::new(&path).canonicalize().ok().filter(|real| !real.starts_with("/usr/bin"));
        let beside = real
            .iter()
            .flat_map(|real| ["../lib/libmpi.so", "../lib/release/libmpi.so"].map(|name| real.with_file_name(name)));
        let mpi = self.first_mpi(files.chain(beside).filter(|file| may_be_mpi(file)));
        self.note("mpicc", &path, mpi)
    }

    fn launcher(&mut self, name: &'static str) -> Option<Program> {
        let program = self.inspect(name);
        self.note(name, program.path.as_ref()?, program.mpi.clone())?;
        Some(program)
    }

    fn libmpi(&mut self) {
        let files = self.library_path().into_iter().flat_map(|folder| LIBRARY_NAMES.map(|name| folder.join(name)));
        match self.first_mpi(files) {
            Some(mpi) => drop(self.note("libmpi", &format!("{}, through LD_LIBRARY_PATH", mpi.library), Some(mpi))),
            None => self
                .checks
                .push(TOPIC.ok("libmpi: none on LD_LIBRARY_PATH, so programs load the one they were built with")),
        }
    }

    fn mpi4py(&mut self) -> Option<MpiStack> {
        let python = self.inspect("python3").path?;
        // Python would import from the working directory first.
        let reply = ask(Command::new(&python).args(["-c", ASK_MPI4PY]).current_dir("/"), TIMEOUT).ok()?;
        if !reply.succeeded {
            let summary = format!("mpi4py of {python} cannot be imported: {}", reply.complaint());
            self.checks.push(TOPIC.found(
                Warning,
                summary,
                "Load the MPI that it was built with, or install it again.",
            ));
            return None;
        }
        let mapped = reply.stdout.lines().filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..])));
        let mpi = self.first_mpi(mapped.filter(|file| may_be_mpi(file)))?;
        self.note("mpi4py", &format!("{python} loads {}", mpi.library), Some(mpi))
    }

    fn julia(&mut self) {
        let Some((file, setting)) = julia::setting(self.environment, self.directory) else { return };
        let file = file.display();
        if setting.binary != "system" {
            let summary = format!("MPI.jl: its own {}, not the cluster's MPI ({file})", setting.binary);
            let fix = "For jobs on several nodes: julia -e 'using MPIPreferences; MPIPreferences.use_system_binary()'";
            return self.checks.push(TOPIC.found(Advice, summary, fix));
        }
        let folders = self.library_path().into_iter().chain(julia::system_folders());
        let names = [setting.libmpi.clone(), format!("{}.so", setting.libmpi)];
        let mpi = self.first_mpi(folders.flat_map(|folder| names.each_ref().map(|name| folder.join(name))));
        if let Some(mpi) = mpi.as_ref().filter(|mpi| setting.contradicts(mpi)) {
            let summary = format!(
                "MPI.jl is set up for {} in {file}, but {} is now {}",
                setting.abi,
                setting.libmpi,
                mpi.title()
            );
            self.checks.push(TOPIC.found(
                Warning,
                summary,
                "Load that MPI, or run MPIPreferences.use_system_binary() again.",
            ));
        }
        self.note("MPI.jl", &format!("{}, set in {file}", setting.libmpi), mpi);
    }

    /// Only a compiler and a launcher that cannot work together are certainly wrong: the rest may never be used.
    fn agreement(&self, launcher: Option<&Program>) -> Vec<Check> {
        let own = launcher.and_then(|launcher| Some((launcher.name.as_str(), launcher.mpi.as_ref()?)));
        let Some((name, reference)) = own.or(self.tools.first().map(|(tool, mpi)| (*tool, mpi))) else {
            return vec![TOPIC.ok("this shell has no mpicc, mpirun or mpi4py")];
        };
        let kind = launcher.and_then(|launcher| launcher.launches.as_ref()).map_or("", |launches| &launches.kind);
        let differs = |mpi: &MpiStack| {
            mpi.family != reference.family
                || mpi.version.as_ref().zip(reference.version.as_ref()).is_some_and(|(a, b)| a != b)
        };
        let mismatch = |(tool, mpi): &(&str, MpiStack)| {
            let fails = matches!(mpi.fit(kind), Fit::Alone | Fit::Stops);
            let effect = if fails { ", which cannot start its programs" } else { "" };
            let summary = format!("{tool} belongs to {}, but {name} to {}{effect}", mpi.title(), reference.title());
            TOPIC.found(if fails && mpi.tested && *tool == "mpicc" { Problem } else { Warning }, summary, ONE_MPI)
        };
        let mismatches: Vec<Check> = self.tools.iter().filter(|(_, mpi)| differs(mpi)).map(mismatch).collect();
        if mismatches.is_empty() && self.tools.len() > 1 { vec![TOPIC.ok("they belong together")] } else { mismatches }
    }
}
