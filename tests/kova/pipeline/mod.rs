//! The four-phase pipeline: accepted and rejected changes.

mod accepted;
mod cargo;
mod inline_tests;
mod plan;
mod properties;
mod rejected;
mod rules;
mod scope;
mod upstream;
