//! Draws what `doctor` found.

use std::io;

use mpi_check_model::text::count;

use super::page::{BAD, DOUBTFUL, GOOD, PLAIN, Page, STRONG};
use crate::doctor::{Check, Status};

pub fn print(checks: &[Check]) -> io::Result<()> {
    let mut page = Page::for_stdout();
    for topic in checks.chunk_by(|a, b| a.topic == b.topic) {
        page.line("", STRONG, topic[0].topic.title());
        for check in topic {
            let label = match check.status {
                Status::Ok => ("  ok", GOOD),
                Status::Advice => ("  advice", STRONG),
                Status::Warning => ("  warning", DOUBTFUL),
                Status::Problem => ("  PROBLEM", BAD),
            };
            page.labelled(label, PLAIN, &check.summary);
            check.fix.iter().for_each(|fix| page.line(" ", PLAIN, fix));
        }
    }
    let number = |status| checks.iter().filter(|check| check.status == status).count() as u64;
    page.line("", PLAIN, "");
    match (number(Status::Problem), number(Status::Warning)) {
        (0, 0) => page.line("", GOOD, "Nothing is wrong."),
        (0, warnings) => {
            page.line("", DOUBTFUL, &format!("Nothing is certainly wrong; {}.", count(warnings, "warning")))
        }
        (problems, _) => page.line("", BAD, &format!("{} to fix.", count(problems, "problem"))),
    }
    page.print()
}
