//! Which values of `srun --mpi` load, and whether `MpiDefault` suits the MPIs here.

use std::path::Path;

use mpi_check_host::slurm::conf::SlurmConf;
use mpi_check_host::slurm::pmi;
use mpi_check_model::Environment;
use mpi_check_model::program::{Fit, MpiStack, unversioned};

use super::Check;
use super::Status::{Advice, Problem, Warning};
use super::Topic::Pmi;

/// The types that load.
pub fn examine(stacks: &[MpiStack], environment: &Environment, checks: &mut Vec<Check>) -> Vec<String> {
    let srun = Path::new("srun");
    let Some(mut types) = pmi::available(srun, environment.clone()) else {
        checks.push(Pmi.found(Warning, "`srun --mpi=list` gives no list", "Run it to see why."));
        return Vec::new();
    };
    let conf = SlurmConf::find(environment);
    let default = conf.as_ref().and_then(|conf| conf.get("MpiDefault")).unwrap_or("none");
    types.retain(|pmi| {
        let Some(error) = pmi::load_error(srun, pmi) else { return true };
        let fix = "Install the library that Slurm was built against, here and on the nodes.";
        checks.push(Pmi.found(Warning, format!("--mpi={pmi} is listed but does not load: {error}"), fix));
        false
    });
    checks.push(Pmi.ok(format!("these values of --mpi load: {}", types.join(", "))));
    if !types.iter().any(|pmi| pmi == default) {
        let summary = format!("MpiDefault is {default}, which does not load here, so a plain srun fails");
        checks.push(Pmi.found(Problem, summary, "Install it, or name another in slurm.conf."));
    }
    checks.extend(stacks.iter().filter_map(|mpi| suitability(mpi, default, &types)));
    let suits_all = |pmi: &&String| stacks.iter().all(|mpi| mpi.fit(pmi) == Fit::Works);
    if let Some(best) = types.iter().find(suits_all).filter(|_| !suits_all(&&default.to_owned())) {
        let fix = format!("Consider MpiDefault={best} in slurm.conf.");
        checks.push(Pmi.found(Advice, format!("--mpi={best} suits every MPI found here"), fix));
    }
    types
}

pub fn best<'a>(mpi: &MpiStack, types: &'a [String]) -> Option<&'a String> {
    mpi.pmi.iter().find_map(|wanted| types.iter().find(|pmi| unversioned(pmi) == wanted))
}

fn suitability(mpi: &MpiStack, default: &str, types: &[String]) -> Option<Check> {
    let effect = match mpi.fit(default) {
        Fit::Unknown => return None,
        Fit::Works => return Some(Pmi.ok(format!("MpiDefault={default} suits {}", mpi.title()))),
        Fit::Alone => "each task runs alone",
        Fit::Stops => "it stops at once",
        Fit::Uneven | Fit::OneNode => "it fails in some layouts",
    };
    let summary = format!("MpiDefault={default} does not suit {}: under a plain srun {effect}", mpi.title());
    Some(match best(mpi, types) {
        Some(pmi) => Pmi.found(Advice, summary, format!("Use srun --mpi={pmi}; mode \"fix\" adds that by itself.")),
        None => Pmi.found(Warning, summary, "No --mpi of this Slurm suits it. Start it with its own mpiexec."),
    })
}
