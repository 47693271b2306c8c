//! The JSON requests and responses of `/api/v1/`, shared by the server and its clients, and the client itself.
//!
//! Field names, their order and their nulls are the public interface. The server refuses a request with a field that
//! it does not know. A client ignores such a field in a response, because the daemon may be a later release.

mod actions;
mod client;
mod error;
mod incidents;
mod promises;
mod receipt;
mod runs;
mod sign_in;
mod status;
mod tool_calls;
mod zone;

pub use actions::{CreatedSilence, DismissSubject, DismissedSubject, Resend, Resent, SilenceList};
pub use client::{Answer, DaemonClient, NO_BODY, RETRY_BEGIN_FOR, Reply, SendError, segment};
pub use error::ErrorBody;
pub use incidents::{Action, History, Incident};
pub use promises::{Promise, PromiseList, PromiseState};
pub use receipt::{BeginOutcome, Receipt, RunList, RunReason, RunState, Terms, WorkerOutcome, set_fields};
pub use runs::{
    BeginRequest, CommandEnding, CommandFinish, CommandResult, Decide, Decision, EvidenceCommand, EvidenceFile,
    EvidenceRequest, ExitReport, FinishRequest, Heartbeat, ManualFinish, ManualReport, PlainReport, ProgressRequest,
    Recorded, StepCommand, StepCommandRequest,
};
pub use sign_in::SignInLink;
pub use status::{DaemonStatus, InstanceStatus, JobStatus, SinkStatus, Status, SummaryText};
pub use tool_calls::{CallFields, CallReceipt, ToolLookup};

/// The request of an action that takes only who does it and why.
pub use crate::incidents::Note;
