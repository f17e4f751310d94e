//! srun's standard error. A thread that a frozen store blocks cannot be killed, and must not hold that open, or
//! whoever reads it would wait as well. So such a thread gives up its descriptors, and another prints for it.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Arc, mpsc};
use std::thread;

use crate::lines;

#[derive(Clone)]
pub struct Terminal(Arc<File>);

impl Terminal {
    pub fn new(file: File) -> Terminal {
        Terminal(Arc::new(file))
    }

    pub fn say(&self, lines: &[String]) {
        // There is nowhere left to report a failure to print.
        let _ = (&*self.0).write_all(lines::prefixed(lines).as_bytes());
    }

    /// How a thread speaks that has given up its descriptors.
    pub fn proxy(&self) -> io::Result<impl Fn(&[String]) + Send + use<>> {
        let (terminal, (requests, queue)) = (self.clone(), mpsc::channel::<(Vec<String>, mpsc::Sender<()>)>());
        thread::Builder::new().spawn(move || queue.into_iter().for_each(|(lines, _done)| terminal.say(&lines)))?;
        Ok(move |lines: &[String]| {
            if !lines.is_empty() {
                let (done, printed) = mpsc::channel();
                let _ = requests.send((lines.to_vec(), done));
                let _ = printed.recv();
            }
        })
    }

    /// What a new thread does first to give up its descriptors.
    pub fn isolation(&self) -> impl FnOnce() + Send + use<> {
        let descriptor: RawFd = self.0.as_raw_fd();
        // SAFETY: after `unshare` these are this thread's own copies, which nothing in it uses.
        move || unsafe {
            if libc::unshare(libc::CLONE_FILES) == 0 {
                libc::close(descriptor);
                libc::syscall(libc::SYS_close_range, 3, libc::c_int::MAX, 0);
            }
        }
    }
}
