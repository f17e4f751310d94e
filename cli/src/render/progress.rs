//! A progress bar for reading a long file, shown only on a terminal and only once the wait is noticeable.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::time::{Duration, Instant};

use mpi_check_model::text::size;

const INTERVAL: Duration = Duration::from_millis(100);
const WIDTH: u64 = 30;
const ERASE: &str = "\r\x1b[K";

pub struct Progress {
    file: File,
    /// Zero where it is not known, as for a pipe.
    total: u64,
    done: u64,
    /// `None` where nobody is watching.
    next_draw: Option<Instant>,
    drawn: bool,
}

impl Progress {
    pub fn new(file: File) -> Progress {
        let is_watched = io::stderr().is_terminal() && !file.is_terminal();
        let total = file.metadata().map_or(0, |metadata| metadata.len());
        Progress { file, total, done: 0, next_draw: is_watched.then(|| Instant::now() + INTERVAL), drawn: false }
    }

    fn bar(&self) -> String {
        let Some(filled) = (self.done.min(self.total) * WIDTH).checked_div(self.total) else {
            return format!("reading: {}", size(self.done));
        };
        let bar: String = (0..WIDTH).map(|cell| if cell < filled { '#' } else { ' ' }).collect();
        format!("reading [{bar}] {} of {}", size(self.done), size(self.total))
    }
}

impl Read for Progress {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.file.read(buffer)?;
        self.done += read as u64;
        if self.next_draw.is_some_and(|next| next <= Instant::now()) {
            // A bar that cannot be drawn is no reason to stop reading.
            let _ = write!(io::stderr(), "{ERASE}{}", self.bar());
            (self.next_draw, self.drawn) = (Some(Instant::now() + INTERVAL), true);
        }
        Ok(read)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.drawn {
            let _ = write!(io::stderr(), "{ERASE}");
        }
    }
}
