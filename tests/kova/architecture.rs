//! Enforces the import rules of `docs/architecture.md`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use walkdir::WalkDir;

const SOURCE_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");

/// A module, as the components of its path.
type Module = Vec<String>;

static PATH: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\b(?<prefix>(?:crate|super)(?:::\w+)*)(?:::\{(?<list>[^;]*)\};)?").unwrap()
});

/// Each library module's code, without comments and unit tests.
fn read_modules() -> BTreeMap<Module, String> {
    let mut modules = BTreeMap::new();
    for entry in WalkDir::new(SOURCE_DIRECTORY).into_iter().map(Result::unwrap) {
        let path = entry.path().strip_prefix(SOURCE_DIRECTORY).unwrap().to_str().unwrap();
        let path = path.strip_suffix(".rs").filter(|path| !path.ends_with("/tests"));
        let Some(path) = path else { continue };
        let module = path.split('/').filter(|name| !["mod", "lib"].contains(name));
        let text = fs::read_to_string(entry.path()).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests").next().unwrap().lines();
        let code: Vec<_> = code.filter(|line| !line.trim_start().starts_with("//")).collect();
        modules.insert(module.map(str::to_owned).collect(), code.join("\n"));
    }
    modules
}

/// The modules that `module` refers to, with one level of re-exports resolved.
fn list_imports(modules: &BTreeMap<Module, String>, module: &Module) -> BTreeSet<Module> {
    let mut imports = BTreeSet::new();
    for captures in PATH.captures_iter(&modules[module]) {
        for item in captures.name("list").map_or("", |list| list.as_str()).split(',') {
            let mut target = module.clone();
            for name in captures["prefix"].split("::").chain(item.trim().split("::")) {
                match name {
                    "crate" => target.clear(),
                    "super" => drop(target.pop()),
                    name => match find_child(modules, &target, name) {
                        Some(child) => target.push(child),
                        None => break,
                    },
                }
            }
            imports.insert(target);
        }
    }
    imports
}

/// The child of `parent` that is named `name`, or from which `parent` imports `name`.
fn find_child(modules: &BTreeMap<Module, String>, parent: &Module, name: &str) -> Option<String> {
    let exporter = modules[parent].split(';').find_map(|statement| {
        let (child, items) = statement.split_once("use ")?.1.split_once("::")?;
        let mut items = items.split(|c: char| !c.is_alphanumeric() && c != '_');
        items.any(|item| !item.is_empty() && item == name).then_some(child)
    });
    let mut candidates = [name].into_iter().chain(exporter).map(str::to_owned);
    candidates
        .find(|child| modules.contains_key(&[&parent[..], std::slice::from_ref(child)].concat()))
}

#[test]
fn sibling_modules_have_no_import_cycle() {
    let modules = read_modules();
    // Each import becomes an edge between the ancestors of its two modules that are siblings.
    let mut edges = BTreeSet::new();
    for module in modules.keys() {
        for import in list_imports(&modules, module) {
            if let Some(depth) = module.iter().zip(&import).position(|(left, right)| left != right)
            {
                edges.insert((module[..=depth].join("::"), import[..=depth].join("::")));
            }
        }
    }
    assert!(edges.contains(&("checks::evaluator".into(), "checks::inputs".into())), "{edges:#?}");
    // Only the edges of a cycle always have both a predecessor and a successor.
    for _ in 0..modules.len() {
        let (sources, targets): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
        edges.retain(|(from, to)| targets.contains(from) && sources.contains(to));
    }
    assert!(edges.is_empty(), "import cycle: {edges:?}");
}

#[test]
fn directories_import_only_lower_rows_of_architecture_table() {
    let document = Path::new(SOURCE_DIRECTORY).with_file_name("docs/architecture.md");
    let document = fs::read_to_string(document).unwrap();
    let rows = document.lines().filter_map(|line| line.strip_prefix("| `")?.split('|').next());
    let rows: Vec<Vec<_>> = rows.map(|cell| cell.split(['`', '/', '.']).collect()).collect();
    let find_row = |module: &Module| {
        let name = module[0].as_str();
        let row = rows.iter().position(|names| names.contains(&name));
        row.unwrap_or_else(|| panic!("docs/architecture.md does not list `{name}`"))
    };
    let modules = read_modules();
    for module in modules.keys().filter(|module| module.first().is_some_and(|name| name != "main"))
    {
        for import in list_imports(&modules, module) {
            let is_external = import.first().is_some_and(|name| *name != module[0]);
            assert!(
                !is_external || find_row(module) < find_row(&import),
                "{module:?} imports {import:?}, which is not in a lower row"
            );
        }
    }
}
