//! Recognizes a command line that starts a test runner and nothing else.

use std::path::Path;

/// Whether no other step can follow the runner, as it can in a script or a Makefile.
pub fn starts_only_runner(argv: &[String]) -> bool {
    let Some((program, arguments)) = argv.split_first() else { return false };
    let name = Path::new(program).file_name().unwrap_or_default().to_string_lossy();
    let words: Vec<_> = arguments.iter().take(2).map(String::as_str).collect();
    match (&*name, &words[..]) {
        ("pytest" | "jest" | "vitest" | "mocha", _)
        | ("cargo", ["test" | "nextest", ..])
        | ("go", ["test", ..])
        | ("node", ["--test", ..]) => true,
        ("npx", _) => starts_only_runner(arguments),
        ("uv" | "poetry", ["run", ..]) => starts_only_runner(&arguments[1..]),
        (name, ["-m", "pytest" | "unittest"]) => name.starts_with("python"),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrappers_are_not_runners() {
        let is_runner = |command: &str| starts_only_runner(&shlex::split(command).unwrap());
        for command in [".venv/bin/python3.15 -m pytest -q", "uv run pytest", "npx jest", "go test"]
        {
            assert!(is_runner(command), "{command}");
        }
        for command in
            ["make test", "npm test", "python -m tox", "sh -c 'pytest && b'", "cargo xtask", "npx"]
        {
            assert!(!is_runner(command), "{command}");
        }
    }
}
