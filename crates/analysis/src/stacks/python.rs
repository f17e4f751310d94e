//! Puts a thread's Python frames in the place of the interpreter's own.

use mpi_check_model::frame::Frame;
use mpi_check_model::sample::Thread;

use super::frame::FrameExt;
use super::knowledge::KNOWN;

const MOST_FRAMES: usize = 64;

pub fn is_interpreter(frame: &Frame) -> bool {
    KNOWN.python_libraries.has(frame.library())
}

/// `runs` are the Python frames of each call of the interpreter's loop, innermost first. They get the interpreter as
/// their module. Frames of extension modules stay, except for those that only pass a call on.
pub fn with_python_frames(thread: &Thread, runs: &[Vec<Frame>]) -> Thread {
    let (varying, native) = thread.frames.split_at(thread.varying.min(thread.frames.len()));
    let Some(last) = native.iter().rposition(is_interpreter).filter(|_| !runs.is_empty()) else {
        return thread.clone();
    };
    let is_loop = |frame: &Frame| KNOWN.python_loops.has(frame.function.as_deref());
    // Where the loop has no name or the stack was cut short, the rest go here.
    let last = native.iter().rposition(is_loop).unwrap_or(last);
    let (mut frames, mut runs) = (varying.to_vec(), runs.iter());
    for (index, frame) in native.iter().enumerate() {
        if index == last || is_loop(frame) {
            let python = runs.by_ref().take(if index == last { usize::MAX } else { 1 }).flatten();
            frames.extend(python.map(|python| Frame { module: frame.module.clone(), ..python.clone() }));
        } else if frame.is_mpi() || !(is_interpreter(frame) || KNOWN.python_glue.has(frame.module.as_deref())) {
            frames.push(frame.clone());
        }
    }
    frames.truncate(varying.len() + MOST_FRAMES);
    Thread { frames, ..thread.clone() }
}

#[cfg(test)]
mod tests {
    use super::super::activity::Activity;
    use super::super::call::place;
    use super::super::testing::threads;
    use super::*;

    const LOOP: &str = "?@python3.11 _PyEval_EvalFrameDefault@python3.11";

    fn merged(native: &str, runs: &[&[(&str, &str)]]) -> Thread {
        let frame = |(function, file): &(&str, &str)| Frame {
            function: Some(function.to_string()),
            file: Some(file.to_string()),
            line: Some(7),
            ..Frame::default()
        };
        let runs: Vec<Vec<Frame>> = runs.iter().map(|run| run.iter().map(frame).collect()).collect();
        with_python_frames(&threads(&format!("{native} Py_BytesMain@python3.11 ?@libc.so.6"))[0], &runs)
    }

    #[test]
    fn the_script_is_the_caller_of_mpi() {
        let native = format!("PMPI_Recv@libmpi.so.40 ?@/lib/mpi4py/MPI.cpython-311.so {LOOP}");
        let thread = merged(&native, &[&[("fetch_halo", "halo.py"), ("<module>", "halo.py")]]);
        assert_eq!(place(&thread.frames).unwrap(), "in MPI_Recv, called from fetch_halo (halo.py:7)");
    }

    #[test]
    fn a_callback_stays_inside_the_extension_that_made_it() {
        let thread = merged(&format!("{LOOP} solve@fit.so {LOOP}"), &[&[("cost", "a.py")], &[("<module>", "a.py")]]);
        assert_eq!(place(&thread.frames).unwrap(), "at cost (a.py:7), called from solve (fit.so)");
    }

    #[test]
    fn neither_the_standard_library_nor_a_name_like_mpis_misleads() {
        let run = [("wait", "/usr/lib/python3.11/threading.py"), ("mpi_recv", "/lib/python3.11/site-packages/a.py")];
        let thread = merged(&format!("S ?@libc.so.6 {LOOP}"), &[&run]);
        assert_eq!(
            (Activity::of(&thread), place(&thread.frames).unwrap()),
            (Activity::Sleeping, "at mpi_recv (a.py:7)".into())
        );
    }
}
