//! A signature's regular expression. It is compiled only once a line holds its key, so loading hundreds costs little.

use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

const SHORTHANDS: [(&str, &str); 3] =
    [("{rank}", r"(?<rank>\d+)"), ("{ranks}", r"(?<rank>\d[\d,-]*)"), ("{node}", r"(?<node>\w(?:[\w.-]*\w)?)")];

/// What the named groups of a match hold.
pub type Captures = Vec<(String, String)>;

#[derive(Debug, Deserialize)]
#[serde(from = "String")]
pub struct Pattern {
    source: String,
    compiled: OnceLock<Result<Regex, regex::Error>>,
}

impl From<String> for Pattern {
    fn from(text: String) -> Pattern {
        let source = SHORTHANDS.iter().fold(text, |text, (short, long)| text.replace(short, long));
        Pattern { source, compiled: OnceLock::new() }
    }
}

impl Pattern {
    pub fn new(text: &str) -> Pattern {
        Pattern::from(text.to_owned())
    }

    pub fn regex(&self) -> Result<&Regex, &regex::Error> {
        self.compiled.get_or_init(|| RegexBuilder::new(&self.source).unicode(false).build()).as_ref()
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex().is_ok_and(|regex| regex.is_match(text.as_bytes()))
    }

    /// The length of the match, for a pattern that starts with `^`.
    pub fn prefix_len(&self, text: &str) -> Option<usize> {
        self.regex().ok()?.find(text.as_bytes()).map(|found| found.end()).filter(|&end| text.is_char_boundary(end))
    }

    pub fn captures(&self, text: &str) -> Option<Captures> {
        let regex = self.regex().ok()?;
        let found = regex.captures(text.as_bytes())?;
        let named = |name: &str| Some((name.to_owned(), String::from_utf8_lossy(found.name(name)?.as_bytes()).into()));
        Some(regex.capture_names().flatten().filter_map(named).collect())
    }

    /// The longest run of plain text that every match holds. Empty if there is none, as in `a|b`.
    pub fn key(&self) -> String {
        let mut runs = vec![String::new()];
        let mut depth = 0;
        let mut chars = self.source.chars().peekable();
        while let Some(c) = chars.next() {
            let plain = match c {
                '\\' => match chars.next() {
                    Some('x') => return String::new(),
                    escaped => escaped.filter(char::is_ascii_punctuation),
                },
                '[' | '{' => {
                    let close = if c == '[' { ']' } else { '}' };
                    while let Some(inner) = chars.next().filter(|&inner| inner != close) {
                        chars.next_if(|_| inner == '\\');
                    }
                    None
                }
                '(' | ')' => {
                    depth += if c == '(' { 1 } else { -1 };
                    None
                }
                '|' if depth == 0 => return String::new(),
                '|' | '.' | '^' | '$' | '*' | '+' | '?' => None,
                _ => Some(c),
            };
            let is_optional = matches!(chars.peek(), Some('*' | '?' | '{'));
            match (plain.filter(|_| depth == 0 && !is_optional), runs.last_mut()) {
                (Some(c), Some(run)) => run.push(c),
                _ => runs.push(String::new()),
            }
        }
        runs.into_iter().max_by_key(String::len).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_key_is_the_longest_text_that_must_be_there() {
        let key = |text| Pattern::new(text).key();
        assert_eq!(key(r"{node}: tasks? {ranks}: Bus error"), ": Bus error");
        assert_eq!(key(r"execve\(\): (a long alternative|b)"), "execve(): ");
        assert_eq!(key(r"[a long \] class]{10,20}colou?r"), "colo");
        assert_eq!(key("this|that"), "");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn every_match_holds_the_key(
            source in r"([ab]{1,2}|\\\.|\[ab\]|\(a\|b\)|[.|*+?]|\{0,2\}){1,6}",
            text in "[ab.]{0,8}",
        ) {
            let pattern = Pattern::new(&source);
            prop_assert!(!pattern.is_match(&text) || text.contains(&pattern.key()));
        }
    }
}
