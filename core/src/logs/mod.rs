//! Text in, observations out.

use crate::diagnose::Observation;

/// The log signatures, ready to match. Build it once and scan many texts.
pub struct Signatures;

impl Signatures {
    /// The built-in signatures and those in the site's knowledge folder.
    pub fn load(_config: &crate::config::Config) -> Result<Signatures, crate::config::ConfigError> {
        Ok(Signatures)
    }

    /// What a short text shows, such as one rank's last output. `source` names it in the evidence.
    pub fn scan_text(&self, _source: &str, _text: &str) -> Vec<Observation> {
        Vec::new()
    }

    /// A text's last lines that are neither harmless, fallout, backtrace nor a launcher's noise.
    pub fn last_words(&self, _text: &str) -> Option<String> {
        None
    }
}
