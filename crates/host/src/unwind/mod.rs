//! Call stacks with function, file and line: from a live process, a core file, a tracer or a printed backtrace.

mod access;
mod arch;
mod arguments;
mod binary;
mod capture;
mod copies;
mod core_file;
mod debug_info;
mod files;
mod find_core;
mod frame_rules;
mod imports;
mod library;
mod live;
mod perf;
mod printed;
mod probe;
mod ptrace;
mod python;
mod rescue;
mod search;
mod symbols;
mod tables;
#[cfg(test)]
mod tests;
mod tracer;
mod unwinder;
mod walk;

pub use access::Access;
pub use arguments::{ArgumentReader, Arguments};
pub use debug_info::DebugInfo;
pub use find_core::{CoreSearch, find_core};
pub use imports::{Called, Module};
pub use library::{Library, library_key};
pub use live::{LiveProcess, Stack};
pub use perf::{Breakpoint, idle_event};
pub use printed::LoadedModule;
pub use probe::{Outcome, Probe, Probed};
pub use python::{Interpreter, PythonStack};
pub use rescue::copy_with_sections;
pub use tracer::Tracer;
pub use unwinder::{Crash, Unwinder};
