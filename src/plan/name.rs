//! Plan names and their file paths.

pub const PLAN_DIRECTORY: &str = "research/plans";

const MAX_NAME_BYTES: usize = 128;
/// Well below `MAX_NAME_BYTES`, so that a generated name is easy to type.
const MAX_GENERATED_NAME_BYTES: usize = 60;

pub fn format_path(name: &str) -> String {
    format!("{PLAN_DIRECTORY}/{name}.md")
}

/// Returns the plan's name, or `None` if `path` is not a plan path.
pub fn parse_name(path: &str) -> Option<&str> {
    let name = path.strip_prefix(PLAN_DIRECTORY)?.strip_prefix('/')?.strip_suffix(".md")?;
    is_valid_name(name).then_some(name)
}

pub fn is_valid_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !name.starts_with('-')
        && !name.ends_with('-')
}

/// Generates a valid name from the first words of the first line of `task`.
pub fn generate_name(task: &str) -> String {
    let subject = task.lines().find(|line| line.contains(char::is_alphanumeric)).unwrap_or("");
    let ascii = deunicode::deunicode(subject).to_ascii_lowercase().replace('\'', "");
    let mut name = String::new();
    for word in ascii.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()) {
        if !name.is_empty() {
            if name.len() + word.len() >= MAX_GENERATED_NAME_BYTES {
                break;
            }
            name.push('-');
        }
        name.push_str(&word[..word.len().min(MAX_GENERATED_NAME_BYTES)]);
    }
    if name.is_empty() { "task".to_owned() } else { name }
}
