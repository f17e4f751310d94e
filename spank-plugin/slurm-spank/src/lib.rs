//! A safe wrapper around the parts of SPANK that are the same in Slurm 22.05 to 26.11.

mod handle;
mod logger;
mod release;
pub mod srun;

#[allow(non_camel_case_types, dead_code)]
mod raw {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

pub use handle::{Context, Count, Error, OptionCallback, RawHandle, Spank, c_strings, context};
pub use logger::log_to_slurm;
pub use release::Release;
