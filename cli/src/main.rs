//! The `mpi-check` command.

mod commands;
mod preflight;
mod render;
mod slurm;
#[allow(dead_code, unused_imports)]
mod unwind;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    match commands::Cli::parse().run() {
        Ok(status) => status,
        Err(error) if render::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            render::say(&[format!("{error:#}")]);
            ExitCode::from(commands::COULD_NOT_ANSWER)
        }
    }
}
