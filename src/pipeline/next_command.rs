//! The commands that a hint or `kova status` tells the user to run.

use serde::{Serialize, Serializer};
use strum::Display;

#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub enum NextCommand {
    #[strum(to_string = "kova research \"what you want done\"")]
    Research,
    #[strum(to_string = "kova research --draft")]
    DraftPlan,
    #[strum(to_string = "kova check")]
    Check,
    #[strum(to_string = "kova advance")]
    Advance,
    #[strum(to_string = "kova amend --reason \"why\"")]
    Amend,
    #[strum(to_string = "kova sign {gate} --reason \"why\"")]
    Sign { gate: String },
    #[strum(to_string = "kova run")]
    Run,
    #[strum(to_string = "kova run --worker NAME")]
    RunWithWorker,
    #[strum(to_string = "kova log --follow")]
    FollowLog,
    #[strum(to_string = "git commit")]
    Commit,
}

impl Serialize for NextCommand {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
