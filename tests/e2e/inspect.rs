//! `mpi-check inspect`: what it reads from real builds, and that it finds libraries as the loader does.

use mpi_check_tests::{ABI, Cluster, IMPI, MPICH4, MPICH5, MVAPICH, OMPI4, OMPI5, Program, Value, json, stacks};

const VERSION: &str = r#"#include <mpi.h>
#include <stdio.h>
int main(void) { char text[MPI_MAX_LIBRARY_VERSION_STRING]; int n; MPI_Get_library_version(text, &n); puts(text); }"#;

fn inspect(cluster: &Cluster, variables: &str, program: &str) -> Value {
    cluster.json(format!("{variables} mpi-check inspect --json {program}"))
}

#[test]
fn every_stack_is_what_it_says_it_is() {
    let cluster = Cluster::with().no_plugin().nodes(1).start();
    for stack in stacks() {
        let program = inspect(&cluster, "", &stack.faults());
        let (mpi, library) = (&program["mpi"], program["mpi"]["library"].as_str().unwrap());
        let abi = match stack {
            ABI => "standard",
            IMPI => "mpich",
            _ => stack.family,
        };
        assert_eq!(json!([mpi["family"], mpi["pmi"][0], mpi["abi"]]), json!([stack.family, stack.pmi, abi]), "{stack}");
        assert_eq!(json!([program["built_for"], program["starts_mpi"], program["problems"]]), json!([abi, true, []]));
        cluster.run(format!("test {} -ef {}", mpi["launcher"], stack.mpiexec())).succeeds();
        let build_id = cluster.run(format!("readelf -n {library} | sed -n 's/.*Build ID: //p'")).stdout;
        assert_eq!(mpi["build_id"].as_str().unwrap_or_default(), build_id.trim());

        let asks_only = Program::new("version.c", VERSION).mpi(stack).build();
        cluster.run(&asks_only).prints(mpi["version"].as_str().unwrap());
        assert_eq!(inspect(&cluster, "", &asks_only)["starts_mpi"], false, "{stack}");
        // Neither the name nor the symbol table is needed.
        if [MPICH5, MVAPICH].contains(&stack) {
            cluster.run(format!("strip -o libother.so {library}")).succeeds();
            let copy = &inspect(&cluster, "", "./libother.so")["mpi"];
            assert_eq!(
                [&copy["family"], &copy["version"], &copy["pmi"]],
                [&mpi["family"], &mpi["version"], &mpi["pmi"]]
            );
        }
    }
    assert_eq!(inspect(&cluster, "", "lmp")["mpi"]["family"], "openmpi");
    assert_eq!(inspect(&cluster, "", "hostname")["mpi"], Value::Null);
    cluster.run(format!("mpi-check inspect {}", OMPI5.faults())).prints("uses Open MPI 5.").prints("srun --mpi=pmix /");
}

#[test]
fn libraries_are_found_as_the_loader_finds_them() {
    let cluster = Cluster::with().no_plugin().nodes(1).start();
    cluster.write(
        "build",
        r#"#!/bin/bash -e
        echo 'int leaf;' >leaf.c; echo 'int main(void) {}' >main.c
        for folder in r env env/glibc-hwcaps/x86-64-v2 plain sub/own .; do
            mkdir -p $folder; gcc -shared leaf.c -Wl,-soname,libleaf.so -o $folder/libleaf.so
        done
        link() { gcc -Wl,--no-as-needed,-rpath-link,r "$@"; }
        link -shared leaf.c -Lr -lleaf -o r/libmiddle.so
        link -shared leaf.c -Lr -lleaf -Wl,--enable-new-dtags,-rpath,'${ORIGIN}/own' -o sub/libmiddle.so
        link main.c -Lr -lmiddle -Wl,--disable-new-dtags,-rpath,'$ORIGIN/r' -o rpath
        link main.c -Lr -lmiddle -Wl,--enable-new-dtags,-rpath,'$ORIGIN/r' -o runpath
        link main.c -Lsub -lmiddle -Wl,--disable-new-dtags,-rpath,'$ORIGIN/r/../sub:$ORIGIN/r' -o mixed
        mkdir links foreign; ln -s ../rpath links/rpath
        cp r/libleaf.so foreign; printf '\x16' | dd of=foreign/libleaf.so bs=1 seek=18 conv=notrunc status=none"#,
    );
    cluster.run("./build").succeeds();
    let environments = [
        "",
        "LD_LIBRARY_PATH=env",
        "LD_LIBRARY_PATH='foreign;plain'",
        "LD_LIBRARY_PATH=/none:",
        "LD_PRELOAD='no.so plain/libleaf.so'",
    ];
    for program in ["./rpath", "./runpath", "./mixed", "links/rpath", "/usr/bin/lmp"] {
        for variables in environments {
            let loader =
                cluster.run(format!("{variables} LD_TRACE_LOADED_OBJECTS=1 {program} 2>/dev/null | tee trace"));
            let paths =
                cluster.run("grep -v vdso trace | grep -o '[^[:space:]]* (0x' | cut -d' ' -f1 | xargs realpath | sort");
            let facts = inspect(&cluster, variables, program);
            let mut found: Vec<&str> =
                facts["libraries"].as_array().unwrap().iter().flat_map(|l| l["path"].as_str()).collect();
            let mut expected: Vec<&str> = paths.stdout.lines().collect();
            found.sort_unstable();
            expected.sort_unstable();
            assert_eq!(found, expected, "{variables} {program}");
            assert_eq!(facts["faults"].is_array(), loader.stdout.contains("not found"), "{variables} {program}");
        }
    }
}

#[test]
fn a_file_that_is_no_program_gets_one_sentence() {
    let cluster = Cluster::with().no_plugin().nodes(1).start();
    let make =
        "echo text >notes; mkfifo pipe; mkdir folder; head -c 3000 /bin/ls >half; gcc -c -xc /dev/null -o object.o";
    cluster.run(format!("{make}; truncate -s 1T sparse; cp /bin/ls secret; chmod 0 secret")).succeeds();
    for (file, reason) in [
        ("./nothing", "is not found"),
        ("./notes", "is no program"),
        ("./sparse", "is no program"),
        ("./pipe", "is a device, pipe or socket"),
        ("/dev/zero", "is a device, pipe or socket"),
        ("./folder", "is a folder"),
        ("./half", "is no whole program"),
        ("./object.o", "is no program, but an object file"),
        ("./secret", "cannot be read"),
    ] {
        let ran = cluster.run(format!("mpi-check inspect {file}"));
        assert_eq!(ran.exits(2).says(&format!("{file} {reason}")).ours().len(), 1);
    }
    cluster.run("rm sparse").succeeds();
    cluster.write("script", "#!/bin/sh\n");
    cluster.run("mpi-check inspect ./script").succeeds().prints("only when it runs");
}

/// These builds cannot be had here, so each is a small library with the symbols and texts that the real one has.
#[test]
fn stand_ins_for_builds_that_we_cannot_run() {
    let cluster = Cluster::with().no_plugin().nodes(1).start();
    let mpich = "void MPIR_Dup_fn(void) {} const char MPII_Version_string[] = \"2.3.7\";";
    let calls = |init: &str| format!("{mpich} void {init}(void); void start(void) {{ {init}(); }}");
    let says = |text: &str| format!("{mpich} const char text[] = \"{text}\", client[] = \"PMI_FD\";");
    for (source, libraries, expected) in [
        (calls("PMIx_Init"), "-l:libpmix.so.2", json!(["mpich", "2.3.7", ["pmix"], true])),
        (calls("PMI2_Init"), "-lpmi2", json!(["mpich", "2.3.7", ["pmi2"], true])),
        (calls("PMI_Init"), "-lpmi", json!(["mpich", "2.3.7", ["pmi2", "none"], false])),
        (says("MVAPICH2 Version      : %s"), "", json!(["mvapich2", "2.3.7", [], false])),
        (
            says("CRAY MPICH version 8.1.28.29 (ANL base 3.4a2)"),
            "",
            json!(["cray-mpich", "8.1.28.29", ["cray_shasta", "pmi2"], false]),
        ),
        (says("Intel(R) MPI Library 2018 Update 4 for Linux* OS"), "", json!(["intelmpi", "2018.4", [], false])),
        (
            "void MPI_SGI_init(void) {} const char text[] = \"HPE MPT 2.25\";".into(),
            "",
            json!(["hpe-mpt", "2.25", ["pmi2"], false]),
        ),
        (
            "const char text[] = \"Open MPI v4.0.1, package: IBM Spectrum MPI, ident: 10.4.0.3\";".into(),
            "",
            json!(["spectrum-mpi", "10.4.0.3", ["pmix"], false]),
        ),
        (String::new(), "", json!(["unknown", null, [], false])),
    ] {
        let library = Program::new("libmpi.c", format!("void PMPI_Init(void) {{}} {source}"))
            .flags(format!("-shared -fPIC {libraries}"));
        let mpi = &inspect(&cluster, "", &library.build())["mpi"];
        assert_eq!(json!([mpi["family"], mpi["version"], mpi["pmi"], mpi["tested"]]), expected, "{source}");
    }
    cluster.write("components/mca_pmix_s2.so", "");
    let with_pmi2 = inspect(&cluster, "OMPI_MCA_mca_base_component_path=$PWD/components", &OMPI4.faults());
    assert_eq!(with_pmi2["mpi"]["pmi"], json!(["pmix", "pmi2"]));
}

#[test]
fn a_site_knows_better() {
    let cluster = Cluster::with().no_plugin().nodes(1).start();
    let (program, other) = (MPICH5.faults(), MPICH4.faults());
    cluster.set_config(format!("[[library]]\npath = '{}'\nversion = '9.9'\npmi = ['pmix']", MPICH5.prefix()));
    let mpi = &inspect(&cluster, "", &program)["mpi"];
    assert_eq!(json!([mpi["family"], mpi["version"], mpi["pmi"]]), json!(["mpich", "9.9", ["pmix"]]));
    cluster.run(format!("mpi-check check -- srun -n2 --mpi=pmi2 {program}")).exits(1).prints("--mpi=pmix");
    cluster.run(format!("mpi-check check -- srun -n2 --mpi=pmi2 {other}")).succeeds();

    cluster.set_config(format!("knowledge = '{}'", cluster.home("site")));
    let family = "name = 'ours'\ntitle = 'Our MPI'\nderived_from = 'mpich'\nmarks = [{ soname = 'libmpich.' }]\n";
    cluster.write("site/families/ours.toml", format!("{family}[[rule]]\nworks = ['pmix']"));
    let mpi = &inspect(&cluster, "", &other)["mpi"];
    assert_eq!(json!([mpi["family"], mpi["abi"], mpi["pmi"]]), json!(["ours", "mpich", ["pmix", "pmi2"]]));
    cluster.write("site/families/ours.toml", format!("{family}wroks = 1"));
    cluster.run(format!("mpi-check inspect {other}")).exits(2).says("ours.toml:5: unknown field `wroks`");
}
