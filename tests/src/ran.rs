//! What a command did, and assertions on it that show all of that when they fail.

use std::fmt;

use crate::Value;

#[derive(Clone, Debug)]
pub struct Ran {
    pub line: String,
    /// As a shell reports it: 128 + N for signal N.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Standard output, then standard error.
    pub fn output(&self) -> String {
        format!("{}\n{}", self.stdout, self.stderr)
    }

    /// The lines of both streams that hold `mpi-check:`.
    pub fn ours(&self) -> Vec<&str> {
        self.stdout.lines().chain(self.stderr.lines()).filter(|line| line.contains("mpi-check:")).collect()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("not JSON ({error}): {self}"))
    }

    /// The ranks, in order, that printed "rank R of `size`" as the faults program does.
    pub fn ranks_of(&self, size: u32) -> Vec<u32> {
        let ending = format!(" of {size}");
        let rank = |line: &str| line.strip_suffix(&ending)?.rsplit_once("rank ")?.1.parse().ok();
        let mut ranks: Vec<u32> = self.stdout.lines().filter_map(|line| rank(line.trim_end())).collect();
        ranks.sort_unstable();
        ranks
    }

    #[track_caller]
    fn expect(&self, holds: bool, expectation: fmt::Arguments) -> &Ran {
        assert!(holds, "expected {expectation}: {self}");
        self
    }

    #[track_caller]
    pub fn exits(&self, status: i32) -> &Ran {
        self.expect(self.status == status, format_args!("status {status}"))
    }

    #[track_caller]
    pub fn succeeds(&self) -> &Ran {
        self.exits(0)
    }

    #[track_caller]
    pub fn fails(&self) -> &Ran {
        self.expect(self.status > 0, format_args!("a failure"))
    }

    /// Either stream holds the text.
    #[track_caller]
    pub fn prints(&self, text: &str) -> &Ran {
        self.expect(self.output().contains(text), format_args!("{text:?}"))
    }

    /// Neither stream holds the text.
    #[track_caller]
    pub fn omits(&self, text: &str) -> &Ran {
        self.expect(!self.output().contains(text), format_args!("no {text:?}"))
    }

    /// One of our lines holds the text.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Ran {
        self.expect(self.ours().iter().any(|line| line.contains(text)), format_args!("{text:?} from mpi-check"))
    }

    #[track_caller]
    pub fn says_nothing(&self) -> &Ran {
        self.expect(self.ours().is_empty(), format_args!("nothing from mpi-check"))
    }

    /// The faults program ran as one world of this size.
    #[track_caller]
    pub fn is_one_world(&self, size: u32) -> &Ran {
        self.expect(self.ranks_of(size).into_iter().eq(0..size), format_args!("one world of {size} ranks"))
    }
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Ran { line, status, stdout, stderr } = self;
        write!(f, "\n{line}\n--- status {status}\n--- stdout\n{stdout:.20000}--- stderr\n{stderr:.20000}")
    }
}
