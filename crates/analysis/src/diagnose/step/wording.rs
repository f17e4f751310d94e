//! Puts the first failure, and what followed from it, into words.

use mpi_check_model::code::Code;
use mpi_check_model::observation::{Observation, Role};
use mpi_check_model::rankset::RankSet;
use mpi_check_model::record::{Exit, Record, Stop};
use mpi_check_model::verdict::{Class, Confidence, Evidence, Fix};
use mpi_check_model::{hostlist, text};

use super::culprit::Culprit;
use super::group::{End, RankGroup, code_of_abort, heaviest, is_survivable, node_names};
use super::ranks::ParsedStep;
use super::signal::{self, describe_exit};
use super::waiting;
use crate::causes::{JobTraits, Property, weight};
use crate::stacks::{self, StackGroup};

/// Who failed, in a summary that names no rank.
const SUBJECT: &str = "the program";
/// The longest quotation within a summary, in characters.
const LONGEST_QUOTE: usize = 160;

pub fn cause(parsed: &ParsedStep, culprit: &Culprit) -> Observation {
    let group = culprit.groups[0];
    let end = if culprit.is_finalizing { End::Running } else { group.end };
    let nodes = node_names(culprit.groups.iter().copied());
    let who = match culprit.ranks.len() {
        _ if is_batch_script(parsed.step, group) => "the batch script".into(),
        _ if culprit.is_one_of => format!("one of {} on {}", culprit.ranks.phrase(), hostlist::phrase(&nodes)),
        count @ 2.. if Some(count) == parsed.step.header.launch.tasks.map(u64::from) => format!("all {count} ranks"),
        _ => format!("{} on {}", culprit.ranks.phrase(), hostlist::phrase(&nodes)),
    };
    let after = culprit.died.map(|died| text::duration(died.since_start(parsed.step)));
    let after = after.filter(|_| !culprit.is_finalizing).map(|time| format!(" after {time}")).unwrap_or_default();
    // A report of the very signal that it died of adds nothing.
    let repeats = |seen: &&Observation| matches!(end, End::Faulted(number) if signal::code(number) == seen.code);
    let reason = reason(parsed, culprit).filter(|seen| !repeats(seen));
    let words = last_words(parsed, culprit).filter(|_| reason.is_none());
    let aborted = group
        .called_abort()
        .or_else(|| parsed.launcher.iter().find(|seen| seen.code == Code::MpiAbort && concerns(parsed, seen, culprit)));
    let has_aborted =
        aborted.is_some() || (reason.is_none() && code_of_abort(parsed.step).map(End::Exited) == Some(end));
    // Its data loader was killed, and the kernel says why.
    let was_starved = group.node.memory.is_some_and(|memory| memory.oom_kills > 0);
    let reason = reason.map(|seen| match seen.code {
        Code::RankKilled if was_starved => {
            let summary = "a process that it had started ran out of memory and was killed".into();
            Observation { code: Code::OomKill, summary, confidence: Confidence::Certain, ..seen.clone() }
        }
        _ => seen.clone(),
    });
    let (code, what) =
        event(end, culprit.ranks.len() > 1 && !culprit.is_one_of, has_aborted, words.is_some(), reason.is_some());

    // The reason comes first, and then who and when.
    let event = format!("{who} {what}{after}");
    let mut seen = match reason {
        Some(reason) if is_rank_end(parsed, &reason) => {
            Observation { summary: format!("{}{after}", with_subject(&who, &reason.summary)), ..reason }
        }
        Some(reason) => Observation { summary: format!("{} ({event})", without_rank(&reason.summary)), ..reason },
        None => {
            let is_quoted = matches!(code, Code::ProgramError | Code::MpiAbort | Code::AbortSignal);
            let quote = words.as_ref().filter(|_| is_quoted);
            let quote =
                quote.map(|words| format!("the program stopped after saying {} ({event})", key_line(&words.text)));
            let mut seen = Observation::new(code, Role::Cause, culprit.confidence, quote.unwrap_or(event));
            seen.fix = words
                .as_ref()
                .filter(|_| is_quoted)
                .and_then(|words| parsed.signatures.fix_for(&key_line(&words.text), &group.recorded.stdout));
            seen.evidence.extend(words.into_iter().chain(aborted.and_then(|seen| seen.evidence.first().cloned())));
            seen
        }
    };
    seen.evidence.push(Evidence { source: "the record".into(), text: facts(group, culprit) });
    add_details(parsed.step, culprit, &mut seen);
    if parsed.signatures.catalogue().get(seen.code).is_some_and(|cause| cause.class == Class::MpiUsage) {
        add_call_sites(parsed, culprit, &mut seen);
    }
    let confidence = seen.confidence.min(culprit.confidence);
    Observation { weight: Observation::MEASURED, order: 0, ranks: culprit.ranks.clone(), nodes, confidence, ..seen }
}

/// Whether it only says how the rank ended, which it knows better than the record does.
fn is_rank_end(parsed: &ParsedStep, reason: &Observation) -> bool {
    parsed.signatures.catalogue().has(reason.code, Property::RankEnd)
        && without_rank(&reason.summary).starts_with(SUBJECT)
}

pub fn with_subject(who: &str, summary: &str) -> String {
    without_rank(summary).replacen(SUBJECT, who, 1)
}

fn is_batch_script(step: &Record, group: &RankGroup) -> bool {
    step.is_batch() && !group.recorded.status.inner_exit.is_some_and(Exit::is_failure)
}

/// The code where the output gives no better one, and what the ranks did.
fn event(end: End, several: bool, aborted: bool, has_words: bool, has_reason: bool) -> (Code, String) {
    let was = if several { "were" } else { "was" };
    match end {
        End::OutOfMemory => (Code::OomKill, format!("ran out of memory and {was} killed")),
        End::Faulted(signal::ABORT) if has_reason && !aborted => (Code::AbortSignal, "aborted".into()),
        End::Faulted(number) if number != signal::ABORT || !aborted => {
            (signal::code(number), format!("crashed ({})", signal::words(number)))
        }
        _ if aborted => (Code::MpiAbort, "called MPI_Abort".into()),
        End::Exited(code) => {
            (if has_words { Code::ProgramError } else { Code::NonzeroExit }, format!("exited with code {code}"))
        }
        End::Clean => (
            if has_words { Code::ProgramError } else { Code::ExitWithoutFinalize },
            "exited with code 0 while the other ranks were still at work".into(),
        ),
        End::Killed(_) | End::Vanished if has_reason => (Code::ProgramError, "failed".into()),
        End::Killed(number) | End::Faulted(number) => {
            (signal::code(number), format!("{was} killed by {}", signal::signal_name(number)))
        }
        End::Vanished => (if has_words { Code::ProgramError } else { Code::Unknown }, "ended first".into()),
        End::Running => (Code::ProgramError, "failed".into()),
    }
}

/// A launcher or its daemon may crash as it ends the others, and reports that in the same way as a rank does.
fn concerns(parsed: &ParsedStep, seen: &Observation, culprit: &Culprit) -> bool {
    let is_another = |(node, pid): &(String, u32)| {
        let is_elsewhere = culprit.groups.iter().all(|group| group.node.name != *node);
        parsed.step.header.key.launcher_pid() == Some(*pid)
            || (is_elsewhere && parsed.step.nodes.iter().any(|known| known.name == *node))
    };
    match seen.ranks.is_empty() {
        true => seen.processes.is_empty() || !seen.processes.iter().all(is_another),
        false => !seen.ranks.common(&culprit.ranks).is_empty(),
    }
}

/// The printed reason: the culprits' own, or else one in the output that all ranks share under `mpirun`.
fn reason<'s>(parsed: &'s ParsedStep, culprit: &Culprit<'s, '_>) -> Option<&'s Observation> {
    let least = match culprit.groups[0].end {
        _ if culprit.is_finalizing => weight::MESSAGE,
        End::OutOfMemory => return None,
        // An error that was printed long before a crash or a kill need not be its reason.
        End::Faulted(number) if number != signal::ABORT => weight::PRECISE,
        End::Killed(_) if culprit.was_killed => weight::PRECISE,
        _ => weight::MESSAGE,
    };
    let own = heaviest(culprit.groups.iter().flat_map(|group| group.seen.iter()), least);
    // Programs report a failure of all ranks through rank 0. What it printed says nothing of one other rank's.
    let of_rank_zero = || {
        let has_given_up = |group: &RankGroup| matches!(group.end, End::Exited(_)) || group.called_abort().is_some();
        let zero = parsed.groups.iter().find(|group| group.recorded.ranks.contains(0) && !group.is_victim())?;
        let is_collective = has_given_up(culprit.groups[0]) && (has_given_up(zero) || culprit.ranks.len() > 1);
        zero.reason().filter(|reason| is_collective || (has_given_up(culprit.groups[0]) && !is_survivable(reason)))
    };
    // Runtimes such as Intel Fortran's turn a crash into an exit code, and the C library turns one into an abort.
    let caught_signal = || {
        let shared = parsed.launcher.iter().filter(|seen| concerns(parsed, seen, culprit));
        let crashes = culprit.groups[0].seen.iter().chain(shared.filter(|seen| seen.weight == weight::SIGNAL));
        let end = culprit.groups[0].end;
        heaviest(crashes, weight::SIGNAL)
            .filter(|_| matches!(end, End::Exited(_) | End::Clean | End::Vanished | End::Faulted(signal::ABORT)))
    };
    // How it ended is then known only from what was printed.
    let reported = || {
        let end = culprit.groups[0].end;
        let witness = parsed.witness.as_ref().filter(|it| culprit.ranks.contains(it.rank));
        let report = witness.filter(|it| end == End::Vanished || (end.is_cut_short() && it.tells_own_failure(end)));
        let ends =
            parsed.launcher.iter().filter(|seen| concerns(parsed, seen, culprit) && seen.weight != weight::TRANSPORT);
        let ends = heaviest(ends.chain(culprit.groups[0].seen.iter()), weight::ABORT).filter(|_| end == End::Vanished);
        report.and_then(|it| it.report.as_ref()).or(ends.filter(|seen| seen.weight != weight::TRANSPORT))
    };
    own.or_else(|| heaviest(parsed.launcher.iter().filter(|seen| concerns(parsed, seen, culprit)), least))
        .or_else(caught_signal)
        .or_else(reported)
        .or_else(|| culprit.groups[0].mpi_error().filter(|_| matches!(culprit.groups[0].end, End::Exited(_))))
        .or_else(of_rank_zero)
}

fn last_words(parsed: &ParsedStep, culprit: &Culprit) -> Option<Evidence> {
    let group = culprit.groups.iter().find(|group| !group.recorded.stderr.is_empty()).unwrap_or(&culprit.groups[0]);
    // Ordinary output also ends somehow; only a line that reads like an error counts there.
    let shared = parsed.launcher.iter().filter(|seen| concerns(parsed, seen, culprit));
    let is_words = |seen: &&Observation| seen.weight == weight::LAST_WORDS && seen.role == Role::Cause;
    let quote = |seen: Option<&Observation>| seen?.evidence.first().cloned();
    // Read as a log, the launcher's output keeps them only where it shows itself that a rank gave up.
    let unlinked = || {
        let output =
            Some(&parsed.step.launcher_output).filter(|_| matches!(group.end, End::Exited(_) | End::Vanished))?;
        quote(parsed.signatures.scan_text("the launcher's output", output).iter().find(is_words))
    };
    let on_stderr = parsed.signatures.last_words(&group.recorded.stderr);
    let source = format!("stderr of {}", group.recorded.ranks.phrase());
    on_stderr
        .map(|text| Evidence { source, text })
        .or_else(|| quote(group.seen.iter().chain(shared).find(is_words)))
        .or_else(unlinked)
}

/// A log's summary says who it could make out. Ours stands before it already, and is surer.
fn without_rank(summary: &str) -> String {
    let names_ranks = |words: &str| {
        let rest = words.strip_prefix("rank ").or(words.strip_prefix("ranks "));
        rest.is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
    };
    let summary = summary
        .rsplit_once(" (")
        .filter(|(_, place)| names_ranks(place) || place.starts_with("on "))
        .map_or(summary, |(rest, _)| rest);
    let mut words: Vec<&str> = summary.split(' ').collect();
    if names_ranks(summary) || summary.starts_with("a rank ") {
        let subject = if words.get(2) == Some(&"on") { 4 } else { 2 };
        words.splice(..subject.min(words.len()), [SUBJECT]);
    }
    words.join(" ")
}

pub fn key_line(words: &str) -> String {
    let line = words.lines().map(str::trim).rfind(|line| !line.is_empty()).unwrap_or_default();
    let cut = line.char_indices().nth(LONGEST_QUOTE).map_or(line.len(), |(at, _)| at);
    format!("\"{}{}\"", &line[..cut], if cut < line.len() { "…" } else { "" })
}

fn facts(group: &RankGroup, culprit: &Culprit) -> String {
    let rank = group.recorded.ranks.iter().find(|&rank| culprit.ranks.contains(rank)).unwrap_or_default();
    let pid = group.recorded.life_of(rank).map(|life| format!(", pid {}", life.0)).unwrap_or_default();
    format!("rank {rank} on {}{pid}: {}", group.node.name, describe_exit(group.recorded.status.real_exit()))
}

fn add_details(step: &Record, culprit: &Culprit, seen: &mut Observation) {
    let group = culprit.groups[0];
    let crash = step.crashes.iter().find(|crash| culprit.ranks.contains(crash.rank));
    let place = crash.and_then(|crash| stacks::place(&crash.frames));
    seen.details.splice(0..0, place.clone());
    let has_line = crash.is_some_and(|crash| stacks::place_has_line(&crash.frames));
    if has_line && seen.code == Code::SegmentationFault {
        let text = "Look at that line for a bad pointer or array index. If it is not your program, send this and your input to its authors.";
        seen.fix = Some(Fix { text: text.into(), command: None });
    }
    if let (End::OutOfMemory, Some(memory)) = (group.end, group.node.memory) {
        let peak = memory.peak.map(|peak| format!(" used {}", text::size(peak))).unwrap_or_default();
        let limit = memory.limit.map_or(", and the node itself ran short".to_owned(), |limit| {
            format!(", and may use {}", text::size(limit))
        });
        seen.details.push(format!("the ranks on {}{peak}{limit}", group.node.name));
    }
    if seen.code == Code::Unknown && group.end == End::Vanished {
        seen.details.push("its node's kernel did not tell whether it crashed, exited or was killed".into());
    }
    let status = group.recorded.status;
    if let Some(outer @ Exit::Code(_)) = status.exit.filter(|_| status.exit != status.real_exit()) {
        seen.details.push(format!("the script or wrapper around it hid that behind {}", describe_exit(Some(outer))));
    }
    if culprit.is_finalizing && step.is_training() {
        seen.details
            .push("it then waited for the other ranks to shut down with it, while they waited for its work".into());
    } else if culprit.is_finalizing {
        seen.details
            .push("it then went into MPI_Finalize and waited there, so the step could not end by itself".into());
        let is_python = step.setups.iter().any(|setup| setup.program.name.contains("python"))
            && !JobTraits::of_record(step).has("mpi4py-runner");
        let cure = seen.fix.as_ref().map_or("Mend the error above.", |fix| &fix.text);
        let text = format!("{cure} Start the script with `python -m mpi4py`, so that an exception ends all ranks.");
        seen.fix = is_python.then_some(Fix { text, command: None }).or(seen.fix.take());
    } else if culprit.is_one_of {
        seen.details.push("the others were killed so soon afterwards that the record cannot tell which".into());
    } else if culprit.ranks.len() > 1 {
        seen.details.push("they failed together, so none of them was first".into());
    }
    let setup = step.setups.get(group.recorded.setup);
    // Open MPI prints a backtrace for every segmentation fault, unless there is no stack left to do it on.
    let would_have_spoken =
        setup.and_then(|setup| setup.program.mpi.as_ref()).is_some_and(|mpi| mpi.family == "openmpi");
    // Under a launcher it prints to the launcher's output, which we may not have seen.
    let is_wordless = would_have_spoken
        && group.recorded.stderr.is_empty()
        && step.header.launch.launcher.is_none()
        && step.launcher_output.is_empty();
    let stack_limit = setup
        .and_then(|setup| setup.limits.get("stack"))
        .filter(|_| seen.code == Code::SegmentationFault && is_wordless);
    if let Some(&limit) = stack_limit {
        seen.details.push(format!(
            "it printed no backtrace, as when the stack overflows; the stack is limited to {}",
            text::size(limit)
        ));
        seen.fix = Some(Fix { text: "Put `ulimit -s unlimited` before the launch. If it still crashes, run it with --mpi-check=warn,trace to see where.".into(), command: None });
    }
    seen.details
        .extend(crash.and_then(|crash| crash.core_file.as_ref()).map(|file| format!("its core file is {file}")));
    seen.details.extend(crash.and_then(|crash| stacks::why_no_core(step, crash)).filter(|_| place.is_none()));
}

/// A misuse of MPI has two sides: the call that failed, and the calls in which other ranks waited for it.
fn add_call_sites(parsed: &ParsedStep, culprit: &Culprit, seen: &mut Observation) {
    const SHOWN: usize = 2;
    let step = parsed.step;
    let waits = parsed.snapshot.iter().flat_map(|snapshot| &snapshot.groups).filter(|group| group.is_stuck());
    let wait = |group: &StackGroup| Some(format!("{} waited {}", group.ranks.phrase(), stacks::place(&group.frames)?));
    seen.details.extend(waits.filter_map(wait).take(SHOWN));
    let is_placed = step.crashes.iter().any(|crash| culprit.ranks.contains(crash.rank) && !crash.frames.is_empty());
    if !is_placed && culprit.groups[0].end != End::Clean {
        seen.details.push("for the line of the call, build with -g and run again with --mpi-check=warn,trace".into());
    }
}

/// What became of the other ranks.
pub fn fallout(parsed: &ParsedStep, culprits: &RankSet) -> Option<Observation> {
    let step = parsed.step;
    let others = |wanted: &dyn Fn(&RankGroup) -> bool| {
        RankSet::union(parsed.groups.iter().filter(|group| wanted(group)).map(|group| &group.recorded.ranks))
            .without(culprits)
    };
    let killed = others(&|group| group.end.is_cut_short());
    let failed = others(&|group| matches!(group.end, End::Exited(_) | End::Faulted(_) | End::OutOfMemory));
    let running = others(&|group| group.end == End::Running);
    let be = |ranks: &RankSet, one: &str, several: &str| {
        format!("{} {}", ranks.phrase(), if ranks.len() == 1 { one } else { several })
    };
    let call = parsed.snapshot.as_ref().and_then(|snapshot| snapshot.usual_call());
    let place = call.map(|call| format!(" in {call}")).unwrap_or_default();
    let by = if parsed.has_launcher() { "the launcher" } else { "Slurm" };
    let clauses = [
        (!failed.is_empty()).then(|| format!("{} failed afterwards", failed.phrase())),
        (!killed.is_empty()).then(|| match step.stopped() {
            // Without samples, only a launcher was ended that had outlasted its ranks.
            Some(Stop::Stuck) if parsed.snapshot.is_some() => {
                format!("{} only waited{place}, until mpi-check ended the step", killed.phrase())
            }
            _ if waiting::is_stuck(parsed) => {
                format!("{} only waited{place}, until the step was ended", killed.phrase())
            }
            _ => format!("{} killed by {by} afterwards", be(&killed, "was", "were")),
        }),
        (!running.is_empty() && waiting::is_stuck(parsed))
            .then(|| format!("{}{place}, and cannot go on", be(&running, "waits", "wait"))),
    ];
    let summary = clauses.into_iter().flatten().collect::<Vec<_>>().join("; ");
    let ranks = RankSet::union([&killed, &failed]);
    (!summary.is_empty()).then(|| Observation {
        ranks,
        ..Observation::new(Code::KilledAfterwards, Role::Fallout, Confidence::Certain, summary)
    })
}
