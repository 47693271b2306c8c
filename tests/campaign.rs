//! The short forms of the fault campaigns. The long ones are the benchmark's groups `campaign-*`.

use crate::support::{
    campaign::{self, Fault, Harm},
    guard_campaign,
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

#[test]
fn no_kill_makes_a_guarded_tool_run_twice_or_hides_an_unknown_outcome() {
    let kills = 12;
    let outcome = guard_campaign::run(kills, 1);
    println!("{outcome}");
    assert_eq!(outcome.harm, guard_campaign::Harm::default());
    assert!(outcome.calls_of_the_tool > kills, "too little happened to tell");
}
