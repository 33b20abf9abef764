//! Size limits for each kind of input, all far above realistic sizes.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

const KB: usize = 1 << 10;
const MB: usize = 1 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy)]
pub struct Limit {
    description: &'static str,
    pub(crate) max_bytes: usize,
}

impl Limit {
    pub const TASK: Self = Self { description: "a task", max_bytes: 256 * KB };
    pub const PLAN: Self = Self { description: "a plan", max_bytes: MB };
    pub const CONFIG: Self = Self { description: "a config", max_bytes: MB };
    pub const PACK: Self = Self { description: "a pack", max_bytes: MB };
    pub const EVIDENCE: Self = Self { description: "a gate's evidence", max_bytes: 8 * MB };
    pub const CASES: Self = Self { description: "a cases file", max_bytes: 128 * MB };
    pub const HOOK: Self = Self { description: "a hook's input", max_bytes: 32 * MB };
    pub(crate) const PATH: Self = Self { description: "a path or pattern", max_bytes: 4 * KB };

    pub fn read_file(self, path: impl AsRef<Path>) -> io::Result<String> {
        self.read(File::open(path)?)
    }

    pub fn read(self, input: impl Read) -> io::Result<String> {
        let create_error = |prefix: &[u8], reason: &str| {
            let line = prefix.split(|&byte| byte == b'\n').count();
            io::Error::new(ErrorKind::InvalidData, format!("line {line} is not UTF-8{reason}"))
        };
        let text = String::from_utf8(self.read_bytes(input)?).map_err(|error| {
            create_error(&error.as_bytes()[..error.utf8_error().valid_up_to()], "")
        })?;
        match text.split_once('\0') {
            Some((prefix, _)) => Err(create_error(prefix.as_bytes(), " text: it contains a NUL")),
            None => Ok(text),
        }
    }

    /// Replaces invalid UTF-8. For git's output, which has no fixed encoding.
    pub fn read_lossy(self, input: impl Read) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.read_bytes(input)?).into_owned())
    }

    pub(crate) fn check_size(self, text: impl AsRef<[u8]>) -> io::Result<()> {
        let Self { description, max_bytes } = self;
        if text.as_ref().len() <= max_bytes {
            return Ok(());
        }
        let (divisor, unit) = if max_bytes < MB { (KB, "kB") } else { (MB, "MB") };
        let size = max_bytes / divisor;
        let message = format!("it is larger than {size} {unit}, the limit for {description}");
        Err(io::Error::new(ErrorKind::InvalidData, message))
    }

    /// Stops reading after `max_bytes`, so an infinite stream is rejected too.
    fn read_bytes(self, input: impl Read) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        input.take(self.max_bytes as u64 + 1).read_to_end(&mut bytes)?;
        self.check_size(&bytes)?;
        if bytes.starts_with(BYTE_ORDER_MARK) {
            bytes.drain(..BYTE_ORDER_MARK.len());
        }
        Ok(bytes)
    }
}
