//! Every integration test, in one binary with a module for each area.

mod common;

mod architecture;
mod ask;
mod cli;
mod compatibility;
mod find;
mod fuzz;
mod gate;
mod hooks;
mod model;
mod pipeline;
mod research;
mod run;
mod runners;
mod sandbox;
mod secrets;
mod store;
mod test_results;
mod verify;
