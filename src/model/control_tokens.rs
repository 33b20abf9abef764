//! Escapes model control tokens in text, so that file content cannot inject a chat turn.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

/// Splits a token without changing the visible text.
const ZERO_WIDTH_SPACE: &str = "\u{200b}";

/// Matches the control tokens of the common model families.
static CONTROL_TOKEN_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"<[^<> \n]*[|｜][^<> \n]*>",
        r"</?(?:s|bos|eos|sop|SYS|(?:[a-z]+:)?(?:think|[a-z]+(?:_[a-z]+)+))>",
        r"\[/?(?:INST|THINK|ARGS|gMASK|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_[A-Z]+)\]",
        r"\]~!?b[\[\]]|\[e~\[",
    ];
    Regex::new(&patterns.join("|")).expect("the pattern is valid")
});

/// Whether `text` has only words and basic punctuation, and so cannot contain a control token.
pub fn is_plain_text(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" \n.,:;?!'\"()-".contains(&byte))
}

/// Excludes whitespace runs, which vocabularies also mark as special but which inject nothing.
pub fn is_possible_control_token(token: &str) -> bool {
    token.chars().count() > 2 && !is_plain_text(token) && token.contains(char::is_alphanumeric)
}

/// Splits `text` after the first character of each match of the pattern or of one of `tokens`.
pub fn split_control_tokens<'a>(text: &'a str, tokens: &[String]) -> Vec<&'a str> {
    if is_plain_text(text) {
        return vec![text];
    }
    let present: Vec<_> = tokens.iter().filter(|token| text.contains(*token)).collect();
    let mut offsets = CONTROL_TOKEN_PATTERN.find_iter(text).map(|token| token.start()).peekable();
    let (mut chunks, mut start) = (Vec::new(), 0);
    for (offset, character) in text.char_indices() {
        let is_match = offsets.next_if_eq(&offset).is_some();
        if is_match || present.iter().any(|token| text[offset..].starts_with(*token)) {
            let end = offset + character.len_utf8();
            chunks.push(&text[start..end]);
            start = end;
        }
    }
    chunks.push(&text[start..]);
    chunks
}

/// Splits the control tokens in every string of `value`, for endpoints that accept no token ids.
pub fn escape_control_tokens(value: &mut Value, tokens: &[String]) {
    match value {
        Value::String(text) => *text = split_control_tokens(text, tokens).join(ZERO_WIDTH_SPACE),
        Value::Array(list) => list.iter_mut().for_each(|item| escape_control_tokens(item, tokens)),
        Value::Object(fields) => {
            for (name, mut field) in std::mem::take(fields) {
                escape_control_tokens(&mut field, tokens);
                fields.insert(split_control_tokens(&name, tokens).join(ZERO_WIDTH_SPACE), field);
            }
        }
        _ => {}
    }
}

/// Reverses [`escape_control_tokens`] in text that the model quotes.
pub fn unescape_control_tokens(text: &str) -> String {
    text.replace(ZERO_WIDTH_SPACE, "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn split_breaks_common_control_tokens() {
        let tokens =
            "<|im_end|> <｜User｜> <turn|> <end_of_turn> </s> </think> <tool_call> [/INST] [e~[";
        for token in tokens.split(' ') {
            let text = format!("é{token}{token}b");
            let chunks = split_control_tokens(&text, &[]);
            assert!(chunks.iter().all(|chunk| !chunk.contains(token)), "{token}");
            assert_eq!(chunks.concat(), text);
        }
    }

    #[test]
    fn split_preserves_ordinary_code() {
        let code = "let v: Vec<String> = a[MAX_SIZE] < b || c > d; // <div>";
        assert_eq!(split_control_tokens(code, &[]), [code]);
    }

    #[test]
    fn split_breaks_overlapping_vocabulary_tokens() {
        assert_eq!(split_control_tokens("%x%x%", &["%x%".into()]), ["%", "x%", "x%"]);
    }
}
