//! kova takes a code change through four phases, and advances it only when the phase's checks pass.
//! This library never prints: it returns values and reports through [`Progress`].

pub mod agents;
pub mod ask;
pub mod config;
pub mod engine;
pub mod gate;
pub mod hooks;
pub mod knowledge;
pub mod mcp;
pub mod model;
pub mod pipeline;
pub mod plan;
pub mod repo;
pub mod report;
pub mod research;
pub mod sandbox;
pub mod search;
pub mod secrets;
pub mod store;
pub mod syntax;
pub mod test_runners;
pub mod text;

mod atomic_file;
mod checks;
mod error;
mod graph;
mod limit;
mod paths;
mod progress;
mod toolchain;

pub use error::{ExitKind, KovaError};
pub use graph::JobLimit;
pub use limit::Limit;
pub use progress::{Progress, SilentProgress};
