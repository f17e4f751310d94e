//! Which MPI a program uses, read from its files without running it.

pub mod command;
mod describe;
mod elf;
mod family;
mod host;
mod inspector;
mod launcher;
mod linkage;
mod loader;
mod observe;
mod predict;
mod probe;
mod script;
mod stack;
pub mod training;

pub use inspector::Inspector;
use inspector::ProcessContext;
pub use launcher::read_line;
pub use linkage::{Abi, is_mpi_symbol};
pub use observe::{is_only_within, may_be_mpi};
pub use predict::{script_interpreter, why_no_program};
pub use script::{is_python, python_script};
