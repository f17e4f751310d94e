//! Draws a code's page in a terminal.

use std::io::{self, Write};

use anstyle::Style;
use mpi_check_core::diagnose::Cause;
use mpi_check_core::text::printable;

const HEADING: Style = Style::new().bold();

pub fn print(cause: &Cause) -> io::Result<()> {
    let mut out = anstream::stdout().lock();
    writeln!(out, "{HEADING}{}: {}{HEADING:#}", printable(&cause.code), printable(&cause.title))?;
    writeln!(out, "{}", cause.placement())?;
    for section in cause.sections() {
        writeln!(out, "\n{HEADING}{}{HEADING:#}", section.heading)?;
        section.text.lines().try_for_each(|line| writeln!(out, "  {}", printable(line)))?;
    }
    Ok(())
}
