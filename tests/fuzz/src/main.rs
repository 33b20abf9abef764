//! Passes libFuzzer's inputs to the target that `KOVA_FUZZ` names, from `tests/kova/fuzz/targets`.

#![no_main]

#[expect(dead_code, reason = "the fuzz targets use only part of the mock server")]
#[path = "../../kova/common"]
mod common {
    pub mod mock_server;
}
#[path = "../../kova/fuzz/targets/mod.rs"]
mod targets;

thread_local! {
    static TARGET: targets::FuzzTarget = targets::create_target(&std::env::var("KOVA_FUZZ").unwrap());
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| TARGET.with(|target| target(input)));
