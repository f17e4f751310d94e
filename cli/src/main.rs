//! The `mpi-check` command.

mod commands;
mod doctor;
mod render;
mod report;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    match commands::helpers::run(&arguments)
        .or_else(|| commands::run_for_slurm(&arguments))
        .unwrap_or_else(|| commands::Cli::parse().run())
    {
        Ok(status) => status,
        Err(error) if render::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            render::say(&[format!("{error:#}")]);
            ExitCode::from(commands::COULD_NOT_ANSWER)
        }
    }
}
