//! Records hold a user's output and arguments, and are that user's alone.

use mpi_check_tests::*;

use super::ALICE;
use crate::harm::healthy;

#[test]
fn nothing_that_another_user_planted_is_used() {
    let cluster = Cluster::start();
    let (store, loot) = (cluster.path("store"), cluster.path("loot"));
    let folder = format!("{store}/{ALICE}");
    cluster.admin("login", format!("install -d -m 1777 {store} && install -d -m 777 -o bob {loot}"));
    cluster.set_config(format!("store = '{store}'"));
    let as_bob = |line: String| cluster.shell(line).user("bob").run();
    let alices_own = cluster.home("own");
    cluster.run("mkdir own").succeeds();
    let plants = [
        format!("mkdir -m 777 {folder}"),
        format!("ln -s {loot} {folder}"),
        format!("ln -s {alices_own} {folder}"),
        format!("mkfifo {folder}"),
    ];
    for plant in plants {
        as_bob(plant.clone()).succeeds();
        let ran = cluster.run("srun --mpi-check -N2 echo private");
        assert_eq!(ran.succeeds().prints("private").says("belongs to someone else").ours().len(), 1, "{plant}: {ran}");
        cluster.run("mpi-check list").exits(2).says("belongs to someone else");
        cluster.run("mpi-check prune").exits(2);
        assert_eq!(
            cluster
                .admin(
                    "login",
                    format!("find {store}/ {loot} {alices_own} -mindepth 2; find {loot} {alices_own} -mindepth 1")
                )
                .stdout,
            ""
        );
        as_bob(format!("rm -r {folder}")).succeeds();
    }

    // Her own folder, which she had left open.
    cluster.run(format!("mkdir -m 777 {folder}")).succeeds();
    as_bob(format!("ln -s {loot} {folder}/live; ln -s /etc/passwd {folder}/1~lab~7~~0~0.json")).succeeds();
    cluster.run("srun --mpi-check -N2 echo private").succeeds().says("is a link");
    cluster.run("mpi-check show 7").exits(2).omits("root:");
    assert_eq!(as_bob(format!("ls -A {loot}")).stdout, "");
    cluster.run(format!("rm {folder}/*")).succeeds();

    cluster.run("umask 0; srun --mpi-check -N2 echo private").succeeds().says_nothing();
    let job = cluster.last_job();
    cluster.run(format!("mpi-check show {job}")).succeeds().prints("private");
    assert_eq!(cluster.run(format!("find {folder} -perm /077")).succeeds().stdout, "");
    as_bob(format!("mpi-check show {job}; mpi-check explain {job}; mpi-check list; grep -r priv {store}"))
        .omits("private");
}

#[test]
fn secrets_in_the_environment_reach_no_file() {
    let cluster = Cluster::start();
    let names =
        ["AWS_SECRET_ACCESS_KEY", "DATABASE_URL", "PMI_SHARED_SECRET", "OMPI_MCA_my_token", "UCX_AUTH", "SLURM_MY_OWN"];
    let export = format!("export {} OMP_PLACES=cores", names.map(|name| format!("{name}=hunter2")).join(" "));
    cluster.run(format!("{export}; {} exit 1", healthy().replace("srun", "srun -K"))).fails().omits("hunter2");
    let script = format!("{} {} abort 1", MPICH4.mpiexec(), MPICH4.faults());
    cluster.run(format!("{export}; sbatch -N2 -n2 --mpi-check=warn --wrap '{script}'")).succeeds();
    cluster.wait_until_idle();
    assert!(cluster.run("grep -rl OMP_PLACES .local").stdout.lines().count() >= 2);
    for host in ["login", "n1", "n2"] {
        let folders = format!("{} {} /tmp /dev/shm /run", cluster.path("home"), cluster.path("log"));
        assert_eq!(cluster.admin(host, format!("grep -rlD skip hunter2 {folders} || true")).stdout, "");
    }
}

#[test]
fn format_strings_and_escapes_stay_text() {
    let cluster = Cluster::start();
    let name = r"$'%s%n%s\e]0;title\a\nforged'";
    let source = "#include <mpi.h>\n#include <stdio.h>\nint main(int c, char **v) { MPI_Init(&c, &v);\n\
        fputs(\"Error: %s%n \\033[2J\\xc2\\x9b\\rgone\\n\", stderr); return 3; }";
    cluster.run(format!("cp {} {name}", Program::new("escapes.c", source).mpi(MPICH4).build())).succeeds();
    let is_safe = |text: &str| !text.contains(['\x1b', '\x07', '\r', '\u{9b}']) && !text.contains("\nforged");

    let refused = cluster.run(format!("srun --mpi-check -n2 ./{name} {name}"));
    assert!(is_safe(&refused.exits(78).says("%s%n%s").stderr), "{refused}");
    let failed = cluster.run(format!("srun -J {name} --mpi=pmi2 ./{name} {name}"));
    assert!(is_safe(&failed.fails().says("%s%n").ours().concat()) && !failed.stderr.contains("\nforged"), "{failed}");
    let job = cluster.last_job();
    for line in [format!("show {job}"), format!("explain {job}"), "list".into(), format!("inspect ./{name}")] {
        let ran = cluster.run(format!("mpi-check {line}"));
        assert!(is_safe(&ran.succeeds().prints("%s%n").output()), "{ran}");
    }
    let misspelt = cluster.run(format!("srun --mpi-check={name} true"));
    assert!(is_safe(&misspelt.exits(2).says("%s%n%s").stderr), "{misspelt}");
}
