//! Libraries and files that do not fit, through real `srun`.

use mpi_check_tests::{Cluster, IMPI, MPICH4, MPICH5, OMPI4, OMPI5, Program, Stack, json};

use crate::check::answer;

const FORTRAN: &str = "program main
  include 'mpif.h'
  integer rank, size, error
  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, size, error)
  print '(a,i0,a,i0)', 'rank ', rank, ' of ', size
  call MPI_Finalize(error)
end";

pub fn fortran(stack: Stack) -> String {
    Program::new("ranks.f90", FORTRAN).mpi(stack).build()
}

fn strict() -> Cluster {
    Cluster::with().config("mode = 'strict'").start()
}

/// The file that the loader gives a program for a name.
fn resolved(cluster: &Cluster, program: &str, name: &str) -> String {
    cluster.run(format!("ldd {program} | grep -o '/[^ ]*/{name}[^ ]*'")).succeeds().stdout.trim().to_owned()
}

/// The faults program, with a library that it needs by the name `libextra.so`.
pub fn with_extra(cluster: &Cluster, stack: Stack, library: Program, flags: &str) -> String {
    cluster.run(format!("mkdir -p extra && cp {} extra/libextra.so", library.build())).succeeds();
    let folder = cluster.home("extra");
    Program::file("faults.c").mpi(stack).flags(format!("-Wl,--no-as-needed -L{folder} -lextra {flags}")).build()
}

#[test]
fn a_library_of_another_abi() {
    let cluster = strict();
    let (mpich, ompi) = (MPICH5.faults(), OMPI4.faults());
    let (open_mpi, other) = (resolved(&cluster, &ompi, "libmpi.so"), resolved(&cluster, &mpich, "libmpi.so"));
    cluster
        .run(format!("mkdir wrong && ln -s {open_mpi} wrong/libmpi.so.12 && ln -s {other} wrong/libmpi.so.40"))
        .succeeds();
    let linked = "LD_LIBRARY_PATH=$PWD/wrong";
    cluster
        .run(format!("{linked} {} {mpich}", OMPI4.srun()))
        .exits(78)
        .says("was built for MPICH or Intel MPI but gets Open MPI");
    cluster.run(format!("{linked} {} {ompi}", MPICH5.srun())).exits(78).says("was built for Open MPI but gets MPICH");
    let preloaded = format!("{} --mpi-check=fix env LD_PRELOAD={open_mpi} {}", MPICH4.srun(), MPICH4.faults());
    cluster.run(preloaded).exits(78).says("out of LD_PRELOAD");
    // The library that it gets decides, and turns a loud failure into a silent one.
    cluster
        .run(format!("LD_LIBRARY_PATH={}/lib srun -N2 -n4 {ompi}", OMPI5.prefix()))
        .exits(78)
        .says("Open MPI 5")
        .says("alone");

    cluster.run(format!("{linked} {} --mpi-check=warn {mpich}", OMPI4.srun())).fails();
    assert_eq!(cluster.json("mpi-check explain --json")["cause"]["code"], "wrong-abi");
}

#[test]
fn fortran_programs() {
    let cluster = strict();
    let (mpich, ompi) = (fortran(MPICH4), fortran(OMPI4));
    cluster.run(format!("srun -N2 -n4 {mpich}")).exits(78).says("--mpi=pmi2");
    cluster.run(format!("srun -N2 -n4 {ompi}")).exits(78).says("--mpi=pmix");
    let preloaded = format!("env LD_PRELOAD={} {mpich}", resolved(&cluster, &ompi, "libmpi_mpifh.so"));
    cluster.run(format!("{} {preloaded}", MPICH4.srun())).exits(78).says("MPICH").says("Open MPI");
    // Intel's bindings have the name of MPICH's, and need what only Intel's library has.
    cluster.run(format!("mkdir intel && ln -s {}/lib/libmpifort.so.12 intel", IMPI.prefix())).succeeds();
    let mixed =
        Program::new("ranks.f90", FORTRAN.replace("include 'mpif.h'", "parameter (MPI_COMM_WORLD = 1140850688)"));
    let line = format!(
        "LD_LIBRARY_PATH=$PWD/intel {} {}",
        MPICH5.srun(),
        mixed.mpi(IMPI).flags(format!("-Wl,--no-as-needed,-rpath,{}/lib", MPICH5.prefix())).build()
    );
    cluster.run(line).exits(78).says("the Fortran bindings of another MPI");
}

#[test]
fn two_mpis_in_one_process() {
    let cluster = Cluster::with().config("mode = 'fix'").start();
    let source = "#include <mpi.h>\nint extra(void) { int rank; return MPI_Comm_rank(MPI_COMM_WORLD, &rank); }";
    for (own, other) in [(OMPI4, MPICH4), (MPICH4, OMPI4)] {
        let library = || Program::new("extra.c", source).mpi(other).flags("-shared -fPIC");
        let unused = with_extra(&cluster, own, library(), "");
        let ran = cluster.run(format!("LD_LIBRARY_PATH=$PWD/extra {} {unused}", own.srun()));
        assert_eq!(ran.succeeds().is_one_world(4).says("loads two MPI libraries").ours().len(), 1);

        let calls =
            "#include <mpi.h>\nint extra(void);\nint main(void) { MPI_Init(0, 0); extra(); return MPI_Finalize(); }";
        let used =
            Program::new("calls.c", calls).mpi(own).flags(format!("-L{} -lextra", cluster.home("extra"))).build();
        cluster
            .run(format!("LD_LIBRARY_PATH=$PWD/extra {} {used}", own.srun()))
            .fails()
            .says("loads two MPI libraries");
        assert_eq!(cluster.json("mpi-check explain --json")["cause"]["class"], "abi-mismatch", "{own}");
    }
}

#[test]
fn missing_symbols_and_versions() {
    let cluster = strict();
    let newer = "#include <mpi.h>\nint main(int n, char **v) { MPI_Init(0, 0); if (n > 1) MPI_Abi_get_version(&n, &n); return MPI_Finalize(); }";
    let older = resolved(&cluster, &MPICH4.faults(), "libmpich.so");
    cluster.run(format!("mkdir old && ln -s {older} old/libmpi.so.12")).succeeds();
    let run = |flags: &str| {
        let program = Program::new("newer.c", newer).mpi(MPICH5).flags(flags).build();
        cluster.run(format!("LD_LIBRARY_PATH=$PWD/old {} {program}", MPICH5.srun()))
    };
    run("-Wl,-z,now").exits(78).says("needs MPI_Abi_get_version, which MPICH 4");
    run("-Wl,-z,lazy").succeeds().says("stops if it calls MPI_Abi_get_version");

    let versioned = |version: &str| {
        let script = cluster.write(version, format!("{version} {{ global: extra; }};"));
        Program::new("extra.c", "int extra;").flags(format!("-shared -fPIC -Wl,--version-script={script}"))
    };
    let program = with_extra(&cluster, MPICH4, versioned("EXTRA_2"), "-u extra -Wl,--export-dynamic-symbol=extra");
    cluster.run(format!("cp {} extra/libextra.so", versioned("EXTRA_1").build())).succeeds();
    let line = format!("LD_LIBRARY_PATH=$PWD/extra {} {program}", MPICH4.srun());
    cluster.run(line).exits(78).says("needs version EXTRA_2").says("lacks on n");
}

#[test]
fn a_library_that_only_some_hosts_have() {
    let cluster = Cluster::with().config("mode = 'fix'").start();
    let program =
        with_extra(&cluster, MPICH4, Program::new("extra.c", "int extra;").flags("-shared"), "-Wl,-rpath,/tmp");
    let install = |node| cluster.admin(node, format!("cp {} /tmp", cluster.home("extra/libextra.so")));
    install("n1");
    // The ranks on n1 would wait for ever, so the refusal on n2 must end them.
    let ran = cluster.run(format!("{} {program}", MPICH4.srun()));
    ran.exits(78).says("needs libextra.so, which is not found on n2");
    let cause = &cluster.json("mpi-check explain --json")["cause"];
    assert_eq!([&cause["class"], &cause["node"]], ["missing-library", "n2"]);
    // Under `warn` the nodes check only once their tasks have started.
    cluster.run(format!("{} --mpi-check=warn -K {program}", MPICH4.srun())).fails().says("which is not found on n2");
    install("n2");
    cluster.run(format!("{} {program}", MPICH4.srun())).succeeds().is_one_world(4).says_nothing();
}

#[test]
fn nodes_with_different_libraries() {
    let cluster = Cluster::start();
    let program = MPICH5.faults();
    cluster.admin("n1", format!("ln -s {} /tmp/libmpi.so.12", resolved(&cluster, &MPICH4.faults(), "libmpich.so")));
    let mut running = cluster.spawn(format!("LD_LIBRARY_PATH=/tmp {} {program}", MPICH5.srun()));
    running.wait_for("gets different MPI builds").says("MPICH 4.0.2 on n1, MPICH 5.");
    if running.is_running() {
        cluster.run(format!("scancel {}", cluster.last_job()));
    }
    running.wait().fails();
    cluster.run("mpi-check explain").prints("gets different MPI builds");
}

#[test]
fn files_that_cannot_start() {
    let cluster = strict();
    let program = MPICH4.faults();
    cluster.admin("n1", format!("cp {program} /tmp/local"));
    cluster.write("windows", "#!/bin/sh\r\n");
    let foreign = format!("cp {program} foreign; printf '\\x16' | dd of=foreign bs=1 seek=18 conv=notrunc status=none");
    cluster
        .run(format!("{foreign}; install -m 644 {program} plain; head -c 3000 {program} >half; chmod +x half"))
        .succeeds();
    for (file, code, words) in [
        ("/tmp/local", "program-not-found", "/tmp/local is not found on n2"),
        ("./plain", "program-not-executable", "may not be executed"),
        ("./windows", "interpreter-not-found", "has Windows line ends"),
        ("./half", "damaged-file", "is cut off"),
        ("./foreign", "wrong-architecture", "is built for s390x"),
    ] {
        cluster.run(format!("{} {file}", MPICH4.srun())).exits(78).says(words);
        assert_eq!(answer(&cluster, "", &format!("srun {file}")), json!([0, code]));
    }
    // Until a task starts its program, the watcher may not trace it, and `/proc` shows any exit as 0.
    let shown = cluster.json(format!("mpi-check show {} --json", cluster.last_job()));
    assert!(shown["steps"][0]["ranks"].as_array().unwrap().iter().all(|rank| rank["exit_code"] != 0), "{shown:#}");
}

/// On a CPU with AVX-512 there is no level to lack, and the program must pass.
#[test]
#[cfg(target_arch = "x86_64")]
fn a_cpu_level_that_the_node_lacks() {
    let cluster = strict();
    let program = Program::file("faults.c").mpi(MPICH4).flags("-Wl,-z,x86-64-v4").build();
    let ran = cluster.run(format!("{} {program}", MPICH4.srun()));
    if cluster.run(&program).status == 0 {
        ran.succeeds().says_nothing();
    } else {
        ran.exits(78).says("needs an x86-64-v4 CPU");
    }
}

/// The node's RDMA device is an empty file: only its presence is asked.
#[test]
fn a_low_limit_on_locked_memory() {
    let cluster = strict();
    let line = format!("ulimit -l 64; {} {}", MPICH4.srun(), MPICH4.faults());
    cluster.run(&line).succeeds().says_nothing();
    cluster.admin("n2", "mount -t tmpfs -o size=64k none /sys/class && mkdir /sys/class/infiniband && touch /sys/class/infiniband/mlx5_0");
    let ran = cluster.run(&line);
    ran.says("locked memory is limited to 64 KiB, too little for the RDMA network on n2");
    assert_ne!(ran.status, 78);
}
