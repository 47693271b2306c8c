//! The long form of the fault campaign, and how long a failover takes.

use std::time::Instant;

use crate::support::{
    campaign::{self, COMMON_FAULTS, Fault, Harm},
    servers::Database,
    site::{LOG_SINK, TASKS_JOB},
    *,
};

/// Set `SEED` for another order of faults.
pub fn campaign() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let stores = [
        ("one daemon on SQLite", None, &[Fault::FullDisk, Fault::FullDisk]),
        ("two on PostgreSQL", Some(Database::postgres()), &[Fault::Pause, Fault::RestartPostgres]),
    ];
    std::thread::scope(|scope| {
        for (name, database, own) in stores {
            scope.spawn(move || {
                let others = [&COMMON_FAULTS[..], own].concat().repeat(4);
                let outcome = campaign::run(database, [&[Fault::Kill; 500][..], &others].concat(), seed);
                println!("  {name}, 500 kills and {} other faults, seed {seed}: {outcome:?}", others.len());
                assert_eq!(outcome.harm, Harm::default());
            });
        }
    });
}

pub fn failover() {
    let (database, jobs) = (Database::postgres(), (0..100).map(|n| TASKS_JOB.replace("cron", &format!("job{n}"))));
    let config = format!("{LOG_SINK}{}", jobs.collect::<String>());
    let sites = [0, 1].map(|_| Site::on(&database.url, &config));
    sites.iter().for_each(|site| site.tasks(&[] as &[&str], &["a"]));
    let mut daemons = sites.each_ref().map(|site| Some(site.start()));
    for victim in [0, 1, 0, 1] {
        wait_until("the work to be spread", || {
            database.count("SELECT COUNT(DISTINCT owner) FROM leases WHERE owner IN (SELECT id FROM live_instances)")
                == 2
        });
        std::thread::sleep(std::time::Duration::from_secs(3));
        daemons[victim] = None;
        let (began, since) = (Instant::now(), now().timestamp_millis());
        wait_until("every job to run", || {
            database.count(&format!("SELECT COUNT(*) FROM jobs WHERE last_run > {since}")) == 100
        });
        println!("  all 100 jobs had run again {:.1} s after the kill", began.elapsed().as_secs_f64());
        daemons[victim] = Some(sites[victim].start());
    }
}
