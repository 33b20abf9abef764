//! Adds and removes kova's hooks in an agent's settings file, preserving all other text.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use jsonc_parser::cst::{CstNode, CstObject, CstRootNode};
use jsonc_parser::{ParseOptions, json};

use super::{InstallReport, rewrite_file};
use crate::KovaError;
use crate::agents::{AGENTS, Agent, HookSettings};
use crate::config::UserConfig;

/// Event names and timeouts in seconds. `Stop` needs longer because it runs the checks.
const HOOK_EVENTS: [(&str, u32); 3] = [("SessionStart", 30), ("PreToolUse", 30), ("Stop", 1800)];

/// Whether an edit to `file` could disable the hooks or weaken the sandbox.
pub fn is_protected_file(file: &Path) -> bool {
    let mut settings = AGENTS.iter().filter_map(|agent| agent.get_hook_settings());
    settings.any(|HookSettings { path, override_paths, .. }| {
        file.ends_with(path) || override_paths.iter().any(|path| file.ends_with(path))
    }) || UserConfig::get_path().is_some_and(|path| path == file)
}

/// Stored format: `install` and `uninstall` find kova's handlers by this exact command.
fn format_hook_command(agent: &dyn Agent) -> String {
    format!("kova hook run {}", agent.name())
}

/// Returns kova's handlers in one matcher's `group`.
fn find_handlers(agent: &dyn Agent, group: &CstNode) -> Vec<CstNode> {
    let handlers = group.as_object().and_then(|group| group.array_value("hooks"));
    let is_kova_handler = |handler: &CstNode| {
        let handler = handler.to_serde_value().unwrap_or_default();
        handler["command"].as_str().is_some_and(|text| text.ends_with(&format_hook_command(agent)))
    };
    handlers.iter().flat_map(|array| array.elements()).filter(is_kova_handler).collect()
}

fn require_hook_settings(agent: &dyn Agent) -> Result<HookSettings> {
    agent.get_hook_settings().with_context(|| format!("kova has no hooks for {}", agent.name()))
}

pub fn install_hooks(agent: &dyn Agent, root: &Path) -> Result<InstallReport> {
    let HookSettings { path, tool_matcher, activation_note, .. } = require_hook_settings(agent)?;
    let mut report = edit_settings(&root.join(path), |settings| {
        let hooks = settings.object_value_or_create("hooks").context("`hooks` is not an object")?;
        for (event, timeout) in HOOK_EVENTS {
            let groups = hooks.array_value_or_create(event);
            let groups = groups.with_context(|| format!("`hooks.{event}` is not an array"))?;
            if groups.elements().iter().all(|group| find_handlers(agent, group).is_empty()) {
                let command = format_hook_command(agent);
                let handlers =
                    json!([{ "type": "command", "command": command, "timeout": timeout }]);
                groups.append(match event {
                    "PreToolUse" => json!({ "matcher": tool_matcher, "hooks": handlers }),
                    _ => json!({ "hooks": handlers }),
                });
            }
        }
        Ok(())
    })?;
    if which::which("kova").is_err() {
        report.notes.push("kova is not on PATH, and the hooks do nothing until it is".to_owned());
    }
    report.notes.push(activation_note.to_owned());
    Ok(report)
}

pub fn uninstall_hooks(agent: &dyn Agent, root: &Path) -> Result<InstallReport> {
    edit_settings(&root.join(require_hook_settings(agent)?.path), |settings| {
        let Some(hooks) = settings.object_value("hooks") else { return Ok(()) };
        let mut is_emptied = false;
        for event in hooks.properties() {
            let Some(groups) = event.array_value() else { continue };
            let had_groups = !groups.elements().is_empty();
            for group in groups.elements() {
                let handlers = find_handlers(agent, &group);
                let array = handlers.first().and_then(CstNode::parent);
                match array.map(|array| array.children_exclude_trivia_and_tokens().len()) {
                    Some(count) if count == handlers.len() => group.remove(),
                    _ => handlers.into_iter().for_each(CstNode::remove),
                }
            }
            if had_groups && groups.elements().is_empty() {
                event.remove();
                is_emptied = hooks.properties().is_empty();
            }
        }
        if let Some(hooks) = settings.get("hooks").filter(|_| is_emptied) {
            hooks.remove();
        }
        Ok(())
    })
}

/// Applies `edit` to the JSON object at `path`, and removes the file if the object becomes empty.
fn edit_settings(path: &Path, edit: impl Fn(&CstObject) -> Result<()>) -> Result<InstallReport> {
    let create_error = || {
        KovaError::usage(format!("cannot edit {}", path.display()))
            .hint("nothing was changed; fix the file, and try again")
    };
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        result => result.with_context(create_error)?,
    };
    let json = text.trim_start_matches('\u{feff}');
    let root = CstRootNode::parse(json, &ParseOptions::default()).with_context(create_error)?;
    let settings = root.object_value_or_create().context("it is not a JSON object");
    let settings = settings.with_context(create_error)?;
    let before = root.to_string();
    edit(&settings).with_context(create_error)?;
    let after = root.to_string();
    if after == before {
        return Ok(InstallReport::default());
    }
    if after.split_whitespace().collect::<String>() == "{}" && !path.is_symlink() {
        fs::remove_file(path).with_context(create_error)?;
        // This fails if the directory is not empty.
        fs::remove_dir(path.with_file_name("")).ok();
    } else {
        rewrite_file(path, &format!("{}{after}", &text[..text.len() - json.len()]), 0o666)?;
    }
    Ok(InstallReport { changed: vec![path.to_owned()], notes: Vec::new() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agents::find_agent;

    #[test]
    fn hook_commands_match_released_text() {
        let commands =
            ["claude", "codex"].map(|name| format_hook_command(find_agent(name).unwrap()));
        assert_eq!(commands, ["kova hook run claude", "kova hook run codex"]);
    }
}
