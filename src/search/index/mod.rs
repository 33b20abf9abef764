//! An incremental inverted index of documents, each keyed by a hash of its content.
//!
//! A search passes the keys that it needs. Keys that are not stored yet are indexed, and stored
//! documents with other keys are ignored, so the index is never stale.

mod segment;

use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tracing::debug;

use super::terms::{Term, TermKind, TermSplitter};
use segment::Segment;
pub(super) use segment::SegmentStore;

/// Each edit adds a small segment. Above this count, they are rebuilt as one segment.
const MAX_SMALL_SEGMENTS: usize = 8;
const SMALL_SEGMENT_BYTES: u32 = 1 << 20;

pub type DocumentKey = [u8; 16];

pub fn compute_key(identity: &str) -> DocumentKey {
    xxhash_rust::xxh3::xxh3_128(identity.as_bytes()).to_le_bytes()
}

pub struct Document<Summary> {
    /// Read by every search.
    pub summary: Summary,
    /// Read on request.
    pub details: Vec<u8>,
    pub parts: Vec<DocumentPart>,
}

/// The unit in which terms are counted.
pub struct DocumentPart {
    pub counts: Vec<(Term, u32)>,
    pub length: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Posting {
    pub part: u32,
    pub count: u32,
}

/// Documents are numbered in the order of their keys, and parts consecutively across documents.
pub struct InvertedIndex<Summary> {
    segments: Vec<Segment<Summary>>,
    /// The segment and entry of each document.
    locations: Vec<Option<(usize, usize)>>,
    /// For each segment, maps its part numbers to those of the index. Sorted by `segment_parts`.
    part_mappings: Vec<Vec<PartMapping>>,
    first_parts: Vec<u32>,
    part_documents: Vec<u32>,
    part_lengths: Vec<u32>,
}

struct PartMapping {
    segment_parts: Range<u32>,
    first_part: u32,
}

/// Receives documents with their numbers. Each call writes one segment.
pub type DocumentSink<'a, Summary> =
    &'a mut dyn FnMut(Vec<(usize, Document<Summary>)>) -> Result<()>;

impl<Summary: Serialize + DeserializeOwned> InvertedIndex<Summary> {
    /// `build` receives the numbers of the missing documents, and stores those that are available.
    pub fn open(
        store: &SegmentStore,
        keys: &[DocumentKey],
        build: impl FnOnce(&[usize], DocumentSink<Summary>) -> Result<()>,
    ) -> Result<Self> {
        let started = Instant::now();
        let mut missing: FxHashSet<DocumentKey> = keys.iter().copied().collect();
        let mut segments = prune_segments(store.open_segments(), &mut missing);
        let missing = Vec::from_iter((0..keys.len()).filter(|&index| missing.remove(&keys[index])));
        if !missing.is_empty() {
            build(&missing, &mut |documents| {
                let keyed = documents.into_iter().map(|(index, document)| (keys[index], document));
                segments.push(store.add_segment(keyed.collect())?);
                Ok(())
            })?;
        }
        let (missing, duration) = (missing.len(), started.elapsed());
        debug!(keys = keys.len(), missing, segments = segments.len(), ?duration, "index opened");
        Ok(Self::from_segments(segments, keys))
    }
}

/// Discards the segments that are mostly unused, and removes the keys of the others from `missing`.
fn prune_segments<Summary>(
    mut segments: Vec<Segment<Summary>>,
    missing: &mut FxHashSet<DocumentKey>,
) -> Vec<Segment<Summary>> {
    segments.sort_by_key(|segment| std::cmp::Reverse(segment.byte_count()));
    let is_small = |segment: &Segment<Summary>| segment.byte_count() < SMALL_SEGMENT_BYTES;
    let small_count = segments.iter().skip(1).filter(|segment| is_small(segment)).count();
    let mut is_largest = true;
    segments.retain(|segment| {
        let entries = segment.entries();
        let used = entries.iter().filter(|entry| missing.contains(&entry.key)).count();
        let is_mergeable = !std::mem::take(&mut is_largest) && is_small(segment);
        let needs_merge = is_mergeable && small_count > MAX_SMALL_SEGMENTS;
        if needs_merge || used * 4 < entries.len() {
            debug!(used, entries = entries.len(), needs_merge, "index segment discarded");
            segment.discard();
            return false;
        }
        entries.iter().for_each(|entry| _ = missing.remove(&entry.key));
        true
    });
    segments
}

impl<Summary> InvertedIndex<Summary> {
    fn from_segments(segments: Vec<Segment<Summary>>, keys: &[DocumentKey]) -> Self {
        let mut by_key = FxHashMap::default();
        for (segment, stored) in segments.iter().enumerate() {
            let mut start = 0;
            for (index, entry) in stored.entries().iter().enumerate() {
                by_key.entry(entry.key).or_insert((segment, index, start));
                start += entry.part_lengths.len() as u32;
            }
        }
        let mut part_mappings: Vec<_> = segments.iter().map(|_| Vec::new()).collect();
        let (mut locations, mut first_parts) = (Vec::new(), Vec::new());
        let (mut part_documents, mut part_lengths) = (Vec::new(), Vec::new());
        for (document, key) in keys.iter().enumerate() {
            let first_part = part_documents.len() as u32;
            first_parts.push(first_part);
            locations.push(by_key.get(key).map(|&(segment, entry, _)| (segment, entry)));
            let Some(&(segment, entry, start)) = by_key.get(key) else { continue };
            let lengths = &segments[segment].entries()[entry].part_lengths;
            let segment_parts = start..start + lengths.len() as u32;
            part_mappings[segment].push(PartMapping { segment_parts, first_part });
            part_lengths.extend(lengths);
            part_documents.resize(part_lengths.len(), document as u32);
        }
        first_parts.push(part_documents.len() as u32);
        for mappings in &mut part_mappings {
            mappings.sort_by_key(|mapping| mapping.segment_parts.start);
        }
        Self { segments, locations, part_mappings, first_parts, part_documents, part_lengths }
    }

    /// The parts that contain `term`. The parts of one document are adjacent.
    pub fn read_postings(&self, term: Term) -> Result<Vec<Posting>> {
        let mut mapped = Vec::new();
        for (segment, mappings) in self.segments.iter().zip(&self.part_mappings) {
            let postings = segment.read_postings(term)?;
            let mut tail = postings.as_slice();
            for &PartMapping { segment_parts: Range { start, end }, first_part } in mappings {
                tail = &tail[tail.iter().take_while(|posting| posting.part < start).count()..];
                if tail.is_empty() {
                    break;
                }
                for &Posting { part, count } in tail.iter().take_while(|posting| posting.part < end)
                {
                    mapped.push(Posting { part: part - start + first_part, count });
                }
            }
        }
        Ok(mapped)
    }

    /// Sums the counts of `postings` per document.
    pub fn count_by_document(&self, postings: &[Posting]) -> Vec<(usize, u32)> {
        let runs = postings.chunk_by(|a, b| self.get_document(a.part) == self.get_document(b.part));
        let sum_counts = |run: &[Posting]| run.iter().map(|posting| posting.count).sum();
        runs.map(|run| (self.get_document(run[0].part), sum_counts(run))).collect()
    }

    pub fn get_document(&self, part: u32) -> usize {
        self.part_documents[part as usize] as usize
    }

    pub fn get_part_range(&self, document: usize) -> Range<usize> {
        self.first_parts[document] as usize..self.first_parts[document + 1] as usize
    }

    pub fn part_lengths(&self) -> &[u32] {
        &self.part_lengths
    }

    pub fn get_summary(&self, document: usize) -> Option<&Summary> {
        let (segment, entry) = self.locations[document]?;
        Some(&self.segments[segment].entries()[entry].summary)
    }

    pub fn read_details(&self, document: usize) -> Result<Vec<u8>> {
        let (segment, entry) = self.locations[document].context("the document is not indexed")?;
        self.segments[segment].read_details(entry)
    }
}

impl DocumentPart {
    /// Counts the terms of `text` and the extra `terms`, which do not add to the length.
    pub fn from_text<'a>(
        text: &'a str,
        mut terms: Vec<Term>,
        splitter: &mut TermSplitter<'a>,
    ) -> Self {
        let mut length = 0;
        splitter.visit_terms(text, |term, kind, _| {
            terms.push(term);
            length += u32::from(kind == TermKind::Word);
        });
        terms.sort_unstable();
        let runs = terms.chunk_by(PartialEq::eq);
        Self { counts: runs.map(|run| (run[0], run.len() as u32)).collect(), length }
    }
}
