//! Where a rank was when it got its fatal signal.

use serde::{Deserialize, Serialize};

use crate::frame::Frame;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Crash {
    pub rank: u32,
    pub frames: Vec<Frame>,
    pub core_file: Option<String>,
    /// Why there is no core file, and how to get one.
    pub no_core: Option<String>,
}
