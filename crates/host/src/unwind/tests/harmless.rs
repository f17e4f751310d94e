//! Looking at a process changes nothing for it.

use std::collections::HashSet;
use std::process::Command;

use mpi_check_tests::{MPICH4, Program, wait_until};
use rustix::process::Signal;

use super::{Running, unwinder};
use crate::process::threads;
use crate::unwind::{LiveProcess, Tracer};

fn signalling() -> Running {
    let mut process = Running::start(&mut Command::new(Program::file("signals.c").flags("-pthread").build()));
    process.lines().next().unwrap();
    process
}

#[test]
fn taking_stacks_loses_no_signal_and_interrupts_no_wait() {
    let mut process = signalling();
    let (mut live, ids) = (LiveProcess::new(&unwinder(), process.pid()), threads::list(process.pid()));
    for _ in 0..200 {
        live.stack(ids[0]).unwrap();
        let waiting = live.stack(ids[1]).unwrap();
        assert!(waiting.frames.iter().any(|frame| frame.function.as_deref() == Some("wait_for_ever")));
    }
    assert_eq!(process.finish().code(), Some(0));
}

#[test]
fn two_hundred_looks_break_no_fragile_system_call() {
    let (folder, program) =
        (tempfile::tempdir().unwrap(), Program::file("fragile.c").mpi(MPICH4).flags("-pthread").build());
    let mut process = Running::start(Command::new(program).arg("finalize").current_dir(&folder));
    assert_eq!(process.lines().next().unwrap(), "working");
    let (mut live, mut functions) = (LiveProcess::new(&unwinder(), process.pid()), HashSet::new());
    for thread in threads::list(process.pid()).repeat(200) {
        functions.extend(live.stack(thread).unwrap().frames.into_iter().filter_map(|frame| frame.function));
    }
    for function in ["reads", "accepts", "writes", "computes_and_waits"] {
        assert!(functions.contains(function), "{functions:?}");
    }
    std::fs::write(folder.path().join("end"), "").unwrap();
    assert_eq!(process.finish().code(), Some(0));
}

#[test]
fn a_traced_process_can_be_looked_at_and_loses_no_signal() {
    let mut process = signalling();
    let (pid, mut live) = (process.pid(), LiveProcess::new(&unwinder(), process.pid()));
    let tracer = Tracer::attach(&unwinder(), pid).unwrap();
    for _ in 0..100 {
        assert_eq!(live.stack_by_stopping(pid).err().unwrap(), "a debugger is already attached to it");
        assert!(!live.stack(pid).unwrap().frames.is_empty());
    }
    assert_eq!((process.finish().code(), tracer.crash()), (Some(0), None));
}

#[test]
fn a_sleeping_thread_is_unwound_without_its_frame_pointer() {
    let source = "#include <stdio.h>\n#include <unistd.h>
        void nap(void) { char unset[3000]; pause(); }
        void load(void) { printf(\"%f\\n\", 1.0); fflush(stdout); nap(); }
        int main() { char unset[3000]; load(); }";
    for flags in ["-O0", "-O1 -fno-inline -fno-omit-frame-pointer", "-O1 -fno-inline"] {
        let mut process = Running::start(&mut Command::new(Program::new("a.c", source).flags(flags).build()));
        process.lines().next().unwrap();
        wait_until("it sleeps", || process.state() == "S");
        let stack = LiveProcess::new(&unwinder(), process.pid()).stack(process.pid()).unwrap();
        let names: Vec<_> = stack.frames.iter().filter_map(|frame| frame.function.as_deref()).collect();
        assert_eq!(names, ["pause", "nap", "load", "main", "__libc_start_main", "_start"], "{flags}");
    }
}

#[test]
fn a_suspended_process_stays_so_until_it_is_continued() {
    let mut process = Running::start(&mut Command::new("cat"));
    process.signal(Signal::STOP);
    wait_until("it has stopped", || process.state() == "T");
    LiveProcess::new(&unwinder(), process.pid()).stack(process.pid()).unwrap();
    assert_eq!(process.state(), "T");
    let _tracer = Tracer::attach(&unwinder(), process.pid()).unwrap();
    wait_until("it is stopped under the tracer", || process.state() == "t");
    process.signal(Signal::CONT);
    assert_eq!(process.finish().code(), Some(0));
}

#[test]
fn a_process_that_has_ended_is_said_to_have() {
    let process = Running::start(&mut Command::new("true"));
    wait_until("it has ended", || process.state() == "Z");
    assert_eq!(LiveProcess::new(&unwinder(), process.pid()).stack(process.pid()).err().unwrap(), "it has ended");
}
