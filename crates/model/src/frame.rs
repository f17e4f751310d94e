//! One call on a stack. Stacks list the innermost call first.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::file_name;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    /// Demangled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// The path of the program or library.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    /// The address as `addr2line -e MODULE` takes it.
    pub offset: u64,
    /// Which build of the module this was, until its line has been looked up. Only the program's own frames have it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build: Option<String>,
}

/// `fail (faults.c:13)`, or as much of that as is known: `fail (solver+0x11a4)`, `solver+0x11a4`.
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let location = match (&self.file, self.line, &self.module) {
            (Some(file), Some(line), _) => format!("{}:{line}", file_name(file)),
            (_, _, Some(module)) if self.function.is_some() => file_name(module).to_owned(),
            (_, _, Some(module)) => format!("{}+{:#x}", file_name(module), self.offset),
            _ => return f.write_str(&self.function.clone().unwrap_or_else(|| format!("{:#x}", self.offset))),
        };
        match &self.function {
            Some(function) => write!(f, "{function} ({location})"),
            None => f.write_str(&location),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PrintedFrame {
    /// What the text itself says. The function may be mangled, and the module a mere name.
    pub frame: Frame,
    /// In the process's memory.
    pub address: Option<u64>,
    /// From the start of the function if one is named, and otherwise of the module.
    pub distance: Option<u64>,
    /// The place is just after a call, and not the instruction that failed.
    pub is_return: bool,
}
