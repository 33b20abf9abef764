//! Gates: questions, calibration and their use in the pipeline.

mod calibration;
mod pipeline;
mod questions;
