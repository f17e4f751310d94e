//! Man pages and shell completions, from the same definition as `--help`.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context as _;
use clap::Command;
use clap_complete::Shell;

const NAME: &str = "mpi-check";
const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", NAME),
    (Shell::Zsh, "zsh/site-functions", "_mpi-check"),
    (Shell::Fish, "fish/vendor_completions.d", "mpi-check.fish"),
];

/// Writes them where they belong under a `share` folder.
pub fn run(share: &Path, all: &Command) -> anyhow::Result<ExitCode> {
    let folder = |name: &str| fs::create_dir_all(share.join(name)).map(|()| share.join(name));
    let write = || {
        clap_mangen::generate_to(public_commands(all), folder("man/man1")?)?;
        COMPLETIONS.into_iter().try_for_each(|(shell, place, file)| {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut public_commands(all), NAME, &mut script);
            fs::write(folder(place)?.join(file), script)
        })
    };
    write().with_context(|| format!("cannot write to {}", share.display()))?;
    Ok(ExitCode::SUCCESS)
}

/// Completions would offer hidden commands too.
fn public_commands(all: &Command) -> Command {
    Command::new(NAME)
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .after_help(all.get_after_help().cloned().unwrap_or_default())
        .args(all.get_arguments())
        .subcommands(all.get_subcommands().filter(|command| !command.is_hide_set()).cloned())
}
