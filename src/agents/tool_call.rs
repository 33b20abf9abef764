//! Parses an agent's tool call into the files that it edits and the command that it runs.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::Limit;

const PATCH_BEGIN: &str = "*** Begin Patch";
const PATCH_END: &str = "*** End Patch";
/// Limits the cost of computing an edit's result, since each `replace_all` can double the text.
const MAX_COPIED_BYTES: usize = 64 << 20;

pub struct ToolEffects {
    pub edits: Vec<FileEdit>,
    pub command: Option<String>,
}

pub struct FileEdit {
    pub path: String,
    /// The complete new text, if the tool call contains it.
    content: Option<String>,
    replacements: Vec<Replacement>,
}

#[derive(Default, Deserialize)]
struct Replacement {
    old_string: String,
    new_string: String,
    #[serde(default)]
    replace_all: bool,
}

pub fn parse_tool_call(tool: Option<&str>, input: &Value) -> Result<ToolEffects> {
    let get_string = |key: &str| input[key].as_str().map(str::to_owned);
    let create_edit = |key, content, replacements| -> Result<_> {
        let path = get_string(key).with_context(|| format!("tool_input.{key} is not a string"))?;
        ensure!(!path.is_empty(), "tool_input.{key} is empty");
        Ok(vec![FileEdit { path, content, replacements }])
    };
    let mut script = None;
    let edits = match tool.context("tool_name is missing")? {
        "Write" => create_edit("file_path", get_string("content"), Vec::new())?,
        "Edit" => create_edit("file_path", None, Vec::from_iter(Replacement::deserialize(input)))?,
        "MultiEdit" => {
            create_edit("file_path", None, Vec::deserialize(&input["edits"]).unwrap_or_default())?
        }
        "NotebookEdit" => create_edit("notebook_path", None, Vec::new())?,
        "apply_patch" => {
            let edits = parse_patch(&parse_command(input)?);
            ensure!(!edits.is_empty(), "the patch names no file");
            edits
        }
        "Bash" => {
            let command = parse_command(input)?;
            let patch =
                command.split_once(PATCH_BEGIN).filter(|(head, _)| head.contains("apply_patch"));
            let edits = patch.map(|(_, patch)| parse_patch(patch));
            script = Some(if edits.is_some() { strip_patches(&command) } else { command });
            edits.unwrap_or_default()
        }
        _ => Vec::new(),
    };
    edits.iter().try_for_each(|edit| Limit::PATH.check_size(&edit.path))?;
    Ok(ToolEffects { edits, command: script })
}

/// Reads `input.command`, which is a command line or an array of arguments.
fn parse_command(input: &Value) -> Result<String> {
    match Vec::<String>::deserialize(&input["command"]) {
        Ok(argv) if argv.iter().any(|word| word.contains(PATCH_BEGIN)) => Ok(argv.join("\n")),
        Ok(argv) => Ok(shlex::try_join(argv.iter().map(String::as_str))?),
        _ => String::deserialize(&input["command"]).context("tool_input.command is not a string"),
    }
}

/// Removes the patch bodies from `script`, because they are data and are not executed.
fn strip_patches(script: &str) -> String {
    let mut chunks = script.split(PATCH_BEGIN);
    let head = chunks.next();
    let tails = chunks.filter_map(|chunk| Some(chunk.split_once(PATCH_END)?.1));
    head.into_iter().chain(tails).collect()
}

/// Parses a patch in Codex's format. Each hunk becomes a replacement.
fn parse_patch(patch: &str) -> Vec<FileEdit> {
    let mut edits: Vec<FileEdit> = Vec::new();
    for line in patch.lines() {
        let header = line.trim().strip_prefix("*** ").and_then(|text| text.split_once(": "));
        if let Some((action, path)) = header
            && matches!(action, "Add File" | "Delete File" | "Update File" | "Move to")
        {
            let content = ["Add File", "Delete File"].contains(&action).then(String::new);
            let replacements = Vec::from_iter((action == "Update File").then(Replacement::default));
            edits.push(FileEdit { path: path.trim().to_owned(), content, replacements });
        } else if let Some(edit) = edits.last_mut() {
            edit.add_patch_line(line);
        }
    }
    edits
}

impl FileEdit {
    fn add_patch_line(&mut self, line: &str) {
        let (sign, text) = line.split_at_checked(1).unwrap_or((" ", ""));
        let text = format!("{text}\n");
        match (sign, &mut self.content, self.replacements.last_mut()) {
            ("+", Some(content), _) => *content += &text,
            ("+", _, Some(hunk)) => hunk.new_string += &text,
            ("-", _, Some(hunk)) => hunk.old_string += &text,
            (" ", _, Some(hunk)) => {
                hunk.old_string += &text;
                hunk.new_string += &text;
            }
            ("@", _, Some(_)) => self.replacements.push(Replacement::default()),
            _ => {}
        }
    }

    /// Returns the absolute path, with symlinks and `..` resolved. The file need not exist.
    pub fn resolve_path(&self, directory: &Path) -> PathBuf {
        let path = std::path::absolute(directory.join(&self.path)).unwrap_or_default();
        path.components().fold(PathBuf::new(), |mut file, component| {
            match component {
                Component::ParentDir => _ = file.pop(),
                _ => file.push(component),
            }
            fs::canonicalize(&file).unwrap_or(file)
        })
    }

    /// Returns the edited text, or `None` if it cannot be determined.
    pub fn apply_to_text(&self, before: &str) -> Option<String> {
        if self.replacements.is_empty() {
            return self.content.clone();
        }
        let mut copied_bytes = 0;
        self.replacements.iter().try_fold(before.replace("\r\n", "\n"), |text, replacement| {
            let Replacement { old_string: old, new_string: new, replace_all } = replacement;
            let count = if old.is_empty() { 1 } else { text.matches(old.as_str()).count() };
            copied_bytes =
                count.saturating_mul(new.len()).saturating_add(copied_bytes + text.len());
            match count {
                _ if copied_bytes > MAX_COPIED_BYTES => None,
                _ if old.is_empty() => Some(text + new),
                1 => Some(text.replacen(old, new, 1)),
                _ => replace_all.then(|| text.replace(old, new)),
            }
        })
    }
}
