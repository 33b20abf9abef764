//! Per-test results: roles, the red proof and the final run, with `python3 -m unittest`.

mod python_project;

mod failures;
mod junit_report;
mod red;
mod reports;
mod runs;
mod shortcuts;
