//! Toolchain caches are usable, and leak no writes to the user's caches or to other commands.

use std::path::Path;
use std::{env, fs};

use super::{create_project, list_confining_modes};
use crate::common::TestProject;

const MANIFEST_TEMPLATE: &str =
    "[package]\nname = 'NAME'\nedition = '2021'\n[lib]\npath = 'lib.rs'\n";

#[test]
fn fetched_dependencies_are_available_offline() {
    let dependency = TestProject::create_empty();
    dependency
        .write("Cargo.toml", MANIFEST_TEMPLATE.replace("NAME", "dep"))
        .write("lib.rs", "")
        .commit_all();
    let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
    let path = format!("{toolchain}:{}", env::var("PATH").unwrap());
    for has_cargo_home in [true, false] {
        for project in list_confining_modes().map(create_project) {
            // A directory under /tmp is visible in the sandbox only if a variable names it.
            let project = project.env("PATH", &path).env("DEPENDENCY", &dependency.root);
            if has_cargo_home {
                project.write_in_home(".cargo/registry/CACHEDIR.TAG", "");
            }
            let source = format!("dep.git = 'file://{}'", dependency.root.display());
            let manifest =
                format!("{}[dependencies]\n{source}", MANIFEST_TEMPLATE.replace("NAME", "app"));
            project.write("Cargo.toml", manifest).write("lib.rs", "");
            project
                .check_script("cargo tree")
                .assert_exit_code(1)
                .assert_output_contains("kova check fetch");
            project.set_script("cargo fetch", "network = true").run_kova("check").assert_success();
            project.check_script("cargo tree | grep 'dep v'").assert_success();
            assert!(!project.home.join(".cargo/git").exists());
        }
    }
}

#[test]
fn check_cannot_modify_cargo_config_or_user_cache() {
    const CD_TO_CARGO_HOME: &str = "cd \"${CARGO_HOME:-$HOME/.cargo}\"";
    for project in list_confining_modes().map(create_project) {
        project.write_in_home(".cargo/config.toml", "# own\n");
        project.write_in_home(".cargo/registry/src/lib.rs", "// own\n");
        for settings in ["", "network = true"] {
            let files = "config.toml config ~/.cargo/registry/src/lib.rs ~/.cache/tool";
            let script = format!(
                "{CD_TO_CARGO_HOME}; for it in {files}; do echo added >> $it || true; done"
            );
            project.set_script(&script, settings).run_kova("check").assert_success();
            let verify_script =
                format!("{CD_TO_CARGO_HOME}; grep own config.toml; ! cat config* | grep added");
            project.set_script(&verify_script, settings).run_kova("check").assert_success();
        }
        let content = fs::read_to_string(project.home.join(".cargo/registry/src/lib.rs")).unwrap();
        assert!(content == "// own\n" && !project.home.join(".cache/tool").exists());
    }
}

#[test]
fn build_cache_is_per_project_and_removed_with_project() {
    for mode in list_confining_modes() {
        let (first, second) = (create_project(mode), create_project(mode));
        let first = first.env("XDG_CACHE_HOME", second.home.join(".cache"));
        first.check_script("mkdir -p $GOCACHE; touch $GOCACHE/entry").assert_success();
        first.check_script("[ -e $GOCACHE/entry ]").assert_success();
        drop(first);
        second.check_script("[ ! -e $GOCACHE/entry ]").assert_success();
        assert_eq!(fs::read_dir(second.home.join(".cache/kova/sandbox")).unwrap().count(), 1);
    }
}
