//! A task and its evidence: frozen artifacts, red proof, receipt and signatures.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::Display;

use super::{CheckResult, Confidence, Route};

/// The id of a git tree object.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TreeId(String);

/// A file as it was accepted: its text, and a digest of its parsed content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrozenFile {
    pub id: String,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub text: String,
    /// The plan's path within the project.
    pub plan: String,
    /// The working tree when the task started.
    pub base: TreeId,
    /// The HEAD commit when the task started.
    pub head: Option<String>,
    /// The end of HEAD's reflog when the task started.
    pub reflog: Option<String>,
    #[serde(rename = "followed")]
    pub upstream_sync: Option<UpstreamSync>,
    pub frozen: FrozenArtifacts,
    pub route: Route,
    pub confidence: Confidence,
    /// The project file that the plan was copied from. Deleting it does not count as a change.
    pub adopted_from: Option<String>,
    pub signatures: Vec<Signature>,
    /// The current phase's latest results, and its receipt if they all passed.
    pub results: Vec<CheckResult>,
    pub receipt: Option<Receipt>,
}

/// A move of HEAD, and the resulting base tree and frozen test tree of the task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpstreamSync {
    /// HEAD, and the commits that are being merged into it.
    #[serde(rename = "at")]
    pub head_commits: Vec<String>,
    /// The tree of the task's starting commit plus all later upstream changes, if there are any.
    pub upstream: Option<TreeId>,
    pub base: TreeId,
    pub tests: Option<TreeId>,
}

/// The artifacts that later phases are checked against.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrozenArtifacts {
    pub config: FrozenFile,
    pub plan: Option<FrozenFile>,
    pub baseline: Option<Baseline>,
    pub tests: Option<FrozenTests>,
}

/// Stored format: the result of `build` and `test` on the base, which only version 0.1.0 records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Baseline {
    Green,
    Failing,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrozenTests {
    /// The tree that contains the frozen version of the tests.
    pub tree: TreeId,
    pub red: RedProof,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<RedEnvironment>,
}

/// How the test command ran when red was proven.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RedEnvironment {
    /// Covers the command's program, variables and sandbox.
    pub digest: String,
    /// `None` if the exit status decided.
    pub runner: Option<String>,
}

/// How the new tests were observed to fail without the change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(tag = "proof", rename_all = "snake_case")]
pub enum RedProof {
    #[strum(to_string = "the tests fail in two consecutive runs")]
    FailedTwice,
    #[strum(to_string = "the tests fail without the change")]
    FailedOnBase,
    #[strum(to_string = "the tests do not compile without the change")]
    DidNotCompileOnBase,
    #[strum(to_string = "no red proof: {reason}")]
    Waived { reason: String },
}

/// The record of a pass: the ids of the exact content that was checked, and its proofs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub tree: TreeId,
    pub plan: String,
    pub config: String,
    pub baseline: Option<Baseline>,
    pub red: Option<RedProof>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<RedEnvironment>,
}

/// A user's override of the verdict of one gate or of `shortcuts`, valid only for the digest `content`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    pub gate: String,
    pub content: String,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TaskOutcome {
    Done,
    Aborted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClosedTask {
    pub task: String,
    pub plan: String,
    pub base: TreeId,
    pub outcome: TaskOutcome,
    /// The tree that passed implementation.
    #[serde(rename = "proven")]
    pub verified_tree: Option<TreeId>,
    /// The id of the config that the task was checked against.
    pub config: String,
    pub red: Option<RedProof>,
    pub route: Route,
    /// The commit that the task started on.
    #[serde(default)]
    pub head: Option<String>,
    /// See [`UpstreamSync::upstream`].
    #[serde(default)]
    pub upstream: Option<TreeId>,
    #[serde(default, rename = "done_at")]
    pub final_head: Option<HeadPosition>,
}

/// The branch and the commit that HEAD points to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeadPosition {
    /// The full name of the branch, unless HEAD is detached.
    pub branch: Option<String>,
    pub commit: Option<String>,
}

impl TreeId {
    pub fn new(id: impl Into<String>) -> Self {
        Self(id.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for TreeId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Task {
    pub fn get_red_proof(&self) -> Option<&RedProof> {
        self.frozen.tests.as_ref().map(|tests| &tests.red)
    }
}
