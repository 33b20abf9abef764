//! Fuzz targets that assert the invariants of kova's parsers, shared with the `tests/fuzz` crate.

mod hook;
mod log;
mod model;
mod plan;

use std::fs;
use std::process::Command;

use tempfile::TempDir;

/// Panics on an input that breaks an invariant.
pub type FuzzTarget = Box<dyn Fn(&[u8])>;

const STATE_JSON: &str = include_str!("../../../../fixtures/formats/1/state.json");
const EVENTS_JSONL: &str = include_str!("../../../../fixtures/formats/1/events.jsonl");
const SOURCE_TEXT: &str = "add() {\n    echo $(($1 + $2))\n}\n";
const SECRET: &str = "c2VjcmV0IG9mIHRoZSBmdXp6ZXI";

pub fn create_target(name: &str) -> FuzzTarget {
    match name {
        "plan" => Box::new(plan::check_input),
        "log" => Box::new(log::check_input),
        "model" => model::create_target(),
        "hook" => hook::create_target(),
        _ => panic!("unknown fuzz target `{name}`"),
    }
}

/// A repository whose task is in implementation: src/math.sh may change, and tests/ is frozen.
fn create_project() -> TempDir {
    let directory = TempDir::with_prefix("kova-fuzz-").unwrap();
    for (path, text) in [
        (".kova/.gitignore", "*\n!config.toml\n"),
        (".kova/config.toml", include_str!("../../../../fixtures/formats/1/config.toml")),
        (".kova/state.json", STATE_JSON),
        (".kova/events.jsonl", EVENTS_JSONL),
        (".env", SECRET),
        ("run-tests.sh", "sh tests/add.sh\n"),
        ("src/math.sh", SOURCE_TEXT),
        ("tests/add.sh", ". src/math.sh\n"),
    ] {
        let path = directory.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let script = "git init -q --template= && git add -A \
                  && git -c user.name=Test -c user.email=test@example.com commit -qm start";
    let mut shell = Command::new("sh");
    shell.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(&directory);
    assert!(shell.args(["-c", script]).status().unwrap().success());
    directory
}
