//! Launches with the wrong PMI, through real `srun`: refused by `strict`, repaired by `fix`.

use mpi_check_tests::{ABI, Cluster, IMPI, MPICH4, MPICH5, OMPI4, Program, Ran, Stack, repository, stacks};

/// What a launch does unchecked, as the table in the docs says it.
fn plain_result(ran: &Ran) -> &'static str {
    match (ran.ranks_of(4).len(), ran.ranks_of(1).len()) {
        (4, _) => "works",
        (_, 4) => "runs alone",
        _ => "crashes",
    }
}

fn cell(cluster: &Cluster, stack: Stack, option: &str) -> String {
    let run = |mode: &str| cluster.run(format!("srun -N2 -n4 {option} --mpi-check={mode} {}", stack.faults()));
    let (plain, strict, fixed) = (plain_result(&run("off")), run("strict"), run("fix"));
    fixed.succeeds().is_one_world(4);
    if plain == "works" {
        strict.succeeds().is_one_world(4).says_nothing();
        fixed.says_nothing();
        return plain.to_owned();
    }
    let [change] = fixed.ours()[..] else { panic!("expected one line: {fixed}") };
    if strict.status == 78 {
        strict.says(&format!("--mpi={}", stack.pmi));
        assert!(strict.stdout.is_empty() && change.contains(&format!("--mpi={}", stack.pmi)), "{strict}{fixed}");
        return format!("{plain}; refused; `--mpi={}`", stack.pmi);
    }
    assert_eq!((stack, option), (IMPI, "--mpi=pmi2"), "{strict}");
    strict.says("different numbers of tasks");
    fixed.says("I_MPI_PMI_LIBRARY");
    format!("{plain}; warned of; `I_MPI_PMI_LIBRARY`")
}

/// With `UPDATE_DOCS=1` it writes its rows into the docs, and otherwise it compares them.
#[test]
fn every_stack_under_every_pmi() {
    let cluster = Cluster::start();
    let page = repository().join("docs/compatibility.md");
    let mut text = std::fs::read_to_string(&page).unwrap();
    for stack in stacks() {
        let mpi = &cluster.json(format!("mpi-check inspect --json {}", stack.faults()))["mpi"];
        let major = mpi["version"].as_str().unwrap().split('.').next().unwrap();
        let abi = if stack == ABI { ", standard ABI" } else { "" };
        let head = format!("| {} {major}{abi} |", mpi["family_title"].as_str().unwrap());
        let row = format!(
            "{head} {} |",
            ["", "--mpi=pmi2", "--mpi=pmix"].map(|option| cell(&cluster, stack, option)).join(" | ")
        );
        let written =
            text.lines().find(|line| line.starts_with(&head)).unwrap_or_else(|| panic!("the docs lack {row}"));
        if std::env::var_os("UPDATE_DOCS").is_some() {
            text = text.replacen(written, &row, 1);
            std::fs::write(&page, &text).unwrap();
        } else {
            assert_eq!(written, row);
        }
    }
}

#[test]
fn a_refusal_comes_before_the_queue_and_warn_lets_it_run() {
    let cluster = Cluster::start();
    let program = MPICH4.faults();
    let refused = cluster.run(format!("srun --mpi-check -N2 -n4 {program}"));
    refused
        .exits(78)
        .says("Each of the 4 tasks would run alone")
        .says(&format!("srun --mpi=pmi2 --mpi-check -N2 -n4 {program}"));
    cluster.run(format!("srun --mpi-check fix {program}")).fails().says("--mpi-check=fix");
    assert_eq!(cluster.run("squeue -h -t all").stdout, "");
    let warned = cluster.run(format!("srun -N2 -n4 {program}"));
    assert_eq!(warned.succeeds().says("--mpi=pmi2").omits("Not started").ranks_of(1).len(), 4);
}

#[test]
fn fix_works_in_allocations_and_behind_wrappers() {
    // Only the backfill scheduler starts heterogeneous jobs.
    let cluster = Cluster::with().slurm_conf("SchedulerParameters=bf_interval=1").start();
    let program = MPICH4.faults();
    cluster
        .sbatch("-N2 -n4 --mpi-check=fix", format!("srun {program}"))
        .wait()
        .succeeds()
        .is_one_world(4)
        .says("--mpi=pmi2");
    let inner = format!("srun --mpi=pmi2 {program}");
    cluster.sbatch("-N2 -n4 --mpi-check", inner).wait().succeeds().is_one_world(4).says_nothing();
    cluster.write("ranks.conf", format!("0 {program}\n1-3 env RANK=%t {program}\n"));
    for line in [
        format!("salloc -Q -N2 -n4 --mpi-check=fix srun {program}"),
        format!("srun -N2 -n4 --mpi-check=fix -- {program}"),
        format!("SLURM_MPI_TYPE=pmix srun -N2 -n4 --mpi-check=fix {program}"),
        format!("srun -N2 -n4 --mpi-check=fix env X=1 taskset -c 0,1 /usr/bin/time -o /dev/null {program}"),
        "srun -N2 -n4 --mpi-check=fix --multi-prog ranks.conf".to_owned(),
        format!("srun -Q --mpi-check=fix -N1 -n3 {program} : -N1 -n1 {program}"),
    ] {
        assert_eq!(cluster.run(line).succeeds().is_one_world(4).says("--mpi=pmi2").ours().len(), 1);
    }
    // Open MPI 4 needs its PMI even for one task that only prints its help.
    cluster.run("srun -n1 --mpi-check=fix lmp -h").succeeds().says("--mpi=pmix").prints("Large-scale Atomic");
    cluster.run(format!("srun -n2 --mpi=none --mpi-check=fix {}", OMPI4.faults())).exits(78).says("--mpi=pmix");
}

#[test]
fn a_static_program_is_repaired_too() {
    let cluster = Cluster::start();
    let libraries = "-l:libmpich.a -l:libhwloc.so.15 -l:libucp.so.0 -l:libucs.so.0 -lm -Wl,--as-needed -s";
    let program = Program::file("faults.c").mpi(MPICH4).flags(libraries).build();
    cluster.run(format!("ldd {program}")).omits("libmpi");
    cluster.run(format!("srun -N2 -n4 --mpi-check=fix {program}")).succeeds().is_one_world(4).says("--mpi=pmi2");
}

#[test]
fn without_a_suitable_plugin_fix_refuses_and_names_the_launcher() {
    let cluster = Cluster::start();
    // Only this srun lacks the plugin, which is all that a refusal before the queue can know.
    let plugins = "$(scontrol show config | sed -n 's/^PluginDir *= //p')";
    let setup = format!(
        "mkdir plugins && ln -s {plugins}/*.so plugins && rm plugins/mpi_pmi2.so && cp $(dirname $SLURM_CONF)/*.conf ."
    );
    cluster.run(format!("{setup} && echo PluginDir=$PWD/plugins >>slurm.conf")).succeeds();
    let ran = cluster.run(format!("SLURM_CONF=$PWD/slurm.conf srun -N2 -n4 --mpi-check=fix {}", MPICH5.faults()));
    ran.exits(78).says(&MPICH5.mpiexec()).says("rebuild it with an MPI that speaks PMIx");
}
