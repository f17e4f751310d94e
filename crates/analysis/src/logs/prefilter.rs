//! Finds hundreds of keys in a large text faster than an automaton can, by looking at only part of it.
//!
//! A key of 11 bytes or more covers an 8-byte word at some multiple of 4, wherever it stands. So it is enough to look
//! every fourth word up in a table. The few shorter keys are left to a SIMD search.

use std::collections::HashMap;

use aho_corasick::{AhoCorasick, MatchKind};

const WORD: usize = 8;
const STRIDE: usize = 4;
pub const LONG: usize = WORD + STRIDE - 1;
const TABLE_BITS: u32 = 16;

pub struct Prefilter<'a> {
    keys: &'a [String],
    /// Whether some key's word has this hash.
    table: Box<[u8; 1 << TABLE_BITS]>,
    /// For each word, the keys that hold it, and at which offset.
    words: HashMap<u64, Vec<(usize, usize)>>,
    short: Option<(AhoCorasick, Vec<usize>)>,
}

/// Setting this bit in each byte makes letters lower case.
fn word(bytes: &[u8]) -> u64 {
    bytes.first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes)) | 0x2020_2020_2020_2020
}

/// A slot in the table, and a bit in that slot.
fn slot(word: u64) -> (usize, u8) {
    let hash = word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - TABLE_BITS - 3);
    ((hash >> 3) as usize, 1 << (hash & 7))
}

impl<'a> Prefilter<'a> {
    /// A prefilter for those of the keys that `is_wanted` by their index.
    pub fn new(keys: &'a [String], is_wanted: impl Fn(usize) -> bool) -> Prefilter<'a> {
        let (long, short): (Vec<usize>, Vec<usize>) =
            (0..keys.len()).filter(|&id| is_wanted(id)).partition(|&id| keys[id].len() >= LONG);
        let mut table = Box::new([0; 1 << TABLE_BITS]);
        let mut words: HashMap<u64, Vec<_>> = HashMap::new();
        for id in long {
            let middle = (keys[id].len() - LONG) / 2;
            for offset in middle..middle + STRIDE {
                let word = word(&keys[id].as_bytes()[offset..]);
                let (index, bit) = slot(word);
                table[index] |= bit;
                words.entry(word).or_default().push((id, offset));
            }
        }
        let searcher =
            AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(short.iter().map(|&id| &keys[id]));
        let short = searcher.ok().filter(|_| !short.is_empty()).map(|searcher| (searcher, short));
        Prefilter { keys, table, words, short }
    }

    /// Where keys start, in ascending order, and which they are.
    pub fn find(&self, text: &[u8]) -> Vec<(usize, usize)> {
        const BLOCK: usize = 32;
        let mut found = Vec::new();
        let mut start = 0;
        while let Some(block) = text[start..].first_chunk::<{ BLOCK + WORD }>() {
            for offset in (0..BLOCK / STRIDE).map(|step| step * STRIDE) {
                let (index, bit) = slot(word(&block[offset..]));
                if self.table[index] & bit != 0 {
                    self.verify(text, start + offset, &mut found);
                }
            }
            start += BLOCK;
        }
        (start..text.len()).step_by(STRIDE).for_each(|at| self.verify(text, at, &mut found));
        if let Some((searcher, ids)) = &self.short {
            found.extend(searcher.find_iter(text).map(|hit| (hit.start(), ids[hit.pattern()])));
        }
        found.sort_unstable();
        found
    }

    #[cold]
    fn verify(&self, text: &[u8], at: usize, found: &mut Vec<(usize, usize)>) {
        for &(id, offset) in self.words.get(&word(&text[at..])).into_iter().flatten() {
            let key = self.keys[id].as_bytes();
            let there = at.checked_sub(offset).and_then(|start| text.get(start..start + key.len()));
            if there.is_some_and(|there| there.eq_ignore_ascii_case(key)) {
                found.push((at - offset, id));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn finds_a_key_wherever_it_stands(before in "[0-9 ]{0,90}", key in "[a-zA-Z:]{4,30}", after in "[0-9 ]{0,90}") {
            let text = format!("{before}{key}{after}");
            let keys = ["a key that is not there".to_owned(), key];
            prop_assert_eq!(Prefilter::new(&keys, |_| true).find(text.as_bytes()), [(before.len(), 1)]);
            prop_assert_eq!(Prefilter::new(&keys, |id| id == 0).find(text.as_bytes()), []);
        }
    }
}
