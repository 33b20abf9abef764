//! `state.json`: the state, the log position that it corresponds to, and a digest of both.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::CorruptionError;
use super::log::{LogPosition, LogStamp};
use crate::KovaError;
use crate::pipeline::State;

const FORMAT_VERSION: u64 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    #[serde(flatten)]
    pub state: State,
    pub log: LogPosition,
    /// The log's stamp after kova's last write. While it is unchanged, the log need not be read.
    pub log_stamp: Option<LogStamp>,
}

impl Checkpoint {
    pub fn read(path: &Path) -> Result<Option<Self>> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            result => result.with_context(|| format!("cannot read {}", path.display()))?,
        };
        const CORRUPT: CorruptionError = CorruptionError::State("is corrupt");
        let mut fields: Map<String, Value> = serde_json::from_slice(&bytes).context(CORRUPT)?;
        if let Some(version) = fields.get("version").and_then(Value::as_u64)
            && version > FORMAT_VERSION
        {
            let message = format!(".kova/state.json has format {version}, from a newer kova");
            bail!(KovaError::could_not_run(message).hint("upgrade kova"));
        }
        if fields.remove("digest") != Some(compute_digest(&fields)?) {
            bail!(CorruptionError::State("was edited outside kova"));
        }
        serde_json::from_value(Value::Object(fields)).map(Some).context(CORRUPT)
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let mut fields: Map<String, Value> = serde_json::from_value(serde_json::to_value(self)?)?;
        fields.insert("version".into(), FORMAT_VERSION.into());
        fields.insert("digest".into(), compute_digest(&fields)?);
        // A fixed name is safe under the state lock, and crashes cannot accumulate temporary files.
        let temporary_path = path.with_extension("json.next");
        let mut file = File::create(&temporary_path)?;
        file.write_all(&serde_json::to_vec_pretty(&fields)?)?;
        file.sync_data()?;
        Ok(fs::rename(temporary_path, path)?)
    }
}

fn compute_digest(fields: &Map<String, Value>) -> Result<Value> {
    let mut sorted = Value::Object(fields.clone());
    sorted.sort_all_objects();
    Ok(blake3::hash(&serde_json::to_vec(&sorted)?).to_string().into())
}
