//! Stores the index as segments: files that are written once and read block by block.
//!
//! A segment is a sequence of checksummed blocks, then the directory that locates them, then the
//! directory's offset. A search reads the directory and one small block for each term.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tracing::debug;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Document, DocumentKey, DocumentPart, Posting};
use crate::search::terms::Term;

/// Increment this when a segment's layout or content changes: older segments then fail their
/// checksums and are rebuilt.
const FORMAT: u64 = 2;
const POSTINGS_PER_BUCKET: usize = 256;
const SEGMENT_SUFFIX: &str = ".segment";

pub struct Segment<Summary> {
    file: File,
    /// `None` for a temporary file.
    path: Option<PathBuf>,
    directory: SegmentDirectory<Summary>,
}

#[derive(Serialize, Deserialize)]
struct SegmentDirectory<Summary> {
    entries: Vec<SegmentEntry<Summary>>,
    /// The end offset of each block: first the details of each entry, then the term buckets.
    block_ends: Vec<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct SegmentEntry<Summary> {
    pub key: DocumentKey,
    pub summary: Summary,
    pub part_lengths: Vec<u32>,
}

/// Postings stay encoded, so that a lookup decodes only those of one term.
type Bucket<'bytes> = Vec<(Term, &'bytes [u8])>;

impl<Summary: Serialize + DeserializeOwned> Segment<Summary> {
    fn write(
        file: File,
        path: Option<PathBuf>,
        documents: Vec<(DocumentKey, Document<Summary>)>,
    ) -> Result<Self> {
        let mut blocks = BlockWriter { output: BufWriter::new(&file), ends: Vec::new() };
        let (mut entries, mut postings, mut parts) = (Vec::new(), Vec::new(), 0..);
        for (key, document) in documents {
            blocks.write_block(&document.details)?;
            let part_lengths = document.parts.iter().map(|part| part.length).collect();
            entries.push(SegmentEntry { key, summary: document.summary, part_lengths });
            for (DocumentPart { counts, .. }, part) in document.parts.into_iter().zip(&mut parts) {
                postings.extend(counts.into_iter().map(|(term, count)| (term, part, count)));
            }
        }
        blocks.write_buckets(postings)?;
        let directory = SegmentDirectory { entries, block_ends: blocks.ends.clone() };
        let start = blocks.end_offset();
        blocks.write_block(&postcard::to_vec(&directory)?)?;
        blocks.output.write_all(&start.to_le_bytes())?;
        blocks.output.flush()?;
        drop(blocks);
        Ok(Self { file, path, directory })
    }

    fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let mut start = [0; 4];
        let end = file.metadata()?.len().checked_sub(4).context("the segment is empty")?;
        file.read_exact_at(&mut start, end)?;
        let directory = read_verified_block(&file, u32::from_le_bytes(start), end.try_into()?)?;
        let directory: SegmentDirectory<Summary> = postcard::from_bytes(&directory)?;
        ensure!(directory.block_ends.len() > directory.entries.len(), "the segment has no terms");
        Ok(Self { file, path: Some(path.to_owned()), directory })
    }
}

impl<Summary> Segment<Summary> {
    pub fn entries(&self) -> &[SegmentEntry<Summary>] {
        &self.directory.entries
    }

    pub fn byte_count(&self) -> u32 {
        self.directory.block_ends.last().copied().unwrap_or_default()
    }

    pub fn read_details(&self, entry: usize) -> Result<Vec<u8>> {
        self.read_block(entry)
    }

    /// Sorted by part. Parts are numbered consecutively across the segment's entries.
    pub fn read_postings(&self, term: Term) -> Result<Vec<Posting>> {
        let first_bucket = self.entries().len();
        let bucket_count = self.directory.block_ends.len() - first_bucket;
        let block = self.read_block(first_bucket + get_bucket_index(term, bucket_count))?;
        let bucket: Bucket = postcard::from_bytes(&block)?;
        let Some((_, encoded)) = bucket.iter().find(|(key, _)| *key == term) else {
            return Ok(Vec::new());
        };
        let mut postings: Vec<Posting> = postcard::from_bytes(encoded)?;
        let mut previous = 0_u32;
        for posting in &mut postings {
            previous = previous.saturating_add(posting.part);
            posting.part = previous;
        }
        Ok(postings)
    }

    pub fn discard(&self) {
        self.path.iter().for_each(|path| drop(fs::remove_file(path)));
    }

    fn read_block(&self, index: usize) -> Result<Vec<u8>> {
        let ends = &self.directory.block_ends;
        let start = index.checked_sub(1).map_or(0, |previous| ends[previous]);
        read_verified_block(&self.file, start, ends[index])
    }
}

struct BlockWriter<'file> {
    output: BufWriter<&'file File>,
    ends: Vec<u32>,
}

impl BlockWriter<'_> {
    fn end_offset(&self) -> u32 {
        self.ends.last().copied().unwrap_or_default()
    }

    fn write_block(&mut self, content: &[u8]) -> Result<()> {
        let checksum = compute_checksum(content, self.end_offset());
        self.output.write_all(content)?;
        self.output.write_all(&checksum)?;
        self.ends.push(self.end_offset() + u32::try_from(content.len() + checksum.len())?);
        Ok(())
    }

    fn write_buckets(&mut self, mut postings: Vec<(Term, u32, u32)>) -> Result<()> {
        postings.sort_unstable_by_key(|&(term, part, _)| u64::from(term.0) << 32 | u64::from(part));
        let bucket_count = postings.len() / POSTINGS_PER_BUCKET + 1;
        let mut runs = postings.chunk_by(|a, b| a.0 == b.0).peekable();
        for index in 0..bucket_count {
            let mut encoded = Vec::new();
            while let Some(run) =
                runs.next_if(|run| get_bucket_index(run[0].0, bucket_count) == index)
            {
                let mut previous = 0;
                let deltas = run.iter().map(|&(_, part, count)| Posting {
                    part: part - std::mem::replace(&mut previous, part),
                    count,
                });
                encoded.push((run[0].0, postcard::to_vec(&Vec::from_iter(deltas))?));
            }
            self.write_block(&postcard::to_vec(&encoded)?)?;
        }
        Ok(())
    }
}

/// Monotonic in `term`, so that buckets can be written from one sorted list.
fn get_bucket_index(term: Term, bucket_count: usize) -> usize {
    ((u64::from(term.0) * bucket_count as u64) >> 32) as usize
}

fn compute_checksum(content: &[u8], start: u32) -> [u8; 8] {
    xxh3_64_with_seed(content, FORMAT << 32 | u64::from(start)).to_le_bytes()
}

fn read_verified_block(file: &File, start: u32, end: u32) -> Result<Vec<u8>> {
    let mut block = vec![0; end.saturating_sub(start) as usize];
    file.read_exact_at(&mut block, start.into())?;
    let (content, checksum) = block.split_last_chunk().context("a segment block is too short")?;
    ensure!(*checksum == compute_checksum(content, start), "checksum mismatch at offset {start}");
    block.truncate(content.len());
    Ok(block)
}

/// A directory of segments. Without a writable directory, searches use temporary files.
/// Concurrent searches need no lock: an incomplete segment fails its checksum, and an open segment
/// remains readable after another search deletes it.
pub struct SegmentStore {
    directory: Option<PathBuf>,
}

impl SegmentStore {
    /// The store `name` in the cache, or a temporary store if `kova_directory` does not exist.
    pub fn new(kova_directory: &Path, name: &str) -> Self {
        let directory = kova_directory.join("cache").join(name);
        let is_usable = kova_directory.is_dir() && fs::create_dir_all(&directory).is_ok();
        Self { directory: is_usable.then_some(directory) }
    }

    pub fn new_temporary() -> Self {
        Self { directory: None }
    }

    /// Opens the valid segments and deletes the others.
    pub fn open_segments<Summary: Serialize + DeserializeOwned>(&self) -> Vec<Segment<Summary>> {
        let open_or_delete = |path: PathBuf| {
            Segment::open(&path).inspect_err(|reason| {
                debug!(?path, %reason, "index segment discarded");
                fs::remove_file(&path).ok();
            })
        };
        self.list_segment_paths().flat_map(open_or_delete).collect()
    }

    pub fn add_segment<Summary: Serialize + DeserializeOwned>(
        &self,
        documents: Vec<(DocumentKey, Document<Summary>)>,
    ) -> Result<Segment<Summary>> {
        let create_in =
            |path| NamedTempFile::with_suffix_in(SEGMENT_SUFFIX, path).ok()?.keep().ok();
        let (file, path) = match self.directory.as_ref().and_then(create_in) {
            Some((file, path)) => (file, Some(path)),
            None => (tempfile::tempfile().context("cannot create a temporary index")?, None),
        };
        Segment::write(file, path, documents).context("cannot write the search index")
    }

    pub fn clear(&self) {
        self.list_segment_paths().for_each(|path| drop(fs::remove_file(path)));
    }

    fn list_segment_paths(&self) -> impl Iterator<Item = PathBuf> {
        let entries = self.directory.iter().flat_map(fs::read_dir).flatten().flatten();
        let files = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_file()));
        let paths = files.map(|entry| entry.path());
        paths.filter(|path| path.to_string_lossy().ends_with(SEGMENT_SUFFIX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::search::document;

    /// Covers field and variant order, term hashes, stems and the discriminants of `TermField`.
    #[test]
    fn segment_bytes_match_format_version() {
        let source = "const N: u8 = 1;\nmod uploads {\nstruct Retries;\nimpl Retries {\n\
                      fn maxCount() {}\n}\n}\nmacro_rules! dying { () => {} }\nuse running;\n";
        let documents = [source, "// @generated", "\0"].into_iter().zip(0..).map(|(text, key)| {
            ([key; 16], document::parse_document("a.rs", text.as_bytes()).unwrap())
        });
        let file = NamedTempFile::new().unwrap();
        Segment::write(file.reopen().unwrap(), None, documents.collect()).unwrap();
        let digest = xxh3_64_with_seed(&fs::read(file).unwrap(), 0);
        let expected = (2, 10_450_966_004_664_858_513);
        assert_eq!((FORMAT, digest), expected, "the encoding changed: increment FORMAT");
    }
}
