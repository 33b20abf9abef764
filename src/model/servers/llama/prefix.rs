//! Caches the evaluated state of a prompt prefix in llama-server's slot files, across restarts.
//!
//! The server owns the files, which may be on another machine. A restored file is therefore used
//! only if it produces exactly the same token probabilities as when it was saved.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::LlamaClient;
use super::tokenize::TokenizeResponse;
use crate::model::ModelErrorKind::{self, Rejected, Unsupported};
use crate::model::{ChatMessage, PrefixUse, RequestContext, TokenPosition};
use crate::paths;

/// Evaluating a shorter prefix is about as fast as restoring it.
const MIN_PREFIX_TOKENS: usize = 64;
const MAX_SLOT_FILES: usize = 8;
const MAX_TOTAL_BYTES: u64 = 4 << 30;

struct ServerSlot<'a> {
    llama: &'a LlamaClient,
    context: RequestContext<'a>,
}

pub fn load_prefix(
    llama: &LlamaClient,
    prefix: &str,
    context: RequestContext,
) -> Result<PrefixUse> {
    let slot = ServerSlot { llama, context };
    let tokens = slot.tokenize_prefix(prefix)?;
    let Some(mut index) = PrefixIndex::open().ok().filter(|_| tokens.len() >= MIN_PREFIX_TOKENS)
    else {
        return Ok(PrefixUse::Plain);
    };
    let identity = &llama.description.identity;
    let key = blake3::hash(format!("{identity} {tokens:?}").as_bytes()).to_string();
    if let Some(entry) = index.find_entry(&key)
        && slot.restore_file(&entry.file)? == Some(tokens.len() as u64)
        && slot.compute_fingerprint(&tokens)? == entry.fingerprint
    {
        // Some models cannot roll back the token that the fingerprint added.
        slot.restore_file(&entry.file)?;
        index.insert_entry(entry);
        return Ok(PrefixUse::Restored);
    }
    // A server without a slot directory rejects this action.
    if slot.run_action("erase", "")?.is_none() {
        return Ok(PrefixUse::Plain);
    }
    slot.evaluate_tokens(&tokens, 0)?;
    let file = index.select_file(&key);
    let byte_count = slot.run_action("save", &file)?.and_then(|json| json["n_written"].as_u64());
    let Some(bytes) = byte_count else { return Ok(PrefixUse::Plain) };
    let fingerprint = slot.compute_fingerprint(&tokens)?;
    index.insert_entry(PrefixEntry { key: key.clone(), file: file.clone(), bytes, fingerprint });
    // The server cannot delete a file, but saving an empty slot over it frees its space.
    for evicted in index.evict_entries() {
        slot.run_action("erase", "")?;
        slot.run_action("save", &evicted.file)?;
    }
    slot.restore_file(&file)?;
    Ok(if index.find_entry(&key).is_some() { PrefixUse::Saved } else { PrefixUse::Plain })
}

impl ServerSlot<'_> {
    /// Returns the leading tokens common to all prompts whose system message starts with `prefix`.
    fn tokenize_prefix(&self, prefix: &str) -> Result<Vec<u32>> {
        let LlamaClient { http, tokenizer, description, .. } = self.llama;
        let [first, second] = ["You", "Answer"].map(|word| -> Result<Vec<u32>> {
            let messages =
                [ChatMessage::System(format!("{prefix}{word}")), ChatMessage::User(word.into())];
            let content = tokenizer.render_messages(&messages, "", self.context)?;
            let body =
                json!({ "model": description.name, "content": content, "add_special": true });
            Ok(http.post_json::<TokenizeResponse<u32>>("/tokenize", &body, self.context)?.tokens)
        });
        Ok(first?.into_iter().zip(second?).take_while(|(a, b)| a == b).map(|(a, _)| a).collect())
    }

    /// Returns the number of tokens in `file`, or `None` if the server cannot read it.
    fn restore_file(&self, file: &str) -> Result<Option<u64>> {
        Ok(self.run_action("restore", file)?.and_then(|restored| restored["n_restored"].as_u64()))
    }

    /// The result depends on every value in the slot. Computing it evaluates one token.
    fn compute_fingerprint(&self, tokens: &[u32]) -> Result<String> {
        let extended = [tokens, &tokens[tokens.len() - 1..]].concat();
        Ok(blake3::hash(&serde_json::to_vec(&self.evaluate_tokens(&extended, 16)?)?).to_string())
    }

    fn evaluate_tokens(&self, tokens: &[u32], top_count: usize) -> Result<Vec<TokenPosition>> {
        let mut body = self.llama.build_body(json!(tokens), 1);
        (body["id_slot"], body["n_probs"]) = (json!(0), json!(top_count));
        Ok(self.llama.stream_completion(&body.to_string(), self.context)?.positions)
    }

    /// Returns `None` if the server rejects `action`.
    fn run_action(&self, action: &str, file: &str) -> Result<Option<Value>> {
        let body = json!({ "model": self.llama.description.name, "filename": file });
        let path = format!("/slots/0?action={action}");
        let result = self.llama.http.post_json(&path, &body, self.context);
        match result.as_ref().err().and_then(ModelErrorKind::from_error) {
            Some(Rejected | Unsupported) => Ok(None),
            _ => result.map(Some),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct PrefixEntry {
    key: String,
    file: String,
    bytes: u64,
    fingerprint: String,
}

/// Maps prefixes to slot files, whose number is bounded by a fixed set of names. Saved on drop.
/// If the index is lost or wrong, the prefix is evaluated again.
struct PrefixIndex {
    path: PathBuf,
    /// Least recently used first.
    entries: Vec<PrefixEntry>,
}

impl PrefixIndex {
    fn open() -> Result<Self> {
        let directory = paths::get_cache_directory()?;
        fs::create_dir_all(&directory)?;
        let path = directory.join("prefixes.json");
        let entries = serde_json::from_slice(&fs::read(&path).unwrap_or_default());
        Ok(Self { path, entries: entries.unwrap_or_default() })
    }

    fn find_entry(&self, key: &str) -> Option<PrefixEntry> {
        self.entries.iter().find(|entry| entry.key == key).cloned()
    }

    /// Selects the file of `key`, or else an unused one, or else the least recently used one.
    fn select_file(&self, key: &str) -> String {
        let mut names = (0..MAX_SLOT_FILES).map(|number| format!("kova-{number}.bin"));
        let unused = names.find(|name| self.entries.iter().all(|entry| entry.file != *name));
        let existing = self.find_entry(key).map(|entry| entry.file);
        existing.or(unused).unwrap_or_else(|| self.entries[0].file.clone())
    }

    fn insert_entry(&mut self, entry: PrefixEntry) {
        self.entries.retain(|other| other.file != entry.file);
        self.entries.push(entry);
    }

    /// Removes and returns the oldest entries until the total size is within `MAX_TOTAL_BYTES`.
    fn evict_entries(&mut self) -> Vec<PrefixEntry> {
        let mut evicted = Vec::new();
        while self.compute_total_bytes() > MAX_TOTAL_BYTES {
            evicted.push(self.entries.remove(0));
        }
        evicted
    }

    fn compute_total_bytes(&self) -> u64 {
        self.entries.iter().map(|entry| entry.bytes).fold(0, u64::saturating_add)
    }
}

impl Drop for PrefixIndex {
    fn drop(&mut self) {
        serde_json::to_vec(&self.entries).map(|bytes| fs::write(&self.path, bytes)).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefix_index_reuses_file_names_and_limits_size() {
        let directory = tempfile::tempdir().unwrap();
        let mut index = PrefixIndex { path: directory.path().join("index"), entries: Vec::new() };
        let mut save = |key: usize, bytes| {
            let (key, fingerprint) = (key.to_string(), String::new());
            let file = index.select_file(&key);
            index.insert_entry(PrefixEntry { key, file: file.clone(), bytes, fingerprint });
            (file, index.evict_entries().len())
        };
        for key in 0..MAX_SLOT_FILES {
            assert_eq!(save(key, 1), (format!("kova-{key}.bin"), 0));
        }
        assert_eq!(save(0, 1), ("kova-0.bin".into(), 0));
        assert_eq!(save(99, MAX_TOTAL_BYTES - 2), ("kova-1.bin".into(), MAX_SLOT_FILES - 3));
    }
}
