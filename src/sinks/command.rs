use schemars::JsonSchema;
use serde::Deserialize;

use super::{BODY_VARIABLES, Message, SendError, Sent, Sink};
use crate::{
    model::setting::{ValidationErrors, resolve_path},
    transport::CommandLine,
};

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Command(CommandLine);

impl Command {
    pub(super) fn check(&self, conflicts: &mut ValidationErrors) {
        self.0.check(BODY_VARIABLES, conflicts);
    }

    pub(super) async fn send(&self, message: &Message, sink: &Sink) -> Sent {
        let mut program =
            self.0.program(&message.scope(sink.language, usize::MAX), &sink.dir).map_err(SendError::Permanent)?;
        program.env.extend(message.alerts.first().map(|alert| ("ROUNDSMAN_ALERT_ID".to_owned(), alert.id.clone())));
        let input = message.to_json() + "\n";
        match program.run(Some(input.as_bytes()), None).await {
            Ok(output) if output.exit_code == 0 => Ok(output.describe()),
            Ok(output) => Err(SendError::not_now(output.describe())),
            Err(cause)
                if program
                    .argv
                    .first()
                    .is_some_and(|name| name.contains('/') && !resolve_path(&sink.dir, name).exists()) =>
            {
                Err(SendError::Permanent(cause))
            }
            Err(cause) => Err(SendError::unanswered(cause)),
        }
    }
}
