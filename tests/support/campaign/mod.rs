//! Seeded faults against running daemons, while subjects fail and recover and clients race for keys.
//! The seed fixes the faults and their lengths; where each one strikes is up to the machine.

mod client;
mod faults;
mod instance;
mod keys;
mod subjects;
mod tally;

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

pub use faults::Fault;
use faults::Stage;
use instance::Instance;
use serde_json::json;
use subjects::Subjects;
pub use tally::{Harm, Outcome};

use super::{OnDrop, Site, receiver::Receiver, servers::Database, site::ADMIN, wait_until};

/// Plays the faults in an order that the seed chooses, and then counts the harm.
/// With a database, two instances share it. Without, one has a SQLite store.
pub fn run(database: Option<Database>, mut faults: Vec<Fault>, seed: u64) -> Outcome {
    let mut random = fastrand::Rng::with_seed(seed);
    random.shuffle(&mut faults);

    let receiver = Receiver::start();
    let sites = set_up_sites(database.as_ref(), &receiver);
    let mut subjects = Subjects::new(&sites);
    subjects.advance(subjects::JOBS);
    let instances = sites.iter().map(Instance::start).collect();
    let mut stage = Stage { instances, subjects, receiver: &receiver, database };

    let is_over = AtomicBool::new(false);
    let races = std::thread::scope(|scope| {
        let racing = scope.spawn(|| keys::race_until(&sites, &is_over));
        // A fault that panics must end the race too, or the scope would wait for ever.
        let end_of_race = OnDrop(|| is_over.store(true, Ordering::Relaxed));
        for fault in faults {
            let victim = random.usize(..sites.len());
            let calm = Duration::from_millis(random.u64(20..700));
            let length = Duration::from_millis(random.u64(1000..3000));
            stage.play_for(calm);
            stage.strike(fault, victim, length);
            stage.restart_the_dead();
        }
        drop(end_of_race);
        racing.join().unwrap()
    });

    wait_until("every subject to fail and recover", || {
        stage.restart_the_dead();
        stage.subjects.have_all_recovered()
    });
    wait_until("every instance", || sites.iter().all(|site| client::post(site, "resend", ADMIN, json!({})).is_some()));
    stage.instances[0].daemon().drains();
    tally::count(&receiver.alerts(), &stage.subjects.names(), &races)
}

fn set_up_sites(database: Option<&Database>, receiver: &Receiver) -> Vec<Site> {
    let sites = match database {
        Some(database) => vec![Site::on(&database.url, ""), Site::on(&database.url, "")],
        None => vec![Site::new("")],
    };
    let sites: Vec<Site> = sites.into_iter().map(Site::with_movable_clock).collect();

    let config = format!(
        "[defaults]\nremind = 'never'\n\
         [sinks.hook]\nkind = 'webhook'\nurl = 'http://{}/'\ntimeout = '1s'\n\
         [tasks.publish]\nonce = true\n{}",
        receiver.address,
        subjects::jobs(&sites[0])
    );
    for site in &sites {
        site.configure(&config);
    }
    sites
}
