//! Parses source files to list their definitions and inline tests.

pub(crate) mod doctests;
pub mod inline_tests;
pub mod test_definitions;

mod definitions;
mod rust_items;
mod test_definition;

pub use definitions::{Definition, DefinitionKind};
pub(crate) use definitions::{Language, is_preamble, list_definitions};
