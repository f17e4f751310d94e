//! Styled text that fits the terminal.

use std::borrow::Cow;
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use mpi_check_model::text::printable;
use textwrap::core::Word;
use textwrap::{Options, WordSeparator, WordSplitter};

pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const STRONG: Style = Style::new().bold();
pub const FAINT: Style = Style::new().dimmed();
pub const PLAIN: Style = Style::new();

const LABEL_WIDTH: usize = 10;
/// Narrower than this, folding makes text harder to read.
const LEAST_ROOM: usize = 20;

/// The width of standard output. `None` for a file or a pipe, whose lines stay whole so that they can be searched.
pub fn width() -> Option<usize> {
    terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0.into())
}

/// Breaks a line between words so that it fits `room`. A longer word, such as a path, stays whole, and so does
/// a command between backticks.
pub fn fold(text: &str, room: usize) -> Vec<Cow<'_, str>> {
    let options = Options::new(room.max(LEAST_ROOM)).break_words(false).word_splitter(WordSplitter::NoHyphenation);
    textwrap::wrap(text, options.word_separator(WordSeparator::Custom(words)))
}

fn words(text: &str) -> Box<dyn Iterator<Item = Word<'_>> + '_> {
    let (ticks, mut seen) = (text.matches('`').count(), 0);
    let is_gap = move |c| {
        seen += usize::from(c == '`');
        c == ' ' && (seen % 2 == 0 || seen == ticks)
    };
    Box::new(text.split_inclusive(is_gap).map(Word::from))
}

/// All text passes through `printable`. `anstream` takes the colours out where they are not wanted.
pub struct Page {
    text: String,
    width: Option<usize>,
}

impl Page {
    pub fn for_stdout() -> Page {
        Page { text: String::new(), width: width() }
    }

    /// Prose, folded under its own start.
    pub fn line(&mut self, label: &str, style: Style, text: &str) {
        self.labelled((label, STRONG), style, text);
    }

    pub fn labelled(&mut self, (label, label_style): (&str, Style), style: Style, text: &str) {
        let (text, margin) = (printable(text), if label.is_empty() { 0 } else { LABEL_WIDTH });
        let (indent, words) = text.split_at(text.len() - text.trim_start().len());
        let room = self.width.map_or(usize::MAX, |width| width.saturating_sub(margin + indent.len()));
        for (index, part) in fold(words, room).into_iter().enumerate() {
            let label = if index == 0 { label } else { "" };
            if margin > 0 {
                self.text += &format!("{label_style}{label:<margin$}{label_style:#}");
            }
            self.text += &format!("{indent}{style}{part}{style:#}\n");
        }
    }

    /// A command or a quotation, which must stay one line to be pasted or searched for.
    pub fn verbatim(&mut self, label: &str, style: Style, text: &str) {
        let width = self.width.take();
        self.line(label, style, text);
        self.width = width;
    }

    pub fn print(&self) -> io::Result<()> {
        anstream::stdout().lock().write_all(self.text.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding_keeps_words_whole() {
        let path = "/a/path/that-is/longer/than/the/room";
        assert_eq!(
            fold(&format!("é one two three four five {path} six"), 20),
            ["é one two three four", "five", path, "six"]
        );
        assert_eq!(fold("look at `sacct -j 7 -o State` now", 20), ["look at", "`sacct -j 7 -o State`", "now"]);
        assert_eq!(fold("", 20), [""]);
    }
}
