//! Tokenizes prose and code into terms, so that `maxCount`, `max_count` and "max counts" match.

use std::sync::LazyLock;

use rust_stemmers::{Algorithm, Stemmer};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Anything longer is a hash or encoded data.
const MAX_IDENTIFIER_BYTES: usize = 80;

static STOP_WORDS: LazyLock<FxHashSet<&str>> = LazyLock::new(|| {
    "about also am an and are as at be because been being but by can could did do does doesn don \
     for from had has have he here how however if in into is isn it its just ll may me might my no \
     not now of on or our she should since so some such than that the their them then there these \
     they this those to too us ve very was we were what when where whether which while who why \
     will with would you your"
        .split(' ')
        .collect()
});

/// The hash of a word, so that the index contains none of the project's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Term(#[serde(with = "postcard::fixint::le")] pub(super) u32);

/// The field in which a term occurs, other than the body text.
#[derive(Clone, Copy)]
pub enum TermField {
    /// The name of a definition.
    Name = 1,
    /// The name of the enclosing definition.
    Scope,
    /// The exact name of a top-level definition.
    Symbol,
}

impl Term {
    pub fn from_text(text: &str) -> Self {
        Self::from_bytes(text.as_bytes(), 0)
    }

    /// The term for the complete `identifier`, or `None` if it is a stop word.
    pub fn from_identifier(identifier: &str) -> Option<Self> {
        stem_identifier(identifier).pop().map(|(term, _)| term)
    }

    pub fn with_field(self, field: TermField) -> Self {
        Self::from_bytes(&self.0.to_le_bytes(), field as u64)
    }

    pub fn pair_with(self, next: Self) -> Self {
        Self::from_bytes(&next.0.to_le_bytes(), u64::from(self.0) << 8)
    }

    fn from_bytes(bytes: &[u8], seed: u64) -> Self {
        Self(xxh3_64_with_seed(bytes, seed) as u32)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TermKind {
    /// The stem of one word.
    Word,
    /// The concatenated words of a multi-word identifier.
    Compound,
    /// Two consecutive words.
    Pair,
}

impl TermKind {
    /// A pair weighs less, because its words are also counted separately.
    pub fn weight(self) -> f32 {
        if self == Self::Pair { 0.4 } else { 1.0 }
    }
}

/// Caches the terms of each identifier, because stemming is slow and identifiers repeat.
#[derive(Default)]
pub struct TermSplitter<'text> {
    cache: FxHashMap<&'text str, Vec<(Term, TermKind)>>,
}

impl<'text> TermSplitter<'text> {
    /// Visits each term of `text`, with the identifier that it comes from.
    pub fn visit_terms(
        &mut self,
        text: &'text str,
        mut visit: impl FnMut(Term, TermKind, &'text str),
    ) {
        let mut previous: Option<Term> = None;
        for identifier in split_identifiers(text) {
            let terms = self.cache.entry(identifier).or_insert_with(|| stem_identifier(identifier));
            for &(term, kind) in &*terms {
                visit(term, kind, identifier);
                if kind == TermKind::Word
                    && let Some(previous) = previous.replace(term)
                {
                    visit(previous.pair_with(term), TermKind::Pair, identifier);
                }
            }
        }
    }

    /// The words and compounds of `text`, in order.
    pub fn collect_terms(&mut self, text: &'text str) -> Vec<Term> {
        let mut terms = Vec::new();
        self.visit_terms(text, |term, kind, _| {
            terms.extend((kind != TermKind::Pair).then_some(term))
        });
        terms
    }

    /// The terms of [`Self::collect_terms`], qualified with `field`.
    pub fn iter_field_terms(
        &mut self,
        text: &'text str,
        field: TermField,
    ) -> impl Iterator<Item = Term> {
        self.collect_terms(text).into_iter().map(move |term| term.with_field(field))
    }
}

pub fn is_identifier_char(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

pub fn split_identifiers(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character| !is_identifier_char(character))
        .filter(|identifier| (2..=MAX_IDENTIFIER_BYTES).contains(&identifier.len()))
}

pub fn is_stop_word(lowercase: &str) -> bool {
    STOP_WORDS.contains(lowercase)
}

fn stem_identifier(identifier: &str) -> Vec<(Term, TermKind)> {
    let stemmer = Stemmer::create(Algorithm::English);
    let to_term = |word: &str| Term::from_text(&stemmer.stem(word));
    let words = split_words(identifier);
    let keywords = words.iter().filter(|word| word.len() > 1 && !is_stop_word(word));
    let mut terms: Vec<_> = keywords.map(|word| (to_term(word), TermKind::Word)).collect();
    if words.len() > 1 {
        terms.push((to_term(&words.concat()), TermKind::Compound));
    }
    terms
}

/// Splits `parseHTTPHeader2` into `parse`, `http`, `header` and `2`.
pub fn split_words(identifier: &str) -> Vec<String> {
    let mut words = Vec::new();
    for segment in identifier.split('_').filter(|segment| !segment.is_empty()) {
        let mut characters = segment.char_indices().peekable();
        let (mut start, mut previous) = (0, None::<char>);
        while let Some((offset, character)) = characters.next() {
            let next_is_lower = characters.peek().is_some_and(|(_, next)| next.is_lowercase());
            if let Some(previous) = previous.replace(character)
                && (character.is_numeric() != previous.is_numeric()
                    || character.is_uppercase() && (previous.is_lowercase() || next_is_lower))
            {
                words.push(segment[start..offset].to_lowercase());
                start = offset;
            }
        }
        words.push(segment[start..].to_lowercase());
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    fn collect_terms(text: &str) -> Vec<Term> {
        TermSplitter::default().collect_terms(text)
    }

    #[test]
    fn identifiers_split_at_case_digits_and_underscores() {
        assert_eq!(split_words("parseHTTPHeader2"), ["parse", "http", "header", "2"]);
        assert_eq!(split_words("__größeÄndern__"), ["größe", "ändern"]);
    }

    #[test]
    fn terms_match_across_naming_styles() {
        assert_eq!(collect_terms("maxCount"), collect_terms("MAX_COUNT"));
        assert_eq!(collect_terms("the max counts"), collect_terms("maxCount")[..2]);
        assert_eq!(collect_terms("maxcount"), collect_terms("maxCount")[2..]);
    }
}
