//! Faults in the plugin, the command and the config. The plugin is `required`, where Slurm forgives least.

use mpi_check_tests::*;

use super::*;

#[test]
fn a_panic_in_any_hook() {
    let cluster = Cluster::with().required().fault_injection().start();
    let baseline = Baseline::of(&cluster, &[PLAIN, &healthy()]);
    let line = cluster.read(&cluster.path("plugstack.conf"));
    for hook in ["init", "init_post_opt", "local_user_init", "task_init", "task_exit", "exit"] {
        cluster.write(&cluster.path("plugstack.conf"), format!("{} panic={hook}\n", line.trim()));
        let ours = baseline.holds(hook, 1);
        let job = cluster.sbatch("-N2 --mpi-check=warn", PLAIN).wait();
        assert!(job.exits(3).prints("out 1").prints("err 0").ours().len() <= 1, "{job}");
        let said = ours + &cluster.read(&cluster.path("log/n1.log"));
        assert!(said.contains(&format!("injected into slurm_spank_{hook};")), "{hook}: {said}");
    }
    assert_nothing_is_left(&cluster);
}

#[test]
fn a_missing_crashing_or_older_command() {
    let cluster = Cluster::with().required().start();
    let baseline = Baseline::of(&cluster, &[PLAIN, &healthy()]);
    let (command, real) = (cluster.command_path(), cluster.path("real"));
    cluster.admin("login", format!("mv {command} {real}"));
    assert!(baseline.holds("missing", 1).contains("cannot use the command"));
    for (case, script) in [
        ("crashing", "#!/bin/sh\necho noise; echo noise >&2; kill -SEGV $$".to_owned()),
        ("not a program", "\x7fELF".to_owned()),
        ("of another protocol", format!("#!/bin/sh\nexec {real} $1 --protocol=0 $3")),
        ("without these commands", format!("#!/bin/sh\nexec {real} no-such-command")),
    ] {
        cluster.write(&command, script);
        assert!(baseline.holds(case, 1).contains("goes on without mpi-check"), "{case}");
        cluster.run("srun --mpi-check=off -N2 true").succeeds().says_nothing();
    }
    cluster.sbatch("--mpi-check", "srun echo ran").wait().succeeds().prints("ran");
    assert_nothing_is_left(&cluster);
}

/// One wait of five seconds in all, however many tasks there are.
#[test]
fn a_hanging_command() {
    let cluster = Cluster::with().required().start();
    let baseline = Baseline::of(&cluster, &["srun -N2 -n24 sh -c 'echo out; echo err >&2'"]);
    let (command, real) = (cluster.command_path(), cluster.path("real"));
    cluster.admin("login", format!("mv {command} {real}"));
    let node_log = || cluster.read(&cluster.path("log/n1.log"));

    cluster.write(&command, "#!/bin/sh\nexec sleep 600");
    assert!(baseline.holds("everywhere", 1).contains("did not answer in time"));
    cluster.write(&command, format!("#!/bin/sh\ntest $1 = watch && exec sleep 600\nexec {real} \"$@\""));
    baseline.holds("on the nodes", 0);
    cluster.wait_until_idle();
    assert!(!node_log().contains("the watcher did not finish"), "a node waited a second time:\n{}", node_log());
    cluster.wait_until("! pgrep -fx 'sleep 600'");
}

#[test]
fn a_broken_config() {
    let cluster = Cluster::with().required().start();
    let baseline = Baseline::of(&cluster, &[PLAIN]);
    let broken: [&[u8]; 6] =
        [b"mode = ", b"mode = 'loud'", b"grace = 3", b"store = 'here'", b"\xff\xfe\0", b"[[env]]\nset = { '' = 'a' }"];
    for config in broken {
        cluster.set_config(config);
        assert!(baseline.holds(&config.escape_ascii().to_string(), 1).contains("config.toml"));
        cluster.run("srun --mpi-check=off true").succeeds().says_nothing();
    }
    // The warning must not kill srun where nobody reads it.
    cluster.run("exec 3> >(true); wait $!; srun echo ran 2>&3").succeeds().prints("ran");
    cluster.sbatch("--mpi-check", "echo ran").wait().succeeds().prints("ran");
    cluster.set_config("key_of_a_later_release = 1");
    baseline.holds("an unknown key", 0);
    cluster.admin("login", format!("rm {}", cluster.path("config.toml")));
    assert!(baseline.holds("missing", 1).contains("config.toml"));
}

#[test]
fn a_killed_or_stopped_watcher_or_supervisor() {
    let cluster = Cluster::with().required().start();
    for (role, signal) in [("watch", "KILL"), ("watch", "STOP"), ("supervise", "KILL"), ("supervise", "STOP")] {
        let running = start_waiting(&cluster, WAITING);
        cluster.run(format!("kill -{signal} $({}) && touch go", helpers(&cluster, role))).succeeds();
        let ran = running.wait();
        assert_eq!(seen(&ran), (0, [vec!["done", "done", "up 0", "up 1"], vec![]]), "{signal} {role}: {ran}");
        assert!(ran.ours().len() <= 1, "{signal} {role}: {ran}");
        assert_nothing_is_left(&cluster);
        assert_eq!(cluster.json(format!("mpi-check show {} --json", cluster.last_job()))["complete"], false);
    }
}

/// The relay's reports fill the watcher's socket, and the tasks' exits then find no room in it.
#[test]
fn a_stopped_watcher_of_many_talkative_tasks() {
    let cluster = Cluster::with().nodes(1).required().start();
    cluster.run("mkfifo gate").succeeds();
    let task = "exec 3<>gate; echo up; read <&3; seq 3000; seq 3000 >&2";
    let running = cluster.shell(format!("srun --mpi-check=warn -n48 bash -c '{task}'")).timeout(30).spawn();
    wait_until("all tasks run", || running.so_far().stdout.lines().count() == 48);
    cluster.run(format!("kill -STOP $({}) && seq 48 >gate", helpers(&cluster, "watch"))).succeeds();
    let ran = running.wait();
    assert_eq!((ran.status, ran.stdout.lines().count(), ran.stderr.lines().count()), (0, 48 * 3001, 48 * 3000));
    assert_nothing_is_left(&cluster);
}
