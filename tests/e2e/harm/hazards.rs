//! What a large and long-lived site does to a plugin.

use mpi_check_tests::*;

use super::*;

#[test]
fn steps_without_mpi_write_nothing_and_others_one_file() {
    let cluster = Cluster::start();
    cluster.sbatch("-N2", "for n in 1 2 3; do srun true; done; srun false; srun sleep 0.5").wait().says_nothing();
    cluster.run("srun -N2 sleep 0.5; test ! -e .local").succeeds();
    cluster.run(healthy()).succeeds().says_nothing();
    assert_eq!(cluster.run("find .local -type f ! -name '*.summary'").stdout.lines().count(), 1);
    assert_eq!(cluster.run("cat .local/state/mpi-check/*.summary").stdout.lines().count(), 1);
}

#[test]
fn arrays_and_repeated_ids_have_records_of_their_own() {
    let cluster = Cluster::start();
    let array = cluster.sbatch("--array=1-2", "srun --mpi-check=warn sh -c 'exit $SLURM_ARRAY_TASK_ID'");
    cluster.wait_until_idle();
    let exit_code = |job: &str| cluster.json(format!("mpi-check show {job} --json"))["steps"][0]["exit_code"].clone();
    assert_eq!([1, 2].map(|task| exit_code(&format!("{}_{task}.0", array.id))), [1, 2]);

    // A controller that has lost its state hands out the first ID again.
    cluster
        .admin("login", "pid=$(cat /run/slurmctld.pid); kill $pid; tail -s 0.1 --pid=$pid -f /dev/null; rm /etc/slurm/state/job_state*; slurmctld -c");
    for node in ["n1", "n2"] {
        let forget = "rm -f /var/spool/slurmd/cred_state*";
        cluster.admin(
            node,
            format!(
                "pid=$(cat /run/slurmd.pid); kill $pid; tail -s 0.1 --pid=$pid -f /dev/null; {forget}; slurmd -N {node}"
            ),
        );
    }
    cluster.wait_until("test \"$(sinfo -h -o %t)\" = idle");
    cluster.run("srun --mpi-check=warn sh -c 'exit 9'").exits(9);
    assert_eq!(cluster.last_job(), array.id);
    assert_eq!([exit_code(&array.id), exit_code(&format!("{}_2.0", array.id))], [9, 2]);
}

#[test]
fn an_install_during_a_step_and_a_program_that_only_the_nodes_have() {
    let cluster = Cluster::start();
    let running = start_waiting(&cluster, WAITING);
    for file in [cluster.command_path(), cluster.plugin_path()] {
        cluster.admin("login", format!("cp -p {file} {file}.new && mv {file}.new {file}"));
    }
    cluster.run("touch go").succeeds();
    running.wait().succeeds().says_nothing();
    assert_eq!(cluster.json(format!("mpi-check show {} --json", cluster.last_job()))["complete"], true);

    for node in ["n1", "n2"] {
        cluster.admin(node, format!("cp {} /tmp/local", MPICH4.faults()));
    }
    cluster.run("srun --mpi-check -N2 -n2 --mpi=pmi2 /tmp/local").succeeds().is_one_world(2).says_nothing();
    cluster.run("srun --mpi-check -N2 -n2 /tmp/local").exits(78).says("--mpi=pmi2");
}

#[test]
fn a_program_that_cannot_come_to_use_mpi_has_nothing_of_ours_beside_it() {
    let cluster = Cluster::with().nodes(1).start();
    let count = format!("{} | wc -l", helpers(&cluster, ""));
    for (options, config, expected) in [("", "", "0"), ("--mpi-check", "", "2"), ("", "[[env]]\nset = { A = 1 }", "2")]
    {
        cluster.set_config(config);
        let running = cluster.spawn(format!("rm -f gate; mkfifo gate; srun -u {options} cat /proc/self/environ gate"));
        assert!(!running.wait_for("SLURM_JOB_ID").stdout.contains("WITHDRAWN"));
        cluster.wait_until(format!("test $({count}) = {expected} && echo >gate"));
        running.wait().succeeds().says_nothing();
        cluster.wait_until(format!("test $({count}) = 0"));
    }
}

/// Slurm before 24.05 ignores `contain_spank`, and there this covers only the private /tmp.
#[test]
fn hooks_that_run_in_clones_inside_the_jobs_namespace() {
    let conf =
        "SlurmdParameters=config_overrides,contain_spank\nJobContainerType=job_container/tmpfs\nPrologFlags=Contain";
    let setup = Cluster::with().required().slurm_conf(conf).config("grace = '1s'");
    let cluster = setup.file("job_container.conf", "BasePath=/var/spool/jobs\nAutoBasePath=true\n").start();
    cluster.admin("n1", "touch /tmp/outside");
    cluster.run("srun -w n1 test ! -e /tmp/outside").succeeds();
    Baseline::of(&cluster, &[PLAIN, &healthy()]).holds("contained", 0);
    let ran = cluster.run(format!("{} --mpi-check {} exit 3", MPICH4.srun(), MPICH4.faults()));
    ran.fails().says("rank 3 on n2 exited with code 3").says("cannot read mesh.dat");
    assert_eq!(cluster.json(format!("mpi-check show {} --json", cluster.last_job()))["complete"], true);
    assert_nothing_is_left(&cluster);
}
