//! Crash sites, from the tracer, core files and printed backtraces.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;

use mpi_check_analysis::stacks::parse_backtrace;
use mpi_check_tests::{MPICH4, OMPI4, Program};

use super::{Running, place, unwinder};
use crate::unwind::{CoreSearch, Crash, LoadedModule, Tracer, find_core};

const IN_STORE: &str = "at store (crashes.c:13), called from crash (crashes.c:14)";

fn crashes(flags: &str) -> String {
    Program::file("crashes.c").flags(format!("-pthread {flags}")).build()
}

/// Runs in a folder of its own, where a core file may be left.
fn traced(program: &str, how: &str) -> (Crash, std::process::ExitStatus) {
    let folder = tempfile::tempdir().unwrap();
    let mut process = Running::start(Command::new(program).arg(how).current_dir(&folder).stderr(Stdio::null()));
    let tracer = Tracer::attach(&unwinder(), process.pid()).unwrap();
    let status = process.finish();
    (tracer.crash().unwrap(), status)
}

fn printed(program: &str, how: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    String::from_utf8(Command::new(program).arg(how).current_dir(&folder).output().unwrap().stderr).unwrap()
}

fn resolved(text: &str, modules: &[LoadedModule]) -> String {
    place(&unwinder().resolve(&parse_backtrace(text), modules)).unwrap_or_else(|| panic!("no place in {text}"))
}

#[test]
fn the_tracer_sees_every_kind_of_crash_and_changes_no_status() {
    for flags in ["-O0", "-O2 -fno-optimize-sibling-calls", "-O1 -static"] {
        for (how, signal, expected) in [
            ("plain", Some(libc::SIGSEGV), IN_STORE),
            ("handler", Some(libc::SIGABRT), IN_STORE),
            ("thread", Some(libc::SIGSEGV), IN_STORE),
            ("child", None, IN_STORE),
            ("overflow", Some(libc::SIGSEGV), "at recurse (crashes.c:15), called from recurse (crashes.c:15)"),
            ("jump", Some(libc::SIGSEGV), "at main (crashes.c:32)"),
        ] {
            let (crash, status) = traced(&crashes(flags), how);
            let seen = (crash.signal, status.signal(), place(&crash.frames));
            assert_eq!(seen, (libc::SIGSEGV, signal, Some(expected.into())), "{how} {flags}");
        }
    }
}

#[test]
fn names_are_demangled() {
    let cpp = "#include <cstdio>\nnamespace mesh { template <class T> void refine(T) { throw 1; } }
        int main() { getchar(); mesh::refine(1.0); }";
    let (crash, _) = traced(&Program::new("a.cpp", cpp).build(), "");
    assert_eq!(place(&crash.frames).unwrap(), "at mesh::refine<double> (a.cpp:2), called from main (a.cpp:3)");
    let fortran =
        "module grid\ncontains\nsubroutine fill\ninteger, pointer :: x => null()\nx = 1\nend subroutine\nend module
        program solve\nuse grid\ncall fill\nend";
    let text = printed(&Program::new("a.f90", fortran).build(), "");
    assert_eq!(resolved(&text, &[]), "at grid::fill (a.f90:5), called from solve (a.f90:10)");
    let bare = Program::new("a.f90", fortran).flags("-g0 -no-pie").build();
    let modules = [LoadedModule { path: bare.clone(), ..LoadedModule::default() }];
    assert_eq!(resolved(&printed(&bare, ""), &modules), "at grid::fill (a), called from MAIN__ (a)");
}

#[test]
fn separate_debug_files_are_found() {
    let folder = tempfile::tempdir().unwrap();
    let split = r#"objcopy --only-keep-debug --compress-debug-sections "$0" app.debug &&
        objcopy --strip-all --add-gnu-debuglink=app.debug "$0" app"#;
    assert!(Command::new("sh").args(["-c", split, &crashes("-O0")]).current_dir(&folder).status().unwrap().success());
    let (crash, _) = traced(folder.path().join("app").to_str().unwrap(), "plain");
    assert_eq!(place(&crash.frames).unwrap(), IN_STORE);
}

#[test]
fn what_mpi_libraries_and_glibc_print_is_placed_at_its_line() {
    // Debian's MPICH prints through UCX.
    for stack in [OMPI4, MPICH4] {
        let text = printed(&stack.faults(), "segv");
        assert_eq!(resolved(&text, &[]), "at write_through (faults.c:10), called from fail (faults.c:13)", "{stack}");
    }
    for flags in ["-O0", "-O0 -no-pie", "-O0 -rdynamic"] {
        assert_eq!(resolved(&printed(&crashes(flags), "handler"), &[]), IN_STORE, "{flags}");
    }
}

#[test]
fn a_rebuilt_program_gives_no_wrong_lines() {
    let (program, rebuilt) = (crashes("-O0"), crashes("-O1"));
    let text = printed(&program, "handler");
    let recorded = [LoadedModule { path: program.clone(), build_id: Some("0123".into()), start: None }];
    assert!(resolved(&text, &recorded).starts_with("at crashes+0x"));
    assert!(resolved(&text.replace(&program, &rebuilt), &[]).starts_with("at crashes+0x"));
}

/// The kernel's own core file; or, where the machine hands those to a service, gdb's.
fn core_of(folder: &Path, how: &str) -> PathBuf {
    let pattern = &fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
    let (by_kernel, started) = (!pattern.starts_with(['|', '@', '/']), SystemTime::now());
    let line = match by_kernel {
        true => "ulimit -c unlimited && exec ./app $0",
        false => "gdb -batch -ex 'handle SIGSEGV nostop' -ex run -ex 'gcore core' --args ./app $0",
    };
    let mut process =
        Running::start(Command::new("sh").args(["-c", line, how]).current_dir(folder).stderr(Stdio::null()));
    let (pid, pattern) = (process.pid(), if by_kernel { pattern } else { "core" });
    process.finish();
    find_core(&CoreSearch { pid, directory: folder, executable: "app", limit: None, pattern, started }).unwrap()
}

#[test]
fn a_core_file_shows_the_crash_behind_the_handler() {
    let folder = tempfile::tempdir().unwrap();
    let install = |flags| {
        assert!(Command::new("cp").arg(crashes(flags)).arg(folder.path().join("app")).status().unwrap().success())
    };
    install("-O0");
    let core = core_of(folder.path(), "handler");
    let crash = unwinder().crash_in_core(&core).unwrap();
    assert_eq!((crash.signal, place(&crash.frames)), (libc::SIGABRT, Some(IN_STORE.into())));

    let (reader, mut bytes) = (unwinder(), fs::read(&core).unwrap());
    assert!(reader.read_core(&bytes[..bytes.len() / 2]).unwrap_err().to_string().contains("cut short"));
    // Each word of the headers and notes in turn is made huge.
    for at in (0..4096).step_by(8) {
        let word: Vec<u8> = bytes.splice(at..at + 8, [0xff; 8]).collect();
        assert!(reader.read_core(&bytes).map_or(true, |crash| !crash.frames.is_empty()));
        bytes.splice(at..at + 8, word);
    }

    install("-O1");
    let frames = unwinder().crash_in_core(&core).unwrap().frames;
    assert!(place(&frames).unwrap().starts_with("at app+0x"), "{frames:?}");
}
