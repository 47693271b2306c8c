//! What each page shows. A handler gathers the values for its template, and `show` fills the template in.

mod ack_link;
mod history;
mod incident;
mod job;
mod listing;
mod overview;
mod record;

pub use ack_link::{acknowledge_by_link, open_link};
pub use history::history;
pub use incident::{incident, run};
pub use job::job;
pub use listing::not_found;
pub use overview::overview;
