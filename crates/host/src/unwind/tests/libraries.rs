//! A process's code changes between two looks.

use std::io::Write;
use std::process::Command;

use mpi_check_tests::{Program, wait_until};

use super::{Running, unwinder};
use crate::unwind::LiveProcess;

const LOADS_EACH_IN_TURN: &str = r#"
#include <dlfcn.h>
int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW);
        ((void (*)(void))dlsym(library, "wait_here"))();
        dlclose(library);
    }
}"#;

#[test]
fn a_library_that_takes_the_place_of_another_is_named_as_itself() {
    let libraries = ["first", "other"].map(|name| {
        let source =
            format!("#include <stdio.h>\nvoid wait_here(void) {{ puts(\"{name}\"); fflush(stdout); getchar(); }}");
        Program::new(&format!("{name}.c"), source).flags("-shared -fPIC").build()
    });
    let program = Program::new("loads.c", LOADS_EACH_IN_TURN).flags("-ldl").build();
    let mut process = Running::start(Command::new(program).args(&libraries));
    let mut live = LiveProcess::new(&unwinder(), process.pid());
    for library in libraries {
        process.lines().next().unwrap();
        wait_until("it waits", || process.state() == "S");
        let frames = live.stack(process.pid()).unwrap().frames;
        let waiting = frames.iter().find(|frame| frame.function.as_deref() == Some("wait_here"));
        assert_eq!(waiting.and_then(|frame| frame.module.clone()), Some(library), "{frames:?}");
        writeln!(process.0.stdin.as_ref().unwrap()).unwrap();
    }
}
