//! `mpi-check report`.

use mpi_check_tests::*;

/// Prints its surroundings and some markup, and then crashes on rank 3.
const CHATTY: &str = r#"#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) {
    int rank;
    MPI_Init(0, 0);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    fprintf(stderr, "%s@%s in %s reads %s\n```\n</pre><script>alert(1)</script>\033[2J\n",
            getenv("USER"), getenv("SLURMD_NODENAME"), getenv("PWD"), argv[1]);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 3) *(volatile int *)0 = 1;
    return MPI_Barrier(MPI_COMM_WORLD);
}"#;

#[test]
fn a_report_tells_all_and_can_keep_names_to_itself() {
    let cluster = Cluster::start();
    let program = Program::new("chatty.c", CHATTY).mpi(OMPI4).build();
    let launch = format!("PYTHONPATH=/proj/acme/py {} -K ./chatty /proj/acme/mesh.h5 '<img src=x>'", OMPI4.srun());
    cluster.run(format!("mkdir 'jet wing' && cd jet* && cp {program} chatty && {launch}")).fails();
    let job = cluster.last_job();

    let written = cluster.json(format!("mpi-check report {job} --json"));
    assert_eq!(written["file"], cluster.home(&format!("mpi-check-{job}.html")));
    let page = cluster.run(format!("stat -c %a *.html; cat mpi-check-{job}.html"));
    page.prints("600\n")
        .prints("rank 3 on n2 crashed")
        .prints("main (chatty.c:11)")
        .prints("Open MPI 4")
        .prints("alice@n2");
    page.prints("&lt;script&gt;").omits("<script").omits("<img").omits("\x1b").omits("://");
    let markdown = cluster.run(format!("mpi-check report {job} --markdown && cat mpi-check-{job}.md"));
    markdown.prints("| SIGSEGV (named in the verdict) | 1 | rank 3 | n2 |").prints("````\nalice@n2").omits("<img");

    for format in ["", "--markdown"] {
        let redacted = cluster.run(format!("mpi-check report {job} --redact {format} -o -"));
        redacted.prints("rank 3 on host2 crashed").prints("USER@host2").prints("/mesh.h5").prints("main (chatty.c:11)");
        for name in
            ["alice", "acme", "jet", "wing/", " wing", "mpi-check-tests", " n1", " n2", ">n1", "@n2", "[n2", "n[1-2]"]
        {
            redacted.omits(name);
        }
    }
}

#[test]
fn no_secret_is_stored_or_reported() {
    let cluster = Cluster::with().config("[[env]]\nset = { SITE_TOKEN = 'leak0' }").start();
    let script =
        "#!/bin/sh\necho \"error: cannot reach postgres://u:leak1@db/x?sig=leak2 at 2001:db8::17 with $*\" >&2; exit 3";
    cluster.write("app", script);
    let options = "--export=ALL,API_TOKEN=leak3,UCX_URL=https://u:leak4@a env HF_TOKEN=leak5";
    let launch =
        |program: &str| format!("srun --mpi-check=warn -N2 {options} {program} --token=leak6 --password leak7");
    // The job's own output is not touched.
    cluster.run(launch("./app")).exits(3).prints("postgres://u:leak1@db");
    let recorded = cluster.last_job();
    cluster.run(launch(&MPICH4.faults())).says("--mpi=pmi2");
    let corrected = cluster.run(format!("mpi-check explain {}", cluster.last_job()));
    corrected.prints("--password '[masked]'  # put your own value in place of [masked]");
    cluster.run("grep -rh '' .local/state/mpi-check").prints("postgres://u:[masked]@db").omits("leak");

    // A record of a release that masked nothing, and a job of which there is only its output.
    cluster.run("sed -i 's/\\[masked\\]/leak8/g' .local/state/mpi-check/*/*.json").succeeds();
    let unrecorded = cluster.sbatch("--mpi-check=off", "./app --token=leak9");
    unrecorded.wait().exits(3);
    for options in [recorded.clone(), format!("{recorded} --markdown"), unrecorded.id.clone()] {
        cluster.run(format!("mpi-check report {options} -o -")).prints("[masked]@db").omits("leak");
    }
    cluster.run(format!("mpi-check report {recorded} --redact -o -")).prints("at address").omits("leak").omits("db8::");
}

/// Spreads the record of a real step over 1,000 nodes of 100 ranks, each with an output of its own.
fn enlarged(mut record: Value) -> Value {
    let start = record["started"].as_u64().unwrap();
    let group = |ranks: std::ops::Range<u64>, signal: u32| {
        let end = |rank: u64| start + 9_000_000 + if signal == 9 { 400_000 + rank * rank % 900_001 } else { 0 };
        json!({
            "ranks": format!("{}-{}", ranks.start, ranks.end - 1),
            "status": { "exit": { "signal": signal } },
            "stdout": format!("rank {} is at iteration 40\n", ranks.start),
            "lives": ranks.map(|rank| [100, start, end(rank)]).collect::<Vec<_>>(),
        })
    };
    let node = |number: u64| {
        let (first, end) = (number * 100, number * 100 + 100);
        let groups = if number == 617 {
            vec![group(first..end - 1, 9), group(end - 1..end, 11)]
        } else {
            vec![group(first..end, 9)]
        };
        json!({ "name": format!("c{number:04}"), "complete": true, "groups": groups })
    };
    record["nodes"] = (0..1000).map(node).collect();
    record["job"]["step_nodes"] = json!("c[0000-0999]");
    (record["launch"]["tasks"], record["launch"]["nodes"]) = (json!(100_000), json!(1000));
    record
}

#[test]
fn a_report_on_100_000_ranks_stays_small() {
    let cluster = Cluster::with().nodes(1).start();
    cluster.run(format!("srun -n1 --mpi=pmi2 {} segv", MPICH4.faults())).fails();
    let file = cluster.run("ls .local/state/mpi-check/*/*.json").stdout;
    let record = serde_json::from_str(&cluster.read(file.trim())).unwrap();
    cluster.write(file.trim(), enlarged(record).to_string());
    let page = cluster.run(format!("mpi-check report {} -o -", cluster.last_job()));
    page.succeeds()
        .prints("rank 61799 on c0617 crashed")
        .prints("<td>99999</td>")
        .prints("class=\"cause\" title=\"c0617\"");
    assert!(page.stdout.len() < 200_000, "{} bytes", page.stdout.len());
}
