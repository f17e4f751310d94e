//! Draws what is known of a program.

use mpi_check_analysis::inspect::Abi;
use mpi_check_model::program::{Fit, Kind, MpiStack, Program};
use mpi_check_model::text::shell_line;

/// "./solver uses MPICH 4.0.2".
pub fn headline(program: &Program) -> String {
    let what = match (program.kind, &program.mpi) {
        (Kind::Launcher, Some(mpi)) => format!("is the launcher of {}", mpi.title()),
        (Kind::Daemon, Some(mpi)) => format!("is a helper of the launcher of {}", mpi.title()),
        (Kind::Launcher | Kind::Daemon, None) => "is a launcher of an MPI that we do not know".into(),
        (_, Some(mpi)) if is_mpi_itself(program) => format!("is the library of {}", mpi.title()),
        (_, Some(mpi)) if program.starts_mpi => format!("uses {}", mpi.title()),
        (_, Some(mpi)) => format!("links {}, but nothing in it calls MPI_Init", mpi.title()),
        _ if !program.faults.is_empty() => "cannot be loaded here, and shows no MPI so far".into(),
        (Kind::Compiled, None) => "uses no MPI".into(),
        (Kind::Opaque, None) => "links no MPI; whether it loads or starts one shows only when it runs".into(),
    };
    format!("{} {what}", program.name)
}

fn is_mpi_itself(program: &Program) -> bool {
    !program.starts_mpi
        && program.mpi.as_ref().is_some_and(|mpi| program.libraries.iter().all(|library| library.path != mpi.library))
}

pub fn lines(program: &Program) -> Vec<String> {
    let mut lines = vec![headline(program)];
    let Some(mpi) = program.mpi.as_ref().filter(|_| program.kind == Kind::Compiled) else { return lines };
    let mut row = |label: &str, text: String| lines.push(format!("  {label:<10}{text}"));
    row("library", mpi.library.clone());
    if let Some(abi) = &mpi.abi {
        row("ABI", Abi::named(Some(abi)).map_or(abi, |abi| &abi.title).clone());
    }
    let name = if program.name.contains(".so") { "PROGRAM" } else { &program.name };
    let command =
        |starter: &[&str]| shell_line(&starter.iter().copied().chain([name]).map(String::from).collect::<Vec<_>>());
    for pmi in &mpi.pmi {
        row("launch", command(&["srun", &format!("--mpi={pmi}")]) + &caveat(mpi, pmi));
    }
    if let Some(launcher) = &mpi.launcher {
        row("launch", command(&[launcher]));
    }
    for (fit, effect) in [(Fit::Alone, "each task runs alone"), (Fit::Stops, "it stops at once")] {
        let types: Vec<&str> = ["none", "pmi2", "pmix"].into_iter().filter(|pmi| mpi.fit(pmi) == fit).collect();
        if !types.is_empty() {
            row("avoid", format!("srun --mpi={}: {effect}", types.join(" or ")));
        }
    }
    if mpi.pmi.is_empty() {
        row("note", "no value of srun --mpi is known to work with this build".into());
    } else if !mpi.tested {
        row("note", "this comes from the source and manuals of such builds, and is untested".into());
    }
    lines
}

fn caveat(mpi: &MpiStack, pmi: &str) -> String {
    match mpi.cure.as_ref().filter(|cure| cure.pmi == pmi) {
        Some(cure) => format!("  (with {}={})", cure.variable, cure.value.as_deref().unwrap_or("Slurm's PMI library")),
        None => String::new(),
    }
}
