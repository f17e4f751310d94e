//! `mpi-check check`: the answer of the launch check, with nothing submitted.

use mpi_check_tests::{Cluster, IMPI, MPICH4, MPICH5, OMPI4, OMPI5, Value, json};

/// The exit status and the code of the cause, or else of the first warning.
pub fn answer(cluster: &Cluster, variables: &str, line: &str) -> Value {
    let ran = cluster.run(format!("{variables} mpi-check check --json -- {line}"));
    let verdict = ran.json();
    json!([
        ran.status,
        if verdict["cause"].is_null() { &verdict["also"][0]["code"] } else { &verdict["cause"]["code"] }
    ])
}

#[test]
fn check_answers_without_a_job() {
    let cluster = Cluster::with().no_plugin().start();
    let (mpich, ompi) = (MPICH4.faults(), OMPI4.faults());
    for (variables, line, expected) in [
        ("", format!("srun -N2 {mpich}"), json!([1, "ranks-alone"])),
        ("", format!("srun {mpich}"), json!([0, null])),
        ("SLURM_NTASKS=4", format!("srun {mpich}"), json!([1, "ranks-alone"])),
        ("SLURM_MPI_TYPE=pmi2", format!("srun -ln4 {mpich}"), json!([0, null])),
        ("", format!("srun --mpi none -n4 {mpich}"), json!([0, null])),
        ("", format!("srun -n1 {ompi}"), json!([1, "pmi-unsupported"])),
        ("", format!("srun --mpi=pmix_v0 {ompi}"), json!([1, "pmi-not-installed"])),
        ("", format!("srun --mpi-check fix {ompi}"), json!([1, "mode-as-command"])),
        ("", format!("srun -n4 --export=ALL,LD_LIBRARY_PATH={}/lib {ompi}", OMPI5.prefix()), json!([1, "ranks-alone"])),
        ("", format!("srun -n4 md5sum {ompi}"), json!([0, null])),
        ("", "srun -n4 ./only-on-the-nodes".into(), json!([0, "program-not-found"])),
    ] {
        assert_eq!(answer(&cluster, variables, &line), expected, "{variables} {line}");
    }
    let verdict = cluster.json(format!("mpi-check check --json -- srun -n4 -- {mpich} 'a b'"));
    assert_eq!(verdict["cause"]["fix"]["command"], json!(["srun", "--mpi=pmi2", "-n4", "--", mpich, "a b"]));
    assert_eq!([&verdict["outcome"], &verdict["cause"]["class"]], ["failed", "pmi-mismatch"]);
    cluster.run(format!("mpi-check check -- srun --novel x {mpich}")).exits(2).says("the option --novel is unknown");
    cluster.run(format!("mpi-check check -- {mpich}")).exits(2).says("is no launcher");
    assert_eq!(cluster.run("squeue -h -t all").stdout, "");
}

#[test]
fn check_applies_the_sites_default_and_rules() {
    let cluster = Cluster::with().no_plugin().nodes(1).slurm_conf("MpiDefault=pmi2").start();
    let (ompi, impi) = (OMPI4.faults(), IMPI.faults());
    assert_eq!(answer(&cluster, "", &format!("srun -n4 {}", MPICH4.faults())), json!([0, null]));
    assert_eq!(answer(&cluster, "", &format!("srun -n4 {impi}")), json!([0, "pmi-uneven-layout"]));
    let cure = "[[env]]\nwhen = { family = 'intelmpi' }\nset = { I_MPI_PMI_LIBRARY = 'libpmi2.so.0' }";
    let swap =
        format!("[[env]]\nwhen = {{ partition = 'new' }}\nset = {{ LD_LIBRARY_PATH = '{}/lib' }}", OMPI5.prefix());
    cluster.set_config(format!("{cure}\n{swap}"));
    assert_eq!(answer(&cluster, "", &format!("srun -p main -n4 {impi}")), json!([0, null]));
    assert_eq!(answer(&cluster, "", &format!("srun -p main -n4 --mpi=pmix {impi}")), json!([1, "pmi-unsupported"]));
    assert_eq!(answer(&cluster, "", &format!("srun -p main -n4 {ompi}")), json!([1, "pmi-unsupported"]));
    assert_eq!(answer(&cluster, "", &format!("srun -p new -n4 {ompi}")), json!([1, "ranks-alone"]));
    cluster.run(format!("mpi-check check -- srun -n4 {ompi}")).exits(2).says("by partition");
}

/// Each answer is held against a real run of three ranks on one node and one on the other.
#[test]
fn check_judges_every_launcher_and_program() {
    let cluster = Cluster::with().no_plugin().start();
    let stacks = [OMPI4, OMPI5, MPICH4, IMPI];
    let mut working = Vec::new();
    for (launcher, program) in stacks.into_iter().flat_map(|launcher| stacks.map(|program| (launcher, program))) {
        let line = format!("{} -n 4 {}", launcher.mpiexec(), program.faults());
        let checked = cluster.run(format!("mpi-check check --json -- {line}"));
        let seconds = if checked.status == 0 { 50 } else { 6 };
        let unbound = "PRTE_MCA_hwloc_default_binding_policy=none OMPI_MCA_hwloc_base_binding_policy=none";
        let ran = cluster.run(format!("{unbound} salloc -Q -N2 -n4 timeout -k 1 {seconds} {line}"));
        assert_eq!(checked.status == 0, ran.ranks_of(4).len() == 4, "{checked}{ran}");
        if checked.status == 0 {
            assert_eq!(json!([checked.json()["outcome"], checked.json()["also"]]), json!(["ok", []]));
            working.push((launcher, program));
        } else {
            let cause = &checked.exits(1).json()["cause"];
            assert_eq!(
                cause["code"],
                if launcher.family == program.family { "mixed-installs" } else { "foreign-launcher" }
            );
            cluster.run(format!("test {} -ef {}", cause["fix"]["command"][0], program.mpiexec())).succeeds();
        }
    }
    let mut expected =
        vec![(OMPI4, OMPI4), (OMPI5, OMPI4), (OMPI5, OMPI5), (MPICH4, MPICH4), (IMPI, MPICH4), (IMPI, IMPI)];
    let has_pmix_5 = cluster.run("grep -q PMIx_Argv_free /usr/lib/*/libpmix.so.2").status == 0;
    expected.splice(1..1, has_pmix_5.then_some((OMPI4, OMPI5)));
    assert_eq!(working, expected);
}

#[test]
fn with_pmix_5_the_older_open_mpi_starts_the_newer() {
    let cluster = Cluster::with().no_plugin().start();
    cluster.run(format!("mkdir pmix && ln -s {}/lib/libpmix.so.2 pmix", OMPI5.prefix())).succeeds();
    let (newer, mpiexec) = ("LD_LIBRARY_PATH=$PWD/pmix", format!("{} --bind-to none -n 4", OMPI4.mpiexec()));
    let line = format!("{mpiexec} {}", OMPI5.faults());
    assert_eq!(answer(&cluster, newer, &line), json!([0, null]));
    assert_eq!(cluster.run(format!("{newer} salloc -Q -N2 -n4 {line}")).succeeds().ranks_of(4), [0, 1, 2, 3]);
    assert_eq!(answer(&cluster, newer, &format!("{mpiexec} {}", MPICH4.faults())), json!([1, "foreign-launcher"]));
}

#[test]
fn check_reads_the_options_and_segments_of_mpirun() {
    let cluster = Cluster::with().no_plugin().start();
    let (hydra, orte, mpich, ompi) = (MPICH4.mpiexec(), OMPI4.mpiexec(), MPICH4.faults(), OMPI4.faults());
    for (line, expected) in [
        (
            format!("{orte} --mca btl self,tcp -x A=1 --bind-to none -np 2 {ompi} : -np 2 env B=1 {ompi}"),
            json!([0, null]),
        ),
        (format!("{orte} -np 2 {ompi} : -np 2 {mpich}"), json!([1, "foreign-launcher"])),
        (format!("{hydra} -n 1 {ompi}"), json!([0, null])),
        (format!("{hydra} -genv LD_PRELOAD libmpi.so.40 -n 2 {mpich}"), json!([1, "wrong-abi"])),
        (format!("{hydra} -n 1 hostname : -n 2 {mpich}"), json!([1, "task-without-mpi"])),
        (format!("{hydra} -n 2 ./nothing"), json!([1, "program-not-found"])),
        (format!("{hydra} -hosts n1,n2 -n 2 ./nothing"), json!([0, "program-not-found"])),
    ] {
        assert_eq!(answer(&cluster, "", &line), expected, "{line}");
    }
    // Intel's mpirun is a script that runs whichever mpiexec.hydra is first on the PATH.
    let line = format!("mpirun -n 4 {}", IMPI.faults());
    assert_eq!(answer(&cluster, &format!("PATH={}/bin:$PATH", IMPI.prefix()), &line), json!([0, null]));
    assert_eq!(answer(&cluster, "", &format!("{}/bin/{line}", IMPI.prefix())), json!([1, "foreign-launcher"]));

    let allocated = "salloc -Q -N2 -n4";
    let (leaky, line) =
        (format!("SLURM_MPI_TYPE=pmix {allocated}"), format!("{} {}", MPICH5.mpiexec(), MPICH5.faults()));
    assert_eq!(answer(&cluster, &leaky, &line), json!([1, "pmi-leak"]));
    assert_eq!(answer(&cluster, &leaky, &format!("{hydra} {mpich}")), json!([0, null]));
    assert_eq!(
        answer(&cluster, allocated, &format!("{hydra} -launcher fork -n 4 {mpich}")),
        json!([0, "ranks-on-login-host"])
    );
}
