//! A task's phase, and its status within the phase.

use serde::{Deserialize, Serialize};
use strum::Display;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Phase {
    #[default]
    Research,
    Verification,
    Scaffolding,
    Implementation,
}

impl Phase {
    pub const ALL: [Self; 4] =
        [Self::Research, Self::Verification, Self::Scaffolding, Self::Implementation];

    pub fn next(self) -> Option<Self> {
        Self::ALL.get(self as usize + 1).copied()
    }

    pub fn previous(self) -> Option<Self> {
        (self as usize).checked_sub(1).map(|index| Self::ALL[index])
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    #[default]
    Idle,
    Working,
    Checking,
    ReadyToAdvance,
    Failed,
}

impl Status {
    /// Returns whether this status implies that a process is working on the task.
    pub fn is_running(self) -> bool {
        matches!(self, Self::Working | Self::Checking)
    }
}
