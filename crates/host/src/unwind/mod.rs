//! Call stacks with function, file and line: from a live process, a core file, a tracer or a printed backtrace.

mod arch;
mod binary;
mod capture;
mod core_file;
mod debug_info;
mod files;
mod find_core;
mod live;
mod perf;
mod printed;
mod ptrace;
mod search;
mod symbols;
#[cfg(test)]
mod tests;
mod tracer;
mod unwinder;
mod walk;

pub use debug_info::DebugInfo;
pub use find_core::{CoreSearch, find_core};
pub use live::{LiveProcess, Stack};
pub use perf::{Breakpoint, idle_event};
pub use printed::LoadedModule;
pub use tracer::Tracer;
pub use unwinder::{Crash, Unwinder};
