//! This machine: its processes, their cgroups and stacks, and the scheduler's commands.

pub mod config;
pub mod process;
pub mod slurm;
pub mod traffic;
pub mod unwind;
