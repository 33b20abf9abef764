//! The failed case that stands for a compiler error.

use std::path::{Component, Path, PathBuf};

use super::record_writer::sanitize_case;
use crate::test_runners::TestCase;

/// `package` becomes the case's id. `file` is as the compiler printed it.
pub fn create_build_failure(
    source_root: &Path,
    package: &str,
    file: Option<&str>,
    message: &str,
    details: &str,
) -> TestCase {
    let path = file.and_then(|file| find_project_file(source_root, Path::new(file)));
    let (id, message, details) = (package.to_owned(), message.to_owned(), details.to_owned());
    sanitize_case(TestCase { id, path, message, details, ..TestCase::default() })
}

/// `file` is absolute, or relative to the compiler's working directory, which is unknown.
fn find_project_file(source_root: &Path, file: &Path) -> Option<String> {
    let mut normalized = PathBuf::new();
    for component in file.components() {
        match component {
            Component::ParentDir => _ = normalized.pop(),
            Component::CurDir => {}
            _ => normalized.push(component),
        }
    }
    if normalized.is_relative() && source_root.join(&normalized).is_file() {
        return normalized.to_str().map(str::to_owned);
    }
    let candidates = (ignore::Walk::new(source_root).flatten())
        .filter(|entry| Some(entry.file_name()) == normalized.file_name())
        .filter_map(|entry| {
            Some(entry.path().strip_prefix(source_root).ok()?.to_str()?.to_owned())
        });
    if normalized.is_absolute() {
        candidates.filter(|path| normalized.ends_with(path)).max_by_key(String::len)
    } else {
        candidates.filter(|path| Path::new(path).ends_with(&normalized)).min()
    }
}
