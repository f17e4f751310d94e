//! Replaces the names of users, hosts and folders in text, each always by the same stand-in.
//!
//! Files keep their own names, without which neither a stack nor a list of libraries says anything.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use mpi_check_model::hostlist;
use mpi_check_model::record::Record;
use mpi_check_model::text::file_name;
use regex::Regex;

/// What is in these is the distribution's or the kernel's, and the same everywhere.
const PUBLIC_FOLDERS: [&str; 12] = [
    "/usr/lib",
    "/usr/lib64",
    "/usr/bin",
    "/usr/sbin",
    "/usr/include",
    "/lib",
    "/lib64",
    "/bin",
    "/sbin",
    "/dev",
    "/proc",
    "/sys",
];
/// Stands for a space within a known folder while paths are looked for.
const BOUND_SPACE: char = '\u{e000}';

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the tests compile it")
}

/// A word with a slash in it.
static PATH: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"[^\x00- "'`()<>\[\]{}:;,=|/]*/[^\x00- "'`()<>\[\]{}:;,|]*"#));
static QUOTED_PATH: LazyLock<Regex> = LazyLock::new(|| pattern(r#"'(/|\./|~/)[^'\n]*'|"(/|\./|~/)[^"\n]*""#));
/// A list of nodes, a mail address, or what may be an IPv6 or IPv4 address.
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    let kinds = [
        r"[A-Za-z0-9_-]+\[[0-9,-]+\]",
        r"[A-Za-z0-9._-]+@[A-Za-z0-9-]+(\.[A-Za-z][A-Za-z0-9-]*)+",
        r"((?-u:\b)[0-9A-Fa-f]{1,4})?(:[0-9A-Fa-f]{0,4}){2,}[0-9]*(\.[0-9]+)*",
        r"(?-u:\b)[0-9]+(\.[0-9]+){3,}",
    ];
    pattern(&kinds.join("|"))
});
/// The last letter of a colour code would seem to be part of the name after it.
static COLOUR: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[0-9;]*[A-Za-z]"));
static DOMAIN: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(\.[A-Za-z][A-Za-z0-9-]*)+"));

pub struct Redactor {
    /// Names and their stand-ins, in the order of `finder`'s patterns.
    words: Vec<(String, String)>,
    finder: AhoCorasick,
    hosts: HashMap<String, String>,
    /// Folders of the record, the longest first, and the names of its programs and libraries.
    known_folders: Vec<String>,
    known_files: BTreeSet<String>,
    folders: HashMap<String, usize>,
    addresses: HashMap<String, usize>,
}

impl Redactor {
    /// `users` are the user's login and real names, `host` and `home` those of the shell that asks.
    pub fn new(step: &Record, users: &[String], host: &str, home: &str) -> Result<Redactor, aho_corasick::BuildError> {
        let lists = [&step.header.job.step_nodes, &step.header.launch.allocation].into_iter().flatten();
        let listed = lists.filter_map(|list| hostlist::expand(list)).flatten();
        let (mut hosts, mut words) = (HashMap::new(), Vec::new());
        for name in step.nodes.iter().map(|node| node.name.clone()).chain(listed).chain([host.to_owned()]) {
            let short = name.split('.').next().unwrap_or_default();
            if !hosts.contains_key(short) {
                let stand_in = format!("host{}", hosts.len() + 1);
                words.push((short.to_owned(), stand_in.clone()));
                hosts.insert(short.to_owned(), stand_in);
            }
        }
        words.extend(users.iter().map(|user| (user.clone(), "USER".to_owned())));
        words.extend(step.header.job.account.iter().map(|account| (account.clone(), "ACCOUNT".to_owned())));
        words.push((step.header.key.cluster.clone(), "CLUSTER".to_owned()));

        let programs = step.setups.iter().map(|setup| &setup.program).chain(&step.header.launch.launcher);
        let files: Vec<&str> = programs
            .flat_map(|program| program.path.iter().chain(&program.script).chain([&program.name]))
            .map(String::as_str)
            .collect();
        let parents = files.iter().filter_map(|file| Some(file.rsplit_once('/')?.0));
        let folders = step.setups.iter().map(|setup| setup.directory.as_str()).chain(parents).chain([home]);
        let mut known_folders: Vec<String> =
            folders.filter(|folder| folder.len() > 2 && !is_public(folder)).map(String::from).collect();
        known_folders.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        known_folders.dedup();
        // A project's folder is also named without its path. Plain words, such as "work", would be found everywhere.
        let own =
            step.setups.iter().map(|setup| setup.directory.as_str()).chain([home]).flat_map(|folder| folder.split('/'));
        let is_telling = |name: &&str| {
            name.len() > 3 && name.contains(char::is_alphabetic) && !name.chars().all(|c| c.is_ascii_lowercase())
        };
        words.extend(own.filter(is_telling).map(|name| (name.to_owned(), "DIR".to_owned())));
        words.retain(|(word, _)| !word.is_empty());

        let finder =
            AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(words.iter().map(|(word, _)| word))?;
        let known_files = files.into_iter().map(|file| file_name(file).to_owned()).collect();
        Ok(Redactor {
            words,
            finder,
            hosts,
            known_folders,
            known_files,
            folders: HashMap::new(),
            addresses: HashMap::new(),
        })
    }

    pub fn redact(&mut self, text: &str) -> String {
        let bind = |text: &str| text.replace(' ', &BOUND_SPACE.to_string());
        let text = COLOUR.replace_all(text, "");
        let mut text = QUOTED_PATH.replace_all(&text, |found: &regex::Captures| bind(&found[0])).into_owned();
        for folder in self.known_folders.iter().filter(|folder| folder.contains(' ')) {
            text = text.replace(folder, &bind(folder));
        }
        let text = PATH.replace_all(&text, |found: &regex::Captures| self.path(&found[0])).replace(BOUND_SPACE, " ");
        let (mut redacted, mut done) = (String::new(), 0);
        let mut at = 0;
        while let Some(found) = ADDRESS.find_at(&text, at) {
            let (before, after) = (&text[..found.start()], &text[found.end()..]);
            // An address may start within what was none, as in `0:10.1.2.3`.
            at = found.as_str().find(':').map_or(found.end(), |colon| found.start() + colon + 1);
            if let Some((length, stand_in)) = self.address(before, found.as_str(), after) {
                redacted += &(self.names(&text[done..found.start()]) + &stand_in);
                (done, at) = (found.start() + length, found.start() + length);
            }
        }
        redacted + &self.names(&text[done..])
    }

    fn path(&mut self, word: &str) -> String {
        // A compiler's option, such as -L, before it; a full stop after it.
        let start = if word.starts_with('-') && word.find('/') == Some(2) { 2 } else { 0 };
        let path = word[start..].trim_end_matches(['.', '/']);
        let (folder, name) = path.rsplit_once('/').unwrap_or_default();
        let plain = path.replace(BOUND_SPACE, " ");
        let has_extension =
            name.split('.').skip(1).any(|end| end.starts_with(char::is_alphabetic)) && !name.starts_with('.');
        let is_file = !self.known_folders.contains(&plain) && (has_extension || self.known_files.contains(name));
        // "I/O", a date and the module "gcc/12.2" are no paths.
        let is_path = path.starts_with(['/', '.', '~', '$']) || is_file || folder.contains('/');
        if !is_path
            || !path.contains(char::is_alphabetic)
            || is_public(path)
            || (is_file && [".", "..", "~"].contains(&folder))
        {
            return word.to_owned();
        }
        let hidden = if is_file { folder } else { path };
        let next = self.folders.len() + 1;
        let number = self.folders.entry(hidden.trim_end_matches("/.").to_owned()).or_insert(next);
        let root = if path.starts_with('/') { "/" } else { "" };
        format!("{}{root}dir{number}{}", &word[..start], &word[start + hidden.len()..])
    }

    /// How much of `found` is to go, and its stand-in.
    fn address(&mut self, before: &str, found: &str, after: &str) -> Option<(usize, String)> {
        if found.ends_with(']') {
            let names = hostlist::expand(found).filter(|names| names.iter().any(|name| self.hosts.contains_key(name)));
            let stand_in = |name: &String| self.hosts.get(name).map_or("host", String::as_str);
            return names.map(|names| (found.len(), hostlist::compress(names.iter().map(stand_in))));
        }
        let address = if found.contains('@') { found } else { ip_address(before, found, after)? };
        let next = self.addresses.len() + 1;
        Some((address.len(), format!("address{}", self.addresses.entry(address.to_owned()).or_insert(next))))
    }

    fn names(&self, text: &str) -> String {
        let (mut redacted, mut done) = (String::new(), 0);
        for found in self.finder.find_iter(text) {
            let (word, stand_in) = &self.words[found.pattern()];
            let (before, after) = (&text[..found.start()], &text[found.end()..]);
            // `-n2` is an option, and `-wn2` names a node.
            let continues = before.ends_with(" -")
                || (before.ends_with(char::is_alphanumeric) && !before.ends_with(" -w") && !before.ends_with(" -x"));
            if found.start() < done || continues || after.starts_with(char::is_alphanumeric) {
                continue;
            }
            redacted += &text[done..found.start()];
            redacted += stand_in;
            done = found.end()
                + DOMAIN.find(after).filter(|_| self.hosts.contains_key(word)).map_or(0, |domain| domain.len());
        }
        redacted + &text[done..]
    }
}

/// `found` without a port, unless it is a version, a time or a name in C++.
fn ip_address<'t>(before: &str, found: &'t str, after: &str) -> Option<&'t str> {
    let without_port = found.rsplit_once([':', '.']).map_or(found, |(address, _)| address);
    let address = [found, without_port].into_iter().find(|address| address.parse::<IpAddr>().is_ok())?;
    let is_address = if address.contains(':') {
        let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
        address.contains(char::is_numeric) && !before.ends_with(is_in_word) && !after.starts_with(is_in_word)
    } else {
        let word = before.trim_end_matches([' ', ':', '=']).rsplit(|c: char| !c.is_alphabetic()).next()?;
        let is_private = address.parse().is_ok_and(|address: Ipv4Addr| address.is_private());
        let follows_name =
            before.strip_suffix(['.', '-', '/', '_']).is_some_and(|name| name.ends_with(char::is_alphanumeric));
        // `libibverbs.so.1.14.44.0`, `cuda/12.2.1.3`, `version 2.3.7.1`; but `n1/10.1.2.3:80` has a port.
        let is_version = (follows_name && address == found && !after.starts_with(':') && !is_private)
            || before.ends_with(".so.")
            || ["version", "release"].iter().any(|name| word.eq_ignore_ascii_case(name));
        !is_version
    };
    is_address.then_some(address)
}

fn is_public(path: &str) -> bool {
    let is_within =
        |folder: &&str| path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
    PUBLIC_FOLDERS.iter().any(is_within) && !path.starts_with("/dev/shm/") && !path.contains("/root/")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use mpi_check_model::record::Setup;

    fn redactor() -> Redactor {
        let mut step = Record::default();
        step.header.job.step_nodes = Some("n2,gpu-[08-10]".into());
        step.setups.push(Setup { directory: "/scratch/wing v2/Run7".into(), ..Setup::default() });
        Redactor::new(&step, &["ann".into()], "login", "/home/ann").unwrap()
    }

    #[test]
    fn names_go_and_the_rest_stays() {
        for (text, expected) in [
            ("ann cannot open /home/ann/wing/mesh.dat.", "USER cannot open /dir1/mesh.dat."),
            ("srun -n2 ./a.out on gpu-[08-09],n2 argv[1]", "srun -n2 ./a.out on host[2-3],host1 argv[1]"),
            ("[gpu-10.hpc.example:77] 10.1.2.3:80 ann@uni.example", "[host4:77] address1:80 address2"),
            ("\x1b[1mann\x1b[0m ran srun -wn2", "USER ran srun -whost1"),
            ("PATH=/sw/acme/bin:/usr/bin:/sw/acme/bin", "PATH=/dir1:/usr/bin:/dir1"),
            ("in /scratch/wing v2/Run7 (Run7), -L/sw/acme", "in /dir1 (DIR), -L/dir2"),
            ("'/data/top secret/x.h5' cases/jet/in.txt", "'/dir1/x.h5' dir2/in.txt"),
            ("I/O of gcc/12.2 on 1/2/2025 in /usr/lib/libz.so.1", "I/O of gcc/12.2 on 1/2/2025 in /usr/lib/libz.so.1"),
            ("[2001:db8::17]:80 fe80::1%ib0 ::ffff:10.1.2.3, ::1.", "[address1]:80 address2%ib0 address3, address4."),
            ("gid:fe80:0:0:0:e42:a103:5:6 3:10.1.2.3:80 10.1.2.3.80", "gid:address1 3:address2:80 address2.80"),
        ] {
            assert_eq!(redactor().redact(text), expected);
        }
    }

    #[test]
    fn versions_times_and_cpp_names_are_no_addresses() {
        for text in [
            "/usr/lib/libibverbs.so.1.14.44.0 libmlx5.so.10.24.44.0",
            "cuda/12.2.1.3 ofed-5.8.1.1 Version: 2.3.7.1 2021.9.0.1 v1.2.3.4",
            "12:30:45 Face::add(Vec3::e1) std::bad_alloc a.c:12:5: [0:3:1]",
        ] {
            assert_eq!(redactor().redact(text), text);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 128, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_surroundings_keep_a_name(before in "[ -&(-~é]{0,12}", after in "[ -&(-~é]{0,12}") {
            let redacted = redactor().redact(&format!("{before} gpu-09 /proj/acme/a.c {after}"));
            prop_assert!(!redacted.contains("gpu-09") && !redacted.contains("acme"), "{}", redacted);
        }
    }
}
