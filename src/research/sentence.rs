//! Extracts one complete, valid sentence from a small model's reply.

use std::collections::HashSet;

const ABBREVIATIONS: [&str; 5] = ["e.g.", "i.e.", "etc.", "vs.", "cf."];
/// A sentence that ends in one of these words is incomplete, even with a period.
const NON_FINAL_WORDS: &str =
    "a an and as because but if its of or than the their when where which whose";
const MIN_WORD_COUNT: usize = 4;
/// A repeated sequence of this many words indicates that the model is looping.
const MIN_REPEATED_WORDS: usize = 4;

/// Returns the first sentence of the first line, or `None` if it is unterminated.
pub fn find_first_sentence(text: &str) -> Option<&str> {
    let line = text.trim().lines().next()?;
    let mut splits =
        line.match_indices(['.', '!', '?']).map(|(offset, _)| line.split_at(offset + 1));
    let is_sentence_end = |(sentence, rest): &(&str, &str)| {
        let is_closed =
            |open, close| sentence.matches(open).count() <= sentence.matches(close).count();
        (rest.is_empty() || rest.starts_with(' '))
            && !ABBREVIATIONS.iter().any(|suffix| sentence.ends_with(suffix) && !rest.is_empty())
            && ['`', '"'].iter().all(|&mark| sentence.matches(mark).count().is_multiple_of(2))
            && is_closed('(', ')')
    };
    splits.find(is_sentence_end).map(|(sentence, _)| sentence)
}

/// Returns the longest prefix of `line` that has only complete sentences and fits in `max_bytes`.
pub fn take_sentences(line: &str, max_bytes: usize) -> &str {
    let mut end = 0;
    while let Some(next) = find_first_sentence(&line[end..]) {
        let next_end = line.len() - line[end..].trim_start().len() + next.len();
        if next_end > max_bytes {
            break;
        }
        end = next_end;
    }
    &line[..end]
}

/// Returns the first sentence of `reply`, or the reason to reject it.
pub fn extract_valid_sentence(reply: &str, is_truncated: bool) -> Result<String, &'static str> {
    let reply = reply.trim().replace(".\"", "\".");
    // A reply that was not truncated is complete even without a final period.
    let is_finished = !is_truncated && !reply.contains('\n') && !reply.ends_with([':', ',', '.']);
    let reply = if is_finished { reply + "." } else { reply };
    // The last period of a truncated reply may belong to `self.` or `1.`.
    let sentence = find_first_sentence(&reply)
        .filter(|sentence| !is_truncated || sentence.len() < reply.len())
        .ok_or("the answer was not one short, complete sentence")?;
    let lowercase = sentence.to_lowercase();
    let words: Vec<_> = lowercase.split([' ', ',', '.']).filter(|word| !word.is_empty()).collect();
    let mut seen = HashSet::new();
    if sentence.split(' ').count() < MIN_WORD_COUNT {
        Err("the answer was too short to be a sentence")
    } else if NON_FINAL_WORDS.split(' ').any(|word| lowercase.ends_with(&format!(" {word}."))) {
        Err("the answer ended mid-sentence")
    } else if !words.windows(MIN_REPEATED_WORDS).all(|window| seen.insert(window)) {
        Err("the answer repeated itself")
    } else {
        Ok(sentence.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extraction_returns_first_complete_sentence() {
        for (reply, is_truncated, expected) in [
            ("It calls `a. b` and c.d twice. Then it", true, "It calls `a. b` and c.d twice."),
            ("It retries, e.g. on a timeout.\n```", true, "It retries, e.g. on a timeout."),
            ("It returns the first error", false, "It returns the first error."),
            ("It prints the word \"done.\"", false, "It prints the word \"done\"."),
        ] {
            assert_eq!(extract_valid_sentence(reply, is_truncated).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn extraction_rejects_fragments_and_repetition() {
        for (reply, is_truncated) in [
            ("It returns the first error that", true),
            ("It returns the value of self.", true),
            ("Here is the new code:\nfn a() {}", false),
            ("It handles the case where the", false),
            ("Yes.", false),
            ("It sends the file and then it sends the file and stops.", false),
        ] {
            assert!(extract_valid_sentence(reply, is_truncated).is_err(), "{reply}");
        }
    }
}
