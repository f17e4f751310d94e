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

    /// Whether the running release came after all that we know.
    pub fn is_newer() -> bool {
        api() >= FIRST_KNOWN_API + KNOWN.len()
    }

    /// The running release, counting on from the last known one at Slurm's pace of May and November. Slurm reports
    /// a plugin of another release as an error in every command, so we have to name the right one.
    pub fn presumed() -> Release {
        Release::known()
            .unwrap_or_else(|| Release::after_known(api().saturating_sub(FIRST_KNOWN_API + KNOWN.len() - 1)))
    }

    fn after_known(releases: usize) -> Release {
        let (year, month) = KNOWN[KNOWN.len() - 1];
        let months = month + 6 * releases as u32;
        Release { year: year + months / 12, month: months % 12 }
    }

    /// As Slurm expects it in `plugin_version`.
    pub fn plugin_version(self) -> u32 {
        self.year << 16 | self.month << 8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_releases_come_in_may_and_november() {
        let later = [1, 2, 3].map(Release::after_known).map(|release| (release.year, release.month));
        assert_eq!(later, [(27, 5), (27, 11), (28, 5)]);
    }
}
