//! Detects kova subcommands that only the user may run in an agent's shell command.

use crate::engine::DRAFT_VARIABLE;

const USER_ONLY_SUBCOMMANDS: [&str; 7] =
    ["advance", "back", "amend", "sign", "abort", "run", "init"];
/// Programs that can have a command as an argument without executing it.
const NON_EXECUTING_PROGRAMS: [&str; 6] = ["echo", "printf", "grep", "rg", "man", "git"];

/// The number of arguments after `kova` that are searched for the subcommand.
const MAX_SCANNED_ARGUMENTS: usize = 32;

/// Returns the first user-only command that `script` would run.
pub fn find_user_command(script: &str) -> Option<String> {
    let words = split_shell_words(script);
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    words.split(|word| *word == ";").find_map(find_in_command)
}

/// Splits `script` into words, and replaces each control operator with `;`.
pub fn split_shell_words(script: &str) -> Vec<String> {
    let mut text = script.replace("\\\n", " ").replace('\n', "\n;");
    for operator in [";", "&", "|", "(", ")", "`"] {
        text = text.replace(operator, " ; ");
    }
    // An unmatched quote, as in a here-document, must not hide the following commands.
    shlex::split(&text).unwrap_or_else(|| text.split_whitespace().map(str::to_owned).collect())
}

fn find_in_command(words: &[&str]) -> Option<String> {
    if NON_EXECUTING_PROGRAMS.contains(words.first()?) {
        return None;
    }
    words.iter().enumerate().find_map(|(index, &word)| {
        let arguments = &words[index + 1..];
        if word.strip_prefix(DRAFT_VARIABLE).is_some_and(|value| value.starts_with('=')) {
            Some(format!("{DRAFT_VARIABLE}=1 git push"))
        } else if word.rsplit('/').next() == Some("kova") {
            let arguments = &arguments[..arguments.len().min(MAX_SCANNED_ARGUMENTS)];
            let subcommand = find_user_subcommand(arguments)?;
            let has_help_flag = arguments.iter().any(|word| ["--help", "-h"].contains(word));
            (!has_help_flag).then(|| format!("kova {subcommand}"))
        } else if ["-c", "-lc", "-ec", "eval"].contains(&word) {
            find_user_command(arguments.first()?)
        } else {
            None
        }
    })
}

fn find_user_subcommand<'a>(arguments: &[&'a str]) -> Option<&'a str> {
    match arguments {
        ["-C", _, rest @ ..] => find_user_subcommand(rest),
        [option, rest @ ..] if option.starts_with('-') => find_user_subcommand(rest),
        ["hook", rest @ ..] => rest.contains(&"uninstall").then_some("hook uninstall"),
        ["doctor", rest @ ..] => rest.contains(&"--repair").then_some("doctor --repair"),
        [first, ..] => USER_ONLY_SUBCOMMANDS.contains(first).then_some(first),
        [] => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scanner_finds_user_command_in_any_shell_form() {
        for script in [
            "kova advance --check",
            "cd sub&&/usr/bin/kova -C .. --json advance",
            "make test # all\nkova advance",
            "timeout 60 env A=1 kova advance|tail",
            "bash -lc 'kova check; kova advance'",
            "echo $(kova advance)",
            "cat <<EOF >a\nit's\nEOF\nkova advance",
            "kova \\\n  advance",
        ] {
            assert_eq!(find_user_command(script).as_deref(), Some("kova advance"), "{script}");
        }
    }

    #[test]
    fn scanner_ignores_mentions_and_other_subcommands() {
        for script in [
            "kova check advance",
            "kova advance --help",
            "git commit -m 'fix it; kova advance works'",
            "grep -rn kova advance",
            "kova status && echo next: kova advance",
            "kova doctor",
            "",
        ] {
            assert_eq!(find_user_command(script), None, "{script}");
        }
    }
}
