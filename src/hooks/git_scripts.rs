//! Adds and removes kova's block in git hook scripts. Existing hooks continue to run.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use super::{InstallReport, rewrite_file};
use crate::KovaError;
use crate::repo::Repo;

pub const HOOK_NAMES: [&str; 3] = ["pre-commit", "commit-msg", "pre-push"];
// Stored format: `uninstall` recognizes the two scripts that `install` creates by their exact text.
const EMPTY_SCRIPT: &str = "#!/bin/sh\n# Commands added here run before kova's.\n";
/// Replaces a hook in which the block cannot be inserted, and runs that hook's backup.
const FORWARDING_SCRIPT: &str = r#"#!/bin/sh
earlier="$(dirname "$0").before-kova/$(basename "$0")"
[ ! -x "$earlier" ] || exec "$earlier" "$@"
"#;
// Stored format: `install` and `uninstall` find an installed block by these exact lines.
const BEGIN_MARKER: &str = "# >>> kova: runs the rest of this file, then its own checks\n";
const END_MARKER: &str = "# <<< kova: `kova hook uninstall` removes this block\n";
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "ksh", "zsh"];

struct HooksDirectory {
    path: PathBuf,
    /// husky overwrites `core.hooksPath`, and runs the scripts in its parent with `sh -e`.
    is_husky: bool,
}

pub fn install_hooks(repo: &Repo) -> Result<InstallReport> {
    let (directory, location) = (HooksDirectory::from_repo(repo)?, repo.location());
    let is_private = directory.path.starts_with(&location.common_dir);
    let is_tracked = !is_private && directory.path.starts_with(&location.work_tree);
    let program = env::current_exe()?;
    // Graphical git clients often lack the shell's PATH, so the block falls back to an absolute
    // path. A tracked script omits it, because it is not valid on other machines.
    let quoted_path = shlex::try_quote(&program.to_string_lossy())?.into_owned();
    let fallback_path = (!is_tracked).then_some(quoted_path.as_str());
    let interpreter = if directory.is_husky { "sh -e " } else { "" };
    let mut report = InstallReport::default();
    for hook in HOOK_NAMES {
        directory.install_block(&ScriptBlock { hook, interpreter, fallback_path }, &mut report)?;
    }
    if is_tracked {
        report.notes.push("once these files are committed, everyone needs kova on PATH".to_owned());
    } else if !is_private {
        let note = "core.hooksPath may be shared; repositories without .kova are not affected";
        report.notes.push(note.to_owned());
    }
    Ok(report)
}

pub fn uninstall_hooks(repo: &Repo) -> Result<InstallReport> {
    let directory = HooksDirectory::from_repo(repo)?;
    let mut report = InstallReport::default();
    for hook in HOOK_NAMES {
        let path = directory.path.join(hook);
        let Ok(script) = fs::read_to_string(&path) else { continue };
        let format_error = || format!("cannot restore {}", path.display());
        let original = remove_block(&script);
        let backup_path = directory.get_backup_directory().join(hook);
        match original.as_str() {
            _ if original == script => continue,
            FORWARDING_SCRIPT if backup_path.symlink_metadata().is_ok() => {
                fs::rename(backup_path, &path).with_context(format_error)?;
            }
            EMPTY_SCRIPT | FORWARDING_SCRIPT => {
                fs::remove_file(&path).with_context(format_error)?
            }
            _ => rewrite_file(&path, &original, 0)?,
        }
        report.changed.push(path);
    }
    directory.remove_backup_directory();
    Ok(report)
}

impl HooksDirectory {
    fn from_repo(repo: &Repo) -> Result<Self> {
        let path: PathBuf = repo.find_hooks_directory()?.components().collect();
        if path.exists() && !path.is_dir() {
            let message = format!("core.hooksPath is not a directory: {}", path.display());
            return Err(KovaError::usage(message).hint("git config --unset core.hooksPath").into());
        }
        let is_husky =
            path.ends_with("_") && (path.join("h").is_file() || path.ends_with(".husky/_"));
        let path = path.ancestors().nth(is_husky.into()).unwrap_or(&path).to_owned();
        Ok(Self { path, is_husky })
    }

    fn install_block(&self, block: &ScriptBlock, report: &mut InstallReport) -> Result<()> {
        let path = self.path.join(block.hook);
        let (script, before) = match path.symlink_metadata() {
            Err(_) => (block.insert_into(EMPTY_SCRIPT), None),
            Ok(metadata) => {
                let is_executable = self.is_husky || metadata.permissions().mode() & 0o100 != 0;
                // A symlink's target may implement several hooks, or belong to another tool.
                let is_editable = metadata.is_file() && is_executable;
                let text = fs::read_to_string(&path).ok().filter(|_| is_editable);
                (text.as_deref().and_then(|text| block.insert_into(text)), text)
            }
        };
        let script = match script {
            Some(script) => script,
            None => {
                report.notes.push(self.back_up_hook(block.hook)?);
                block.insert_into(FORWARDING_SCRIPT).unwrap_or_default()
            }
        };
        if before.as_ref() != Some(&script) {
            rewrite_file(&path, &script, 0o777)?;
            report.changed.push(path);
        }
        Ok(())
    }

    /// Returns the sibling directory for moved hooks. It has symlinks to the other files in `path`,
    /// so that a moved hook has the same file name and its relative paths still resolve.
    fn get_backup_directory(&self) -> PathBuf {
        self.path.with_added_extension("before-kova")
    }

    fn back_up_hook(&self, hook: &str) -> Result<String> {
        let directory = self.get_backup_directory();
        let (path, backup_path) = (self.path.join(hook), directory.join(hook));
        if backup_path.symlink_metadata().is_ok() {
            let message = format!("both {} and {} exist", path.display(), backup_path.display());
            let hint = "delete the outdated one, and try again";
            return Err(KovaError::refused(message).hint(hint).into());
        }
        fs::create_dir_all(&directory)
            .and_then(|()| fs::rename(&path, &backup_path))
            .with_context(|| format!("cannot move {}", path.display()))?;
        for name in fs::read_dir(&self.path)?.flatten().map(|entry| entry.file_name()) {
            if HOOK_NAMES.iter().all(|hook| name != *hook) {
                // The backup of another hook may already have created the symlink.
                symlink(self.get_symlink_target(&name), directory.join(name)).ok();
            }
        }
        Ok(format!("moved the existing {hook} hook to {}; it still runs", backup_path.display()))
    }

    fn get_symlink_target(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new("..").join(self.path.file_name().unwrap_or_default()).join(name)
    }

    /// Removes only the symlinks that kova created, and then the directory if it is empty.
    fn remove_backup_directory(&self) {
        for entry in fs::read_dir(self.get_backup_directory()).into_iter().flatten().flatten() {
            let expected = self.get_symlink_target(entry.file_name());
            if fs::read_link(entry.path()).is_ok_and(|target| target == expected) {
                fs::remove_file(entry.path()).ok();
            }
        }
        fs::remove_dir(self.get_backup_directory()).ok();
    }
}

/// kova's block in a hook script.
///
/// The block comes first. It runs the original script in a child process, and then runs kova. The
/// script thus has the same name, arguments and stdin, its `exit` or `exec` cannot skip kova, and
/// kova checks any changes that a formatter in it has staged.
struct ScriptBlock<'a> {
    hook: &'a str,
    /// The command prefix that runs the script if it is not executable.
    interpreter: &'a str,
    /// The shell-quoted path of kova, used if it is not on `PATH`.
    fallback_path: Option<&'a str>,
}

impl ScriptBlock<'_> {
    /// Returns `None` if `script` is not a shell script.
    fn insert_into(&self, script: &str) -> Option<String> {
        let script = remove_block(script);
        if !script.starts_with("#!") {
            return (!script.contains('\0')).then(|| self.render_script() + &script);
        }
        let (shebang, body) = script.split_once('\n')?;
        let is_shell = shebang.split(['/', ' ']).any(|word| SHELLS.contains(&word));
        is_shell.then(|| format!("{shebang}\n{}{body}", self.render_script()))
    }

    fn render_script(&self) -> String {
        let Self { hook, interpreter, fallback_path } = self;
        let fallback = fallback_path.map(|path| format!(" || command -v {path}"));
        let fallback = fallback.unwrap_or_default();
        // The dot prevents command substitution from removing the final newline.
        let (read_stdin, pipe_stdin) = match *hook {
            "pre-push" => ("    refs=$(cat; echo .)\n", "printf %s \"${refs%.}\" | "),
            _ => ("", ""),
        };
        format!(
            r#"{BEGIN_MARKER}if [ "${{KOVA_HOOK-}}" != "$PWD:$0" ]; then
{read_stdin}    {pipe_stdin}KOVA_HOOK="$PWD:$0" {interpreter}"$0" "$@" || exit
    kova=$(command -v kova{fallback}) ||
        {{ echo "$0: kova is not on PATH: install it, or remove its block from this file" >&2; exit 1; }}
    {pipe_stdin}"$kova" hook run {hook} "$@"
    exit
fi
{END_MARKER}"#
        )
    }
}

fn remove_block(script: &str) -> String {
    if let Some((head, tail)) = script.split_once(BEGIN_MARKER)
        && let Some((_, tail)) = tail.split_once(END_MARKER)
    {
        return format!("{head}{tail}");
    }
    script.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scripts_match_released_text() {
        let block = r#"# >>> kova: runs the rest of this file, then its own checks
if [ "${KOVA_HOOK-}" != "$PWD:$0" ]; then
    refs=$(cat; echo .)
    printf %s "${refs%.}" | KOVA_HOOK="$PWD:$0" "$0" "$@" || exit
    kova=$(command -v kova || command -v /bin/kova) ||
        { echo "$0: kova is not on PATH: install it, or remove its block from this file" >&2; exit 1; }
    printf %s "${refs%.}" | "$kova" hook run pre-push "$@"
    exit
fi
# <<< kova: `kova hook uninstall` removes this block
"#;
        let empty = "# Commands added here run before kova's.\n";
        let forwarding = r#"earlier="$(dirname "$0").before-kova/$(basename "$0")"
[ ! -x "$earlier" ] || exec "$earlier" "$@"
"#;
        let pre_push =
            ScriptBlock { hook: "pre-push", interpreter: "", fallback_path: Some("/bin/kova") };
        for (script, body) in [(EMPTY_SCRIPT, empty), (FORWARDING_SCRIPT, forwarding)] {
            let installed = format!("#!/bin/sh\n{block}{body}");
            assert_eq!(remove_block(&installed), script);
            assert_eq!(pre_push.insert_into(script), Some(installed));
        }
    }
}
