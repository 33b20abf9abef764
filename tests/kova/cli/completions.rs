//! Shell completion in bash, zsh and fish, and man page rendering.

use std::fs;
use std::path::Path;

use crate::common::{CommandOutput, KOVA_BINARY, TestProject, shell_project};

const REPOSITORY_ROOT: &str = env!("CARGO_MANIFEST_DIR");

const BASH_SCRIPT: &str = r#"
source <(kova completions bash)
read -ra COMP_WORDS <<< "$1"
[[ $1 == *' ' ]] && COMP_WORDS+=('')
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
function=$(complete -p kova | sed 's/.*-F \([^ ]*\).*/\1/')
$function kova "${COMP_WORDS[-1]}"
printf '%s\n' "${COMPREPLY[@]}"
"#;

/// Presses Tab, once, in an interactive zsh that finds the committed script in `fpath`.
const ZSH_SCRIPT: &str = r#"
zmodload zsh/zpty
zpty shell zsh -fi
zpty -w shell "fpath=(${(q)2}/completions \$fpath); autoload compinit; compinit -uD; print SET''UP"
zpty -r shell ignored '*SETUP*'
zpty -w shell "$1"$'\t\C-aprint -r SEEN; print -r -- \C-e; print OV""ER'
zpty -r shell screen '*OVER*'
print -r -- "${screen##*SEEN}"
zpty -d shell
"#;

const FISH_SCRIPT: &str = "kova completions fish | source; complete --do-complete $argv[1]";

fn assert_shell_completions(program: &str, script: &[&str]) {
    let project = TestProject::create_shell_project()
        .prepend_to_path(Path::new(KOVA_BINARY).parent().unwrap());
    project.append(shell_project::CONFIG_PATH, "[gates.plan-fits]\nphase = 'verification'\n");
    project.write("research/plans/halve.md", shell_project::PLAN);
    project.write("part/.kova/config.toml", "[checks.lint]\nrun = 'true'\n");
    for (input, expected, unexpected) in [
        ("kova adv", "advance", "abort"),
        ("kova check --fr", "--fresh", "--json"),
        ("kova check bu", "build", "plan-fits"),
        ("kova -C part check li", "lint", "build"),
        ("kova sign pl", "plan-fits", "build"),
        ("kova research x --plan research/plans/", "research/plans/halve.md", "README"),
    ] {
        let mut command = project.build_command(program);
        command.env("TERM", "dumb").args(script).args([input, REPOSITORY_ROOT]);
        CommandOutput::from_command(&mut command)
            .assert_success()
            .assert_output_contains(expected)
            .assert_output_excludes(unexpected);
    }
}

#[test]
#[ignore = "needs bash 4"]
fn bash_completes_arguments() {
    assert_shell_completions("bash", &["-c", BASH_SCRIPT, "bash"]);
}

#[test]
#[ignore = "needs bash 4"]
fn bash_quotes_special_file_names_without_expansion() {
    let project = TestProject::create_shell_project()
        .prepend_to_path(Path::new(KOVA_BINARY).parent().unwrap());
    project.write("a $(b).md", "").write("[i].md", "").write("i.md", "");
    let script = format!("compopt() {{ echo \"$@\"; }}{}", BASH_SCRIPT);
    let complete_input = |input| {
        CommandOutput::from_command(
            project.build_command("bash").args(["-c", &script, "bash", input]),
        )
        .assert_success()
    };
    complete_input("kova gate --file a")
        .assert_output_contains("a $(b).md")
        .assert_output_contains("-o filenames");
    complete_input("kova gate --file \\[")
        .assert_output_contains("[i].md")
        .assert_output_contains("-o filenames");
    complete_input("kova gate --file i")
        .assert_output_contains("i.md")
        .assert_output_excludes("-o filenames");
}

#[test]
#[ignore = "needs zsh"]
fn zsh_completes_arguments() {
    assert_shell_completions("zsh", &["-fc", ZSH_SCRIPT, "zsh"]);
}

#[test]
#[ignore = "needs fish"]
fn fish_completes_arguments() {
    assert_shell_completions("fish", &["--no-config", "-c", FISH_SCRIPT]);
}

fn request_completions(project: &TestProject, arguments: &str) -> CommandOutput {
    CommandOutput::from_command(
        project.build_kova_command(&format!("-- kova {arguments}")).env("KOVA_COMPLETE", "fish"),
    )
    .assert_success()
}

#[test]
fn completion_offers_plans_for_empty_argument() {
    let project = TestProject::create_shell_project();
    project.write("research/plans/halve.md", shell_project::PLAN);
    request_completions(&project, "research x --plan ''")
        .assert_output_contains("research/plans/halve.md")
        .assert_output_contains("README.md");
}

#[test]
fn completion_suppresses_config_errors_and_control_characters() {
    let project = TestProject::create_shell_project();
    project.write(shell_project::CONFIG_PATH, r#"checks.x.run = "echo '\u001b]0;title\u0007'""#);
    request_completions(&project, "check ''")
        .assert_output_contains("x\techo")
        .assert_output_excludes("\x1b")
        .assert_output_excludes("\x07");
    project.write(shell_project::CONFIG_PATH, "[checks");
    assert_eq!(request_completions(&project, "check ''").stderr, "");
}

#[test]
#[ignore = "needs man"]
fn man_pages_render_without_warnings() {
    let project = TestProject::create_empty();
    for entry in fs::read_dir(Path::new(REPOSITORY_ROOT).join("man")).unwrap() {
        let mut man = project.build_command("man");
        let output = CommandOutput::from_command(
            man.args(["--warnings", "--local-file"]).arg(entry.unwrap().path()),
        );
        assert_eq!(output.assert_success().assert_output_contains("SEE ALSO").stderr, "");
    }
}
