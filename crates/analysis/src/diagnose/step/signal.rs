//! Signals, by the numbers that Linux uses on x86-64 and Arm.

use mpi_check_model::record::Exit;

pub const ABORT: i32 = 6;
pub const KILL: i32 = 9;
pub const SEGMENTATION_FAULT: i32 = 11;
pub const TERMINATE: i32 = 15;
pub const BROKEN_PIPE: i32 = 13;

/// Number, name, plain words, and the code for a rank that dies of it.
const SIGNALS: [(i32, &str, &str, &str); 17] = [
    (1, "SIGHUP", "hang-up", "rank-signal"),
    (2, "SIGINT", "interrupt", "rank-signal"),
    (3, "SIGQUIT", "quit", "rank-signal"),
    (4, "SIGILL", "illegal instruction", "illegal-instruction"),
    (5, "SIGTRAP", "trap", "rank-signal"),
    (ABORT, "SIGABRT", "abort", "abort-signal"),
    (7, "SIGBUS", "bus error", "bus-error"),
    (8, "SIGFPE", "floating-point exception", "floating-point-exception"),
    (KILL, "SIGKILL", "killed", "rank-killed"),
    (10, "SIGUSR1", "user signal 1", "rank-signal"),
    (SEGMENTATION_FAULT, "SIGSEGV", "segmentation fault", "segmentation-fault"),
    (12, "SIGUSR2", "user signal 2", "rank-signal"),
    (13, "SIGPIPE", "broken pipe", "rank-signal"),
    (TERMINATE, "SIGTERM", "terminated", "rank-signal"),
    (24, "SIGXCPU", "CPU time limit", "cpu-time-limit"),
    (25, "SIGXFSZ", "file size limit", "file-size-limit"),
    (31, "SIGSYS", "bad system call", "rank-signal"),
];

fn entry(number: i32) -> Option<&'static (i32, &'static str, &'static str, &'static str)> {
    SIGNALS.iter().find(|signal| signal.0 == number)
}

pub fn is_own_fault(number: i32) -> bool {
    matches!(number, 4..=8 | SEGMENTATION_FAULT | BROKEN_PIPE | 24 | 25 | 31)
}

/// Whether 128 plus this is far more often a wrapper's report than a program's own exit code.
pub fn is_commonly_fatal(number: i32) -> bool {
    matches!(number, 4 | 6..=9 | SEGMENTATION_FAULT | TERMINATE)
}

pub fn signal_name(number: i32) -> String {
    entry(number).map_or_else(|| format!("signal {number}"), |signal| signal.1.to_owned())
}

pub fn words(number: i32) -> String {
    entry(number).map_or_else(|| signal_name(number), |signal| signal.2.to_owned())
}

pub fn code(number: i32) -> &'static str {
    entry(number).map_or("rank-signal", |signal| signal.3)
}

/// "exit 3", "SIGKILL".
pub fn describe_exit(exit: Option<Exit>) -> String {
    match exit {
        Some(Exit::Code(code)) => format!("exit {code}"),
        Some(Exit::Signal(number)) => signal_name(number),
        Some(Exit::Unknown) => "gone, status unknown".to_owned(),
        None => "no end recorded".to_owned(),
    }
}
