//! Formats items that exist only for rustdoc, which make it run the doctests of new code.

use std::path::Path;

use super::items::DocumentedItem;
use crate::syntax::inline_tests::ModuleDeclaration;
use crate::syntax::rust_items::is_word_char;

/// Returns an item with the name and the documentation of `item`.
pub fn format_item(item: &DocumentedItem) -> String {
    let DocumentedItem { name, comments, conditions, is_inner, .. } = item;
    let (outer, inner) = if *is_inner { ("", &**comments) } else { (&**comments, "") };
    let is_identifier = name.trim_start_matches("r#").chars().all(is_word_char)
        && !matches!(name.as_str(), "" | "_" | "crate" | "self" | "super");
    let definition = if let Ok(field_index) = name.parse() {
        format!("struct Placeholder({}\n{outer}());", "(), ".repeat(field_index))
    } else if is_identifier {
        format!("{outer}mod {name} {{\n{inner}}}")
    } else {
        return format!(
            "\n#[cfg(doctest)] {conditions}\n{outer}unsafe extern \"C\" {{\n{inner}}}\n"
        );
    };
    wrap_in_scope(&format!("#[cfg(doctest)] {conditions}"), &definition)
}

/// Returns a declaration of `module`. `file` is relative to the directory of the declaring file.
pub fn format_module_declaration(module: &ModuleDeclaration, file: &Path) -> String {
    let name = module.path.file_name().unwrap_or_default().to_string_lossy();
    let name = name.replace(|character| !is_word_char(character), "_");
    wrap_in_scope(
        "#[cfg(any(test, doctest))]",
        &format!("#[path = {file:?}] {} mod r#{name};", module.conditions),
    )
}

/// The anonymous scope prevents conflicts with the names of other items.
fn wrap_in_scope(conditions: &str, definition: &str) -> String {
    format!("\n{conditions}\nconst _: () = {{\n{definition}\n}};\n")
}
