//! The site's `[[env]]` rules.

use mpi_check_tests::{Cluster, MPICH4, OMPI4, Program, Stack, json};

const RULES: &str = r#"
[[env]]
set = { EVERYONE = "yes" }
default = { CHOICE = "site" }
prepend = { SEARCH = "/first" }
append = { SEARCH = "/last" }
unset = ["UNWANTED"]

[[env]]
when = { family = "openmpi", version = ">=4.1, <6", pmi = "pmix", partition = "main" }
set = { FAMILY = "openmpi" }

[[env]]
when = { family = "openmpi", version = "<4" }
set = { FAMILY = "too old" }

[[env]]
when = { partition = "gpu" }
set = { EVERYONE = "elsewhere" }
"#;

fn printer(stack: Stack) -> String {
    let source = r#"#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    for (int i = 1; i < argc; i++) printf("%s%s", getenv(argv[i]) ? getenv(argv[i]) : "-", i + 1 < argc ? " " : "\n");
    return MPI_Finalize();
}"#;
    Program::new("printer.c", source).mpi(stack).build()
}

#[test]
fn rules_reach_the_ranks_that_they_name_and_no_others() {
    let cluster = Cluster::with().config(RULES).start();
    let seen = |launch: String| {
        let ran =
            cluster.run(format!("CHOICE=mine SEARCH=/mine UNWANTED=1 {launch} EVERYONE CHOICE SEARCH UNWANTED FAMILY"));
        let mut lines: Vec<String> = ran.succeeds().says_nothing().stdout.lines().map(String::from).collect();
        assert_eq!(lines.len(), 4);
        lines.dedup();
        lines
    };
    assert_eq!(seen(format!("{} {}", MPICH4.srun(), printer(MPICH4))), ["yes mine /first:/mine:/last - -"]);
    assert_eq!(seen(format!("{} {}", OMPI4.srun(), printer(OMPI4))), ["yes mine /first:/mine:/last - openmpi"]);
    assert_eq!(seen(format!("{} --export=NONE {}", OMPI4.srun(), printer(OMPI4))), ["yes site /first:/last - openmpi"]);
    let shown = cluster.json(format!("mpi-check show {} --json", cluster.last_job()));
    let last = shown["steps"][0]["injected"].as_array().unwrap().last().unwrap();
    assert_eq!(last, &json!({ "rule": 2, "operation": "set", "variable": "FAMILY", "value": "openmpi" }));

    cluster.run("srun --mpi=pmix env").prints("EVERYONE=yes").omits("FAMILY=").omits("TICKET");
    cluster.run("srun --mpi-check=off env").omits("EVERYONE");
}
