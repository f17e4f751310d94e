//! Draws a code's page in a terminal.

use std::io;

use mpi_check_analysis::diagnose::Cause;

use super::page::{PLAIN, Page, STRONG};

pub fn print(cause: &Cause) -> io::Result<()> {
    let mut page = Page::for_stdout();
    page.line("", STRONG, &format!("{}: {}", cause.code, cause.title));
    page.line("", PLAIN, &cause.placement());
    for section in cause.sections() {
        page.line("", PLAIN, "");
        page.line("", STRONG, section.heading);
        let draw = if section.is_verbatim { Page::verbatim } else { Page::line };
        section.text.lines().for_each(|line| draw(&mut page, "", PLAIN, &format!("  {line}")));
    }
    page.print()
}
