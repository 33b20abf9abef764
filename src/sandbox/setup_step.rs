//! Errors between `fork` and `exec`, labelled with the setup step without allocating.

use std::io;

/// The error includes the name of the failed step.
pub type SetupResult<'a, T = ()> = Result<T, (&'a str, io::Error)>;

pub trait StepContext<T> {
    fn label_step(self, step: &str) -> SetupResult<'_, T>;
}

impl<T, E: Into<io::Error>> StepContext<T> for Result<T, E> {
    fn label_step(self, step: &str) -> SetupResult<'_, T> {
        self.map_err(|error| (step, error.into()))
    }
}
