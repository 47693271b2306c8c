use std::{
    fs::{self, File, Metadata},
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use minijinja::value::{Enumerator, Object};
use schemars::JsonSchema;
use serde::Deserialize;
use sha2::Digest;

use super::{
    Limits, ReadContext,
    files::{Pattern, cannot_read, check_path, is_inside, modified, modified_at, unless_gone},
};
use crate::{
    expr::{Expr, InPath, Template, Value, unreadable, with_field},
    formats::{Contents, Format, Parsing, Rows, decode_file},
    model::{
        Time,
        setting::{Both, ValidationErrors},
    },
    transport::blocking,
};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(from = "Both<Location, Parsing>")]
pub struct FileReader {
    path: Template<InPath>,
    parsing: Parsing,
}

#[derive(Deserialize, JsonSchema)]
struct Location {
    /// A file, or a glob. A probe looks at the newest match.
    path: Template<InPath>,
}

impl From<Both<Location, Parsing>> for FileReader {
    fn from(both: Both<Location, Parsing>) -> Self {
        FileReader { path: both.first.path, parsing: both.second }
    }
}

impl FileReader {
    pub(super) fn check(&self, variables: &[&str], conflicts: &mut ValidationErrors) {
        check_path(&self.path, variables, conflicts);
    }

    pub(super) fn check_format(&self, conflicts: &mut ValidationErrors) {
        let known = self.path.constant().filter(|_| !self.path.is_glob());
        if let Some(Err(wrong)) = known.map(|path| self.parsing.format_of(Path::new(path))) {
            conflicts.add("path", wrong);
        }
    }

    pub(super) fn pattern(&self, setting: &ReadContext) -> Result<Pattern, String> {
        Pattern::render(&self.path, setting)
    }

    pub(super) async fn look(&self, pattern: Pattern, limits: Limits) -> Result<FileFacts, String> {
        let parsing = self.parsing;
        let is_chosen_by_data = self.path.constant().is_none();
        // A path that starts with a value has no folder of the operator's, and `/` is none either.
        let own_folder = pattern.folder.clone().filter(|folder| folder.parent().is_some());
        blocking(move || {
            let (path, metadata) = if pattern.is_glob() {
                let newest =
                    pattern.find(&|| limits.check_time())?.into_iter().max_by_key(|(_, file)| modified_at(file));
                newest.map_or((pattern.fixed, None), |(path, file)| (path, Some(file)))
            } else {
                let metadata = unless_gone(fs::metadata(&pattern.fixed), &pattern.fixed)?;
                if let Some(folder) = pattern.folder.filter(|_| metadata.is_none()) {
                    fs::metadata(&folder).map_err(|error| cannot_read(&folder, &error))?;
                }
                (pattern.fixed, metadata)
            };
            let is_in_own_folder =
                || own_folder.zip(path.canonicalize().ok()).is_some_and(|(folder, real)| is_inside(&real, &folder));
            let may_quote = !is_chosen_by_data || metadata.is_none() || is_in_own_folder();
            Ok(FileFacts { may_quote, ..FileFacts::new(path, metadata, parsing, Arc::default(), limits) })
        })
        .await
    }

    pub(super) async fn list(
        &self,
        setting: &ReadContext,
        pick: Option<&Expr>,
        columns: &Arc<[String]>,
        limits: Limits,
    ) -> Result<Rows, String> {
        let (pattern, parsing) = (self.pattern(setting)?, self.parsing);
        let (scope, pick, columns) = (setting.scope.clone(), pick.cloned(), columns.clone());
        blocking(move || {
            let found = pattern.find(&|| limits.check_time())?;
            if found.values().map(Metadata::len).sum::<u64>() > limits.max_size.0 {
                return Err(limits.too_large(pattern.shown()));
            }
            let several = found.len() > 1;
            let (mut all, mut shape) = (Rows::default(), None);
            for (path, metadata) in found {
                limits.check_time()?;
                let stem = Value::from(path.file_stem().unwrap_or_default().to_string_lossy());
                let file = FileFacts::new(path, Some(metadata), parsing, columns.clone(), limits);
                let name = file.name();
                let rows = match &pick {
                    Some(pick) => {
                        Rows::picked(pick, &scope, Value::from_object(file)).map_err(|cause| format!("{name}: {cause}"))
                    }
                    None => file
                        .contents()
                        .and_then(|contents| contents.into_rows().map_err(|cause| format!("{name}: {cause}"))),
                };
                match rows {
                    Ok(mut rows) => {
                        rows.flaws.iter_mut().for_each(|flaw| *flaw = format!("{name}: {flaw}"));
                        rows.items = rows
                            .items
                            .into_iter()
                            .map(|item| with_field(item, "_file", stem.clone(), &mut shape))
                            .collect();
                        all.append(rows)?;
                    }
                    // One file among many is like one row among many.
                    Err(cause) if several => all.add_flaw(cause),
                    Err(cause) => return Err(cause),
                }
            }
            Ok(all)
        })
        .await
    }
}

/// A file's `result`. Its contents are read only when a condition asks.
#[derive(Debug)]
pub struct FileFacts {
    path: PathBuf,
    metadata: Option<Metadata>,
    parsing: Parsing,
    columns: Arc<[String]>,
    limits: Limits,
    /// False if data chose a file outside the folder that the probe's `path` names.
    pub may_quote: bool,
    worked_out: [OnceLock<Value>; 4],
}

impl FileFacts {
    fn new(
        path: PathBuf,
        metadata: Option<Metadata>,
        parsing: Parsing,
        columns: Arc<[String]>,
        limits: Limits,
    ) -> Self {
        FileFacts { path, metadata, parsing, columns, limits, may_quote: true, worked_out: Default::default() }
    }

    pub fn exists(&self) -> bool {
        self.metadata.is_some()
    }

    pub fn size(&self) -> Option<u64> {
        self.metadata.as_ref().map(Metadata::len)
    }

    /// When it was last written, or put here with an older time, as `cp -p` and `mv` do.
    pub fn changed_at(&self) -> Option<Time> {
        let file = self.metadata.as_ref()?;
        Time::from_timestamp(file.ctime(), file.ctime_nsec() as u32)
    }

    pub fn modified_at(&self) -> Option<Time> {
        self.metadata.as_ref().and_then(modified_at)
    }

    /// Differs when the file has been written or replaced, even with the same contents.
    pub(super) fn version(&self) -> String {
        let stamps = self.metadata.as_ref().map(|file| (file.len(), file.modified().ok(), file.ino()));
        format!("{} {stamps:?}", self.path.display())
    }

    fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    fn open(&self) -> Result<File, String> {
        // Opening a pipe would block, and a device may never end.
        if !self.metadata.as_ref().is_some_and(Metadata::is_file) {
            return Err(format!("{} is not a regular file", self.path.display()));
        }
        File::open(&self.path).map_err(|error| cannot_read(&self.path, &error))
    }

    fn bytes(&self) -> Result<Vec<u8>, String> {
        let (size, most) = (self.metadata.as_ref().map_or(0, Metadata::len), self.limits.max_size.0);
        let mut bytes = Vec::new();
        if size <= most {
            bytes.reserve_exact(size as usize + 1);
            self.open()?.take(most + 1).read_to_end(&mut bytes).map_err(|error| cannot_read(&self.path, &error))?;
        }
        if size.max(bytes.len() as u64) > most { Err(self.limits.too_large(self.path.display())) } else { Ok(bytes) }
    }

    fn contents(&self) -> Result<Contents, String> {
        let bytes = self.bytes()?;
        // A probe's `json` is asked for by name, whatever the file is called.
        let format = self.parsing.format_of(&self.path).unwrap_or(Format::Json);
        self.parsing.parse(format, &bytes, &self.columns).map_err(|cause| format!("{}: {cause}", self.name()))
    }

    /// Streams, so only `timeout` limits the size.
    fn hash<D: Digest>(&self) -> Result<Value, String> {
        let (mut file, mut digest, mut chunk) = (self.open()?, D::new(), vec![0; 256 << 10]);
        loop {
            self.limits.check_time()?;
            match file.read(&mut chunk).map_err(|error| cannot_read(&self.path, &error))? {
                0 => return Ok(hex::encode(digest.finalize()).into()),
                read => digest.update(&chunk[..read]),
            }
        }
    }
}

impl Object for FileFacts {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let once = |place: usize, work: &dyn Fn() -> Result<Value, String>| match self.exists() {
            true => self.worked_out[place].get_or_init(|| work().unwrap_or_else(unreadable)).clone(),
            false => unreadable(format!("{} does not exist", self.path.display())),
        };
        Some(match key.as_str()? {
            "exists" => self.exists().into(),
            "size" => self.metadata.as_ref().map(Metadata::len).into(),
            "modified" => self.metadata.as_ref().map(modified).into(),
            "sha256" => once(0, &|| self.hash::<sha2::Sha256>()),
            "md5" => once(1, &|| self.hash::<md5::Md5>()),
            "text" => once(2, &|| Ok(decode_file(&self.bytes()?, self.parsing.encoding).text.as_ref().into())),
            "json" => once(3, &|| self.contents()?.into_value()),
            _ => return None,
        })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(&["exists", "size", "modified", "sha256", "md5", "text", "json"])
    }
}
