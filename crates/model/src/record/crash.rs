//! Where a rank was when it got its fatal signal.

use serde::{Deserialize, Serialize};

use crate::frame::Frame;
use crate::is_default;
use crate::text::file_name;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Crash {
    pub rank: u32,
    pub frames: Vec<Frame>,
    pub core_file: Option<String>,
    /// A core file was looked for, and there was none.
    #[serde(skip_serializing_if = "is_default")]
    pub core_is_missing: bool,
}

/// Stands for what we cannot know of a core file's name, such as the time of the crash. No file name holds it.
pub const ANYTHING: char = '\0';

/// The name that the kernel's `core_pattern` gives to a process's core file.
pub fn core_name(pattern: &str, pid: u32, executable: &str) -> String {
    let program = file_name(executable);
    let (mut name, mut letters) = (String::new(), pattern.trim().chars());
    while let Some(letter) = letters.next() {
        match (letter == '%').then(|| letters.next()) {
            None | Some(Some('%')) => name.push(letter),
            Some(Some('p')) => name += &pid.to_string(),
            // The thread's name, which a program may have changed. With a process ID to go by it is not needed.
            Some(Some('e')) if !pattern.contains("%p") => name.extend(program.chars().take(15)),
            Some(Some('f')) => name += program,
            Some(_) => name.push(ANYTHING),
        }
    }
    name
}
