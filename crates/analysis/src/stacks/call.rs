//! Finds the MPI call on a stack, and the program's own frames around it.

use mpi_check_model::frame::Frame;

use super::frame::FrameExt;
use super::knowledge::KNOWN;
use super::training;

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

fn named(function: &str) -> Frame {
    Frame { function: Some(function.to_owned()), ..Frame::default() }
}

/// `MPI_Test` for `mpi_test_`; `None` for a function that does not poll.
pub fn polling_call(function: &str) -> Option<String> {
    mpi_call(&[named(function)]).filter(|call| KNOWN.polling_calls.has_call(call))
}

/// Whether a program that imports this function may talk to processes that are not its ranks.
pub fn reaches_outside(function: &str) -> bool {
    function.get(..3).is_some_and(|start| start.eq_ignore_ascii_case("mpi"))
        && KNOWN.connecting_calls.has(named(function).mpi_name().as_deref())
}

/// Whether a frame is in a library that imports every MPI call for a scripting language, used or not.
pub fn is_binding(frame: &Frame) -> bool {
    KNOWN.binding_libraries.has(frame.library())
}

/// Whether MPI is copying or reducing data here, and not waiting for it.
pub fn is_transferring(frames: &[Frame]) -> bool {
    let inside = &frames[..mpi_entry(frames).unwrap_or(0)];
    inside.iter().any(|frame| KNOWN.transfer_functions.has(frame.function.as_deref()))
}

/// The frames that are the program's own, from outside any MPI call.
pub fn own_frames(frames: &[Frame]) -> impl Iterator<Item = &Frame> {
    let outside_mpi = mpi_entry(frames).map_or(0, |entry| entry + 1);
    frames[outside_mpi..].iter().filter(|frame| frame.is_own())
}

/// "at write_through (faults.c:10), called from fail (faults.c:13)", or "in MPI_Recv, called from main (ring.c:9)".
pub fn place(frames: &[Frame]) -> Option<String> {
    let mut own = own_frames(frames).filter(|frame| frame.function.is_some() || frame.module.is_some());
    let innermost = match mpi_entry(frames) {
        Some(_) => format!("in {}", mpi_call(frames).as_deref().unwrap_or("MPI")),
        None => format!("at {}", own.next()?),
    };
    Some(own.next().map_or(innermost.clone(), |caller| format!("{innermost}, called from {caller}")))
}

#[cfg(test)]
mod tests {
    use super::super::testing::frames;
    use super::*;

    #[test]
    fn a_place_names_the_users_own_code() {
        let mut crash = frames("raise@libc.so.6 abort@libc.so.6 check@app ?@app _start@app");
        (crash[2].file, crash[2].line) = (Some("/src/mesh.c".into()), Some(10));
        assert_eq!(place(&crash).unwrap(), "at check (mesh.c:10), called from app+0x10");
        let inside = frames("memcpy@libc.so.6 ?@libmpi.so.40 PMPI_Send@libmpi.so.40 main@app");
        assert_eq!(place(&inside).unwrap(), "in MPI_Send, called from main (app)");
        assert_eq!(place(&frames("raise@libc.so.6")), None);
    }
}
