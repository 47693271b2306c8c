//! The `file` reader. As a source it lists the rows in files, and as a probe it inspects one file.

use std::{
    fs::Metadata,
    path::{Path, PathBuf},
    sync::Arc,
};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    context::ReadContext,
    error::ReadError,
    file_facts::FileFacts,
    filesystem::{self, is_inside, modified_at},
    limits::Limits,
    pattern::{Pattern, check_path},
    steady_read::steady_metadata,
};
use crate::{
    expr::{Columns, Expr, InPath, Scope, Template, Value, with_field},
    formats::{Format, Parsing, Rows},
    model::setting::{Both, ValidationErrors},
    transport::isolation::Permit,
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
    pub(super) fn check(&self, variables: &[&str], errors: &mut ValidationErrors) {
        check_path(&self.path, variables, errors);
    }

    /// Checks that a source's format is known, if its `path` names just one file.
    pub(super) fn check_format(&self, errors: &mut ValidationErrors) {
        if !self.path.is_glob()
            && let Some(path) = self.path.constant()
            && let Err(error) = self.parsing.format_of(Path::new(path))
        {
            errors.add("path", error.to_string());
        }
    }

    pub(super) fn reads_feed(&self) -> bool {
        let path = Path::new(self.path.constant().unwrap_or_default());
        self.parsing.format_of(path).is_ok_and(|format| format == Format::Feed)
    }

    pub(super) fn pattern(&self, context: &ReadContext) -> Result<Pattern, ReadError> {
        Pattern::render(&self.path, context)
    }

    /// Inspects the file that a probe's path names, or the newest that its glob matches. It need not exist.
    pub(super) async fn inspect(
        &self,
        pattern: Pattern,
        permit: &Permit,
        limits: Limits,
    ) -> Result<FileFacts, ReadError> {
        let parsing = self.parsing;
        let is_chosen_by_data = self.path.constant().is_none();

        let inspect = move || {
            let (path, metadata) = locate(&pattern, limits)?;
            let may_quote = !is_chosen_by_data || metadata.is_none() || is_in_template_folder(&path, &pattern);

            let mut file = FileFacts::new(path, metadata, parsing, Arc::default(), limits);
            file.may_quote = may_quote;
            Ok(file)
        };
        permit.run(inspect).await
    }

    /// Lists the rows of every matching file, or those that `picker` picks from each.
    pub(super) async fn list(
        &self,
        context: &ReadContext,
        picker: Option<&Expr>,
        wanted_columns: &Arc<[String]>,
        permit: &Permit,
        limits: Limits,
    ) -> Result<Rows, ReadError> {
        let listing = Listing {
            pattern: self.pattern(context)?,
            parsing: self.parsing,
            scope: context.scope.clone(),
            picker: picker.cloned(),
            wanted_columns: wanted_columns.clone(),
            limits,
        };
        permit.run(move || listing.read_all()).await
    }
}

/// Returns the path of the file that a probe is about, with its metadata if it exists.
fn locate(pattern: &Pattern, limits: Limits) -> Result<(PathBuf, Option<Metadata>), ReadError> {
    if pattern.is_glob() {
        let files = pattern.search(limits)?.files;
        let newest = files.into_iter().max_by_key(|(_, metadata)| modified_at(metadata));
        return match newest {
            Some((path, listed)) => {
                let metadata = steady_metadata(&path, limits)?.unwrap_or(listed);
                Ok((path, Some(metadata)))
            }
            None => Ok((pattern.fixed.clone(), None)),
        };
    }

    let metadata = steady_metadata(&pattern.fixed, limits)?;
    if metadata.is_none()
        && let Some(folder) = &pattern.template_folder
    {
        // If the whole folder is missing, the probe fails instead of reporting every file as absent.
        filesystem::metadata(folder)?;
    }
    Ok((pattern.fixed.clone(), metadata))
}

/// Whether a file lies in a folder that the operator wrote in the probe's `path`.
fn is_in_template_folder(path: &Path, pattern: &Pattern) -> bool {
    let Some(folder) = &pattern.template_folder else { return false };
    // `/` holds every file, so naming it restricts nothing.
    if folder.parent().is_none() {
        return false;
    }
    path.canonicalize().is_ok_and(|real_path| is_inside(&real_path, folder))
}

/// One read of a `file` source. It owns its data, so that it can move to a blocking thread.
struct Listing {
    pattern: Pattern,
    parsing: Parsing,
    scope: Scope,
    picker: Option<Expr>,
    wanted_columns: Arc<[String]>,
    limits: Limits,
}

impl Listing {
    fn read_all(&self) -> Result<Rows, ReadError> {
        let files = self.pattern.search(self.limits)?.files;
        let total_size: u64 = files.values().map(Metadata::len).sum();
        if total_size > self.limits.max_size.0 {
            return Err(self.limits.too_large(self.pattern.shown()));
        }

        let has_several_files = files.len() > 1;
        let mut all_rows = Rows::default();
        let mut shared_columns = None;
        for (path, metadata) in files {
            self.limits.check_time()?;
            match self.read_file(path, metadata, &mut shared_columns) {
                Ok(rows) => all_rows.append(rows)?,
                // One unreadable file among many is treated like one unreadable row among many.
                Err(error) if has_several_files && !error.is_shortage() => all_rows.add_flaw(error.to_string()),
                Err(error) => return Err(error),
            }
        }
        Ok(all_rows)
    }

    /// Reads one file, and names it in each flaw and in each item's `_file` field.
    fn read_file(
        &self,
        path: PathBuf,
        metadata: Metadata,
        shared_columns: &mut Option<Columns>,
    ) -> Result<Rows, ReadError> {
        let stem = Value::from(path.file_stem().unwrap_or_default().to_string_lossy());
        let file = FileFacts::new(path, Some(metadata), self.parsing, self.wanted_columns.clone(), self.limits);
        let name = file.name();

        let rows = match &self.picker {
            Some(picker) => Rows::picked(picker, &self.scope, Value::from_object(file)),
            None => file.contents()?.into_rows(),
        };
        let mut rows = rows.map_err(|cause| ReadError::in_file(&name, cause))?;

        for flaw in &mut rows.flaws {
            *flaw = format!("{name}: {flaw}");
        }
        for item in &mut rows.items {
            *item = with_field(std::mem::take(item), "_file", stem.clone(), shared_columns);
        }
        Ok(rows)
    }
}
