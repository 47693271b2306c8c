//! The short form of the fault campaign. `cargo bench -- campaign-sqlite campaign-postgres` is the long one.

use crate::support::{
    campaign::{self, Fault, Harm},
    servers::Database,
};

const KILLS: usize = 20;

fn survives(database: Option<Database>, faults: Vec<Fault>) {
    let outcome = campaign::run(database, faults, 1);
    println!("{outcome:?}");
    assert_eq!(outcome.harm, Harm::default());
    assert!(outcome.owed > 150 && outcome.keys_run > 0, "too little happened to tell");
}

#[test]
#[ignore = "needs libfaketime"]
fn one_daemon_on_sqlite_loses_nothing() {
    survives(None, Fault::of_sqlite(KILLS));
}

#[test]
#[ignore = "needs PostgreSQL and libfaketime"]
fn two_instances_on_postgresql_lose_nothing() {
    survives(Some(Database::postgres()), Fault::of_postgres(KILLS));
}
