//! Seeded property tests of the parsers, on damaged copies of real input.

mod exercise;

use std::path::Path;

use mpi_check_analysis::diagnose::{Catalogue, explain_step};
use mpi_check_analysis::logs::Signatures;
use mpi_check_model::config::Config;
use mpi_check_model::record::Record;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

/// Written by a real step. Never change it: users keep such files.
const FORMAT_1: &str = include_str!("../records/format-1/crash.json");

fn parse(text: &str) -> Result<Record, String> {
    mpi_check_store::parse(Path::new("r.json"), text.as_bytes()).map_err(|error| error.to_string())
}

fn record_with(pointer: &str, value: Value) -> String {
    let mut record: Value = serde_json::from_str(FORMAT_1).unwrap();
    *record.pointer_mut(pointer).unwrap() = value;
    record.to_string()
}

#[test]
fn a_record_of_format_1_still_opens() {
    let step = parse(FORMAT_1).unwrap();
    let verdict = explain_step(&step, false, &Signatures::load(&Config::default()).unwrap());
    let cause = serde_json::to_value(verdict.cause).unwrap();
    assert_eq!(
        [&cause["code"], &cause["rank"], &cause["node"]],
        [&json!("segmentation-fault"), &json!(3), &json!("n2")]
    );
    assert_eq!((step.mpi().unwrap().title().as_str(), step.groups().count() > 1), ("Open MPI 4.1.4", true));
    assert!(verdict.complete && !step.crashes[0].frames.is_empty());
}

#[test]
fn a_hostile_record_is_refused() {
    for (pointer, value, complaint) in [
        ("/format", json!(3), "needs a newer mpi-check"),
        ("/started", json!(u64::MAX), "a time that no clock shows"),
        ("/launch/tasks", json!(u32::MAX), "more than 4194304 ranks"),
        ("/nodes/0/groups/0/ranks", json!("4000000000"), "more than 4194304 ranks"),
        ("/nodes/0/groups", json!(vec![json!({ "ranks": "0-4000000" }); 2]), "more than 4194304 ranks"),
        ("/nodes/0/groups", json!(vec![json!({ "ranks": "0-8000000:2" }); 1000]), "separate ranges"),
        ("/nodes/0/groups/0/setup", json!(77), "r.json:1: the record is damaged (it has no setup 77"),
    ] {
        let error = parse(&record_with(pointer, value)).unwrap_err();
        assert!(error.contains(complaint), "{pointer}: {error}");
    }
    assert_eq!(parse(&FORMAT_1[..100]).unwrap_err(), "r.json:1: the record is cut off");
}

/// The places of all values, but for the many alike in long lists.
fn pointers(value: &Value, at: &str) -> Vec<String> {
    let below: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(name, value)| (name.clone(), value)).collect(),
        Value::Array(items) => {
            items.iter().take(3).enumerate().map(|(index, item)| (index.to_string(), item)).collect()
        }
        _ => Vec::new(),
    };
    below
        .into_iter()
        .flat_map(|(name, value)| pointers(value, &format!("{at}/{name}")))
        .chain([at.to_owned()])
        .collect()
}

/// Another value of the same type, so that the damage gets past the JSON parser.
fn damage(value: &mut Value, number: u64, text: &str) {
    match value {
        Value::Number(_) => *value = json!(number),
        Value::String(_) => *value = json!(text),
        Value::Bool(flag) => *flag = !*flag,
        Value::Array(items) => items.truncate(number as usize % 2),
        Value::Object(fields) => {
            drop(fields.remove(&fields.keys().nth(number as usize % 7).cloned().unwrap_or_default()))
        }
        Value::Null => {}
    }
}

fn extreme() -> impl Strategy<Value = u64> {
    prop_oneof![0..7u64, select(vec![255, i32::MAX as u64, u32::MAX.into(), i64::MAX as u64, u64::MAX])]
}

fn damaged(original: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let insert = prop_oneof![vec(any::<u8>(), 0..4), extreme().prop_map(|number| number.to_string().into_bytes())];
    (original, vec((any::<Index>(), 0..4usize, insert), 0..5)).prop_map(|(mut bytes, edits)| {
        for (at, length, insert) in edits {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..bytes.len().min(at + length), insert);
        }
        bytes
    })
}

fn logs() -> impl Strategy<Value = Vec<u8>> {
    let examples: Vec<String> =
        Catalogue::load(&Default::default()).unwrap().iter().filter_map(|cause| cause.example.clone()).collect();
    vec(select(examples), 1..4).prop_map(|texts| texts.concat().into_bytes())
}

fn seeds(text: &str) -> impl Strategy<Value = Vec<u8>> {
    select(text.lines().map(|line| line.replace("\\n", "\n").into_bytes()).collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn records(edits in vec((any::<Index>(), extreme(), "|0-4000000|é\n|n\\[1-9\\]|batch|[ -~]{0,9}"), 1..6)) {
        let mut record: Value = serde_json::from_str(FORMAT_1).unwrap();
        for (at, number, text) in edits {
            let pointer = at.get(&pointers(&record, "")).clone();
            record.pointer_mut(&pointer).into_iter().for_each(|value| damage(value, number, &text));
        }
        exercise::record(record.to_string().as_bytes());
    }

    #[test]
    fn programs(edits in vec((0..4096usize, any::<u8>()), 1..30)) {
        let mut bytes = std::fs::read("/bin/true").unwrap();
        edits.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        exercise::elf(&bytes);
    }

    #[test]
    fn job_output(bytes in damaged(logs())) {
        exercise::log(&bytes);
    }

    #[test]
    fn command_lines(bytes in damaged(seeds(include_str!("seeds/command_line")))) {
        exercise::command_line(&bytes);
    }

    #[test]
    fn rank_sets(bytes in damaged(seeds(include_str!("seeds/rank_set")))) {
        exercise::rank_set(&bytes);
    }

    #[test]
    fn host_lists(bytes in damaged(seeds(include_str!("seeds/host_list")))) {
        exercise::host_list(&bytes);
    }

    #[test]
    fn messages(bytes in damaged(seeds(include_str!("seeds/message")))) {
        exercise::message(&bytes);
    }
}
