//! The backtraces that Open MPI, UCX, glibc, gfortran and Intel Fortran print.

use std::sync::LazyLock;

use mpi_check_model::frame::{Frame, PrintedFrame};
use regex::{Captures, Regex};

use super::knowledge::KNOWN;
use crate::stacks::frame::FrameExt;

/// No printer shows more of a stack that is worth reading.
const MAX_FRAMES: usize = 256;
/// How many frames a signal handler may have put on top.
const MAX_HANDLER_FRAMES: usize = 6;

static FORMATS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    [
        // backtrace_symbols, alone or numbered by Open MPI or UCX: `[ 1] ./app(solve+0x1c)[0x401136]`
        r"(?:\[ *(?<number>[0-9]+)\] |(?:^|[ \]])(?<count>[0-9]+)  )?(?<module>[^ \t()\[\]]+)(?:\((?<function>[^ ()+]*)(?:\+(?:0x)?(?<distance>[0-9a-f]+))?\) ?)?\[0x(?<address>[0-9a-f]+)\]",
        // gfortran, with `at FILE:LINE` on the next line: `#3  0x401135 in solve`
        r"#(?<number>[0-9]+) +0x(?<call>[0-9a-fA-F]+)(?: in (?<function>[^ ]+)(?: at (?<file>.+):(?<line>[0-9]+))?)? *$",
        // UCX with libbfd: ` 2 0x0000000000001265 solve()  /src/app.c:10`
        r"(?<number>[0-9]+) 0x[0-9a-f]{16} (?<function>.+)\(\)  (?<file>.*):(?<line>[0-9]+)",
        // Intel Fortran: `app   0000000000418B62  solve_   207  app.f90`
        r"(?<module>[^ ]+) +(?<address>[0-9A-F]{16})  (?<function>[^ ]+) +(?<line>[0-9]+|Unknown)  (?<file>[^ ]+)",
    ]
    .map(|format| Regex::new(format).expect("a valid pattern"))
});
static SOURCE_LINE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?:^|[ \t])at (?<file>[^ ]+):(?<line>[0-9]+) *$").expect("a valid pattern"));
/// The label of `srun -l` or of a launcher's tagged output, and Open MPI's `[host:pid]`.
static SPEAKER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^ *[0-9]+: |\[[0-9]+,[0-9]+\]<std...>|^\[[0-9]+\] |\[[A-Za-z][A-Za-z0-9._-]*:[0-9]+\]")
        .expect("a valid pattern")
});

/// The first backtrace in a text, innermost frame first and without the signal handler that printed it.
pub fn parse_backtrace(text: &str) -> Vec<PrintedFrame> {
    let mut frames: Vec<PrintedFrame> = Vec::new();
    let (mut source, mut last_number) = (None, None);
    for line in text.lines() {
        let speaker = || SPEAKER.find(line).map(|label| label.as_str().trim());
        if source.is_some_and(|(who, _)| who != speaker()) {
            continue;
        }
        let Some((format, found)) =
            FORMATS.iter().enumerate().find_map(|(n, format)| Some((n, format.captures(line)?)))
        else {
            match (frames.last_mut(), SOURCE_LINE.captures(line)) {
                (Some(last), Some(found)) if last.frame.file.is_none() => add_source(&mut last.frame, &found),
                (Some(_), _) if line.contains("Image  ") || line.to_ascii_lowercase().contains("backtrace") => break,
                _ => {}
            }
            continue;
        };
        let number = known(&found, "number").or(known(&found, "count")).and_then(|n| n.parse::<u32>().ok());
        let starts_anew = number.is_some() && number <= last_number;
        if source.get_or_insert((speaker(), format)).1 != format || starts_anew || frames.len() == MAX_FRAMES {
            break;
        }
        last_number = number;
        frames.push(frame(&found));
    }
    if let Some(trampoline) = (0..frames.len().min(MAX_HANDLER_FRAMES)).find(|&n| is_trampoline(&frames, n)) {
        frames.drain(..=trampoline);
        frames[0].is_return = false;
    }
    frames
}

fn known<'t>(found: &Captures<'t>, name: &str) -> Option<&'t str> {
    found.name(name).map(|text| text.as_str()).filter(|text| !["", "???", "??", "Unknown"].contains(text))
}

fn add_source(frame: &mut Frame, found: &Captures) {
    frame.file = known(found, "file").map(str::to_owned);
    frame.line = known(found, "line").and_then(|line| line.parse().ok()).filter(|&line| line > 0);
}

fn frame(found: &Captures) -> PrintedFrame {
    let hex = |name| u64::from_str_radix(known(found, name)?, 16).ok();
    let text = |name| known(found, name).map(str::to_owned);
    // gfortran has already stepped back from each return address into its call.
    let (address, distance) = (hex("address").or(hex("call")), hex("distance"));
    let offset = distance.filter(|_| known(found, "function").is_none()).or(address).unwrap_or(0);
    let mut frame = Frame { function: text("function"), module: text("module"), offset, ..Frame::default() };
    add_source(&mut frame, found);
    PrintedFrame { frame, address, distance, is_return: found.name("call").is_none() }
}

/// A nameless frame of the C library is the way back from a handler, unless it starts the program or a thread.
fn is_trampoline(frames: &[PrintedFrame], index: usize) -> bool {
    let [PrintedFrame { frame, .. }, next, rest @ ..] = &frames[index..] else { return false };
    let in_libc = |frame: &Frame| {
        let is_libc = |name: &str| {
            ["libc", "libpthread", "linux-vdso"]
                .iter()
                .any(|libc| name == *libc || name.starts_with(&format!("{libc}-")))
        };
        frame.library().is_some_and(is_libc)
    };
    let starts_program = next.frame.function.as_ref().is_some_and(|name| name.starts_with("__libc_start"));
    let starts_thread = rest.is_empty() && in_libc(&next.frame);
    KNOWN.signal_trampolines.has(frame.function.as_deref())
        || (frame.function.is_none() && in_libc(frame) && !starts_program && !starts_thread)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::place;
    use super::*;

    const OPEN_MPI: &str = "[n1:31] *** Process received signal ***
[n1:31] [ 0] /lib/libc.so.6(+0x3c050)[0x7f0a1deae050]
[n1:31] [ 1] ./app(+0x1265)[0x562258718265]
[n1:31] [ 2] ./app(main+0x1e)[0x56225871829e]
[n1:31] [ 3] /lib/libc.so.6(+0x2724a)[0x7f0a1de9924a]
[n1:31] [ 4] /lib/libc.so.6(__libc_start_main+0x85)[0x7f0a1de99305]";
    const UCX: &str = "==== backtrace (tid:     90) ====
 0  /lib/libucs.so.0(ucs_handle_error+0x2dc) [0x7fe983642e9c]
 1  /lib/libpthread.so.0(+0x12cf0) [0x7fe980c5a050]
 2  ./app() [0x401265]
 3  ./app() [0x40129e]";
    const UCX_WITH_SOURCE: &str = " 0 0x0000000000012cf0 __funlockfile()  :0
 1 0x0000000000401265 Mesh::refine()  /src/mesh.cpp:10
 2 0x000000000040129e main()  ???:0";
    const GFORTRAN: &str = "Backtrace for this error:
#0  0x7f6acb0218c2 in ???
#1  0x7f6acae5a04f in ???
\tat ./signal/../sysdeps/unix/sysv/linux/x86_64/libc_sigaction.c:0
#2  0x55ea44659154 in __grid_MOD_fill
\tat /src/grid.f90:3
#3  0x55ea44659195 in main
\tat /src/grid.f90:9";
    const INTEL: &str = "Image              PC                Routine            Line        Source
app                000000000047E2CB  for__signal_handl     Unknown  Unknown
libpthread-2.31.s  000014F2A90B7910  Unknown               Unknown  Unknown
libmpi.so.12.0     00002AE1B77D0F13  PMPI_Bcast            Unknown  Unknown
app                0000000000418B62  share_                    207  share.f90";
    const NO_HANDLER: &str = "./app(check+0x1c)[0x401136]\n./app[0x401150]\n/lib/libc.so.6(+0x2724a)[0x7f0a1de9924a]
/lib/libc.so.6(__libc_start_main+0x85)[0x7f0a1de99305]";
    const SAMPLES: [&str; 6] = [OPEN_MPI, UCX, UCX_WITH_SOURCE, GFORTRAN, INTEL, NO_HANDLER];

    #[test]
    fn each_format_gives_its_place() {
        let places = SAMPLES.map(|text| {
            let frames: Vec<Frame> = parse_backtrace(text).into_iter().map(|printed| printed.frame).collect();
            place(&frames).unwrap()
        });
        let expected = [
            "at app+0x1265, called from main (app)",
            "at app+0x401265, called from app+0x40129e",
            "at Mesh::refine (mesh.cpp:10), called from main",
            "at __grid_MOD_fill (grid.f90:3), called from main (grid.f90:9)",
            "in MPI_Bcast, called from share_ (share.f90:207)",
            "at check (app), called from app+0x401150",
        ];
        assert_eq!(places, expected);
    }

    #[test]
    fn only_the_failing_instruction_is_no_return_address() {
        let returns = |text| parse_backtrace(text).iter().map(|frame| frame.is_return).collect::<Vec<_>>();
        assert_eq!((returns(UCX), returns(NO_HANDLER)), (vec![false, true], vec![true; 4]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn other_ranks_and_line_ends_change_nothing(ours in 0..6usize, theirs in 0..6usize, end in "\r?\n", noise in "[a-z ]{0,20}") {
            let mut others = SAMPLES[theirs].lines();
            let mut text = String::new();
            for (number, line) in SAMPLES[ours].lines().enumerate() {
                text += &format!(" 4: {line}{end}{noise}{end}");
                text.extend(others.next().filter(|_| number > 0).map(|line| format!("12: {line}{end}")));
            }
            prop_assert_eq!(parse_backtrace(&text), parse_backtrace(SAMPLES[ours]));
        }

        #[test]
        fn damaged_text_gives_no_more_frames_than_lines(sample in 0..6usize, at in 0..400usize, cut in 0..40usize, junk in "\\PC{0,9}") {
            let mut text = SAMPLES[sample].to_owned();
            text.replace_range(at.min(text.len())..(at + cut).min(text.len()), &junk);
            prop_assert!(parse_backtrace(&text).len() <= text.lines().count());
        }
    }
}
