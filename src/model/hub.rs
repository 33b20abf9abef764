//! Downloads a model's GGUF files from Hugging Face, with caching, resumption and checksums.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ring::digest;
use serde::Deserialize;
use ureq::http::{Request, Response};
use ureq::{Agent, Body};

use super::http;
use crate::{KovaError, Progress, paths};

const DEFAULT_QUANTIZATION: &str = "Q4_K_M";
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: u32 = 5;

#[derive(Deserialize)]
struct HubFile {
    path: String,
    #[serde(default)]
    size: u64,
    lfs: Option<LfsPointer>,
}

#[derive(Deserialize)]
struct LfsPointer {
    /// The SHA-256 of the content.
    oid: String,
}

struct HubClient {
    endpoint: String,
    agent: Agent,
}

/// Returns the file to load for `model`, which is a path or `OWNER/REPOSITORY[:QUANT]`.
pub fn resolve_weights(model: &str, progress: &dyn Progress) -> Result<PathBuf> {
    if Path::new(model).is_file() {
        return Ok(model.into());
    }
    let (repository, quantization) = parse_model_name(model).ok_or_else(|| {
        let message = format!("`{model}` is neither a file nor a Hugging Face model name");
        let hint = "pass a GGUF file, or a name like unsloth/Qwen3.5-4B-GGUF:Q4_K_M";
        KovaError::usage(message).hint(hint)
    })?;
    let parent = paths::get_cache_directory()?.join("models").join(repository);
    let label = quantization.unwrap_or("default").to_uppercase();
    let directory = parent.join(&label);
    let start = Instant::now();
    let hit = directory.exists();
    tracing::debug!(model, hit, duration = ?start.elapsed(), "model file cache");
    if !hit {
        let partial = parent.join(label + ".part");
        HubClient::new()?.download_model(repository, quantization, &partial, progress)?;
        fs::rename(&partial, &directory)?;
    }
    // llama-server is given the first part of a split model, and finds the others.
    let first = fs::read_dir(&directory)?.flatten().map(|entry| entry.path()).min();
    first.with_context(|| format!("{} is empty: delete it", directory.display()))
}

fn parse_model_name(model: &str) -> Option<(&str, Option<&str>)> {
    let mut parts = model.splitn(2, ':');
    let (repository, quantization) = (parts.next()?, parts.next());
    let (owner, name) = repository.split_once('/')?;
    let is_name = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    let is_valid = [owner, name].into_iter().chain(quantization).all(is_name);
    (is_valid && !name.ends_with(".gguf")).then_some((repository, quantization))
}

impl HubClient {
    fn new() -> Result<Self> {
        let url = std::env::var("HF_ENDPOINT").ok().filter(|url| !url.is_empty());
        let endpoint = http::normalize_url(url.as_deref().unwrap_or("https://huggingface.co"))?;
        Ok(Self { agent: http::build_agent(&endpoint, READ_TIMEOUT, MAX_REDIRECTS)?, endpoint })
    }

    fn download_model(
        &self,
        repository: &str,
        quantization: Option<&str>,
        directory: &Path,
        progress: &dyn Progress,
    ) -> Result<()> {
        let path = format!("api/models/{repository}/tree/main?recursive=true");
        let mut body = self.send_get_request(&path, 0)?.into_body();
        let files = body.read_json().context("cannot read the model's file list")?;
        let files = select_quantization_files(files, repository, quantization)?;
        let megabytes = files.iter().map(|file| file.size).sum::<u64>().div_ceil(1_000_000);
        let parent = directory.parent().unwrap_or(directory).display();
        let message = format!("downloading {megabytes} MB of {repository} into {parent}");
        progress.report_message(&message);
        fs::create_dir_all(directory)
            .with_context(|| format!("cannot create {}", directory.display()))?;
        for file in &files {
            let target = directory.join(file.get_file_name());
            self.download_file(repository, file, &target, progress).with_context(|| {
                KovaError::could_not_run(format!("cannot download {}", file.get_file_name()))
                    .hint("run the same command again to resume the download")
            })?;
            verify_checksum(file, &target, progress)?;
        }
        Ok(())
    }

    fn download_file(
        &self,
        repository: &str,
        file: &HubFile,
        target: &Path,
        progress: &dyn Progress,
    ) -> Result<()> {
        let mut output = File::options().create(true).append(true).open(target)?;
        let mut offset = output.metadata()?.len();
        if offset >= file.size {
            return Ok(());
        }
        let path = file.path.replace(' ', "%20");
        let url_path = format!("{repository}/resolve/main/{path}");
        let response = self.send_get_request(&url_path, offset)?;
        if response.status() != 206 {
            output.set_len(0)?;
            offset = 0;
        }
        let input = response.into_body().into_reader().take(file.size - offset);
        let start = Instant::now();
        let result = for_each_block(input, |block| {
            offset += block.len() as u64;
            let megabytes = (offset / 1_000_000, file.size / 1_000_000);
            progress.report_activity("downloading (MB)", Some(megabytes));
            output.write_all(block)
        });
        let error = result.as_ref().err().map(|error| error.kind().to_string());
        tracing::debug!(path, bytes = offset, error, duration = ?start.elapsed(), "download ended");
        result?;
        ensure!(offset >= file.size, "the response ended after {offset} of {} bytes", file.size);
        Ok(output.sync_all()?)
    }

    fn send_get_request(&self, path: &str, offset: u64) -> Result<Response<Body>> {
        let url = format!("{}/{path}", self.endpoint);
        let mut request = Request::builder().uri(&url);
        if let Some(token) = std::env::var("HF_TOKEN").ok().filter(|token| !token.is_empty()) {
            request = request.header("authorization", format!("Bearer {}", token.trim()));
        }
        if offset > 0 {
            request = request.header("range", format!("bytes={offset}-"));
        }
        let response = http::send_request(&self.agent, request, None, None)
            .with_context(|| format!("cannot reach {}", self.endpoint))?;
        if !response.status().is_success() {
            let error = KovaError::could_not_run(format!("{url} returned {}", response.status()));
            return Err(error.hint("check the model name; a gated model needs HF_TOKEN").into());
        }
        Ok(response)
    }
}

impl HubFile {
    fn get_file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Returns the file name without `.gguf` and without a part suffix like `-00001-of-00003`, or
    /// `None` if the file does not contain model weights.
    fn get_model_stem(&self) -> Option<&str> {
        let name = self.get_file_name();
        let stem = name.strip_suffix(".gguf").filter(|stem| !stem.contains("mmproj"))?;
        Some(match stem.rsplitn(4, '-').collect::<Vec<_>>()[..] {
            [_, "of", _, prefix] => prefix,
            _ => stem,
        })
    }
}

/// Selects all parts of `quantization`. The default is Q4_K_M, or else the only one in `files`.
fn select_quantization_files(
    mut files: Vec<HubFile>,
    repository: &str,
    quantization: Option<&str>,
) -> Result<Vec<HubFile>> {
    let stems = files.iter().filter_map(HubFile::get_model_stem).map(str::to_owned);
    let stems = Vec::from_iter(BTreeSet::from_iter(stems));
    let suffix = quantization.unwrap_or(DEFAULT_QUANTIZATION).to_uppercase();
    let is_match = |stem: &&String| {
        let is_boundary = |prefix: &str| prefix.is_empty() || prefix.ends_with(['-', '.', '_']);
        stem.to_uppercase().strip_suffix(&suffix).is_some_and(is_boundary)
    };
    let only = stems.first().filter(|_| stems.len() == 1 && quantization.is_none());
    let Some(stem) = stems.iter().filter(is_match).min_by_key(|stem| stem.len()).or(only) else {
        let hint = match stems.as_slice() {
            [] => "choose a repository of GGUF files; their names usually end in -GGUF".to_owned(),
            _ => format!("append `:` and the suffix of one of these names: {}", stems.join(", ")),
        };
        let error = KovaError::usage(format!("{repository} has no {suffix} GGUF file"));
        return Err(error.hint(hint).into());
    };
    files.retain(|file| file.get_model_stem() == Some(stem));
    Ok(files)
}

fn verify_checksum(file: &HubFile, target: &Path, progress: &dyn Progress) -> Result<()> {
    let Some(lfs) = &file.lfs else { return Ok(()) };
    progress.report_activity("verifying the checksum", None);
    let mut hash = digest::Context::new(&digest::SHA256);
    for_each_block(File::open(target)?, |block| {
        hash.update(block);
        Ok(())
    })?;
    if encode_hex(hash.finish().as_ref()) != lfs.oid {
        fs::remove_file(target)?;
        let message = format!("{} does not match its checksum", file.get_file_name());
        let hint = "the file was deleted: run the same command again";
        return Err(KovaError::could_not_run(message).hint(hint).into());
    }
    Ok(())
}

fn for_each_block(
    mut input: impl Read,
    mut on_block: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut block = vec![0; 1 << 20];
    loop {
        match input.read(&mut block)? {
            0 => return Ok(()),
            length => on_block(&block[..length])?,
        }
    }
}

pub fn encode_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
