//! Behaviour that all subcommands share, configuration, `kova init` and shell completion.

mod completions;
mod config;
mod diagnostics;
mod init;
mod interface;
mod jobs;
mod limits;
mod saved_output;
mod verbose;
