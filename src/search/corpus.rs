//! The search corpus: the files of one tree, their roles and their inverted index.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use rayon::prelude::*;

use super::document::{self, ContentKind};
use super::index::{self, DocumentSink, InvertedIndex, SegmentStore};
use super::role::FileRole;
use super::terms::Term;
use super::vocabulary::Bm25;
use crate::Progress;
use crate::repo::{Repo, TreeFile, TreeId};
use crate::secrets::is_secret_file;
use crate::syntax::{Definition, Language};

const MAX_FILE_BYTES: usize = 4 << 20;
/// Bounds the memory that indexing uses.
const MAX_BATCH_BYTES: usize = 12 << 20;
/// Indexing less text finishes too quickly to need a progress bar.
const MIN_PROGRESS_BYTES: usize = 2 << 20;

/// A file is identified by its index in `paths`.
pub struct Corpus {
    pub paths: Vec<String>,
    pub roles: Vec<FileRole>,
    pub index: InvertedIndex<ContentKind>,
    /// Whether the task is likely to change each file. Other files are demoted.
    preferred: Vec<bool>,
    preferred_count: usize,
}

impl Corpus {
    pub fn open(
        repo: &Repo,
        tree: &TreeId,
        store: &SegmentStore,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let mut files = repo.list_files(tree)?;
        files.retain(|file| file.entry.is_regular() && !is_secret_file(&file.path));
        let compute_key = |file: &TreeFile| {
            index::compute_key(&format!("{}{:?}", file.entry.blob, Language::from_path(&file.path)))
        };
        let keys: Vec<_> = files.iter().map(compute_key).collect();
        let index = InvertedIndex::open(store, &keys, |missing, sink| {
            let blobs = Vec::from_iter(missing.iter().map(|&file| &*files[file].entry.blob));
            let sizes = missing.iter().zip(repo.read_blob_sizes(tree, &blobs)?);
            let present: Vec<_> = sizes.filter_map(|(&file, size)| Some((file, size?))).collect();
            index_files(repo, &files, &present, sink, progress)
        })?;
        let get_role = |(document, file): (usize, &TreeFile)| match index.get_summary(document) {
            Some(ContentKind::Text) | None => FileRole::from_path(&file.path),
            Some(_) => FileRole::External,
        };
        let roles = files.iter().enumerate().map(get_role).collect();
        let paths = files.into_iter().map(|file| file.path).collect();
        Ok(Self { paths, roles, index, preferred: Vec::new(), preferred_count: 0 })
    }

    /// Prefers source files, files with `task_role`, and the `named` files. In a project without
    /// source files, prefers every file that is not external.
    pub fn with_preferred_files(self, task_role: Option<FileRole>, named: &[usize]) -> Self {
        let has_source = self.roles.contains(&FileRole::Source);
        let is_preferred = |&role: &FileRole| {
            role == FileRole::Source
                || Some(role) == task_role
                || !has_source && role != FileRole::External
        };
        let mut preferred: Vec<_> = self.roles.iter().map(is_preferred).collect();
        named.iter().for_each(|&file| preferred[file] = true);
        let preferred_count = preferred.iter().filter(|&&flag| flag).count();
        Self { preferred, preferred_count, ..self }
    }

    pub fn file_indices(&self) -> std::ops::Range<usize> {
        0..self.paths.len()
    }

    pub fn is_preferred(&self, file: usize) -> bool {
        self.preferred[file]
    }

    pub fn is_secret(&self, file: usize) -> bool {
        self.index.get_summary(file) == Some(&ContentKind::Secret)
    }

    pub fn find_files_with_term(&self, term: Term) -> Result<Vec<usize>> {
        let totals = self.index.count_by_document(&self.index.read_postings(term)?);
        Ok(totals.into_iter().map(|(file, _)| file).collect())
    }

    /// The IDF, among the preferred files, of a term that occurs in `files`.
    pub fn compute_idf(&self, files: impl IntoIterator<Item = usize>) -> f32 {
        let match_count = files.into_iter().filter(|&file| self.is_preferred(file)).count();
        Bm25::compute_idf(match_count, self.preferred_count)
    }

    /// The definition to display for each part of `file`.
    pub fn read_part_definitions(&self, file: usize) -> Result<Vec<Definition>> {
        if self.index.get_part_range(file).is_empty() {
            return Ok(Vec::new());
        }
        Ok(postcard::from_bytes(&self.index.read_details(file)?)?)
    }
}

/// `missing` has the index and size of each of `files` to index.
fn index_files(
    repo: &Repo,
    files: &[TreeFile],
    missing: &[(usize, usize)],
    sink: DocumentSink<ContentKind>,
    progress: &dyn Progress,
) -> Result<()> {
    let total_bytes: usize = missing.iter().map(|(_, size)| size).sum();
    let (parsed_count, file_count) = (AtomicU64::new(0), missing.len() as u64);
    let parse_file = |(file, content): (usize, Vec<u8>)| {
        if total_bytes > MIN_PROGRESS_BYTES {
            let count = parsed_count.fetch_add(1, Relaxed);
            progress.report_activity("indexing", Some((count, file_count)));
        }
        Ok((file, document::parse_document(&files[file].path, &content)?))
    };
    let mut pending = missing.iter().peekable();
    while pending.peek().is_some() {
        let (mut batch, mut documents, mut batch_bytes) = (Vec::new(), Vec::new(), 0);
        while let Some(&(file, size)) = pending.next_if(|_| batch_bytes < MAX_BATCH_BYTES) {
            if size > MAX_FILE_BYTES {
                documents.push((file, document::create_empty_document(ContentKind::Opaque)));
            } else {
                batch.push(file);
                batch_bytes += size;
            }
        }
        let mut contents = Vec::new();
        let blobs: Vec<_> = batch.iter().map(|&file| files[file].entry.blob.as_str()).collect();
        repo.read_blobs(&blobs, |index, content| contents.push((batch[index], content)))?;
        let parsed = contents.into_par_iter().with_max_len(1).map(parse_file);
        documents.extend(parsed.collect::<Result<Vec<_>>>()?);
        sink(documents)?;
    }
    Ok(())
}
