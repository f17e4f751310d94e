//! Expiry, and gathered parts.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use mpi_check_model::config::Config;
use mpi_check_model::record::{Control, Header, Node, NodeReport, Record, StepKey};
use mpi_check_store::Store;

struct Fixture {
    store: Store,
    _folder: tempfile::TempDir,
}

fn date_back(path: &Path, days: u64) {
    File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(days * 24 * 3600)).unwrap();
}

fn step(job: u64) -> Record {
    let key = StepKey { job: job.to_string(), submitted: job, step: "0".into(), ..StepKey::default() };
    Record { launcher_output: "x".repeat(100 << 10), ..Record::new(key, 1) }
}

impl Fixture {
    fn new() -> Fixture {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(Some(folder.path()), Path::new(""), rustix::process::geteuid().as_raw());
        Fixture { store, _folder: folder }
    }

    fn finished(&self, job: u64, days: u64) {
        let step = step(job);
        self.store.finish(&step.header.key, &step).unwrap();
        date_back(&self.store.folder().join(step.header.key.file_stem() + ".json"), days);
    }

    fn in_parts(&self, job: u64, days: u64) {
        let step = step(job);
        self.store.write_header(step.clone(), &Control::default(), 1).unwrap();
        date_back(&self.store.folder().join("live").join(step.header.key.file_stem()), days);
    }

    /// The jobs that are left, those in parts with a star. Jobs from 100 on still run.
    fn prune(&self, config: &str) -> String {
        let config = Config::parse(Path::new("config.toml"), config).unwrap();
        let is_over = |step: &Record| step.header.key.submitted < 100;
        let entries = || self.store.entries().unwrap().collect::<Vec<_>>();
        let before = entries();
        let foretold = self.store.prune(&config, true, is_over).unwrap();
        assert_eq!(entries(), before);
        let pruned = self.store.prune(&config, false, is_over).unwrap();
        assert_eq!((foretold.removed, foretold.merged), (pruned.removed, pruned.merged));
        let left = entries().into_iter().rev();
        left.map(|entry| entry.key.job + if entry.live { "*" } else { "" }).collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn the_oldest_go_by_age_number_and_size() {
    let fixture = Fixture::new();
    [(1, 40), (2, 29), (3, 3), (4, 2), (5, 1), (6, 0)].into_iter().for_each(|(job, days)| fixture.finished(job, days));
    assert_eq!(fixture.prune("keep = 'never'"), "1 2 3 4 5 6");
    assert_eq!(fixture.prune(""), "2 3 4 5 6");
    assert_eq!(fixture.prune("max_records = 4"), "3 4 5 6");
    assert_eq!(fixture.prune("max_size = '250K'"), "5 6");
    assert_eq!(fixture.prune("max_size = '1K'"), "6");
}

#[test]
fn abandoned_parts_are_merged_or_expire_and_running_steps_stay() {
    let fixture = Fixture::new();
    [(1, 40), (2, 5), (3, 0), (100, 40), (101, 100)].into_iter().for_each(|(job, days)| fixture.in_parts(job, days));
    assert_eq!(fixture.prune(""), "2 3* 100*");
    assert_eq!(fixture.store.load(&step(2).header.key).unwrap().launcher_output, step(2).launcher_output);
    assert_eq!(fixture.prune("keep = '4d'"), "3* 100*");
}

#[test]
fn only_records_and_their_unfinished_writes_are_removed() {
    let fixture = Fixture::new();
    fixture.finished(1, 40);
    let names = ["notes.json", ".hidden", "live/other", ".2~~2~~0~0.json.77"];
    fs::create_dir(fixture.store.folder().join("live")).unwrap();
    for path in names.map(|name| fixture.store.folder().join(name)) {
        fs::write(&path, "").unwrap();
        date_back(&path, 400);
    }
    assert_eq!(fixture.prune(""), "");
    assert_eq!(names.map(|name| fixture.store.folder().join(name).exists()), [true, true, true, false]);
}

#[test]
fn expiry_is_claimed_once_a_day() {
    let fixture = Fixture::new();
    assert!(!fixture.store.claim_expiry(), "there is no store yet");
    fixture.finished(1, 0);
    assert_eq!([fixture.store.claim_expiry(), fixture.store.claim_expiry()], [true, false]);
    fixture.prune("");
    assert!(!fixture.store.claim_expiry());
    date_back(&fixture.store.folder().join(".pruned"), 2);
    assert!(fixture.store.claim_expiry());
}

#[test]
fn each_nodes_latest_account_counts_however_it_came() {
    let (fixture, key) = (Fixture::new(), step(1).header.key);
    let part = |writer: &str, says: &str| {
        let node = Node { name: format!("{writer} {says}"), writer: writer.into(), complete: true, ..Node::default() };
        NodeReport { header: Header::new(key.clone(), 1), node, ..NodeReport::default() }
    };
    let store = &fixture.store;
    store.write_gathered(vec![part("a", "old"), part("b", "old"), part("c", "old"), part("c", "new")], 9).unwrap();
    store.write_gathered(vec![part("a", "new")], 10).unwrap();
    store.write_report(part("b", "new"), 2).unwrap();
    let merged = store.load(&key).unwrap();
    let mut names: Vec<&str> = merged.nodes.iter().map(|node| node.name.as_str()).collect();
    names.sort_unstable();
    assert_eq!(names, ["a new", "b new", "c new"]);
    store.finish(&key, &merged).unwrap();
    assert_eq!(store.live_steps().unwrap(), []);
}

#[test]
fn a_name_without_content_is_no_step() {
    let fixture = Fixture::new();
    let (store, stem) = (&fixture.store, |job| step(job).header.key.file_stem());
    fixture.finished(1, 0);
    fixture.in_parts(2, 0);
    File::create(store.folder().join(stem(3) + ".json")).unwrap();
    fs::create_dir(store.folder().join("live").join(stem(4))).unwrap();
    File::create(store.folder().join("live").join(stem(2)).join("n2.1.json")).unwrap();
    let listed = store.jobs().unwrap().flatten().map(|key| store.load(&key).unwrap().header.key.job);
    assert_eq!(listed.collect::<Vec<_>>(), ["2", "1"]);
    assert_eq!(store.find(&"4".parse().unwrap(), None).unwrap(), []);
}
