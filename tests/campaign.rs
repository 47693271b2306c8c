//! The short form of the fault campaign. `cargo bench -- campaign` is the long one.

use crate::support::{
    campaign::{self, COMMON_FAULTS, Fault, Harm},
    servers::Database,
};

fn survives(database: Option<Database>, own_faults: &[Fault]) {
    let outcome = campaign::run(database, [&[Fault::Kill; 20], &COMMON_FAULTS[..], own_faults].concat(), 1);
    println!("{} of {} alerts came twice, under one id", outcome.repeated_under_one_id, outcome.expected);
    assert!(outcome.harm == Harm::default() && outcome.expected > 150 && outcome.keys > 0, "{outcome:?}");
}

#[test]
#[ignore = "needs libfaketime"]
fn one_daemon_on_sqlite_loses_nothing() {
    survives(None, &[Fault::FullDisk]);
}

#[test]
#[ignore = "needs PostgreSQL and libfaketime"]
fn two_instances_on_postgresql_lose_nothing() {
    survives(Some(Database::postgres()), &[Fault::Pause, Fault::RestartPostgres]);
}
