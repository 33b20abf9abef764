//! Progress reporting for long-running operations.

pub trait Progress: Sync {
    /// Reports an event as a permanent line of output.
    fn report_message(&self, line: &str);

    /// Replaces the current activity. `count` is `(completed, total)`, if known.
    fn report_activity(&self, activity: &str, count: Option<(u64, u64)>);

    /// Adds the number of finished tests to the current activity. Can be called frequently.
    fn report_test_count(&self, _completed: u64, _total: Option<u64>) {}

    /// Whether to call `report_output`, whose redaction is too slow to do unconditionally.
    fn is_verbose(&self) -> bool {
        false
    }

    /// Reports complete, redacted `lines` from the running command of `check`.
    fn report_output(&self, _check: &str, _lines: &str) {}
}

pub struct SilentProgress;

impl Progress for SilentProgress {
    fn report_message(&self, _: &str) {}

    fn report_activity(&self, _: &str, _: Option<(u64, u64)>) {}
}
