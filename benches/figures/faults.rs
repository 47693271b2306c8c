//! The long form of the fault campaign, and how long a failover takes.

use std::time::Instant;

use crate::support::{
    campaign::{self, Fault, Harm, Outcome},
    servers::Database,
    site::{LOG_SINK, TASKS_JOB},
    *,
};

const FAULTS: usize = 2000;
/// How many kills there are for one of each other fault.
const KILLS: usize = 8;

pub fn on_sqlite() {
    campaign_on(|| None, &Fault::of_sqlite(KILLS), 8);
}

pub fn on_postgres() {
    campaign_on(|| Some(Database::postgres()), &Fault::of_postgres(KILLS), 4);
}

/// Most of a campaign is waiting, so its faults are shared among installations that run side by side.
/// Set `SEED` for another order of faults.
fn campaign_on(start_database: fn() -> Option<Database>, mix: &[Fault], installations: u64) {
    let seed: u64 = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let faults: Vec<Fault> = mix.iter().copied().cycle().take(FAULTS / installations as usize).collect();
    let mut total = Outcome::default();
    std::thread::scope(|scope| {
        let mut campaigns = Vec::new();
        for number in 0..installations {
            let faults = faults.clone();
            campaigns.push(scope.spawn(move || campaign::run(start_database(), faults, seed * installations + number)));
        }
        for campaign in campaigns {
            total += campaign.join().unwrap();
        }
    });

    println!("  {installations} times {} faults, seed {seed}: {total:?}", faults.len());
    assert_eq!(total.harm, Harm::default());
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
