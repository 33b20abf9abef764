//! Generates `man/` and `completions/`, and fails if the committed files are out of date.
//! `KOVA_REGENERATE=1 cargo test --bin kova generated` rewrites them.

mod markdown;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{env, fs};

use clap::{Command, CommandFactory, Parser, ValueEnum};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use super::Cli;
use super::completions::Shell;

const PROJECT_ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SOURCE: &str = concat!("kova ", env!("CARGO_PKG_VERSION"));
const MANUAL: &str = "kova manual";

#[test]
fn generated_files_are_current() {
    let expected = generate_files();
    let committed = read_committed_files();
    let mut stale: BTreeSet<_> = expected.keys().chain(committed.keys()).collect();
    stale.retain(|path| expected.get(*path) != committed.get(*path));
    assert!(
        stale.is_empty() || env::var_os("KOVA_REGENERATE").is_some(),
        "{stale:?} are out of date: run `KOVA_REGENERATE=1 cargo test --bin kova generated`"
    );
    for path in stale {
        let file = Path::new(PROJECT_ROOT).join(path);
        match expected.get(path) {
            Some(text) => fs::write(file, text).unwrap(),
            None => fs::remove_file(file).unwrap(),
        }
    }
}

#[test]
fn subcommand_examples_parse() {
    for command in list_commands() {
        let name = command.get_bin_name().unwrap_or("kova");
        let examples = list_examples(&command);
        let calls: Vec<_> =
            examples.iter().filter_map(|line| extract_kova_arguments(line)).collect();
        assert!(!calls.is_empty(), "`{name}` has no example in its after_long_help");
        for call in calls {
            Cli::try_parse_from(&call).unwrap_or_else(|error| panic!("{call:?}: {error}"));
        }
    }
}

/// Returns the arguments of the kova command in a shell command line.
fn extract_kova_arguments(line: &str) -> Option<Vec<String>> {
    let words = shlex::split(line)?.into_iter().skip_while(|word| word != "kova");
    let call: Vec<_> = words.take_while(|word| !word.starts_with(['|', '<', '>', '&'])).collect();
    (!call.is_empty()).then_some(call)
}

fn read_committed_files() -> BTreeMap<String, String> {
    let read_directory = |directory: &'static str| {
        fs::read_dir(Path::new(PROJECT_ROOT).join(directory)).unwrap().map(move |entry| {
            let entry = entry.unwrap();
            let path = format!("{directory}/{}", entry.file_name().display());
            (path, fs::read_to_string(entry.path()).unwrap())
        })
    };
    ["man", "completions"].into_iter().flat_map(read_directory).collect()
}

fn generate_files() -> BTreeMap<String, String> {
    let mut files: BTreeMap<_, _> = list_commands().iter().map(render_man_page).collect();
    let mut config = Roff::new();
    config.control("TH", ["KOVA-CONFIG", "5", "\"\"", SOURCE, MANUAL]);
    config.control("SH", ["NAME"]).text([roman("kova-config - project and user settings")]);
    config.control("SH", ["DESCRIPTION"]);
    markdown::render_markdown(include_str!("../../../docs/config.md"), &mut config);
    render_see_also(&mut config, "kova(1), kova-init(1), kova-amend(1)");
    files.insert("man/kova-config.5".to_owned(), config.render());
    for shell in Shell::value_variants() {
        let name = match shell {
            Shell::Bash => "kova.bash",
            Shell::Zsh => "_kova",
            Shell::Fish => "kova.fish",
        };
        files.insert(format!("completions/{name}"), shell.render_script().unwrap());
    }
    files
}

/// Returns the root command and every visible subcommand, at any depth.
fn list_commands() -> Vec<Command> {
    fn flatten_subcommands(command: &Command) -> Vec<Command> {
        let visible = command.get_subcommands().filter(|command| !command.is_hide_set());
        let descendants =
            visible.flat_map(|child| flatten_subcommands(&inherit_examples(child, command)));
        [command.clone()].into_iter().chain(descendants).collect()
    }
    let mut kova = Cli::command().disable_help_subcommand(true);
    kova.build();
    flatten_subcommands(&kova)
}

/// A subcommand without examples inherits the parent's examples that invoke it.
fn inherit_examples(command: &Command, parent: &Command) -> Command {
    if !list_examples(command).is_empty() {
        return command.clone();
    }
    let name = command.get_bin_name().unwrap_or_default();
    let lines: Vec<_> =
        list_examples(parent).into_iter().filter(|line| line.contains(name)).collect();
    command.clone().after_long_help(format!("Examples:\n  {}", lines.join("\n  ")))
}

fn render_man_page(command: &Command) -> (String, String) {
    let name = command.get_display_name().unwrap_or(command.get_name());
    let man = Man::new(command.clone()).title(name.to_uppercase()).date("\"\"");
    let man = man.source(SOURCE).manual(MANUAL);
    let mut text = Vec::new();
    man.render_title(&mut text).unwrap();
    man.render_name_section(&mut text).unwrap();
    let usage = command.clone().render_usage().to_string();
    let mut synopsis = Roff::new();
    synopsis.control("SH", ["SYNOPSIS"]).text([roman(usage.trim_start_matches("Usage: "))]);
    synopsis.to_writer(&mut text).unwrap();
    man.render_description_section(&mut text).unwrap();
    man.render_options_section(&mut text).unwrap();
    if command.has_subcommands() {
        man.render_subcommands_section(&mut text).unwrap();
    }
    let mut footer = Roff::new();
    for (heading, lines) in parse_help_sections(command) {
        footer.control("SH", [heading.to_uppercase().as_str()]);
        markdown::render_verbatim(&lines.join("\n"), &mut footer);
    }
    let related = if name == "kova" { "kova-config(5)" } else { "kova(1), kova-config(5)" };
    render_see_also(&mut footer, related);
    footer.to_writer(&mut text).unwrap();
    (format!("man/{}", man.get_filename()), deduplicate_preamble(&String::from_utf8(text).unwrap()))
}

/// Removes the repeated roff preamble that each separately rendered section starts with.
fn deduplicate_preamble(page: &str) -> String {
    let preamble = Roff::new().render();
    format!("{preamble}{}", page.replace(&preamble, ""))
}

fn render_see_also(page: &mut Roff, pages: &str) {
    page.control("SH", ["SEE ALSO"]).text([roman(pages)]);
}

/// Splits the text at the end of `--help` into headings, such as `Examples:`, and their lines.
fn parse_help_sections(command: &Command) -> Vec<(String, Vec<String>)> {
    let help = command.get_after_long_help().or(command.get_after_help());
    let mut sections: Vec<(String, Vec<String>)> = Vec::new();
    for line in help.map(ToString::to_string).unwrap_or_default().lines() {
        let text = line.strip_prefix("  ").unwrap_or(line).to_owned();
        match (line.strip_suffix(':').filter(|_| !line.starts_with(' ')), sections.last_mut()) {
            (Some(heading), _) => sections.push((heading.to_owned(), Vec::new())),
            (None, Some((_, lines))) => lines.push(text),
            (None, None) => sections.push(("Notes".to_owned(), vec![text])),
        }
    }
    sections
}

fn list_examples(command: &Command) -> Vec<String> {
    let sections = parse_help_sections(command).into_iter();
    sections.filter(|(heading, _)| heading == "Examples").flat_map(|(_, lines)| lines).collect()
}
