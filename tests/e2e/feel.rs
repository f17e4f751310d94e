//! What all commands have in common: help, colour, width and closed pipes.

use mpi_check_tests::*;

#[test]
fn every_command_behaves_in_terminals_and_pipes() {
    let cluster = Cluster::with().nodes(1).start();
    let help = cluster.run("mpi-check --help").stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    for name in names.filter(|name| *name != "help") {
        cluster
            .run(format!("mpi-check {name} --help"))
            .prints("Examples:")
            .prints(&format!("  mpi-check {name}"))
            .prints("--json");
    }

    let program = MPICH4.faults();
    cluster.run(format!("srun -n1 --mpi=pmi2 {program} exit")).fails();
    let job = cluster.last_job();
    let on_terminal =
        |line: &str| cluster.run(format!("TERM=xterm script -qec 'stty rows 24 cols 60; {line}' /dev/null"));
    on_terminal("mpi-check explain").prints("\x1b[");
    for line in ["explain", "explain oom-kill | cat", "check -- srun -n2 PROGRAM"] {
        let plain = on_terminal(&format!("NO_COLOR=1 mpi-check {}", line.replace("PROGRAM", &program)));
        let is_long =
            |line: &&str| line.trim_end().chars().count() > 60 && !line.contains(&program) && !line.contains("  | ");
        assert_eq!(plain.omits("\x1b").stdout.lines().any(|line| is_long(&line)), line.ends_with("cat"), "{plain}");
    }

    let commands =
        ["explain", "list", "stats", "prune", "inspect true", "check -- srun true", "show JOB", "diff JOB JOB"];
    let both = commands.iter().flat_map(|command| [command.to_string(), format!("--json {command}")]);
    let lines =
        both.chain(["report JOB -o -".into(), "--help".into()]).map(|command| format!("mpi-check {command} >&3"));
    let script = lines.collect::<Vec<_>>().join(" && ").replace("JOB", &job);
    let ran = cluster.run(format!("exec 3> >(:); wait $!; {script}"));
    assert_eq!(ran.succeeds().stderr, "");
}
