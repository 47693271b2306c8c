//! Defines and words what can go wrong in reaching a server or running a program.
//!
//! No message repeats a URL or a header's value, because either may be a secret.

use std::{io, path::PathBuf};

use thiserror::Error;

use crate::model::{UpgradeStep, setting::ByteSize};

/// Why some text is not an http(s) URL. The message continues a sentence that names the setting.
#[derive(Debug, Error)]
pub enum UrlError {
    #[error("does not start with http:// or https://")]
    NotHttp,
    #[error("is not a valid URL: {0}")]
    Invalid(url::ParseError),
}

/// Why a request may not go where it is aimed.
#[derive(Debug, PartialEq, Eq, Error)]
pub enum ReachError {
    #[error("a {scheme}: URL is not fetched; only http and https are")]
    UnsupportedScheme { scheme: String },
    #[error("{host} is a link-local or cloud metadata address, which a URL from data may not reach")]
    LinkLocalOrMetadata { host: String },
    #[error(
        "{host} is a private address, which a URL from data may reach only if `allow_private` lists it {step}",
        step = UpgradeStep::PRIVATE_ADDRESSES
    )]
    Private { host: String },
}

/// Why an HTTP request cannot be built, or its response cannot be used.
#[derive(Debug, Error)]
pub enum HttpError {
    #[error("`{name}` is not a header name")]
    HeaderName { name: String },
    #[error("the value of the header `{name}` has a line break or a control character")]
    HeaderValue { name: String },
    #[error("the answer is larger than `max_size` ({max_size})")]
    TooLarge { max_size: ByteSize },
    #[error("the answer has the Content-Encoding '{encoding}', which cannot be decoded")]
    UnknownEncoding { encoding: String },
    #[error("the body was not downloaded")]
    BodyNotRead,
    #[error(
        "the server's certificate is marked as an authority's (CA:TRUE), as `openssl req -x509` does by default, so it \
         cannot stand for a server. Make it again with -addext basicConstraints=critical,CA:FALSE \
         -addext subjectAltName=DNS:HOST (or IP:ADDRESS), and give the new one to the server and to `ca_file`"
    )]
    AuthorityAsServer,
    #[error("the answer is not usable JSON ({cause}); it starts with '{start}'")]
    NotJson { cause: String, start: String },
}

/// Why the templates of a command line do not give a program to run.
#[derive(Debug, Error)]
pub enum CommandLineError {
    #[error("`argv`: {cause}")]
    Argument { cause: String },
    #[error("{quoted} would be read as an option; put \"--\" before it in `argv`, or pass it in `env`")]
    DataLooksLikeOption { quoted: String },
    #[error("`env.{name}`: {cause}")]
    Variable { name: String, cause: String },
}

/// Why a program could not be run to its end. A non-zero exit status is not an error.
#[derive(Debug, Error)]
pub enum ProcessError {
    #[error("`argv` is empty")]
    EmptyArgv,
    #[error("cannot start `{program}`: {cause}")]
    Spawn { program: String, cause: io::Error },
    #[error("cannot start `{program}`, because roundsman is short of processes or open files: {cause}")]
    Shortage { program: String, cause: io::Error },
    #[error("cannot start `{program}`: there is no folder {}", cwd.display())]
    MissingCwd { program: String, cwd: PathBuf },
    #[error("cannot wait for `{program}`: {cause}")]
    Wait { program: String, cause: io::Error },
    #[error("cannot read the output: {0}")]
    Read(io::Error),
    #[error("the output is larger than `max_size` ({max_size})")]
    OutputTooLarge { max_size: ByteSize },
}

/// Lets `?` turn these errors into their messages, in functions that report errors as text.
macro_rules! into_message {
    ($($error:ty),+) => {$(
        impl From<$error> for String {
            fn from(error: $error) -> String {
                error.to_string()
            }
        }
    )+};
}

into_message!(UrlError, ReachError, HttpError, CommandLineError, ProcessError);
