//! For a failure that the caller does without. The debug log then still tells it from an absence.

use std::fmt::Display;

pub trait Logged<T> {
    /// `loss` says what is missing as a result.
    fn or_log(self, loss: impl Display) -> Option<T>;
}

impl<T, E: Display> Logged<T> for Result<T, E> {
    fn or_log(self, loss: impl Display) -> Option<T> {
        self.inspect_err(|error| log::debug!("{loss}: {error:#}")).ok()
    }
}
