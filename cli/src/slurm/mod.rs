//! What we learn from Slurm's files and commands.

pub mod conf;
pub mod pmi;
