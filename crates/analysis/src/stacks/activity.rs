//! Tells a rank that waits inside MPI from one that does its own work.

use mpi_check_model::frame::Frame;

use super::knowledge::KNOWN;
use crate::stacks::frame::FrameExt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Inside a call such as `MPI_Recv`. Its name is unknown where a stripped library hides it.
    Waiting(Option<String>),
    Initializing,
    Finalizing,
    /// Anything else, sleeping and reading files included.
    Working,
}

impl Activity {
    pub fn is_waiting(&self) -> bool {
        *self != Activity::Working
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Thread {
    pub frames: Vec<Frame>,
    /// On a CPU, ready for one, or waiting for a disk; not asleep.
    pub running: bool,
    /// A hash of the variables of the callers of MPI. It changes when a loop comes back to the same call.
    pub digest: u32,
}

/// The index of the frame through which the program entered MPI, unless MPI has called back into the program.
pub fn mpi_entry(frames: &[Frame]) -> Option<usize> {
    let innermost = frames.iter().position(Frame::is_mpi)?;
    let outermost = frames.iter().rposition(Frame::is_mpi)?;
    let is_program = |frame: &Frame| {
        let is_caller = |caller: &Frame| caller.module == frame.module && caller.module != frames[outermost].module;
        frame.module.is_some() && frames[outermost..].iter().any(is_caller) && frame.is_own()
    };
    let inside = &frames[..frames[..outermost].iter().position(is_program).unwrap_or(frames.len())];
    inside.iter().rposition(Frame::is_mpi).filter(|_| innermost < inside.len())
}

/// The call as the standard spells it in C, whatever the language.
pub(super) fn mpi_call(frames: &[Frame]) -> Option<String> {
    // The outermost, since MPI_Finalize and others make MPI calls of their own.
    let inside = &frames[..=mpi_entry(frames)?];
    // Open MPI's MPI_Finalize ends in a jump, and leaves only its inner name on the stack.
    let finalizes = || inside.iter().any(|frame| frame.function.as_deref() == Some("ompi_mpi_finalize"));
    let mut name = inside.iter().rev().find_map(Frame::mpi_name).or_else(|| finalizes().then(|| "finalize".into()))?;
    name.get_mut(..1)?.make_ascii_uppercase();
    Some(format!("MPI_{name}"))
}

pub fn activity(frames: &[Frame]) -> Activity {
    if mpi_entry(frames).is_none() {
        return Activity::Working;
    }
    let Some(call) = mpi_call(frames) else { return Activity::Waiting(None) };
    let in_file_system = |frame: &Frame| {
        let does_io = |name: &String| ["pread", "pwrite", "sync", "aio_"].iter().any(|io| name.contains(io));
        frame.function.as_ref().is_some_and(does_io)
    };
    match call["MPI_".len()..].to_ascii_lowercase().as_str() {
        "init" | "init_thread" | "session_init" => Activity::Initializing,
        "finalize" | "session_finalize" => Activity::Finalizing,
        name if name.starts_with("file_") && frames.iter().take_while(|f| f.is_system()).any(in_file_system) => {
            Activity::Working
        }
        name if KNOWN.waiting_calls.has(Some(name)) => Activity::Waiting(Some(call)),
        _ => Activity::Working,
    }
}

impl Thread {
    fn is_computing(&self) -> bool {
        let is_idle = |frame: &Frame| {
            KNOWN.idle_libraries.has(frame.library()) || KNOWN.idle_functions.has(frame.function.as_deref())
        };
        let innermost = self.frames.iter().find(|frame| !frame.is_system());
        self.running && !innermost.is_some_and(is_idle) && !activity(&self.frames).is_waiting()
    }

    /// Whether the program called MPI here, as opposed to MPI having started the thread for itself.
    fn called_mpi(&self) -> bool {
        activity(&self.frames).is_waiting() && mpi_call(&self.frames).is_some()
    }
}

/// The thread that speaks for a rank, given the main thread first. One that computes outweighs any that wait.
pub(super) fn telling_thread(mut threads: Vec<Thread>) -> Option<Thread> {
    let main_only_joins = |main: &Thread| {
        let joins = |frame: &Frame| {
            KNOWN.idle_libraries.has(frame.library()) || frame.function.as_ref().is_some_and(|f| f.contains("join"))
        };
        main.frames.iter().take_while(|frame| frame.is_system() || joins(frame)).any(joins)
    };
    // A main thread that sleeps for any other reason may go on by itself, whatever a listener thread waits for.
    let waiting = || threads.iter().position(Thread::called_mpi).filter(|_| main_only_joins(&threads[0]));
    let index = threads.iter().position(Thread::is_computing).or_else(waiting).unwrap_or(0);
    (index < threads.len()).then(|| threads.swap_remove(index))
}

#[cfg(test)]
mod tests {
    use super::super::frame::frames;
    use super::*;

    #[test]
    fn stacks_are_classified() {
        let waiting = |call: &str| Activity::Waiting(Some(call.to_owned()));
        for (stack, expected) in [
            ("poll@libc.so.6 ?@mca_pml_ob1.so PMPI_Recv@libmpi.so.40 main@app", waiting("MPI_Recv")),
            ("?@libmpich.so.12 mpi_waitall_f08_@libmpichfort.so.12 MAIN__@app", waiting("MPI_Waitall")),
            ("?@libopen-pal.so.40 ompi_barrier_f@libmpi_mpifh.so.40 MAIN__@app", waiting("MPI_Barrier")),
            ("MPIDI_progress@app PMPI_Bcast@app main@app", waiting("MPI_Bcast")),
            ("?@libucp.so.0 ?@libmpi.so.12 main@app", Activity::Waiting(None)),
            ("PMPI_Barrier@libmpi.so.12 PMPI_Finalize@libmpi.so.12 ?@python3", Activity::Finalizing),
            ("read@libc.so.6 PMPI_Init_thread@libmpi.so.12 main@app", Activity::Initializing),
            ("solve_@app mpi_driver_@app main@app", Activity::Working),
            ("step@libmpilot.so main@app", Activity::Working),
            ("PMPI_Wtime@libmpi.so.40 main@app", Activity::Working),
            ("my_sum@app ?@libmpi.so.40 PMPI_Reduce@libmpi.so.40 main@app", Activity::Working),
            ("PMPI_Recv@libmpi.so.40 tidy@app PMPI_Finalize@libmpi.so.40 main@app", waiting("MPI_Recv")),
            ("pwrite64@libc.so.6 PMPI_File_write_all@libmpi.so.40 main@app", Activity::Working),
            ("", Activity::Working),
        ] {
            assert_eq!(activity(&frames(stack)), expected, "{stack}");
        }
    }

    #[test]
    fn a_rank_waits_only_if_no_thread_can_go_on() {
        let receiving = "PMPI_Recv@libmpi.so.40 main@app";
        for (main, other, other_runs, waits) in [
            (receiving, "solve@app ?@libgomp.so.1 ?@libc.so.6", true, false),
            (receiving, "?@libgomp.so.1 ?@libc.so.6", true, true),
            (receiving, "epoll_wait@libc.so.6 ?@libucs.so.0 ?@libc.so.6", true, true),
            (receiving, "nanosleep@libc.so.6 logger@app ?@libc.so.6", false, true),
            ("?@libc.so.6 pthread_join@libc.so.6 main@app", receiving, true, true),
            ("nanosleep@libc.so.6 main@app", receiving, true, false),
        ] {
            let thread = |stack, running| Thread { frames: frames(stack), running, digest: 0 };
            let chosen = telling_thread(vec![thread(main, main == receiving), thread(other, other_runs)]).unwrap();
            assert_eq!(activity(&chosen.frames).is_waiting(), waits, "{main} and {other}");
        }
    }
}
