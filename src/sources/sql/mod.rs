//! The `sql` reader, which runs read-only queries on other people's databases.

mod mysql;
mod mysql_times;
mod params;
mod placeholders;
mod postgres;
mod query;
mod reader;
mod results;
mod server;
pub mod sqlite;

pub use params::Param;
pub use reader::SqlReader;
pub use server::Connections;

pub use super::error::describe_sql_error as describe;
