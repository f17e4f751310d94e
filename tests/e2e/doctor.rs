//! `mpi-check doctor`, on a sound install and on each kind of broken one.

use mpi_check_tests::*;

const DOCTOR: &str = "mpi-check doctor";

#[test]
fn a_sound_install_is_proved_by_a_job() {
    let cluster = Cluster::start();
    let ran = cluster.run("mpi-check doctor --run");
    ran.succeeds().prints("srun loads the plugin").prints("MpiDefault=none does not suit").prints("mpi4py: Open MPI");
    ran.prints("they belong together").prints("two ranks of Open MPI").prints("n[1-2] reported");
    cluster.run("ls -A").omits("mpi-check-doctor");

    // Each host has its own /tmp, so what a node stores is lost.
    cluster.set_config("store = '/tmp'");
    cluster.run("mpi-check doctor --run").exits(1).prints("on this host alone").prints("not every node sees");
}

#[test]
fn each_fault_of_an_install_is_named() {
    let cluster = Cluster::start();
    let (config, store) = (cluster.path("config.toml"), cluster.path("store"));
    cluster.set_config("\u{feff}mode = 'warn'\r\ngarce = '1s'\r\n");
    cluster.run(DOCTOR).exits(1).prints(&format!("{config}:2: unknown key `garce`"));
    cluster.set_config("\nmode = ");
    let answer = cluster.run("mpi-check doctor --json").exits(1).json();
    let problem = answer["checks"].as_array().unwrap().iter().find(|check| check["status"] == "problem").unwrap();
    assert!(problem["summary"].as_str().unwrap().starts_with(&format!("{config}:2: ")), "{answer}");

    // Faults that do not hide each other are planted together.
    let signatures = cluster.write(&cluster.path("knowledge/signatures/site.toml"), "\n[[signature]\n");
    cluster.set_config(format!("store = '{store}'\nknowledge = '{}'", cluster.path("knowledge")));
    cluster.admin("login", format!("install -d -m 777 {store}; chown bob {config} {}", cluster.command_path()));
    let ran = cluster.run(DOCTOR);
    ran.exits(1).prints(&format!("{signatures}:2")).prints("is not sticky");
    ran.prints(&format!("the plugin refuses {config}")).prints("the plugin refuses its command");

    let plugstack = cluster.write(&cluster.path("plugstack.conf"), "#\noptional /nowhere/spank_mpi_check.so\n");
    cluster.run(DOCTOR).exits(1).prints(&format!("{plugstack}:2: srun does not load"));
    cluster.write(&plugstack, "");
    cluster.run(DOCTOR).exits(1).prints(&format!("add this line to it: optional {}", cluster.plugin_path()));
}

#[test]
fn tools_and_plugins_that_do_not_fit_are_named() {
    let cluster = Cluster::with().nodes(1).start();
    let julia = "[MPIPreferences]\nbinary = 'system'\nabi = 'OpenMPI'\nlibmpi = 'libmpich'\n";
    cluster.write(".julia/environments/v1.10/LocalPreferences.toml", julia);
    let ran = cluster.run("mkdir bin; ln -s /usr/bin/mpicc.mpich bin/mpicc; PATH=~/bin:$PATH mpi-check doctor");
    ran.exits(1)
        .prints("mpicc belongs to MPICH")
        .prints("but mpirun to Open MPI")
        .prints("MPI.jl is set up for OpenMPI");

    let hide_pmix = "mount -t tmpfs tmpfs /usr/lib/*/pmix2/lib";
    let ran = cluster.admin("login", format!("unshare --mount sh -c '{hide_pmix} && {DOCTOR}'"));
    ran.prints("--mpi=pmix is listed but does not load").prints("No --mpi of this Slurm suits");
}
