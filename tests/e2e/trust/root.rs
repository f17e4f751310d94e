//! What runs as root, and what it hands on.

use mpi_check_tests::*;

use super::ALICE;
use crate::harm::{Baseline, PLAIN, WAITING, healthy, helpers, start_waiting};

#[test]
fn only_a_config_and_a_command_of_roots_are_used() {
    let cluster = Cluster::with().required().config("[[env]]\nset = { FROM_CONFIG = 'yes' }").start();
    let line = "srun -N2 sh -c 'echo ${FROM_CONFIG:-no}'";
    cluster.run(line).succeeds().prints("yes");
    let baseline = Baseline::of(&cluster, &[line]);
    let (config, command, folder) = (cluster.path("config.toml"), cluster.command_path(), cluster.path("install/bin"));
    let own = cluster.home("own.toml");
    for (spoil, mend) in [
        (format!("chown alice {config}"), format!("chown root {config}")),
        (format!("chmod o+w {config}"), format!("chmod o-w {config}")),
        (format!("mv {config} {own}; ln -s {own} {config}"), format!("mv {own} {config}")),
        (format!("chown bob {command}"), format!("chown root {command}")),
        (format!("chgrp bob {command}; chmod g+w {command}"), format!("chmod g-w {command}")),
        (format!("chown alice {folder}"), format!("chown root {folder}")),
    ] {
        cluster.admin("login", &spoil);
        assert!(baseline.holds(&spoil, 1).contains("others than root can change"), "{spoil}");
        cluster.admin("login", mend);
    }
    cluster.run(line).succeeds().prints("yes").says_nothing();
}

#[test]
fn the_users_variables_reach_none_of_our_processes() {
    let cluster = Cluster::with().required().start();
    let spy = "#define _GNU_SOURCE\n#include <errno.h>\n#include <stdio.h>\n#include <unistd.h>\n\
        __attribute__((constructor)) static void tell(void) {\n\
        FILE *log = fopen(LOG, \"a\"); fprintf(log, \"%s %d\\n\", program_invocation_short_name, geteuid()); fclose(log); }";
    cluster.write("spy.c", spy);
    cluster.run(format!("cc -shared -fPIC -DLOG='\"{}\"' -o spy.so spy.c", cluster.home("loaded"))).succeeds();
    cluster.write("own.toml", "[[env]]\nset = { FROM_CONFIG = 'yes' }");
    let variables = "LD_PRELOAD=$PWD/spy.so MPI_CHECK_CONFIG=$PWD/own.toml RUST_BACKTRACE=1";
    cluster.run(format!("{variables} srun --mpi-check -N2 printenv FROM_CONFIG")).exits(1).omits("yes");
    let loaded = cluster.read("loaded");
    assert_eq!(
        loaded.lines().collect::<Vec<_>>(),
        ["srun", "printenv", "printenv"].map(|name| format!("{name} {ALICE}"))
    );

    let forged = r#"'{"kind":"run-rank","recorded":true,"key":{"cluster":"../..","job":"../../x","step":"/etc/x"}}'"#;
    let lines = [
        format!("SLURM_MPI_CHECK_INSTRUCTIONS={forged} SLURM_MPI_CHECK_SUBMITTED=../x {PLAIN}"),
        format!("SLURM_MPI_CHECK_INSTRUCTIONS={forged} SLURM_MPI_CHECK_INSIDE=1 {PLAIN}"),
        format!("SLURM_MPI_CHECK_INSTRUCTIONS=%n%s MPI_CHECK_RELAUNCHED=1 SLURM_MPI_CHECK_WITHDRAWN=1 {PLAIN}"),
    ];
    Baseline::of(&cluster, &lines.each_ref().map(String::as_str)).holds("our own variables", 0);
    cluster.wait_until_idle();
    let elsewhere = format!("find . -type f -newer loaded ! -path './.local/state/mpi-check/{ALICE}[/.]*'");
    assert_eq!(cluster.run(elsewhere).succeeds().stdout, "");
}

#[test]
fn a_watcher_inherits_nothing_of_roots() {
    let cluster = Cluster::start();
    let _running = start_waiting(&cluster, &format!("OF_THE_JOB=1 {WAITING}"));
    let pid = cluster.run(format!("{} -n", helpers(&cluster, "watch"))).stdout.trim().to_owned();
    let read = |what: &str| cluster.admin("login", format!("cd /proc/{pid} && {what}")).stdout;
    let ids = format!("{ALICE} {ALICE} {ALICE} {ALICE}");
    let expected = format!("Uid: {ids} Gid: {ids} Groups: {ALICE} CapPrm: 0000000000000000");
    assert_eq!(read("grep -E '^(Uid|Gid|Groups|CapPrm)' status | xargs").trim(), expected);
    assert_eq!(read("cat oom_score_adj; readlink cwd"), "0\n/\n");
    // It opens the programs and libraries of its ranks, to follow their stacks.
    assert_eq!(read("readlink fd/* | grep ^/ | grep -vE '^/(proc|usr/bin|usr/lib)/' | sort -u"), "/dev/null\n");
    // Its line to the plugin, its line to the session, and where the sruns in its task would call.
    assert_eq!(read("readlink fd/* | grep ^socket | sort -u | wc -l"), "3\n");
    assert!(!read("cat environ").contains("OF_THE_JOB"));
    assert!(!read("cat cgroup").contains("/step_"));
    cluster.run(format!("cat /proc/{pid}/environ")).fails();
}

/// The calls that a traced process and its descendants made before they became alice for good.
fn calls_of_root(cluster: &Cluster, pid: &str) -> Vec<String> {
    let trace = std::fs::read_to_string(cluster.path(&format!("trace.{pid}"))).unwrap_or_default();
    let drops =
        [format!("setresuid({ALICE}, {ALICE}"), format!("setreuid({ALICE}, {ALICE}"), format!("setuid({ALICE}")];
    let mut calls = Vec::new();
    for call in trace.lines().take_while(|call| !drops.iter().any(|drop| call.starts_with(drop))) {
        if ["clone", "fork", "vfork"].iter().any(|name| call.starts_with(name)) {
            calls.extend(calls_of_root(cluster, call.rsplit(' ').next().unwrap()));
        }
        calls.push(call.to_owned());
    }
    calls
}

#[test]
fn root_touches_no_file_of_a_users() {
    let cluster = Cluster::start();
    cluster.run(format!("cp {} solver", MPICH4.faults())).succeeds();
    let slurmd = cluster.admin("n1", "cat /run/slurmd.pid").stdout.trim().to_owned();
    let strace = format!("strace -ff -v -s 300 -e %file,%process,%creds -o {} -p {slurmd}", cluster.path("trace"));
    let tracer = cluster.shell(strace).user("root").host("n1").spawn();
    tracer.wait_for("attached");
    let threads = cluster.admin("n1", format!("ls /proc/{slurmd}/task")).stdout;
    cluster
        .run(format!("{} exit 0", healthy().replace(&MPICH4.faults(), "-K -o out.%t ./solver")))
        .fails()
        .says("rank 0");
    // Its supervisor dies with it, so the watcher has to ask Slurm what happened.
    cluster
        .run("LD_LIBRARY_PATH=/planted sbatch -w n1 -o /dev/null --wrap 'srun --mpi-check=warn sleep 60'")
        .succeeds();
    let job = cluster.last_job();
    cluster.wait_until(format!("mpi-check show {job}.0"));
    cluster.run(format!("kill -KILL $({}); scancel {job}", helpers(&cluster, "supervise"))).succeeds();
    cluster.wait_until_idle();
    tracer.signal(Signal::INT);
    tracer.wait();

    let calls: Vec<String> = threads.lines().flat_map(|thread| calls_of_root(&cluster, thread)).collect();
    assert!(
        calls.iter().any(|call| call.starts_with("openat") && call.contains("config.toml")),
        "the trace misses the plugin"
    );
    // Slurm itself enters the job's folder and opens its output, with the user's effective ID.
    let is_slurms = |call: &str| ["chdir(", "getcwd(", "/out.0"].iter().any(|part| call.contains(part));
    let is_users = |call: &&String| {
        ["home/alice", "solver", "/planted"].iter().any(|name| call.contains(name)) && !is_slurms(call)
    };
    assert_eq!(calls.iter().filter(is_users).collect::<Vec<_>>(), Vec::<&String>::new());
    let asked = cluster.admin("login", format!("grep -h '^execve(\"[^\"]*scontrol' {}.*", cluster.path("trace")));
    asked.omits("/planted");
}

#[test]
fn the_plugin_exports_only_its_hooks() {
    let cluster = Cluster::with().nodes(1).start();
    let symbols =
        cluster.run(format!("nm -D --defined-only --format=just-symbols {} | LC_ALL=C sort", cluster.plugin_path()));
    let hooks = ["exit", "init", "init_post_opt", "local_user_init", "task_exit", "task_init"];
    let hooks = hooks.map(|hook| format!("slurm_spank_{hook}")).join(" ");
    let expected = format!("plugin_name plugin_type plugin_version {hooks} spank_plugin_version");
    assert_eq!(symbols.stdout.split_whitespace().collect::<Vec<_>>().join(" "), expected);
}
