//! The `RULE:DIGEST` key by which a plan excuses a finding, and the versioned inputs of its digest.
//!
//! Committed plans contain these keys, so no encoding may change. Destructive SQL is encoded by
//! `DestructiveOperation::encode_v1`.

pub fn compute_key(rule_id: &str, encoded: &str) -> String {
    format!("{rule_id}:{}", &blake3::hash(encoded.as_bytes()).to_hex()[..8])
}

/// Encodes a finding in one line of text. Indentation and spacing do not affect it.
pub fn encode_line_v1(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Encodes a finding about one version of a file. `blob_id` is `None` for a deleted file.
pub fn encode_file_version_v1(path: &str, blob_id: Option<&str>) -> String {
    format!("{path} {}", blob_id.unwrap_or(""))
}
