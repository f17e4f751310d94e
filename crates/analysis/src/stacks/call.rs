//! Finds the MPI call on a stack, and the program's own frames around it.

use mpi_check_model::frame::Frame;

use super::frame::FrameExt;
use super::knowledge::KNOWN;
use super::training;

/// The index of the frame through which the program entered MPI, unless other code runs below that: a callback, a
/// signal handler or a GPU's library.
pub fn mpi_entry(frames: &[Frame]) -> Option<usize> {
    let outermost = frames.iter().rposition(Frame::is_mpi)?;
    let (call, is_frameworks) = (&frames[outermost], frames[outermost].waits_for_peers());
    let is_inside = |frame: &Frame| {
        frame.module == call.module
            || frame.is_mpi()
            || frame.is_system()
            || frame.is_transport()
            || (is_frameworks && (frame.is_framework() || frame.is_device()))
    };
    let inside = frames[..=outermost].iter().take_while(|frame| is_inside(frame)).count();
    frames[..inside].iter().rposition(Frame::is_mpi)
}

/// The call as the standard spells it in C, whatever the language.
pub fn mpi_call(frames: &[Frame]) -> Option<String> {
    // The outermost, since MPI_Finalize and others make MPI calls of their own.
    let entry = mpi_entry(frames)?;
    if frames[entry].waits_for_peers() {
        return Some(training::call(frames, entry));
    }
    let inside = &frames[..=entry];
    // Open MPI's MPI_Finalize ends in a jump, and leaves only its inner name on the stack.
    let finalizes = || inside.iter().any(|frame| frame.function.as_deref() == Some("ompi_mpi_finalize"));
    let mut name = inside.iter().rev().find_map(Frame::mpi_name).or_else(|| finalizes().then(|| "finalize".into()))?;
    name.get_mut(..1)?.make_ascii_uppercase();
    Some(format!("MPI_{name}"))
}

/// Whether all ranks of a communicator must make this call, such as `MPI_Barrier`.
pub fn is_collective(call: &str) -> bool {
    !KNOWN.pairwise_calls.has_call(call) && !KNOWN.polling_calls.has_call(call)
}

/// Whether the ranks first meet in this call.
pub fn is_start(call: &str) -> bool {
    matches!(call, "MPI_Init" | "MPI_Init_thread" | "MPI_Session_init" | training::RENDEZVOUS)
}

/// `MPI_Test` for `mpi_test_`; `None` for a function that does not poll.
pub fn polling_call(function: &str) -> Option<String> {
    let frame = Frame { function: Some(function.to_owned()), ..Frame::default() };
    mpi_call(&[frame]).filter(|call| KNOWN.polling_calls.has_call(call))
}

/// Whether MPI is copying, reducing or making room for data here, and not waiting for it.
pub fn is_transferring(frames: &[Frame]) -> bool {
    let inside = &frames[..mpi_entry(frames).unwrap_or(0)];
    inside.iter().any(|frame| KNOWN.transfer_functions.has(frame.function.as_deref()))
}

/// The frames that are the program's own, from outside any MPI call.
pub fn own_frames(frames: &[Frame]) -> impl Iterator<Item = &Frame> {
    let entry = mpi_entry(frames);
    let call = entry.and_then(|entry| frames[entry].mpi_name());
    // A profiler's wrapper has the name of the call that it wraps.
    let callers = frames[entry.map_or(0, |entry| entry + 1)..].iter();
    callers.skip_while(move |frame| call.is_some() && frame.mpi_name() == call).filter(|frame| frame.is_own())
}

/// "at write_through (faults.c:10), called from fail (faults.c:13)", or "in MPI_Recv, called from main (ring.c:9)".
pub fn place(frames: &[Frame]) -> Option<String> {
    let mut own = frames_of_place(frames);
    let innermost = match mpi_entry(frames) {
        Some(_) => format!("in {}", mpi_call(frames).as_deref().unwrap_or("MPI")),
        None => format!("at {}", own.next()?),
    };
    Some(own.next().map_or(innermost.clone(), |caller| format!("{innermost}, called from {caller}")))
}

pub fn place_has_line(frames: &[Frame]) -> bool {
    frames_of_place(frames).any(|frame| frame.line.is_some())
}

fn frames_of_place(frames: &[Frame]) -> impl Iterator<Item = &Frame> {
    let named = own_frames(frames).filter(|frame| frame.function.is_some() || frame.module.is_some());
    named.take(if mpi_entry(frames).is_some() { 1 } else { 2 })
}

#[cfg(test)]
mod tests {
    use super::super::testing::frames;
    use super::*;

    #[test]
    fn a_line_that_the_place_does_not_show_is_none_to_look_at() {
        let mut crash = frames("?@libsolver.so ?@libsolver.so main@app");
        (crash[2].file, crash[2].line) = (Some("/src/mesh.c".into()), Some(10));
        assert!(!place_has_line(&crash) && place_has_line(&crash[1..]));
    }

    #[test]
    fn a_place_names_the_users_own_code() {
        let mut crash = frames("raise@libc.so.6 abort@libc.so.6 check@app ?@app _start@app");
        (crash[2].file, crash[2].line) = (Some("/src/mesh.c".into()), Some(10));
        assert_eq!(place(&crash).unwrap(), "at check (mesh.c:10), called from app+0x10");
        let inside = frames("memcpy@libc.so.6 ?@libmpi.so.40 PMPI_Send@libmpi.so.40 main@app");
        assert_eq!(place(&inside).unwrap(), "in MPI_Send, called from main (app)");
        let wrapped = frames("PMPI_Send@libmpi.so.40 MPI_Send@libprofiler.so main@app");
        assert_eq!(place(&wrapped).unwrap(), "in MPI_Send, called from main (app)");
        assert_eq!(place(&frames("raise@libc.so.6")), None);
    }

    #[test]
    fn setting_up_a_large_window_is_work() {
        let inside = |function| frames(&format!("{function}@libc.so.6 PMPI_Win_allocate@libmpich.so.12 main@app"));
        assert_eq!(["msync", "munmap", "sched_yield"].map(|it| is_transferring(&inside(it))), [true, true, false]);
    }
}
