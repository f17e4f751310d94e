//! The line of an `srun`, for Slurm 22.05 to 26.11.

use std::path::Path;

use mpi_check_model::{Environment, hostlist};

use super::container::{is_container_option, is_foreign_runtime};
use crate::inspect::command::Task;
use crate::inspect::command::getopt::{Given, Table, Unknown};

const OPTIONS: Table = Table(
    "async consolidate-segments contiguous debugger-test disable-status|X exact help|h hold|H interactive label|l
    multi-prog no-allocate|Z overcommit|O oversubscribe|s parsable preserve-env|E quiet|Q quit-on-interrupt reboot
    spread-job spread-segments stepmgr test-only unbuffered|u usage use-min-nodes verbose|v version|V
    wait-for-children whole

    accel-bind= account|A= acctg-freq= bb= bbf= bcast-exclude= begin|b= chdir|D= cluster-constraint=
    clusters|cluster|M= comment= constraint|C= container= container-id= container-type= context= core-spec|S=
    cores-per-socket= cpu-bind|cpu_bind= cpu-freq= cpus-per-gpu= cpus-per-task|c= deadline= delay-boot= dependency|d=
    distribution|m= epilog= error|e= exclude|x= export= extra= extra-node-info|B= gid= gpu-bind= gpu-freq= gpus|G=
    gpus-per-node= gpus-per-socket= gpus-per-task= gres= gres-flags= het-group|pack-group= hint= ignore-signals=
    input|i= job-name|J= jobid= licenses|L= mail-type= mail-user= mcs-label= mem= mem-bind= mem-per-cpu= mem-per-gpu=
    mem-update= mincpus= mpi= msg-timeout= network= nodefile|F= nodelist|w= nodes|N= ntasks|n= ntasks-per-core=
    ntasks-per-gpu= ntasks-per-node|tasks-per-node= ntasks-per-socket= ntasks-per-tres= open-mode= output|o=
    partition|p= power= prefer= priority= profile= prolog= qos|q= relative|r= reservation= resources= runtime= segment=
    signal= slurmd-debug= sockets-per-node= switches= task-epilog= task-prolog= thread-spec= threads|T=
    threads-per-core= time|t= time-min= tmp= treewidth= tres-bind= tres-per-task= uid= wait|W= wckey=

    bcast? compress? exclusive? external-launcher? immediate|I? kill-on-bad-exit|K? nice? no-kill|k? oom-kill-step?
    overlap? propagate? pty? resv-ports? send-libs? x11? mpi-check?",
);

/// The variables that stand for options which decide what runs, and where. Of two for one option, the later wins.
const VARIABLES: [(&str, &str); 10] = [
    ("SLURM_BCAST", "bcast"),
    ("SLURM_CLUSTERS", "clusters"),
    ("SLURM_EXPORT_ENV", "export"),
    ("SRUN_EXPORT_ENV", "export"),
    ("SLURM_MPI_TYPE", "mpi"),
    ("SLURM_PARTITION", "partition"),
    ("SLURM_REMOTE_CWD", "chdir"),
    ("SLURM_WORKING_DIR", "chdir"),
    ("SLURM_SRUN_MULTI", "multi-prog"),
    ("SLURM_TASK_PROLOG", "task-prolog"),
];

#[derive(Clone, Debug)]
pub struct SrunLine<'w> {
    words: &'w [String],
    /// One, or the parts of a heterogeneous `a : b`.
    pub components: Vec<Component<'w>>,
}

#[derive(Clone, Debug)]
pub struct Component<'w> {
    options: Vec<Given<'static, 'w>>,
    /// A component without a command runs that of the next.
    pub command: &'w [String],
    /// A plugin starts its tasks in a container, where our files say nothing.
    pub is_contained: bool,
}

impl<'w> SrunLine<'w> {
    /// `first_command` is where `srun` itself found the first command, which gets us past other plugins' options.
    pub fn parse(words: &'w [String], first_command: Option<usize>) -> Result<SrunLine<'w>, Unknown> {
        let mut components = Vec::new();
        let mut start = 1;
        while start < words.len() {
            let end = |from: usize| (from..words.len()).find(|&index| words[index] == ":").unwrap_or(words.len());
            let mut options = Vec::new();
            let command = match first_command.filter(|&index| start == 1 && index <= words.len()) {
                Some(index) => read_known(&words[..index], &mut options),
                None => OPTIONS.read(words, start, &mut options)?,
            };
            let is_contained = words[start..command].iter().any(|word| is_container_option(word))
                || options
                    .iter()
                    .any(|given| given.name == Some("runtime") && given.value.is_some_and(is_foreign_runtime));
            components.push(Component { options, command: &words[command..end(command)], is_contained });
            start = end(command) + 1;
        }
        let mut next: &[String] = &[];
        for component in components.iter_mut().rev() {
            next = if component.command.is_empty() { next } else { component.command };
            component.command = next;
        }
        Ok(SrunLine { words, components })
    }

    /// Adds the options that `srun` takes from its environment. Those of the line overrule them.
    pub fn within(mut self, environment: &'w Environment) -> SrunLine<'w> {
        let given = |&(variable, option): &(&str, &'static str)| {
            Some(Given { name: Some(option), value: Some(environment.get(variable)?), words: 0..0 })
        };
        for component in &mut self.components {
            component.options.splice(..0, VARIABLES.iter().filter_map(given));
        }
        self
    }

    /// Whether any component has this option.
    pub fn has(&self, option: &str) -> bool {
        self.components.iter().any(|component| component.has(option))
    }

    /// Where each program stands in the line. A `--multi-prog` file is no program.
    pub fn program_indices(&self) -> Vec<usize> {
        let programs = self.components.iter().filter(|component| !component.has("multi-prog"));
        let index = |first: &String| self.words.iter().position(|word| std::ptr::eq(word, first));
        programs.filter_map(|component| index(component.command.first()?)).collect()
    }

    /// The value of an option that holds for the whole line.
    pub fn value(&self, option: &str) -> Option<&'w str> {
        self.components.first()?.value(option)
    }

    /// The indexes of the words that give any of these options.
    pub fn words_of(&self, names: &[&str]) -> Vec<usize> {
        let options = self.components.iter().flat_map(|component| &component.options);
        options.filter(|it| it.name.is_some_and(|name| names.contains(&name))).flat_map(|it| it.words.clone()).collect()
    }

    /// The same line with another `--mpi`.
    pub fn with_pmi(&self, pmi: &str) -> Vec<String> {
        let old = self.words_of(&["mpi"]);
        let kept = self.words.iter().enumerate().filter(|(index, _)| !old.contains(index));
        let mut line: Vec<String> = kept.map(|(_, word)| word.clone()).collect();
        line.insert(old.first().copied().filter(|_| self.value("mpi").is_some()).unwrap_or(1), format!("--mpi={pmi}"));
        line
    }
}

/// Reads all of `words` as options, skipping those of other plugins and their values.
fn read_known<'w>(words: &'w [String], options: &mut Vec<Given<'static, 'w>>) -> usize {
    let mut index = 1;
    while index < words.len() {
        index = OPTIONS.read(words, index, options).unwrap_or_else(|Unknown(index)| index) + 1;
    }
    words.len().max(1)
}

impl<'w> Component<'w> {
    pub fn has(&self, option: &str) -> bool {
        self.options.iter().any(|given| given.name == Some(option))
    }

    pub fn value(&self, option: &str) -> Option<&'w str> {
        self.options.iter().rev().find(|given| given.name == Some(option))?.value
    }

    /// The fewest tasks that it can have.
    pub fn least_tasks(&self, environment: &Environment) -> u32 {
        // A number of nodes can be a range or a list, and its first number is the least.
        let number = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok();
        let option = |name: &str| self.value(name).and_then(number);
        let inherited = |names: &[&str]| names.iter().find_map(|name| number(environment.get(*name)?));
        let listed = || self.value("nodelist").and_then(hostlist::expand).map(|hosts| hosts.len() as u32);
        let nodes = option("nodes").or_else(listed);
        // What an allocation left in the environment holds only if the line does not reshape it.
        let reshapes =
            ["ntasks-per-node", "ntasks-per-gpu", "het-group", "jobid"].iter().any(|option| self.has(option));
        let from_allocation = |names: &[&str]| inherited(names).filter(|_| !reshapes);
        let tasks = option("ntasks")
            .or_else(|| from_allocation(&["SLURM_NTASKS", "SLURM_NPROCS"]).filter(|_| nodes != Some(1)));
        tasks.unwrap_or_else(|| {
            let nodes = nodes.or_else(|| from_allocation(&["SLURM_JOB_NUM_NODES", "SLURM_NNODES"]));
            nodes.unwrap_or(1).saturating_mul(option("ntasks-per-node").unwrap_or(1))
        })
    }

    /// Its tasks and nodes, as far as the line or the allocation gives them.
    pub fn shape(&self, environment: &Environment) -> (Option<u32>, Option<u32>) {
        let nodes = self.value("nodes").or(environment.get("SLURM_JOB_NUM_NODES").map(String::as_str));
        let (nodes, tasks) = (nodes.and_then(|count| count.parse::<u32>().ok()), self.least_tasks(environment));
        let follows_gpus = ["ntasks-per-gpu", "gpus-per-task"].iter().any(|option| self.has(option));
        let is_exact = self.has("ntasks") || (nodes.is_some() && !follows_gpus);
        (is_exact.then_some(tasks), nodes.map(|nodes| nodes.min(tasks)))
    }

    /// `None` where a task may get more than it asks for.
    pub fn cpus_per_task(&self, environment: &Environment) -> Option<u32> {
        let inherited = ["SRUN_CPUS_PER_TASK", "SLURM_CPUS_PER_TASK"].iter().find_map(|name| environment.get(*name));
        let may_get_more = environment.contains_key("SLURM_JOB_ID")
            || ["exclusive", "whole", "cpus-per-gpu", "tres-per-task"].iter().any(|option| self.has(option));
        let given = self.value("cpus-per-task").or(inherited.map(String::as_str));
        given.or((!may_get_more).then_some("1"))?.parse().ok()
    }

    /// What its tasks start with, if `srun` is typed with this environment in this directory.
    pub fn task(&self, environment: &Environment, directory: &Path) -> Task {
        let export = self.value("export").unwrap_or("ALL");
        let entries: Vec<&str> = export.split(',').collect();
        let exports_all = entries.iter().any(|entry| entry.eq_ignore_ascii_case("ALL"));
        let mut exported = environment.clone();
        exported.retain(|name, _| exports_all || name.starts_with("SLURM") || entries.contains(&name.as_str()));
        let assignments = entries.iter().filter_map(|entry| entry.split_once('='));
        exported.extend(assignments.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let directory = self.value("chdir").map_or(directory.to_owned(), |folder| directory.join(folder));
        Task { command: self.command.to_vec(), environment: exported, directory }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn words(line: &str) -> Vec<String> {
        shlex::split(line).unwrap()
    }

    fn commands(line: &str, told: Option<usize>) -> Result<Vec<String>, Unknown> {
        let words = words(line);
        Ok(SrunLine::parse(&words, told)?.components.iter().map(|component| component.command.join(" ")).collect())
    }

    #[test]
    fn finds_each_command() {
        assert_eq!(commands("srun -lvn 4 -K --part a --mpi-check -J -x app -n 2", None).unwrap(), ["app -n 2"]);
        assert_eq!(commands("srun --other=1 -- -app", None).unwrap(), ["-app"]);
        assert_eq!(commands("srun -n1 : -n2 a x : -n3 b", None).unwrap(), ["a x", "a x", "b"]);
    }

    #[test]
    fn only_a_runtime_that_is_not_slurms_own_hides_the_program() {
        let is_contained = |line| SrunLine::parse(&words(line), None).unwrap().components[0].is_contained;
        let lines = ["srun --runtime none a", "srun --runtime=runtime/oci a", "srun --runtime=vm a"];
        assert_eq!(lines.map(is_contained), [false, false, true]);
    }

    #[test]
    fn an_unknown_option_needs_the_word_of_srun() {
        assert_eq!(commands("srun -n2 --other x app", None), Err(Unknown(2)));
        assert_eq!(commands("srun --nt 2 app", None), Err(Unknown(1)));
        assert_eq!(commands("srun -n2 --other x app", Some(4)).unwrap(), ["app"]);
    }

    #[test]
    fn another_pmi() {
        for (line, told, expected) in [
            ("srun --mpi-check -n 4 -- app --mpi=x", None, "srun --mpi=pmi2 --mpi-check -n 4 -- app --mpi=x"),
            ("srun -n4 --mpi pmix a : --mpi=pmix b", None, "srun -n4 --mpi=pmi2 a : b"),
            ("srun --other x --mpi=pmix -J --mpi a", Some(6), "srun --other x --mpi=pmi2 -J --mpi a"),
        ] {
            assert_eq!(SrunLine::parse(&words(line), told).unwrap().with_pmi("pmi2").join(" "), expected);
        }
    }

    #[test]
    fn counts_no_more_tasks_than_are_certain() {
        let allocation = Environment::from([("SLURM_NTASKS".into(), "8".into())]);
        for (options, alone, allocated) in [
            ("", 1, 8),
            ("-n1 -N1", 1, 1),
            ("-N 2-4 --ntasks-per-node=3", 6, 6),
            ("--tasks-per-node=1 -N1", 1, 1),
            ("-w n[1-3]", 3, 8),
        ] {
            let words = words(&format!("srun {options} app"));
            let component = &SrunLine::parse(&words, None).unwrap().components[0];
            assert_eq!(
                [&Environment::new(), &allocation].map(|e| component.least_tasks(e)),
                [alone, allocated],
                "{options}"
            );
        }
    }

    #[test]
    fn export_and_chdir() {
        let words = words("srun --export=A,C=3 -D sub app");
        let environment = ["A", "B", "SLURM_X"].map(|name| (name.into(), "1".into())).into();
        let task = SrunLine::parse(&words, None).unwrap().components[0].task(&environment, Path::new("/d"));
        assert_eq!(task.environment.keys().collect::<Vec<_>>(), ["A", "C", "SLURM_X"]);
        assert_eq!(task.directory, Path::new("/d/sub"));
    }

    #[test]
    fn variables_stand_for_options_that_the_line_lacks() {
        let variables = [("SLURM_REMOTE_CWD", "/r"), ("SLURM_SRUN_MULTI", ""), ("SLURM_CLUSTERS", "far")];
        let environment = variables.map(|(name, value)| (name.into(), value.into())).into();
        let words = words("srun -M near a : -D /own b");
        let line = SrunLine::parse(&words, None).unwrap().within(&environment);
        let directories = line.components.iter().map(|part| part.task(&environment, Path::new("/")).directory);
        assert_eq!(directories.collect::<Vec<_>>(), ["/r", "/own"].map(Path::new));
        assert_eq!((line.value("clusters"), line.program_indices()), (Some("near"), Vec::new()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_repair_changes_only_the_pmi(rest in prop::collection::vec("-n|-lé|-K|--mpi|--mpi=a|--|-|:|a|--x=1", 0..9)) {
            let words = [vec!["srun".to_owned()], rest].concat();
            let commands = |line: &SrunLine| -> Vec<Vec<String>> {
                line.components.iter().map(|part| part.command.to_vec()).filter(|words| !words.is_empty()).collect()
            };
            if let Ok(line) = SrunLine::parse(&words, None) {
                let repaired = line.with_pmi("pmi2");
                let again = SrunLine::parse(&repaired, None).unwrap();
                prop_assert_eq!(again.value("mpi"), Some("pmi2"));
                prop_assert_eq!(commands(&again), commands(&line));
            }
        }
    }
}
