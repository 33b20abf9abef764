//! Runs each fuzz target on its seed corpus, as a regression test. `make fuzz` mutates the seeds.

mod targets;

use std::fs;

fn replay_seeds(name: &str) {
    let target = targets::create_target(name);
    let directory = format!("{}/fixtures/fuzz/{name}", env!("CARGO_MANIFEST_DIR"));
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        println!("{}", path.display());
        let seed = fs::read(path).unwrap();
        target(&seed);
        target(&seed[..seed.len() / 2]);
    }
}

#[test]
fn plan_target_accepts_seeds() {
    replay_seeds("plan");
}

#[test]
fn log_target_accepts_seeds() {
    replay_seeds("log");
}

#[test]
fn model_target_accepts_seeds() {
    replay_seeds("model");
}

#[test]
fn hook_target_accepts_seeds() {
    replay_seeds("hook");
}
