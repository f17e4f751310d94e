//! Whose code a frame is.

use mpi_check_model::frame::Frame;
use mpi_check_model::text::file_name;

use super::knowledge::KNOWN;

/// The frames that are the program's own, from outside any MPI call.
pub fn own_frames(frames: &[Frame]) -> impl Iterator<Item = &Frame> {
    let outside_mpi = super::mpi_entry(frames).map_or(0, |entry| entry + 1);
    frames[outside_mpi..].iter().filter(|frame| frame.is_own())
}

/// "at write_through (faults.c:10), called from fail (faults.c:13)", or "in MPI_Recv, called from main (ring.c:9)".
pub fn place(frames: &[Frame]) -> Option<String> {
    let mut own = own_frames(frames).filter(|frame| frame.function.is_some() || frame.module.is_some());
    let innermost = match super::mpi_entry(frames) {
        Some(_) => format!("in {}", super::activity::mpi_call(frames).as_deref().unwrap_or("MPI")),
        None => format!("at {}", own.next()?),
    };
    Some(own.next().map_or(innermost.clone(), |caller| format!("{innermost}, called from {caller}")))
}

/// Frames from text like `poll@libc.so.6 ?@libmpi.so.40 main@app`.
#[cfg(test)]
pub(super) fn frames(text: &str) -> Vec<Frame> {
    let frame = |word: &str| {
        let (function, module) = word.split_once('@').unwrap();
        let function = Some(function.to_owned()).filter(|name| name != "?");
        Frame { function, module: Some(format!("/lib/{module}")), offset: 0x10, ..Frame::default() }
    };
    text.split_whitespace().map(frame).collect()
}

/// What the knowledge files say of a frame.
pub trait FrameExt {
    /// `libmpi` for `/usr/lib/libmpi.so.40`.
    fn library(&self) -> Option<&str>;
    fn is_system(&self) -> bool;
    /// Whether it is the program's or one of its libraries': not the C library's, a runtime's or MPI's.
    fn is_own(&self) -> bool;
    fn is_mpi(&self) -> bool;
    /// `recv` for `PMPI_Recv`, `MPI_Recv_c`, Fortran's `mpi_recv_f08_` and Open MPI's `ompi_recv_f`.
    fn mpi_name(&self) -> Option<String>;
}

impl FrameExt for Frame {
    fn library(&self) -> Option<&str> {
        // Intel Fortran cuts names short, as in `libpthread-2.31.s`.
        Some(file_name(self.module.as_deref()?).split(".so").next()?.trim_end_matches(".s"))
    }

    fn is_system(&self) -> bool {
        KNOWN.system_libraries.has(self.library())
            || KNOWN.system_functions.has(self.function.as_deref())
            || (self.module.is_none() && KNOWN.system_sources.has(self.file.as_deref()))
    }

    fn is_own(&self) -> bool {
        !self.is_system() && !self.is_mpi()
    }

    fn is_mpi(&self) -> bool {
        KNOWN.mpi_libraries.has(self.library()) || KNOWN.waiting_calls.has(self.mpi_name().as_deref())
    }

    fn mpi_name(&self) -> Option<String> {
        let function = self.function.as_deref()?.trim_end_matches('_').to_ascii_lowercase();
        let name = ["mpi_", "pmpi_", "pmpir_"].iter().find_map(|prefix| function.strip_prefix(prefix));
        let name = name.or_else(|| function.strip_prefix("ompi_")?.strip_suffix("_f"))?;
        let bindings = ["_f08ts", "_f08", "_fts", "_f", "_c"];
        Some(bindings.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name).to_owned())
    }
}

#[cfg(test)]
mod tests {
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
