//! Shared test helpers: temporary projects, runs of the real binary, and model servers.

pub mod mock_server;
mod output;
mod project;
pub mod real_servers;
pub mod scoring;
pub mod shell_project;

pub use output::CommandOutput;
pub use project::{KOVA_BINARY, TestProject, get_unreachable_url};
