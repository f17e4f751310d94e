//! Why a crash left no core file.

use std::path::Path;

use mpi_check_model::record::{ANYTHING, Crash, Record, core_name};
use mpi_check_model::text::size;

const OR_TRACE: &str = "run again with --mpi-check=warn,trace";

/// A sentence on why there is none, and how to get one.
pub fn why_no_core(record: &Record, crash: &Crash) -> Option<String> {
    let (node, group) = record.groups().find(|(_, group)| crash.core_is_missing && group.ranks.contains(crash.rank))?;
    let (setup, pid) = (record.setups.get(group.setup)?, group.life_of(crash.rank)?.0);
    let pattern = node.core_pattern.as_deref()?.trim();
    let wanted = Path::new(&setup.directory).join(core_name(pattern, pid, &setup.program.name));
    Some(sentence(pattern, setup.limits.get("core").copied(), pid, &wanted))
}

fn sentence(pattern: &str, limit: Option<u64>, pid: u32, wanted: &Path) -> String {
    if let Some(handler) = pattern.strip_prefix(['|', '@']) {
        let handler = handler.split_whitespace().next().unwrap_or_default();
        return if handler.contains("systemd") {
            format!("the node hands core files to systemd: try `coredumpctl info {pid}` there, or {OR_TRACE}")
        } else {
            format!("the node hands core files to {handler}: ask your admins for it, or {OR_TRACE}")
        };
    }
    if let Some(limit) = limit.filter(|&limit| limit < 4096) {
        let limit = if limit == 0 { "0".to_owned() } else { size(limit) };
        return format!(
            "no core file was written, as their size is limited to {limit}: put `ulimit -c unlimited` before the launch, or {OR_TRACE}"
        );
    }
    if pattern.is_empty() || pattern.starts_with("/dev/null") {
        return format!("core files are turned off on the node: {OR_TRACE}");
    }
    let wanted = wanted.display().to_string().replace(ANYTHING, "*");
    format!("there is no core file at {wanted}: see that the folder is writable and has room, or {OR_TRACE}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absences_are_explained() {
        for (pattern, limit, reason) in [
            ("core", Some(0), "ulimit -c unlimited"),
            ("|/usr/lib/systemd/systemd-coredump %P", None, "coredumpctl info 42"),
            ("/dev/null", None, "turned off"),
            ("dump.%t", None, "no core file at dump.*:"),
        ] {
            assert!(
                sentence(pattern, limit, 42, Path::new(&core_name(pattern, 42, "app"))).contains(reason),
                "{reason}"
            );
        }
    }
}
