//! The error type that carries an exit status and a hint.

use std::io::{self, ErrorKind};

/// The exit statuses of the CLI, in order of precedence: `max` selects the one to report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExitKind {
    Success,
    Undecided,
    CouldNotRun,
    Rejected,
    Usage,
}

impl ExitKind {
    pub fn code(self) -> u8 {
        match self {
            Self::Success => 0,
            Self::Rejected => 1,
            Self::Usage => 2,
            Self::Undecided => 3,
            Self::CouldNotRun => 4,
        }
    }
}

/// Wrapped in an `anyhow::Error`, as its root cause or as context. Any other error exits 4.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct KovaError {
    pub exit: ExitKind,
    pub message: String,
    /// How to resolve the error, usually a command.
    pub hint: Option<String>,
}

impl KovaError {
    pub fn new(exit: ExitKind, message: impl Into<String>) -> Self {
        Self { exit, message: message.into(), hint: None }
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::new(ExitKind::Rejected, message)
    }

    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(ExitKind::Usage, message)
    }

    pub fn could_not_run(message: impl Into<String>) -> Self {
        Self::new(ExitKind::CouldNotRun, message)
    }

    #[must_use]
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Converts `error`, joining its chain of causes into `message`.
    pub fn from_error(error: &anyhow::Error) -> Self {
        let message = format!("{error:#}");
        let converted = match error.downcast_ref::<Self>() {
            Some(inner) => Self { message, ..inner.clone() },
            None => Self::could_not_run(message),
        };
        if converted.hint.is_none() && is_storage_full(error) {
            return converted.hint("free some disk space, and run the command again");
        }
        converted
    }
}

fn is_storage_full(error: &anyhow::Error) -> bool {
    let kinds = [ErrorKind::StorageFull, ErrorKind::QuotaExceeded, ErrorKind::FileTooLarge];
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| kinds.contains(&cause.kind()))
}
