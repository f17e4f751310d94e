//! Reads options as `getopt_long` does, from a table written as in wrappers.toml.

/// Words such as `ntasks|n=`: the spellings of an option, then what it takes.
#[derive(Clone, Copy)]
pub struct Table<'t>(pub &'t str);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Takes {
    Nothing,
    /// A value only if it is attached.
    Optional,
    One,
    Two,
}

/// An option as it stands on a line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Given<'t, 'w> {
    /// Its first spelling in the table, or `None` for an unknown option with an attached value.
    pub name: Option<&'t str>,
    pub value: Option<&'w str>,
    /// The indexes of its words.
    pub words: std::ops::Range<usize>,
}

/// Why the options could not be read to their end: the index of an unknown one, or of one that lacks its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unknown(pub usize);

impl<'t> Table<'t> {
    fn matching(self, matches: impl Fn(&str) -> bool) -> impl Iterator<Item = (&'t str, Takes)> {
        self.0.split_ascii_whitespace().filter_map(move |entry| {
            let spellings = entry.trim_end_matches(['=', '?']);
            let takes = match &entry[spellings.len()..] {
                "" => Takes::Nothing,
                "?" => Takes::Optional,
                "=" => Takes::One,
                _ => Takes::Two,
            };
            spellings.split('|').any(&matches).then(|| (spellings.split('|').next().unwrap_or(spellings), takes))
        })
    }

    pub fn exact(self, spelling: &str) -> Option<(&'t str, Takes)> {
        self.matching(|known| known == spelling).next()
    }

    /// A long option may be cut short while it stays the only one that starts so.
    fn long(self, spelling: &str) -> Option<(&'t str, Takes)> {
        let exact = self.exact(spelling).filter(|_| spelling.len() > 1);
        exact.or_else(|| {
            let mut longer = self.matching(|known| known.len() > 1 && known.starts_with(spelling));
            longer.next().filter(|_| longer.next().is_none())
        })
    }

    /// Reads the options from `start` on into `given`, and returns the index of the first operand.
    pub fn read<'w>(self, words: &'w [String], start: usize, given: &mut Vec<Given<'t, 'w>>) -> Result<usize, Unknown> {
        let mut index = start;
        while let Some(word) = words.get(index).filter(|word| word.starts_with('-') && word.len() > 1) {
            if word == "--" {
                return Ok(index + 1);
            }
            let mut take = |(name, takes): (&'t str, Takes), attached: Option<&'w str>| {
                let is_next = takes == Takes::One && attached.is_none();
                let value = if is_next { Some(words.get(index + 1).ok_or(Unknown(index))?.as_str()) } else { attached };
                given.push(Given { name: Some(name), value, words: index..index + 1 + usize::from(is_next) });
                Ok(())
            };
            if let Some(long) = word.strip_prefix("--") {
                let (spelling, value) = long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
                match (self.long(spelling), value) {
                    (Some(option), _) => take(option, value)?,
                    (None, Some(_)) => given.push(Given { name: None, value, words: index..index + 1 }),
                    (None, None) => return Err(Unknown(index)),
                }
            } else {
                for (at, letter) in word.char_indices().skip(1) {
                    let (letter, rest) = word[at..].split_at(letter.len_utf8());
                    let option = self.exact(letter).ok_or(Unknown(index))?;
                    let takes_rest = option.1 != Takes::Nothing;
                    take(option, Some(rest).filter(|rest| takes_rest && !rest.is_empty()))?;
                    if takes_rest {
                        break;
                    }
                }
            }
            index = given.last().map_or(index + 1, |last| last.words.end);
        }
        Ok(index)
    }
}
