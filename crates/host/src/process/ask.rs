//! Runs a program for its answer, under a deadline.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub struct Reply {
    /// Both streams, as far as it got.
    pub text: String,
    pub succeeded: bool,
    pub is_late: bool,
}

/// `None` if it cannot be started.
pub fn ask(command: &mut Command, patience: Duration) -> Option<Reply> {
    let (mut reader, writer) = std::io::pipe().ok()?;
    rustix::io::ioctl_fionbio(&reader, true).ok()?;
    let mut child = command.stdin(Stdio::null()).stdout(writer.try_clone().ok()?).stderr(writer).spawn().ok()?;
    let (started, mut bytes) = (Instant::now(), Vec::new());
    loop {
        let status = child.try_wait().ok()?;
        // This stops where the pipe is empty: what a child of the program has not yet written is not waited for.
        let _ = reader.read_to_end(&mut bytes);
        if status.is_some() || started.elapsed() >= patience {
            let _ = child.kill().and_then(|()| child.wait());
            let text = String::from_utf8_lossy(&bytes).into_owned();
            return Some(Reply {
                text,
                succeeded: status.is_some_and(|status| status.success()),
                is_late: status.is_none(),
            });
        }
        std::thread::sleep(Duration::from_millis(1).max(started.elapsed() / 50));
    }
}

impl Reply {
    /// The line that best says what went wrong.
    pub fn complaint(&self) -> &str {
        let mut lines = self.text.lines().map(str::trim).filter(|line| !line.is_empty());
        let error = lines.clone().find(|line| line.contains("error") || line.contains("fatal"));
        error.or(lines.next_back()).unwrap_or(if self.is_late {
            "it did not answer in time"
        } else {
            "it said nothing"
        })
    }
}
