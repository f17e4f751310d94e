//! Whether programs fit the way they are launched, and what would repair it.

mod container;
mod judge;
pub mod multi_prog;
mod node_local;
mod pmi_choice;
mod prepare;
mod repair;
pub mod srun;

pub use container::enters_container;
pub use judge::{judge, judge_step};
pub use node_local::{depends_on_node_files, is_node_local};
pub use prepare::{Prepared, concerns_any_task, depends_on_mpi, depends_on_partition, prepare};
pub use repair::{Repair, repair};
