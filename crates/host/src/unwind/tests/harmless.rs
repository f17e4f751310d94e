//! Looking at a process changes nothing for it.

use std::process::Command;

use mpi_check_tests::{Program, wait_until};
use rustix::process::Signal;

use super::Running;
use crate::unwind::{Tracer, Unwinder};

fn signalling() -> Running {
    let mut process = Running::start(&mut Command::new(Program::file("signals.c").flags("-pthread").build()));
    process.lines().next().unwrap();
    process
}

#[test]
fn taking_stacks_loses_no_signal_and_interrupts_no_wait() {
    let (unwinder, mut process) = (Unwinder::default(), signalling());
    for _ in 0..200 {
        let threads = unwinder.stack_of(process.pid()).unwrap();
        assert!(threads[1].frames.iter().any(|frame| frame.function.as_deref() == Some("wait_for_ever")));
    }
    assert_eq!(process.finish().code(), Some(0));
}

#[test]
fn a_tracer_that_comes_and_goes_loses_no_signal() {
    let (unwinder, mut process) = (Unwinder::default(), signalling());
    let pid = process.pid();
    let mut tracer = Tracer::attach(&unwinder, pid).unwrap();
    for _ in 0..100 {
        assert_eq!(unwinder.stack_of(pid).unwrap_err(), "a debugger is already attached to it");
        assert_eq!(tracer.paused(|| unwinder.stack_of(pid)).unwrap().len(), 2);
    }
    assert_eq!((process.finish().code(), tracer.crash()), (Some(0), None));
}

#[test]
fn a_suspended_process_stays_so_until_it_is_continued() {
    let (unwinder, mut process) = (Unwinder::default(), Running::start(&mut Command::new("cat")));
    process.signal(Signal::STOP);
    wait_until("it has stopped", || process.state() == "T");
    unwinder.stack_of(process.pid()).unwrap();
    wait_until("it is still stopped", || process.state() == "T");
    let _tracer = Tracer::attach(&unwinder, process.pid()).unwrap();
    wait_until("it is stopped under the tracer", || process.state() == "t");
    process.signal(Signal::CONT);
    assert_eq!(process.finish().code(), Some(0));
}

#[test]
fn a_process_that_has_ended_is_said_to_have() {
    let process = Running::start(&mut Command::new("true"));
    wait_until("it has ended", || process.state() == "Z");
    assert_eq!(Unwinder::default().stack_of(process.pid()).unwrap_err(), "it has ended");
}
