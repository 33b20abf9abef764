//! Scripts on `PATH` that add the shims to a `PYTHONPATH` that the command has replaced.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;

use super::prepend_search_path;
use crate::sandbox::Launch;

const PROGRAMS: [&str; 5] = ["pytest", "python", "python3", "coverage", "uv"];
const MAKEFILES: [&str; 3] = ["GNUmakefile", "makefile", "Makefile"];
/// A command that resolves a program's path may store it, or pass the file to Python. macOS removes
/// `DYLD_` variables when it starts a shell script.
const INCOMPATIBLE_PATTERNS: [&str; 6] =
    ["(which ", "`which ", "shell which ", "command -v ", "cmake", "DYLD_"];

/// Returns the command, followed by the Makefile and the shell scripts that it names.
pub fn read_command_text(launch: &Launch) -> String {
    let command = launch.argv.join(" ");
    let read_file = |path: &str| fs::read_to_string(launch.source_root.join(path)).ok();
    let files = command.split_whitespace().filter_map(|word| match word {
        "make" => MAKEFILES.into_iter().find_map(read_file),
        _ => word.ends_with(".sh").then(|| read_file(word)).flatten(),
    });
    files.fold(command.clone(), |text, content| text + "\n" + &content)
}

/// Installs the launchers if `command_text` mentions `PYTHONPATH` and cannot be affected by them.
pub fn install_launchers(
    shim_directory: &Path,
    command_text: &str,
    launch: &mut Launch,
) -> Result<()> {
    let is_needed = command_text.contains("PYTHONPATH")
        && !INCOMPATIBLE_PATTERNS.iter().any(|pattern| command_text.contains(pattern));
    let Some(search_path) = launch.variables.get_mut(OsStr::new("PATH")).filter(|_| is_needed)
    else {
        return Ok(());
    };
    let directory = shim_directory.join("bin");
    fs::create_dir(&directory)?;
    for name in PROGRAMS {
        if which::which_in(name, Some(&*search_path), &launch.source_root).is_ok() {
            fs::write(directory.join(name), include_str!("launcher.sh"))?;
            fs::set_permissions(directory.join(name), Permissions::from_mode(0o755))?;
        }
    }
    prepend_search_path(search_path, &directory);
    Ok(())
}
