//! `kova research` with a mock model.

pub mod tool_loop;
mod tools;
