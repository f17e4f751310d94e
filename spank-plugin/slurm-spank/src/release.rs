//! Which Slurm has loaded us.

use mpi_check_protocol::SLURM_RELEASES as KNOWN;

use crate::raw;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    pub year: u32,
    pub month: u32,
}

/// The first byte of the API version of the first known release. Each release adds one.
const FIRST_KNOWN_API: usize = 38;

fn api() -> usize {
    // SAFETY: it takes nothing and returns a constant.
    (unsafe { raw::slurm_api_version() } >> 16) as usize
}

impl Release {
    /// The running release, if it is one whose interface we know.
    pub fn known() -> Option<Release> {
        KNOWN.get(api().checked_sub(FIRST_KNOWN_API)?).map(|&(year, month)| Release { year, month })
    }

    /// The running release, counting on from the last known one at Slurm's pace of May and November. Slurm reports
    /// a plugin of another release as an error in every command, so even an inert plugin has to name the right one.
    pub fn presumed() -> Release {
        Release::known().unwrap_or_else(|| {
            let later = api().saturating_sub(FIRST_KNOWN_API + KNOWN.len() - 1) as u32;
            Release { year: KNOWN[KNOWN.len() - 1].0 + later / 2, month: 5 + later % 2 * 6 }
        })
    }

    /// As Slurm expects it in `plugin_version`.
    pub fn plugin_version(self) -> u32 {
        self.year << 16 | self.month << 8
    }
}
