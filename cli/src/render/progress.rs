//! A progress bar for reading a long file, shown only on a terminal and only once the wait is noticeable.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

const NOTICEABLE: Duration = Duration::from_millis(100);

pub struct Progress {
    file: File,
    bar: ProgressBar,
    /// `None` once it shows, and for text that is being typed.
    show_at: Option<Instant>,
}

impl Progress {
    pub fn new(file: File) -> Progress {
        let total = file.metadata().map(|metadata| metadata.len()).ok().filter(|&total| total > 0);
        let template = if total.is_some() { "reading [{bar:30}] {bytes} of {total_bytes}" } else { "reading: {bytes}" };
        let style = ProgressStyle::with_template(template).expect("the template is valid").progress_chars("# ");
        let bar = ProgressBar::with_draw_target(total, ProgressDrawTarget::hidden());
        let show_at = (!file.is_terminal()).then(|| Instant::now() + NOTICEABLE);
        Progress { file, bar: bar.with_style(style).with_finish(ProgressFinish::AndClear), show_at }
    }
}

impl Read for Progress {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.show_at.take_if(|time| *time <= Instant::now()).is_some() {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.file.read(buffer).inspect(|&read| self.bar.inc(read as u64))
    }
}
