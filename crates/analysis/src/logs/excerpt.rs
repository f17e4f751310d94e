//! Streams a log of any size, and keeps the part worth reading closely: its head, its tail, and what signatures match
//! in between. Time and memory are bounded whatever the log holds.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Read};

use memchr::{memchr, memchr_iter, memrchr, memrchr2};

use super::index::Signatures;
use super::line::Line;
use super::prefilter::Prefilter;

const CHUNK: usize = 256 << 10;
/// A longer line is read as several.
const MAX_LINE: usize = 2000;
const HEAD_LINES: usize = 2000;
const TAIL_LINES: usize = 6000;
const TAIL_CHUNKS: usize = 4;
/// The lines kept on each side of a key's first matches.
const CONTEXT: usize = 40;
const MATCHES_WITH_CONTEXT: u32 = 4;
/// After this many lines with a key, or this many matches, it is noise, and is looked for only in the tail.
const MAX_TRIES: u32 = 4000;
const MAX_MATCHES: u32 = 400;
/// Past this many bytes, counting each line's overhead, only a key's first match is kept.
const BUDGET: usize = 4 << 20;
const LINE_OVERHEAD: usize = 64;

/// Whole lines, and where they stand in the log.
#[derive(Default)]
struct Chunk {
    bytes: Vec<u8>,
    offset: u64,
    first_line: u64,
}

impl Chunk {
    fn line_start(&self, at: usize) -> usize {
        let floor = at.saturating_sub(MAX_LINE / 2);
        memrchr(b'\n', &self.bytes[floor..at]).map_or(floor, |newline| floor + newline + 1)
    }

    /// Just past the line's newline.
    fn line_end(&self, start: usize) -> usize {
        let ceiling = self.bytes.len().min(start + MAX_LINE);
        memchr(b'\n', &self.bytes[start..ceiling]).map_or(ceiling, |newline| start + newline + 1)
    }

    /// Goes back by up to `lines` lines, and takes those from the count.
    fn back(&self, mut at: usize, lines: &mut usize) -> usize {
        while at > 0 && *lines > 0 {
            at = self.line_start(at - 1);
            *lines -= 1;
        }
        at
    }

    fn newlines(&self, from: usize, to: usize) -> u64 {
        memchr_iter(b'\n', &self.bytes[from..to]).count() as u64
    }
}

#[derive(Default)]
struct Kept {
    /// Number and bytes, by offset in the log.
    lines: BTreeMap<u64, (u64, Vec<u8>)>,
    size: usize,
    /// The place last kept, as offset in the log and line number, so that numbering need not restart at each chunk.
    mark: (u64, u64),
}

impl Kept {
    /// Keeps up to `lines` lines from `start` on, takes those from the count, and returns where they end.
    fn keep(&mut self, chunk: &Chunk, mut start: usize, lines: &mut usize) -> usize {
        let mut number = match self.mark.0.checked_sub(chunk.offset).map(|mark| mark as usize) {
            Some(mark @ 1..) if mark <= start => self.mark.1 + chunk.newlines(mark, start),
            _ => chunk.first_line + chunk.newlines(0, start),
        };
        while start < chunk.bytes.len() && *lines > 0 {
            let end = chunk.line_end(start);
            self.mark = (chunk.offset + start as u64, number);
            self.lines.insert(self.mark.0, (number, chunk.bytes[start..end].to_vec()));
            self.size += end - start + LINE_OVERHEAD;
            number += u64::from(chunk.bytes[end - 1] == b'\n');
            start = end;
            *lines -= 1;
        }
        start
    }

    /// Keeps the `lines` lines that lead up to `at` in the last of the chunks.
    fn keep_before(&mut self, chunks: &VecDeque<Chunk>, at: usize, mut lines: usize) {
        for (age, chunk) in chunks.iter().rev().enumerate() {
            let wanted = lines;
            let start = chunk.back(if age == 0 { at } else { chunk.bytes.len() }, &mut lines);
            self.keep(chunk, start, &mut (wanted - lines));
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Tally {
    tries: u32,
    matches: u32,
}

impl Tally {
    fn is_spent(self) -> bool {
        self.tries >= MAX_TRIES || self.matches >= MAX_MATCHES
    }
}

struct Skimmer<'a> {
    signatures: &'a Signatures,
    /// Built when first needed, and again when a key is spent.
    prefilter: Option<Prefilter<'a>>,
    tallies: Vec<Tally>,
    kept: Kept,
    /// Lines still to keep, of the head or after a match.
    owed: usize,
}

impl Skimmer<'_> {
    /// Skims the last of the chunks.
    fn skim(&mut self, chunks: &VecDeque<Chunk>) {
        let Some(chunk) = chunks.back() else { return };
        let mut done = self.kept.keep(chunk, 0, &mut self.owed);
        if done == chunk.bytes.len() {
            return;
        }
        let is_wanted = |key: usize| !self.tallies[key].is_spent() && self.signatures.is_worth_skimming(key);
        let found =
            self.prefilter.get_or_insert_with(|| Prefilter::new(&self.signatures.keys, is_wanted)).find(&chunk.bytes);
        let mut tried = None;
        for (at, key) in found {
            let tally = &mut self.tallies[key];
            if at < done || tally.is_spent() {
                continue;
            }
            let start = chunk.line_start(at);
            tally.tries += 1;
            if tried.replace(start) != Some(start)
                && matches_any(self.signatures, &chunk.bytes[start..chunk.line_end(start)])
            {
                tally.matches += 1;
                let has_room = self.kept.size < BUDGET;
                if has_room && tally.matches <= MATCHES_WITH_CONTEXT {
                    self.kept.keep_before(chunks, start, CONTEXT);
                    self.owed = CONTEXT + 1;
                } else {
                    self.owed = usize::from(has_room || tally.matches == 1);
                }
                done = self.kept.keep(chunk, start, &mut self.owed);
            }
            if tally.is_spent() {
                self.prefilter = None;
            }
        }
    }
}

fn matches_any(signatures: &Signatures, bytes: &[u8]) -> bool {
    lines_of(0, bytes).iter().any(|line| signatures.matches(&line.flat).next().is_some())
}

pub fn read(signatures: &Signatures, mut reader: impl Read) -> io::Result<Vec<Line>> {
    let tallies = vec![Tally::default(); signatures.keys.len()];
    let mut skimmer = Skimmer { signatures, prefilter: None, tallies, kept: Kept::default(), owed: HEAD_LINES };
    let mut chunks: VecDeque<Chunk> = VecDeque::new();
    let (mut offset, mut first_line, mut unfinished) = (0, 1, Vec::new());
    loop {
        let oldest = if chunks.len() == TAIL_CHUNKS { chunks.pop_front() } else { None };
        let mut bytes = oldest.unwrap_or_default().bytes;
        let at_end = fill(&mut bytes, &unfinished, &mut reader)?;
        let last_lines = bytes.len().saturating_sub(MAX_LINE);
        let cut = memrchr2(b'\n', b'\r', &bytes[last_lines..]).filter(|_| !at_end);
        unfinished = bytes.split_off(cut.map_or(bytes.len(), |cut| last_lines + cut + 1));
        let chunk = Chunk { bytes, offset, first_line };
        let length = chunk.bytes.len();
        offset += length as u64;
        first_line += chunk.newlines(0, length);
        chunks.push_back(chunk);
        skimmer.skim(&chunks);
        if at_end {
            skimmer.kept.keep_before(&chunks, length, TAIL_LINES);
            return Ok(skimmer.kept.lines.into_values().flat_map(|(number, bytes)| lines_of(number, &bytes)).collect());
        }
    }
}

/// Makes the next chunk of a used buffer, and tells whether the log ends with it.
fn fill(bytes: &mut Vec<u8>, unfinished: &[u8], reader: &mut impl Read) -> io::Result<bool> {
    bytes.resize(CHUNK, 0);
    bytes[..unfinished.len()].copy_from_slice(unfinished);
    let mut length = unfinished.len();
    while length < CHUNK {
        match reader.read(&mut bytes[length..]) {
            Ok(0) => break,
            Ok(read) => length += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    bytes.truncate(length);
    Ok(length < CHUNK)
}

/// A carriage return starts a line anew, as in a progress bar. Of very many such parts, the short ones are dropped.
fn lines_of(number: u64, bytes: &[u8]) -> Vec<Line> {
    const FEW: usize = 8;
    const SHORT: usize = 24;
    let parts: Vec<&[u8]> = bytes.trim_ascii_end().split(|&byte| byte == b'\r').collect();
    let is_wanted = |&(at, part): &(usize, &&[u8])| at + FEW >= parts.len() || part.len() >= SHORT;
    parts.iter().enumerate().filter(is_wanted).map(|(_, part)| Line::new(number, part)).collect()
}
