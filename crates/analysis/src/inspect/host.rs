//! What this host offers a program.

use std::path::{Path, PathBuf};

use mpi_check_model::Environment;
use object::elf;
use rustix::process::{Resource, getrlimit};

use super::elf::architecture;

/// The machines whose programs run here, the native one first, and the system's loader.
const NATIVE: ([u16; 2], &str) = if cfg!(target_arch = "aarch64") {
    ([elf::EM_AARCH64, elf::EM_ARM], "/lib/ld-linux-aarch64.so.1")
} else if cfg!(target_arch = "powerpc64") {
    ([elf::EM_PPC64, elf::EM_PPC], "/lib64/ld64.so.2")
} else if cfg!(target_arch = "riscv64") {
    ([elf::EM_RISCV, elf::EM_RISCV], "/lib/ld-linux-riscv64-lp64d.so.1")
} else {
    ([elf::EM_X86_64, elf::EM_386], "/lib64/ld-linux-x86-64.so.2")
};
pub const MACHINE: u16 = NATIVE.0[0];
pub const LOADER: &str = NATIVE.1;

/// Whether programs for a machine start here, natively or in an emulator.
pub fn runs(machine: u16) -> bool {
    let emulator = format!("/proc/sys/fs/binfmt_misc/qemu-{}", architecture(machine));
    NATIVE.0.contains(&machine) || Path::new(&emulator).exists()
}

/// The x86-64 level of this CPU, from 1 to 4.
#[cfg(target_arch = "x86_64")]
pub fn cpu_level() -> Option<u8> {
    macro_rules! has {
        ($($feature:tt)+) => { $(std::arch::is_x86_feature_detected!($feature))&&+ };
    }
    let levels = [
        has!("cmpxchg16b" "popcnt" "sse3" "ssse3" "sse4.1" "sse4.2"),
        has!("avx" "avx2" "bmi1" "bmi2" "f16c" "fma" "lzcnt" "movbe"),
        has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl"),
    ];
    Some(1 + levels.iter().take_while(|&&has| has).count() as u8)
}

#[cfg(not(target_arch = "x86_64"))]
pub fn cpu_level() -> Option<u8> {
    None
}

/// The bytes that a task may lock in memory, if there is a limit and the host has RDMA devices.
pub fn locked_memory(environment: &Environment) -> Option<u64> {
    ["/sys/class/infiniband", "/dev/infiniband"].into_iter().find(|folder| lists_an_adapter(Path::new(folder)))?;
    let own = getrlimit(Resource::Memlock);
    // Slurm gives a task the submitter's limit, as far as the node allows. `U` marks one that the user asked for.
    let limit = match environment.get("SLURM_RLIMIT_MEMLOCK").and_then(|text| text.trim_start_matches('U').parse().ok())
    {
        Some(propagated) => own.maximum.unwrap_or(u64::MAX).min(propagated),
        None => own.current?,
    };
    (limit != u64::MAX).then_some(limit)
}

/// The kernel's RDMA modules make `rdma_cm` also on a host without an adapter.
fn lists_an_adapter(folder: &Path) -> bool {
    folder.read_dir().into_iter().flatten().flatten().any(|device| device.file_name() != "rdma_cm")
}

/// The file that a command's first word stands for. Like `srun`, it tries the working directory last.
pub fn find_program(name: &str, environment: &Environment, directory: &Path) -> Option<PathBuf> {
    let here = directory.join(name);
    if name.starts_with(['/', '.']) || (name.contains('/') && here.exists()) {
        // A file that we may not look at, or cannot just now, is not known to be missing.
        return here.try_exists().unwrap_or(true).then_some(here);
    }
    let folders = environment.get("PATH").map_or("/bin:/usr/bin", String::as_str).split(':');
    let files = folders.map(|folder| directory.join(folder).join(name)).chain([here]).filter(|path| path.is_file());
    files.clone().find(|path| may_execute(path)).or_else(|| files.clone().next())
}

pub fn may_execute(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::EXEC_OK) != Err(rustix::io::Errno::ACCESS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_connection_manager_alone_is_no_adapter() {
        let devices = tempfile::tempdir().unwrap();
        for (device, is_listed) in [("rdma_cm", false), ("uverbs0", true)] {
            std::fs::write(devices.path().join(device), "").unwrap();
            assert_eq!(lists_an_adapter(devices.path()), is_listed);
        }
    }
}
