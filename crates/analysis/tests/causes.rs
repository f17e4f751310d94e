//! The catalogue proves itself, and the manual's pages are made from it.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use mpi_check_analysis::diagnose::{Catalogue, Cause};
use mpi_check_analysis::logs::Signatures;
use mpi_check_model::config::Config;
use mpi_check_model::verdict::{Outcome, Owner};

#[test]
fn every_example_yields_its_code() {
    let signatures = Signatures::load(&Config::default()).unwrap();
    let mut wrong = Vec::new();
    for cause in signatures.catalogue().iter() {
        let Some(example) = &cause.example else {
            assert!(cause.test.is_some(), "{} has neither an example nor a test", cause.code);
            continue;
        };
        let read = || vec![signatures.read("example", example.as_bytes()).unwrap()];
        let is_cause = signatures.verdict(read(), Outcome::Unknown).cause.is_some_and(|found| found.code == cause.code);
        let is_seen = signatures.conclude(read()).iter().any(|seen| seen.code == cause.code);
        if !(is_cause || (cause.owner == Owner::None && is_seen)) {
            wrong.push(&cause.code);
        }
    }
    assert!(wrong.is_empty(), "these examples yield another code: {wrong:?}");
}

#[test]
fn no_code_is_defined_twice() {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("knowledge/causes")).unwrap();
    let entries = |file: PathBuf| fs::read_to_string(file).unwrap().parse::<toml::Table>().unwrap().len();
    let defined: usize = files.map(|file| entries(file.unwrap().path())).sum();
    assert_eq!(defined, Catalogue::load(&Default::default()).unwrap().iter().count());
}

/// Markdown would take `<` for a tag and `*` for emphasis, except within backticks.
fn prose(text: &str) -> String {
    let escape = |(at, part): (usize, &str)| match at % 2 {
        0 => part.replace('<', "\\<").replace('*', "\\*"),
        _ => part.to_owned(),
    };
    text.split('`').enumerate().map(escape).collect::<Vec<_>>().join("`")
}

fn page(cause: &Cause) -> String {
    let mut page = format!("# {}: {}\n\n{}\n", cause.code, prose(&cause.title), cause.placement());
    for section in cause.sections() {
        let text = section.text.trim_end();
        let body = if section.is_verbatim { format!("```text\n{text}\n```") } else { prose(text) };
        write!(page, "\n## {}\n\n{body}\n", section.heading).unwrap();
    }
    page
}

fn index(catalogue: &Catalogue) -> String {
    let mut page = "# Causes\n\n\
        A verdict has a class, which is the coarse kind of cause, and a code, which is the precise one.\n\
        `mpi-check explain CODE` prints a code's page. The pages are made from `crates/analysis/knowledge/causes/` by\n\
        `UPDATE_DOCS=1 cargo test -p mpi-check-analysis --test causes`.\n\n\
        | Class | Code | What happened |\n|---|---|---|\n"
        .to_owned();
    let mut causes: Vec<&Cause> = catalogue.iter().collect();
    causes.sort_by_key(|cause| cause.class);
    for Cause { class, code, title, .. } in causes {
        writeln!(page, "| {class} | [{code}](causes/{code}.md) | {} |", prose(title)).unwrap();
    }
    page
}

#[test]
fn the_manual_matches_the_catalogue() {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
    let catalogue = Catalogue::load(&Default::default()).unwrap();
    let mut pages: Vec<_> = catalogue.iter().map(|cause| (format!("causes/{}.md", cause.code), page(cause))).collect();
    pages.push(("causes.md".to_owned(), index(&catalogue)));
    if std::env::var_os("UPDATE_DOCS").is_some() {
        let _ = fs::remove_dir_all(docs.join("causes"));
        fs::create_dir_all(docs.join("causes")).unwrap();
        pages.iter().for_each(|(name, text)| fs::write(docs.join(name), text).unwrap());
    }
    for (name, text) in &pages {
        let is_current = fs::read_to_string(docs.join(name)).is_ok_and(|found| found == *text);
        assert!(is_current, "docs/{name} is out of date; run this test with UPDATE_DOCS=1");
    }
    assert_eq!(fs::read_dir(docs.join("causes")).unwrap().count(), pages.len() - 1, "a page has no code");
}
