//! Instruments Jest, Vitest, Mocha and `node:test` through a module that `NODE_OPTIONS` preloads.

use std::ffi::{OsStr, OsString};
use std::fs;

use anyhow::Result;

use super::{RunRequest, RunnerAdapter};
use crate::sandbox::Launch;

/// Transpilers and coverage tools ignore files under `node_modules`.
const SHIM_DIRECTORY: &str = "node_modules/kova";
const SHIMS: &[(&str, &str)] = &[
    ("preload.cjs", include_str!("preload.cjs")),
    ("shared.cjs", include_str!("shared.cjs")),
    ("scripts.cjs", include_str!("scripts.cjs")),
    ("jest.cjs", include_str!("jest.cjs")),
    ("jest_circus.cjs", include_str!("jest_circus.cjs")),
    ("mocha.cjs", include_str!("mocha.cjs")),
    ("node_test.cjs", include_str!("node_test.cjs")),
    ("vitest.cjs", include_str!("vitest.cjs")),
];

pub struct NodeAdapter;

impl RunnerAdapter for NodeAdapter {
    fn instrument(&self, request: &RunRequest, launch: &mut Launch) -> Result<()> {
        // With this variable, `node --test` runs nothing and exits with status 0.
        launch.variables.remove(OsStr::new("NODE_TEST_CONTEXT"));
        // The permission model would deny access to the preload, which is a fatal error.
        if launch.argv.iter().any(|argument| argument.contains("--permission")) {
            return Ok(());
        }
        let directory = request.directory.join(SHIM_DIRECTORY);
        fs::create_dir_all(&directory)?;
        SHIMS.iter().try_for_each(|(name, source)| fs::write(directory.join(name), source))?;

        // `NODE_OPTIONS` escapes quotes and backslashes as JSON does.
        let preload = serde_json::to_string(&directory.join("preload.cjs"))?;
        let mut options = OsString::from(format!("--require={preload}"));
        if let Some(original) = launch.variables.get(OsStr::new("NODE_OPTIONS")) {
            options.extend([OsStr::new(" "), original]);
        }
        launch.variables.insert("NODE_OPTIONS".into(), options);
        Ok(())
    }
}
