//! Resolves the job limit from `--jobs` and its environment variable.

use std::env;
use std::num::NonZeroUsize;

use anyhow::Result;
use kova::engine::JOBS_VARIABLE;
use kova::{JobLimit, KovaError};

pub fn parse_job_count(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "expected an integer of at least 1")
}

/// An empty variable counts as unset.
pub fn resolve_job_limit(flag: Option<NonZeroUsize>) -> Result<JobLimit> {
    let value = env::var_os(JOBS_VARIABLE).unwrap_or_default();
    match flag {
        Some(count) => Ok(JobLimit::Fixed(count)),
        None if value.is_empty() => Ok(JobLimit::CoreCount),
        None => parse_job_count(&value.to_string_lossy()).map(JobLimit::Fixed).map_err(|reason| {
            let message = format!("invalid {JOBS_VARIABLE} `{}`: {reason}", value.display());
            KovaError::usage(message).hint("unset it to use the core count").into()
        }),
    }
}
